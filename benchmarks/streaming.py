"""Send a very large body through a proxy in each direction, and watch the proxy's memory.

The sender writes as fast as it can. The reader stalls at first and then keeps a slow pace, so a
proxy without back-pressure has to hold the difference. Both ends compute a SHA-256.
"""

import hashlib
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http import HTTPStatus
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BufferedIOBase

from benchmarks import require
from benchmarks.peers import Peer, dripgate, nginx, running
from benchmarks.plan import Plan
from benchmarks.processes import HOST, Server
from benchmarks.report import Row, Table, Verdict
from benchmarks.setups import Setup

TARGET_GROWTH_MIB = 20

MIB = 1024 * 1024
READER_STALL_S = 2
READER_MIB_PER_S = 100
TIMEOUT_S = 60

_NOISE = random.Random(0).randbytes(MIB - 8)


def measure(plan: Plan) -> Table:
    size_mib = plan.body_mib
    expected = hashlib.sha256()
    for block in _body(size_mib):
        expected.update(block)

    peers = plan.among(dripgate, nginx)
    if plan.against:
        peers.insert(1, plan.against)
    growth_mib = {
        peer: [_growth_mib(peer, plan, each, expected.hexdigest()) for each in (_upload, _download)]
        for peer in peers
    }
    ours = growth_mib[dripgate]
    verdicts: dict[Peer, Verdict] = {
        dripgate: Verdict(f"under {TARGET_GROWTH_MIB} MiB", max(ours) < TARGET_GROWTH_MIB)
    }
    if plan.against:
        pairs = zip(ours, growth_mib[plan.against], strict=True)
        verdicts[plan.against] = Verdict("today no more", all(a <= b for a, b in pairs))
    rows: list[Row] = [
        [peer.NAME, *(f"{mib:.2f} MiB" for mib in sizes), verdicts.get(peer, "")]
        for peer, sizes in growth_mib.items()
    ]
    caption = f"`stream`: peak growth in memory with a body of {size_mib:,} MiB."
    return Table(caption, ["proxy", "upload", "download", "target"], rows)


def _growth_mib(
    peer: Peer, plan: Plan, transfer: Callable[[Server, int], str], checksum: str
) -> float:
    """The proxy's peak resident memory during the transfer, less what it held before."""
    with (
        _backend() as backend_port,
        running(peer, Setup(large_bodies=True), plan.cores.proxy, backend_port) as (proxy, _),
    ):
        before_kib = proxy.resident_kib()
        require(transfer(proxy, plan.body_mib) == checksum, f"{peer.NAME} damaged a body")
        return (proxy.peak_resident_kib() - before_kib) / 1024


def _body(size_mib: int) -> Iterator[bytes]:
    """Blocks of 1 MiB, numbered so that a repeated or misplaced one changes the checksum."""
    return (number.to_bytes(8) + _NOISE for number in range(size_mib))


def _read_slowly(stream: BufferedIOBase, size_mib: int) -> str:
    checksum = hashlib.sha256()
    start_s = time.monotonic() + READER_STALL_S
    for number in range(size_mib):
        time.sleep(max(0, start_s + number / READER_MIB_PER_S - time.monotonic()))
        checksum.update(stream.read(MIB))
    return checksum.hexdigest()


def _upload(proxy: Server, size_mib: int) -> str:
    with closing(HTTPConnection(HOST, proxy.port, timeout=TIMEOUT_S)) as connection:
        headers = {"Content-Length": str(size_mib * MIB)}
        connection.request("PUT", f"/{size_mib}", _body(size_mib), headers)
        return connection.getresponse().read().decode()


def _download(proxy: Server, size_mib: int) -> str:
    with closing(HTTPConnection(HOST, proxy.port, timeout=TIMEOUT_S)) as connection:
        connection.request("GET", f"/{size_mib}")
        return _read_slowly(connection.getresponse(), size_mib)


class _Handler(BaseHTTPRequestHandler):
    """GET /N sends N MiB. PUT /N reads N MiB, and answers with their checksum."""

    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        size_mib = int(self.path[1:] or 0)
        self._send_head(size_mib * MIB)
        self.wfile.writelines(_body(size_mib))

    def do_PUT(self) -> None:
        checksum = _read_slowly(self.rfile, int(self.path[1:])).encode()
        self._send_head(len(checksum))
        self.wfile.write(checksum)

    def _send_head(self, length: int) -> None:
        self.send_response_only(HTTPStatus.OK)
        self.send_header("Content-Length", str(length))
        self.end_headers()


@contextmanager
def _backend() -> Iterator[int]:
    with ThreadingHTTPServer((HOST, 0), _Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
