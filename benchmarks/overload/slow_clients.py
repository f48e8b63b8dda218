"""A bystander's requests to gunicorn's sync workers, while other clients send or read slowly."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import product

import uvloop

from benchmarks import require
from benchmarks.load import Requests, get
from benchmarks.overload import wsgi
from benchmarks.overload.arrivals import PACE_HEADING, Client, Pace, offer, served, socket_from
from benchmarks.overload.gates import DripgateGate, Gate, NoGate
from benchmarks.overload.goodput import TARGET_POLITE
from benchmarks.overload.trials import PATIENCE_S, POLITE
from benchmarks.plan import Plan
from benchmarks.processes import HOST, free_ports, serving
from benchmarks.report import Row, Table, Verdict, percentile

SLOW_CLIENTS = 16
# A transfer is this many pieces, with a pause before each.
PIECES, PAUSE_S = 48, 0.1
UPLOAD_BYTES = PIECES * 1024
BYSTANDER_PER_S = 30
LEAD_S = 1  # the slow clients start within this time, and the bystander after it
TARGET_P99_MS = 100

BUFFERED = DripgateGate(wsgi.WORKERS, buffer="1m")
GATES: list[Gate] = [NoGate(), DripgateGate(wsgi.WORKERS), BUFFERED]

Transfer = Callable[[socket.socket], Awaitable[bool]]
"""Makes one request on the connection, and tells whether it was served in full."""


@dataclass
class _Site:
    slow: str
    gate: Gate
    bystander: Client
    transfers: int = 0
    failures: int = 0


def narrow_socket(address: str) -> socket.socket:
    """With loopback's segments of 64 KiB, the kernel would hold megabytes for a slow reader."""
    unconnected = socket_from(address)
    unconnected.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
    unconnected.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 * 1024)
    return unconnected


async def _upload(connection: socket.socket) -> bool:
    loop = asyncio.get_running_loop()
    whole = Requests(close=True, body="x" * UPLOAD_BYTES).template.encode()
    await loop.sock_sendall(connection, whole[:-UPLOAD_BYTES])
    for _ in range(PIECES):
        await asyncio.sleep(PAUSE_S)
        await loop.sock_sendall(connection, whole[-UPLOAD_BYTES // PIECES :])
    return await _page(connection) == b"%d" % UPLOAD_BYTES


async def _download(connection: socket.socket) -> bool:
    head = Requests(wsgi.LARGE_PATH, close=True).template.encode()
    await asyncio.get_running_loop().sock_sendall(connection, head)
    return len(await _page(connection, PIECES * PAUSE_S / wsgi.LARGE_BYTES)) == wsgi.LARGE_BYTES


async def _page(connection: socket.socket, s_per_byte: float = 0) -> bytes:
    """The body of a 200 that ends with the connection, or nothing."""
    loop, answer = asyncio.get_running_loop(), bytearray()
    while piece := await loop.sock_recv(connection, wsgi.LARGE_BYTES // PIECES):
        answer += piece
        await asyncio.sleep(len(piece) * s_per_byte)
    return bytes(answer.partition(b"\r\n\r\n")[2]) if answer.startswith(b"HTTP/1.1 200") else b""


TRANSFERS: dict[str, Transfer] = {"uploaders": _upload, "readers": _download}


def measure(plan: Plan) -> Iterator[Table]:
    with ExitStack() as stack:
        sites = []
        for slow, gate in [("none", BUFFERED), *product(TRANSFERS, GATES)]:
            [origin] = free_ports(1)
            command = wsgi.gunicorn_command(f"{HOST}:{origin}")
            stack.enter_context(serving(lambda _, c=command: c, origin, plan.cores.proxy))
            port = stack.enter_context(gate.before(origin, plan.cores.proxy))
            require(get(port) == (200, b"0"), "gunicorn did not answer its first request")
            sites.append(_Site(slow, gate, Client(POLITE, port, BYSTANDER_PER_S)))
        pace = uvloop.run(_run(sites, plan.settle_s))
    yield Table(
        f"`overload-gunicorn`: {wsgi.WORKERS} sync workers, {SLOW_CLIENTS} clients whose transfers"
        f" take {PIECES * PAUSE_S:.0f} s, and a bystander that gives up after {PATIENCE_S} s.",
        [
            *("slow clients", "limit", "their transfers", "bystander served", "median", "p99"),
            *(PACE_HEADING, "target"),
        ],
        [_row(site, pace) for site in sites],
    )


async def _run(sites: list[_Site], duration_s: float) -> Pace:
    async with asyncio.TaskGroup() as group:
        slow = [
            group.create_task(_repeat(site, number))
            for site in sites
            if site.slow in TRANSFERS
            for number in range(SLOW_CLIENTS)
        ]
        await asyncio.sleep(LEAD_S)
        pace = await offer([site.bystander for site in sites], duration_s, PATIENCE_S)
        for task in slow:
            task.cancel()
    return pace


async def _repeat(site: _Site, number: int) -> None:
    loop = asyncio.get_running_loop()
    await asyncio.sleep(LEAD_S * number / SLOW_CLIENTS)
    while True:
        with closing(narrow_socket(f"127.0.1.{number + 1}")) as connection:
            try:
                await loop.sock_connect(connection, (HOST, site.bystander.port))
                is_whole = await TRANSFERS[site.slow](connection)
            except ConnectionError:
                is_whole = False
        site.transfers += is_whole
        site.failures += not is_whole
        await asyncio.sleep(PAUSE_S)


def _row(site: _Site, pace: Pace) -> Row:
    outcomes, share = site.bystander.outcomes, site.bystander.share_served(0)
    # A request that was not served ranks as the slowest.
    latencies_ms = [each.latency_s * 1000 for each in served(outcomes)]
    latencies_ms += [float("inf")] * (len(outcomes) - len(latencies_ms))
    median_ms, p99_ms = percentile(latencies_ms, 50), percentile(latencies_ms, 99)
    is_met = p99_ms < TARGET_P99_MS and site.transfers > 0 and not site.failures
    target = f"{TARGET_POLITE:.0%} within {TARGET_P99_MS} ms, and every transfer whole"
    return [
        site.slow,
        site.gate.name,
        f"{site.transfers} whole, {site.failures} failed" if site.slow in TRANSFERS else "",
        f"{share:.1%} of {len(outcomes)}",
        *(f"{ms:.1f} ms" if ms <= PATIENCE_S * 1000 else "unserved" for ms in (median_ms, p99_ms)),
        pace.cell,
        Verdict(target, is_met) if site.gate is BUFFERED and site.slow in TRANSFERS else "",
    ]
