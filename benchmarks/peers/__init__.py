"""The proxies under test. Each module turns a Setup into a configuration and a command.

All run one worker, keep connections alive on both sides and log requests only if asked. To add
a peer, write a module with the shape of Peer and list it in PEERS.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Protocol

from benchmarks import require
from benchmarks.load import get
from benchmarks.peers import baseline, dripgate, haproxy, nginx, traefik, uncompiled
from benchmarks.peers.past import PastDripgate
from benchmarks.processes import START_TIMEOUT_S, Server, free_ports, serving
from benchmarks.setups import Ports, Setup


class Peer(Protocol):
    NAME: str
    PROGRAM: str

    def version(self) -> str: ...

    def launch(self, setup: Setup, ports: Ports, directory: Path) -> list[str]: ...


PEERS: list[Peer] = [dripgate, nginx, haproxy, traefik, baseline]


def is_dripgate(peer: Peer) -> bool:
    return peer in (dripgate, uncompiled) or isinstance(peer, PastDripgate)


@contextmanager
def running(
    peer: Peer, setup: Setup, core: int, backend_port: int, redis_port: int | None = None
) -> Iterator[tuple[Server, Ports]]:
    """Yields once the proxy has forwarded one request, which every zone admits."""
    listen, admin = free_ports(2)
    ports = Ports(listen, admin, backend_port, redis_port)
    with serving(partial(peer.launch, setup, ports), listen, core) as proxy:
        deadline_s = time.monotonic() + START_TIMEOUT_S
        # Traefik listens before it has read its routes.
        while (status := get(listen, tls=setup.tls)[0]) == HTTPStatus.NOT_FOUND:
            require(time.monotonic() < deadline_s, f"{peer.NAME} did not load its routes")
            time.sleep(0.05)
        # It is no check, which a listener that decides must notice.
        expected = HTTPStatus.BAD_REQUEST if setup.decide_for else HTTPStatus.OK
        require(status == expected, f"{peer.NAME} answered its first request with {status}")
        if is_dripgate(peer):
            # The supervisor loads the admin port last, which would pass for a cost of the load.
            dripgate.ask(ports, "/status")
        yield proxy, ports
