"""Have dripgate hold ten thousand requests at once, then release one every millisecond.

A request with a large cost goes first. It puts the whole queue some seconds back, so that the last
request is waiting before the first is due, and its own millisecond fixes everybody's time. This
process is both the clients and the backend, which notes when each request arrives.
"""

import asyncio
import resource
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, cast

import uvloop

from benchmarks import BenchmarkError, require
from benchmarks.load import TIMEOUT_S, Requests, get
from benchmarks.peers import dripgate
from benchmarks.plan import Plan
from benchmarks.processes import HOST, free_ports, serving
from benchmarks.report import Row, Table, Verdict, percentile
from benchmarks.setups import Ports

TARGET_KIB = 25

# A worker takes a little under half of its limit on open files in connections.
MOST_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
REQUESTS = min(10_000, MOST_FILES // 2 - 100)
HOLD_MS = 5000
SETTINGS = {
    "zones": {"queue": {"key": "$arg_queue", "rate": "1000r/s", "burst": HOLD_MS + REQUESTS}},
    "routes": [
        {"upstream": "backend", "limits": ["queue"]},
        {"path": "/hold", "respond": {"status": 200}, "limits": {"zone": "queue", "cost": HOLD_MS}},
    ],
}


def measure(plan: Plan) -> Table:
    require(REQUESTS > 9000, f"`ulimit -Hn` allows only {MOST_FILES} open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (MOST_FILES, MOST_FILES))

    each_kib, late_ms = _hold_and_release(dripgate.launch_with, plan)
    memory, *timing = _rows(each_kib, late_ms)
    rows = [memory]
    if plan.against:
        past_kib, _ = _hold_and_release(plan.against.launch_with, plan)
        verdict = Verdict("today no more", each_kib <= past_kib)
        rows.append([f"memory for each, {plan.against.NAME}", f"{past_kib:.1f} KiB", verdict])
    return Table(
        f"`waiting`: {REQUESTS:,} requests held at once, then released at 1,000 a second.",
        ["figure", "measured", "target"],
        [*rows, *timing],
    )


def _hold_and_release(
    launch_with: Callable[[dict[str, Any], Ports, Path], list[str]], plan: Plan
) -> tuple[float, list[float]]:
    """Returns the KiB that a waiting request takes, and how many milliseconds late each went."""
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server((HOST, 0)))
        listen, admin = free_ports(2)
        ports = Ports(listen, admin, backend=listener.getsockname()[1], redis=None)
        launch = partial(launch_with, SETTINGS, ports)
        proxy = stack.enter_context(serving(launch, listen, plan.cores.proxy))
        get(listen, "/hold")  # once it is answered, the worker has finished starting
        dripgate.ask(ports, "/status")
        before_kib = proxy.resident_kib()

        clients = [
            stack.enter_context(socket.create_connection((HOST, listen), TIMEOUT_S))
            for _ in range(REQUESTS)
        ]
        queue, first_due_ms = _hold_a_queue(listen)
        # The proxy has accepted these connections, so it reads them in this order.
        for number, client in enumerate(clients):
            client.sendall(Requests(f"/{number}?queue={queue}").template.encode())
        while (waiting := dripgate.ask(ports, "/status")["waiting"]) < REQUESTS:
            require(_now_ms() < first_due_ms, f"only {waiting} requests were waiting at once")
            time.sleep(0.1)
        each_kib = (proxy.resident_kib() - before_kib) / REQUESTS
        require(_now_ms() < first_due_ms, "the first request was due before all were waiting")

        arrivals_ms = uvloop.run(_note_arrivals(listener))
        answered = sum(client.recv(4096).startswith(b"HTTP/1.1 200 ") for client in clients)
        require(answered == REQUESTS, f"only {answered} clients got the backend's answer")

    return each_kib, [arrivals_ms[number] - (first_due_ms + number) for number in range(REQUESTS)]


def _rows(each_kib: float, late_ms: list[float]) -> list[Row]:
    early = sum(each_ms < 0 for each_ms in late_ms)
    median_ms, p99_ms, worst_ms = (percentile(late_ms, each) for each in (50, 99, 100))
    return [
        [
            "memory for each",
            f"{each_kib:.1f} KiB",
            Verdict(f"under {TARGET_KIB} KiB", each_kib < TARGET_KIB),
        ],
        ["released early", str(early), Verdict("none", not early)],
        ["late by: median, p99, worst", f"{median_ms:.1f}, {p99_ms:.1f}, {worst_ms:.1f} ms", ""],
    ]


def _hold_a_queue(port: int) -> tuple[int, int]:
    """Returns a key, and the millisecond in which the next request with that key is due.

    That is known only if the costly request is sent and answered within one millisecond of the
    clock, so keys are tried until one is.
    """
    with closing(HTTPConnection(HOST, port, timeout=TIMEOUT_S)) as connection:
        for queue in range(1000):
            sent_ms = int(_now_ms())
            connection.request("GET", f"/hold?queue={queue}")
            response = connection.getresponse()
            response.read()
            require(response.status == HTTPStatus.OK, f"the costly request got {response.status}")
            if int(_now_ms()) == sent_ms:
                return queue, sent_ms + HOLD_MS
    raise BenchmarkError("no request was answered within a millisecond")


async def _note_arrivals(listener: socket.socket) -> dict[int, float]:
    """When each request reached the backend, by the number in its path."""
    arrivals_ms: dict[int, float] = {}
    all_arrived = asyncio.Event()

    class Backend(asyncio.Protocol):
        def connection_made(self, transport: asyncio.BaseTransport) -> None:
            self._transport = cast(asyncio.Transport, transport)
            connections.callback(transport.close)

        def data_received(self, head: bytes) -> None:  # so short a head comes in one piece
            arrivals_ms[int(head.removeprefix(b"GET /").partition(b"?")[0])] = _now_ms()
            self._transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
            if len(arrivals_ms) == REQUESTS:
                all_arrived.set()

    server = await asyncio.get_running_loop().create_server(Backend, sock=listener, backlog=4096)
    with closing(server), ExitStack() as connections, suppress(TimeoutError):
        await asyncio.wait_for(all_arrived.wait(), (HOLD_MS + REQUESTS) / 1000 + TIMEOUT_S)
    require(all_arrived.is_set(), f"only {len(arrivals_ms)} requests reached the backend")
    return arrivals_ms


def _now_ms() -> float:
    """Unix time, whose whole milliseconds are the ones that dripgate counts in."""
    return time.time_ns() / 1e6
