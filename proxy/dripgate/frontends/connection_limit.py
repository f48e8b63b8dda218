"""Which client connections a worker keeps, once there is no room for all of them."""

from collections.abc import Iterable
from itertools import islice
from typing import Protocol

from dripgate.config.settings import Config
from dripgate.engine.address import IPV6_PREFIX, Address, TrustedProxies
from dripgate.frontends.checks.listeners import askers_of
from dripgate.frontends.worker_state import WorkerState
from dripgate.holdings import Holdings
from dripgate.upstream.descriptors import make_room, usable_descriptors

# How many of the largest holder's connections one newcomer may look through.
MAX_EXAMINED = 256


class Occupant(Protocol):
    """A connection, from the moment that it is accepted."""

    def request_address(self) -> Address | None:
        """The client whose request it is serving. None while it serves none."""

    def displace(self) -> None:
        """Closes it, to make room."""


class ConnectionLimit:
    def __init__(self, state: WorkerState) -> None:
        self._state = state
        self._held = Holdings()
        self._proxies = TrustedProxies((), None)
        self._requests_name_clients = False
        self._capacity = 0
        self._per_address: int | None = None
        self._name = ""

    def configure(self, config: Config, proxies: TrustedProxies) -> None:
        # A gateway's checks are about many clients, as a trusted proxy's requests are.
        self._proxies = askers_of(config) if config.deciding_listeners else proxies
        self._requests_name_clients = bool(proxies.header or config.deciding_listeners)
        self._per_address = config.max_connections_per_address
        # Each client may need a second descriptor, for the backend.
        self._capacity = min(config.max_connections, usable_descriptors() // 2)
        is_set = self._capacity == config.max_connections
        self._name = "max_connections" if is_set else "the limit on open files (ulimit -n)"

    def admit(self, occupant: Occupant, peer: Address) -> bool:
        """Counts it in, at another's cost if need be. False if the caller must refuse it."""
        held, holder = self._held, peer.grouped(IPV6_PREFIX)
        is_at_limit = self._per_address is not None and held.count(holder) >= self._per_address
        if is_at_limit and not self._proxies.has(peer):
            self._count("per_address", "max_connections_per_address refused", holder)
            return False
        if len(held) >= self._capacity:
            if (displaced := self._to_displace_for(holder, self._proxies.has(peer))) is None:
                self._count("full", f"{self._name} refused", holder)
                return False
            self._count("displaced", f"{self._name} displaced", str(held.holder_of(displaced)))
            held.discard(displaced)
            displaced.displace()
        held.add(holder, occupant)
        make_room(self._state.connections)
        return True

    def release(self, occupant: Occupant) -> None:
        self._held.discard(occupant)

    def _to_displace_for(self, holder: str, is_proxy: bool) -> Occupant | None:
        """A connection of whoever holds the most, an idle one if it has any."""
        held = self._held
        # A proxy's next connection is for some other client, so it may replace its own.
        if held.count(holder) == held.most and not is_proxy:
            return None
        if self._requests_name_clients:
            self._attribute_to_clients()
        examined: Iterable[Occupant] = islice(held.of_largest(), MAX_EXAMINED)
        idle = (each for each in examined if each.request_address() is None)
        return next(idle, None) or held.to_displace_for(holder)

    def _attribute_to_clients(self) -> None:
        """A trusted proxy's connection counts against the client whose request it serves.

        Doing this here, and not for each request, keeps it free while there is room.
        """
        held = self._held
        for each in list(islice(held.of_largest(), MAX_EXAMINED)):
            client = each.request_address()
            if client and (holder := client.grouped(IPV6_PREFIX)) != held.holder_of(each):
                held.discard(each)
                held.add(holder, each)

    def _count(self, reason: str, topic: str, holder: str) -> None:
        self._state.counters.events[f"connections_{reason}", ""] += 1
        self._state.errors.note(topic, holder)
