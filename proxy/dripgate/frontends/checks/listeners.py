"""Which connections bring checks, and who may send them."""

import socket
from collections.abc import Sequence
from ipaddress import ip_network

from dripgate.config.settings import Config
from dripgate.engine.address import TrustedProxies

LOOPBACK = (ip_network("127.0.0.0/8"), ip_network("::1"))


def askers_of(config: Config) -> TrustedProxies:
    """A check can name any client, and so spend its allowance."""
    return TrustedProxies((*LOOPBACK, *config.trusted_proxies), None)


class DecidingListeners:
    def __init__(self, config: Config, sockets: Sequence[socket.socket]) -> None:
        self.askers = askers_of(config)
        self._decide_for = {
            bound.getsockname()[:2]: listener.decide_for or ""
            for bound, listener in zip(sockets, config.listen, strict=True)
            if not listener.is_grpc
        }

    def decide_for(self, host: str, port: int, otherwise: str) -> str:
        """For a connection to this address. Its listener may be gone since a reload."""
        wildcards = ["::"] if ":" in host else ["0.0.0.0", "::"]
        for each in (host, *wildcards):
            if (each, port) in self._decide_for:
                return self._decide_for[each, port]
        return otherwise
