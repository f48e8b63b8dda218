"""Keep five thousand slow uploads open, to a route that reads bodies and to one that does not.

In each round every client sends one more piece, and none ever finishes. A client that is turned
away starts again, so the worker is offered far more than it may hold. Each client has a loopback
address of its own. This process is also the backend, which discards what it gets.
"""

import asyncio
import socket
from contextlib import ExitStack, closing
from functools import partial
from ipaddress import IPv4Address
from typing import NamedTuple, cast

import uvloop

from benchmarks import require
from benchmarks.load import TIMEOUT_S, get
from benchmarks.peers import dripgate
from benchmarks.plan import Plan
from benchmarks.processes import HOST, Server, allow_open_files, free_ports, serving
from benchmarks.report import Table, Verdict
from benchmarks.setups import Ports

UPLOADS = 5000
PIECE = b"x" * 12 * 1024
ROUNDS = 24
# By then the clients have sent several times the worker's budget.
EARLY_ROUNDS = 6
PAUSE_S = 0.5
FIRST_ADDRESS = IPv4Address("127.1.0.1")

# The budget is 64 MiB, and each upload may hold 8 KiB beside it. The rest is for the allocator.
TARGET_EXTRA_MIB = 160
TARGET_GROWTH_MIB = 32

SETTINGS = {
    "timeouts": {"body": "10m"},
    "zones": {
        "head": {"key": "$remote_addr", "rate": "1000r/s", "burst": 1000, "nodelay": True},
        "body": {"key": "$body_user", "rate": "1r/s"},
    },
    "limits": ["head"],
    "routes": [
        {"path": "/streamed", "upstream": "backend"},
        {"path": "/read", "upstream": "backend", "limits": ["body"]},
        {"path": "/ready", "respond": {"status": 200}},
    ],
}


class Result(NamedTuple):
    # Peaks, above the idle proxy.
    early_mib: float
    final_mib: float
    turned_away: int


def measure(plan: Plan) -> Table:
    allow_open_files(UPLOADS * 3)
    streamed, read = _measure_route("/streamed", plan), _measure_route("/read", plan)
    require(not streamed.turned_away, "the route that reads no body turned uploads away")
    is_small = read.final_mib - streamed.final_mib < TARGET_EXTRA_MIB
    is_flat = read.final_mib - read.early_mib < TARGET_GROWTH_MIB
    return Table(
        f"`uploads`: {UPLOADS:,} slow uploads at once, and the peak memory above an idle proxy's.",
        ["figure", "bodies streamed", "bodies read", "target"],
        [
            [
                f"after {_sent_mib(EARLY_ROUNDS):,} MiB",
                f"{streamed.early_mib:z.0f} MiB",
                f"{read.early_mib:z.0f} MiB",
                "",
            ],
            [
                f"after {_sent_mib(ROUNDS):,} MiB",
                f"{streamed.final_mib:z.0f} MiB",
                f"{read.final_mib:z.0f} MiB",
                Verdict(f"under {TARGET_EXTRA_MIB} MiB above streaming", is_small),
            ],
            [
                "growth between the two",
                f"{streamed.final_mib - streamed.early_mib:z.0f} MiB",
                f"{read.final_mib - read.early_mib:z.0f} MiB",
                Verdict(f"under {TARGET_GROWTH_MIB} MiB", is_flat),
            ],
            ["turned away with 503", f"{streamed.turned_away:,}", f"{read.turned_away:,}", ""],
        ],
    )


def _sent_mib(rounds: int) -> int:
    return rounds * UPLOADS * len(PIECE) >> 20


def _measure_route(path: str, plan: Plan) -> Result:
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server((HOST, 0)))
        listen, admin = free_ports(2)
        ports = Ports(listen, admin, backend=listener.getsockname()[1], redis=None)
        launch = partial(dripgate.launch_with, SETTINGS, ports)
        proxy = stack.enter_context(serving(launch, listen, plan.cores.proxy))
        get(listen, "/ready")  # once it is answered, the worker has finished starting
        return uvloop.run(_upload(proxy, listener, path))


class Peer(asyncio.Protocol):
    """Either a client or the backend. It keeps the first bytes that it gets."""

    def __init__(self, open_connections: ExitStack) -> None:
        self._open_connections = open_connections
        self.received = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._open_connections.callback(self.transport.abort)

    def data_received(self, data: bytes) -> None:
        self.received = self.received or data[:16]


async def _upload(proxy: Server, listener: socket.socket, path: str) -> Result:
    loop, idle_kib = asyncio.get_running_loop(), proxy.peak_resident_kib()
    head = f"POST {path} HTTP/1.1\r\nHost: bench\r\nContent-Length: {1 << 20}\r\n\r\nuser=a&x="
    connections = ExitStack()
    new_peer = partial(Peer, connections)

    async def start(number: int) -> Peer:
        source = (str(FIRST_ADDRESS + number), 0)
        _, client = await loop.create_connection(new_peer, HOST, proxy.port, local_addr=source)
        client.transport.write(head.encode())
        return client

    with closing(await loop.create_server(new_peer, sock=listener, backlog=UPLOADS)), connections:
        clients = [await start(number) for number in range(UPLOADS)]
        peaks_mib, turned_away = [], 0
        for _ in range(ROUNDS):
            for number in range(UPLOADS):
                if clients[number].received or clients[number].transport.is_closing():
                    answer = clients[number].received
                    require(answer.startswith(b"HTTP/1.1 503"), f"an upload got {answer!r}")
                    turned_away += 1
                    clients[number].transport.abort()
                    clients[number] = await start(number)
                clients[number].transport.write(PIECE)
            await _until_idle(proxy)
            peaks_mib.append((proxy.peak_resident_kib() - idle_kib) / 1024)
        unsent = sum(each.transport.get_write_buffer_size() for each in clients)
        require(not unsent, "the proxy did not take all that the clients sent")
    return Result(peaks_mib[EARLY_ROUNDS - 1], peaks_mib[-1], turned_away)


async def _until_idle(proxy: Server) -> None:
    """So that the pieces are in the proxy, and not still in the kernel."""
    async with asyncio.timeout(TIMEOUT_S):
        while True:
            before_s = proxy.cpu_s()
            await asyncio.sleep(PAUSE_S)
            if proxy.cpu_s() - before_s < PAUSE_S / 10:
                return
