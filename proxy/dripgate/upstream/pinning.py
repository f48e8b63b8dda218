"""Backend connections that belong to one client, because the backend signs in the connection.

NTLM and its relatives authenticate a connection once. Every later request on it is served as that
user, with no credentials of its own.
"""

import re

from dripgate.upstream.backend import BackendConnection
from dripgate.upstream.balancer import Balancer, Target
from dripgate.upstream.pool import MAX_IDLE_MS

# By prefix, for variants such as `Nego2` and `GSS-Negotiate`. A false match costs only sharing.
CONNECTION_SCHEME = re.compile(r",\s*(?i:ntlm|nego|kerberos|gss)")
MAX_PINS_PER_CLIENT = 4


def has_connection_scheme(value: str | None) -> bool:
    """Whether these credentials or challenges name a scheme that signs in the connection."""
    return value is not None and CONNECTION_SCHEME.search("," + value) is not None


class Pins:
    """The private backend connections of one client connection, between its requests.

    Each is for an upstream and a client's address, since a trusted proxy may send the requests of
    several clients on one connection.
    """

    __slots__ = ("_idle",)

    def __init__(self) -> None:
        # The most recently used is last.
        self._idle: dict[tuple[Balancer, str], tuple[Target, BackendConnection]] = {}

    def server_of(self, balancer: Balancer, address: str) -> Target | None:
        """Where the client has a connection that it can still use."""
        if pin := self._idle.get((balancer, address)):
            target, backend = pin
            if target.is_up and backend.is_reusable and backend.is_silent():
                return target
            del self._idle[balancer, address]
            backend.transport.abort()
        return None

    def take(self, balancer: Balancer, address: str) -> BackendConnection | None:
        """The connection that `server_of` has just found."""
        pin = self._idle.pop((balancer, address), None)
        return pin[1] if pin else None

    def keep(
        self, balancer: Balancer, address: str, target: Target, backend: BackendConnection
    ) -> None:
        backend.detach()
        # This also ends one whose upstream a reload has replaced.
        backend.expect_within(MAX_IDLE_MS)
        self._idle[balancer, address] = target, backend
        if len(self._idle) > MAX_PINS_PER_CLIENT:
            _, oldest = self._idle.pop(next(iter(self._idle)))
            oldest.transport.abort()

    def close(self) -> None:
        while self._idle:
            _, (_, backend) = self._idle.popitem()
            backend.transport.abort()
