"""What stands between the clients and the backend: nothing, HAProxy or dripgate."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from benchmarks import require
from benchmarks.peers import dripgate, haproxy
from benchmarks.processes import HOST, free_ports, serving
from benchmarks.setups import Ports

WORKERS = 2
# Half of the clients' patience, so that whatever leaves HAProxy's queue is answered in time.
QUEUE_TIMEOUT_MS = 500


class NoGate:
    name = "no limit"

    @contextmanager
    def before(self, backend_port: int, core: int) -> Iterator[int]:
        yield backend_port


@dataclass(frozen=True)
class HaproxyGate:
    maxconn: int
    by_rate: bool = False  # the address that has lately sent the least goes first

    @property
    def name(self) -> str:
        return f"{haproxy.NAME}, maxconn {self.maxconn}{', by priority' * self.by_rate}"

    @contextmanager
    def before(self, backend_port: int, core: int) -> Iterator[int]:
        [port] = free_ports(1)
        with serving(partial(self._launch, port, backend_port), port, core):
            yield port

    def _launch(self, port: int, backend_port: int, directory: Path) -> list[str]:
        priorities = """
            stick-table type ip size 1k expire 1m store http_req_rate(2s)
            http-request track-sc0 src
            http-request set-priority-class sc_http_req_rate(0)
        """
        path = directory / "haproxy.cfg"
        path.write_text(f"""
            global
                nbthread 1
                maxconn 4096
            listen queued
                mode http
                bind {HOST}:{port}
                timeout connect 5s
                timeout client 60s
                timeout server 60s
                timeout queue {QUEUE_TIMEOUT_MS}ms
                option abortonclose  # a client that has left the queue takes no slot
                http-reuse always
                {priorities if self.by_rate else ""}
                server only {HOST}:{backend_port} maxconn {self.maxconn}\n""")
        return [haproxy.PROGRAM, "-db", "-f", str(path)]


@dataclass(frozen=True)
class DripgateGate:
    """Every other setting has its default, so dripgate is not told how long the clients wait."""

    max_in_flight: int | Literal["adaptive"]
    buffer: str = "off"

    @property
    def name(self) -> str:
        buffer = "" if self.buffer == "off" else f", buffer {self.buffer}"
        return f"{dripgate.NAME}, max_in_flight {self.max_in_flight}{buffer}"

    @contextmanager
    def before(self, backend_port: int, core: int) -> Iterator[int]:
        listen, admin = free_ports(2)
        ports = Ports(listen, admin, backend_port, redis=None)
        upstream = dripgate.upstream(ports, max_in_flight=self.max_in_flight, buffer=self.buffer)
        settings = {"workers": WORKERS, "upstreams": upstream, "routes": [{"upstream": "backend"}]}
        # The admin port answers once the workers have started.
        with serving(partial(dripgate.launch_with, settings, ports), admin, core):
            workers = dripgate.ask(ports, "/status")["workers"]
            require(workers == WORKERS, f"dripgate has {workers} workers")
            yield listen


Gate = NoGate | HaproxyGate | DripgateGate
