"""Envoy's rate limit service: the checks a second of one core, and their latency at half that.

A client of grpcio costs as much as the server, and would be what is measured. So this one writes
HTTP/2's frames itself. As one thread of Envoy does, it has one connection.
"""

import itertools
import random
import select
import socket
import struct
import time
from collections.abc import Iterator
from functools import partial
from statistics import median

from benchmarks import require
from benchmarks.peers import dripgate
from benchmarks.plan import Plan
from benchmarks.processes import HOST, Server, free_ports, serving
from benchmarks.report import Table, Verdict, percentile, spread
from benchmarks.setups import Ports
from dripgate.config.settings import ENVOY_GRPC_TIMEOUT_MS
from dripgate.frontends.rls.messages import OK, SERVICE, RateLimitRequest, RateLimitResponse

CLIENTS = 1000
IN_FLIGHT = 64
PATIENCE_S = 5
# So that the whole takes under a minute.
MOST_ROUNDS, LONGEST_ROUND_S = 5, 4

DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
END_STREAM = ACK = 1
END_HEADERS = 4
FRAME_HEAD = struct.Struct(">BHBBI")
FIRST_WINDOW_BYTES = 65535
FIELDS = {
    ":method": "POST",
    ":scheme": "http",
    ":path": f"/{SERVICE}/ShouldRateLimit",
    ":authority": "dripgate",
    "te": "trailers",
    "content-type": "application/grpc",
}


def measure(plan: Plan) -> Table:
    listen, admin, unused = free_ports(3)
    settings = {
        "listen": [{"address": f"{HOST}:{listen}", "decide_for": "envoy_grpc"}],
        "zones": {"z": {"key": "$remote_addr", "rate": "1000r/s", "burst": 9999, "nodelay": True}},
        "routes": [{"limits": "z"}],
        "upstreams": None,
    }
    launch = partial(dripgate.launch_with, settings, Ports(listen, admin, unused, None))
    seconds, rounds = min(plan.seconds, LONGEST_ROUND_S), range(min(plan.rounds, MOST_ROUNDS))
    with (
        serving(launch, listen, plan.cores.proxy) as server,
        socket.create_connection((HOST, listen), PATIENCE_S) as connection,
    ):
        caller = Caller(connection)
        _flat_out(caller, server, 1)
        rates, costs_us = zip(*[_flat_out(caller, server, seconds) for _ in rounds], strict=True)
        half = median(rates) / 2
        latencies_ms = [_at_rate(caller, half, seconds, seed) for seed in rounds]
    p50s, p99s = ([percentile(each, share) for each in latencies_ms] for share in (50, 99))
    late = sum(each > ENVOY_GRPC_TIMEOUT_MS for each in itertools.chain(*latencies_ms))
    return Table(
        f"`grpc`: admitted checks of {CLIENTS:,} addresses in a local zone, on one core. "
        "Latencies are at half of that rate, with random arrivals.",
        ["checks a second", "CPU µs a check", "p50 ms", "p99 ms", "too late", "Envoy's timeout"],
        [
            [
                spread(rates, ",.0f"),
                spread(costs_us, ".0f"),
                spread(p50s, ".2f"),
                spread(p99s, ".2f"),
                f"{late:,} of {sum(map(len, latencies_ms)):,}",
                Verdict(
                    f"p99 under {ENVOY_GRPC_TIMEOUT_MS} ms", median(p99s) < ENVOY_GRPC_TIMEOUT_MS
                ),
            ]
        ],
    )


def _flat_out(caller: "Caller", server: Server, seconds: int) -> tuple[float, float]:
    """Returns the checks a second, and the server's CPU time for each."""
    cpu_s, start_s = server.cpu_s(), time.monotonic()
    while (now_s := time.monotonic()) < start_s + seconds:
        caller.send([now_s] * (IN_FLIGHT - len(caller.due_s)))
        caller.receive(PATIENCE_S)
    checks = len(caller.finish())
    return checks / (time.monotonic() - start_s), (server.cpu_s() - cpu_s) / checks * 1e6


def _at_rate(caller: "Caller", rate: float, seconds: int, seed: int) -> list[float]:
    """A latency counts from when the check was due, so a stall is not hidden."""
    gaps, due_s = random.Random(seed), time.monotonic()
    for _ in range(round(rate * seconds)):
        due_s += gaps.expovariate(rate)
        while (left_s := due_s - time.monotonic()) > 0:
            caller.receive(left_s)
        caller.send([due_s])
    return caller.finish()


class Caller:
    def __init__(self, connection: socket.socket) -> None:
        # By stream, for the checks that have no answer yet.
        self.due_s: dict[int, float] = {}
        self._connection = connection
        self._streams = itertools.count(1, 2)
        self._messages = itertools.cycle([_message(number) for number in range(CLIENTS)])
        self._latencies_ms: list[float] = []
        self._admitted = 0
        self._unread = b""
        self._window_bytes = FIRST_WINDOW_BYTES
        # HPACK: the first request enters the fields in the table, and the others refer to them.
        pairs = [_sized(name) + _sized(value) for name, value in FIELDS.items()]
        indexed = bytes(0x80 | 62 + age for age in reversed(range(len(FIELDS))))
        self._heads = itertools.chain([b"\x40" + b"\x40".join(pairs)], itertools.repeat(indexed))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        room = _frame(WINDOW_UPDATE, 0, 0, (1 << 30).to_bytes(4))
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + _frame(SETTINGS, 0, 0, b"") + room)

    def send(self, due_times_s: list[float]) -> None:
        frames = b""
        for due_s in due_times_s:
            stream, message = next(self._streams), next(self._messages)
            self._window_bytes -= len(message)
            while self._window_bytes < 0:
                self._receive_soon()
            self.due_s[stream] = due_s
            frames += _frame(HEADERS, END_HEADERS, stream, next(self._heads))
            frames += _frame(DATA, END_STREAM, stream, message)
        self._connection.sendall(frames)

    def receive(self, timeout_s: float) -> bool:
        """False if nothing came in that time."""
        if not select.select([self._connection], [], [], timeout_s)[0]:
            return False
        data = self._connection.recv(1 << 18)
        require(data, "the server closed the connection")
        self._unread += data
        for kind, flags, stream, payload in self._take_frames():
            require(kind not in (RST_STREAM, GOAWAY), "the server gave up a call")
            if kind == DATA:
                self._admitted += RateLimitResponse.FromString(payload[5:]).overall_code == OK
            elif kind == HEADERS and flags & END_STREAM:
                self._latencies_ms.append((time.monotonic() - self.due_s.pop(stream)) * 1000)
            elif kind == WINDOW_UPDATE and not stream:
                self._window_bytes += int.from_bytes(payload)
            elif kind in (SETTINGS, PING) and not flags & ACK:
                self._connection.sendall(_frame(kind, ACK, 0, payload if kind == PING else b""))
        return True

    def finish(self) -> list[float]:
        """Waits for every answer, and returns the latencies since the last call."""
        while self.due_s:
            self._receive_soon()
        latencies_ms, admitted = self._latencies_ms, self._admitted
        self._latencies_ms, self._admitted = [], 0
        require(admitted == len(latencies_ms), f"{admitted} of {len(latencies_ms)} were admitted")
        return latencies_ms

    def _receive_soon(self) -> None:
        require(self.receive(PATIENCE_S), "the server is silent")

    def _take_frames(self) -> Iterator[tuple[int, int, int, bytes]]:
        data, at = self._unread, 0
        while (start := at + FRAME_HEAD.size) <= len(data):
            high, low, kind, flags, stream = FRAME_HEAD.unpack_from(data, at)
            if (end := start + (high << 16 | low)) > len(data):
                break
            yield kind, flags, stream, data[start:end]
            at = end
        self._unread = data[at:]


def _message(number: int) -> bytes:
    address = f"10.0.{number >> 8}.{number & 255}"
    values = {"remote_address": address, "method": "GET", "host": "example.com", "path": "/a?b=1"}
    entries = [{"key": key.encode(), "value": value.encode()} for key, value in values.items()]
    data = RateLimitRequest(domain=b"d", descriptors=[{"entries": entries}]).SerializeToString()
    return b"\0" + len(data).to_bytes(4) + data


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return FRAME_HEAD.pack(0, len(payload), kind, flags, stream) + payload


def _sized(text: str) -> bytes:
    return bytes([len(text)]) + text.encode()
