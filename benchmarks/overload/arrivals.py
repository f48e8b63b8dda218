"""Open-loop clients: each sends at seeded random times, whatever became of its earlier requests."""

import asyncio
import random
import socket
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import NamedTuple, cast

import httptools

from benchmarks.load import Requests
from benchmarks.processes import HOST
from benchmarks.report import Verdict, percentile

TICK_S = 0.001
# Servers that run side by side get the same arrivals, shifted so that they do not all work at once.
SHIFT_S = 0.037
# A generator that is later than this for one request in a hundred has changed the load's shape.
MOST_LATE_MS = 10
GAVE_UP, BROKEN = 0, -1  # in place of a status
PACE_HEADING = "generator: late at p99, busy"

_REQUEST = Requests().template.encode()
_IP_BIND_ADDRESS_NO_PORT = 24  # in the socket module from Python 3.12


class Outcome(NamedTuple):
    due_s: float  # from the start of the run
    latency_s: float  # from when it was due, so a late generator hides no wait
    status: int


class Pace(NamedTuple):
    """How well the generator kept up. If it was late and not busy, something else had its core."""

    late_ms: float  # p99
    busy: float

    @property
    def cell(self) -> str | Verdict:
        """For a table. It fails the run if the generator fell behind."""
        figures = f"{self.late_ms:.1f} ms, {self.busy:.0%}"
        if self.late_ms <= MOST_LATE_MS:
            return figures
        return Verdict(f"{figures}; **fell behind**, for {MOST_LATE_MS} ms", is_met=False)


@dataclass(eq=False, slots=True)
class _Call:
    client: "Client"
    due_at_s: float
    connection: "_Connection | None" = None
    is_over: bool = False


class Client:
    """One address. It reuses an idle connection, or else opens one more."""

    def __init__(self, address: str, port: int, per_s: float) -> None:
        self.address, self.port, self.per_s = address, port, per_s
        self.outcomes: list[Outcome] = []
        self.idle: dict[_Connection, None] = {}
        self.start_s = self.patience_s = 0.0

    def schedule_s(self, duration_s: float) -> list[float]:
        """Poisson arrivals, the same for any client with this address and rate."""
        seeded, times_s, at_s = random.Random(self.address), [], 0.0
        while (at_s := at_s + seeded.expovariate(self.per_s)) < duration_s:
            times_s.append(at_s)
        return times_s

    def end(self, call: _Call, status: int) -> None:
        call.is_over, call.connection = True, None
        latency_s = time.monotonic() - call.due_at_s
        status = GAVE_UP if latency_s > self.patience_s else status
        self.outcomes.append(Outcome(call.due_at_s - self.start_s, latency_s, status))

    def since(self, start_s: float) -> list[Outcome]:
        return [each for each in self.outcomes if each.due_s >= start_s]

    def share_served(self, start_s: float) -> float:
        outcomes = self.since(start_s)
        return len(served(outcomes)) / len(outcomes)


class _Connection(asyncio.Protocol):
    def __init__(self, call: _Call) -> None:
        self._client, self._call = call.client, call
        self._parser = httptools.HttpResponseParser(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        if self._call.is_over:
            transport.close()
        else:
            self.send(self._call)

    def send(self, call: _Call) -> None:
        self._call, call.connection = call, self
        self.transport.write(_REQUEST)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_message_complete(self) -> None:
        self._client.end(self._call, self._parser.get_status_code())
        if self._parser.should_keep_alive():
            self._client.idle[self] = None
        else:
            self.transport.close()

    def connection_lost(self, error: Exception | None) -> None:
        del self._parser  # which refers to this object
        self._client.idle.pop(self, None)
        if not self._call.is_over:
            self._client.end(self._call, BROKEN)


def socket_from(address: str) -> socket.socket:
    """Its port is chosen when it connects, so that ports in TIME_WAIT can be used again."""
    unconnected = socket.socket()
    unconnected.setblocking(False)
    unconnected.setsockopt(socket.IPPROTO_IP, _IP_BIND_ADDRESS_NO_PORT, 1)
    unconnected.bind((address, 0))
    return unconnected


async def offer(clients: Sequence[Client], duration_s: float, patience_s: float) -> Pace:
    """Returns when every request has its outcome."""
    ports = list(dict.fromkeys(each.port for each in clients))
    shifts_s = {port: number * SHIFT_S for number, port in enumerate(ports)}
    schedule = [
        (shifts_s[each.port] + at_s, each)
        for each in clients
        for at_s in each.schedule_s(duration_s)
    ]
    schedule.sort(key=lambda arrival: arrival[0], reverse=True)
    calls: deque[_Call] = deque()
    late_s = []
    start_s, cpu_before_s = time.monotonic(), time.process_time()
    for client in clients:
        client.start_s, client.patience_s = start_s + shifts_s[client.port], patience_s
    async with asyncio.TaskGroup() as connecting:
        while schedule or calls:
            await asyncio.sleep(TICK_S)
            now_s = time.monotonic()
            while schedule and start_s + schedule[-1][0] <= now_s:
                at_s, client = schedule.pop()
                calls.append(call := _Call(client, start_s + at_s))
                _send(call, connecting)
                late_s.append(time.monotonic() - call.due_at_s)
            while calls and calls[0].due_at_s + patience_s < now_s:
                _give_up(calls.popleft())
    for client in clients:
        for connection in list(client.idle):
            connection.transport.close()
    busy = (time.process_time() - cpu_before_s) / duration_s
    return Pace(percentile(late_s, 99) * 1000, busy)


def _send(call: _Call, connecting: asyncio.TaskGroup) -> None:
    client = call.client
    if client.idle:
        client.idle.popitem()[0].send(call)
        return
    fresh = socket_from(client.address)
    fresh.connect_ex((HOST, client.port))  # a failure shows when the request is written
    loop = asyncio.get_running_loop()
    connecting.create_task(loop.create_connection(lambda: _Connection(call), sock=fresh))


def _give_up(call: _Call) -> None:
    if not call.is_over:
        if call.connection:
            call.connection.transport.close()
        call.client.end(call, GAVE_UP)


def served(outcomes: Sequence[Outcome]) -> list[Outcome]:
    return [each for each in outcomes if each.status == HTTPStatus.OK]
