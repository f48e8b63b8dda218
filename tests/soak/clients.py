"""The clients. Each request that they make leaves a `Record`."""

import asyncio
import socket
import struct
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass, field
from itertools import count
from time import monotonic
from urllib.parse import urlencode

from tests.soak.bodies import body_of, pieces_of
from tests.soak.setting import AT_ONCE, FREE_ROUTES, SLOTS, ZONES
from tests.support.wire import Wire, chunked, request

# Outcomes, besides the status of a whole response that is not 200.
SERVED, REFUSED, ABANDONED = "served", "refused", "abandoned"
UNANSWERED, CUT_SHORT, HUNG = "unanswered", "cut short", "hung"
FOREIGN, TRUNCATED = "foreign", "truncated"

SMALL, LARGE = (0, 1, 700, 5000, 70_000), (300_000, 1_000_000)
# More than the kernel buffers, so that the proxy has to hold a sender back.
HUGE = 6_000_000

HOG_ADDRESS = "127.0.0.9"

_numbers = count()


@dataclass(slots=True)
class Record:
    """Times are on the monotonic clock, which all processes share."""

    client: str
    route: str
    port: int
    sent_s: float
    answered_s: float | None = None
    ended_s: float | None = None
    outcome: str = UNANSWERED
    # From when to when the backend had it, if it was let through.
    held_s: tuple[float, float] | None = None


@dataclass
class Order:
    """A request, and how the backend is to answer it."""

    route: str
    method: str = "GET"
    version: str = "1.1"
    up: int = 0
    is_upload_chunked: bool = False
    down: int = 100
    framing: str = "sized"
    hold_s: float = 0
    pieces: int = 1
    gap_s: float = 0
    name: str = field(default_factory=lambda: str(next(_numbers)))

    def encode(self):
        target = f"/{self.route}/?{urlencode(vars(self))}"
        body = body_of(f"upload {self.name}", self.up)
        if self.is_upload_chunked:
            head = request(target, {"Transfer-Encoding": "chunked"}, self.method)
            return head + chunked(*pieces_of(body, 3))
        data = request(target, method=self.method, body=body)
        return data.replace(b"HTTP/1.1", b"HTTP/" + self.version.encode(), 1)


class Connection:
    def __init__(self, wire, client, records, pause_s):
        self._wire, self._client, self._records, self._pause_s = wire, client, records, pause_s
        self._port = wire.writer.get_extra_info("sockname")[1]
        self.is_open = True

    async def ask(self, *orders):
        """Several orders are pipelined."""
        sent_s = monotonic()
        sending = asyncio.create_task(self._send(b"".join(order.encode() for order in orders)))
        try:
            for order in orders:
                if self.is_open:
                    await self._note(order, Record(self._client, order.route, self._port, sent_s))
        finally:
            sending.cancel()

    def close(self, resets=False):
        if resets and not self._wire.writer.is_closing():
            raw = self._wire.writer.get_extra_info("socket")
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._wire.close()

    async def _send(self, data):
        # A slow client's head comes in parts too.
        pieces = [*pieces_of(data[:200], 3), *pieces_of(data[200:], 5)] if self._pause_s else [data]
        for piece in pieces:
            if not self._wire.writer.is_closing():
                self._wire.send(piece)
                await asyncio.sleep(self._pause_s)

    async def _note(self, order, record):
        self.is_open = False
        try:
            await self._receive(order, record)
        except TimeoutError:
            record.outcome = HUNG
        except (ConnectionError, asyncio.IncompleteReadError):
            pass
        except (ValueError, IndexError, asyncio.LimitOverrunError):
            record.outcome = FOREIGN
        except asyncio.CancelledError:
            record.outcome = ABANDONED
            raise
        finally:
            record.ended_s = monotonic()
            self._records.append(record)

    async def _receive(self, order, record):
        head = await self._wire.read_head()
        record.answered_s, record.outcome = monotonic(), CUT_SHORT
        if head.status != 200:
            async for _ in self._body_after(head):
                pass
            record.outcome = REFUSED if head.status == 429 else str(head.status)
        else:
            if head.header("name") != order.name:
                raise ValueError("the head of another response")
            record.held_s = tuple(map(float, head.header("held").split()))
            expected, at = body_of(order.name, order.down), 0
            async for piece in self._body_after(head):
                if not expected.startswith(piece, at):
                    raise ValueError("bytes of another response")
                at += len(piece)
            record.outcome = SERVED if at == order.down else TRUNCATED
        self.is_open = head.header("connection") != "close"

    async def _body_after(self, head):
        wire = self._wire
        if head.header("transfer-encoding"):
            while size := int(await wire.read_until(b"\r\n"), 16):
                async for piece in self._next_bytes(size):
                    yield piece
                await wire.read_exactly(2)
            await wire.read_exactly(2)
        elif length := head.header("content-length"):
            async for piece in self._next_bytes(int(length)):
                yield piece
        else:
            yield await wire.read_to_end()

    async def _next_bytes(self, size, step=200_000):
        for at in range(0, size, step):
            yield await self._wire.read_exactly(min(step, size - at))
            if size - at > step:
                await asyncio.sleep(self._pause_s)


class Crowd:
    """Each kind of client is a method that lives for one connection."""

    def __init__(self, port, random):
        self.records = []
        self._port, self._random = port, random

    async def run_until(self, stop):
        async def repeat(visit, *arguments):
            while not stop.is_set():
                await visit(*arguments)

        kinds = [self.brisk] * 4 + [self.slow, self.vanishing] * 3 + [self.pipelining, self.http10]
        async with asyncio.TaskGroup() as group:
            for kind in kinds:
                group.create_task(repeat(kind))
            for zone in ZONES:
                for _ in range(AT_ONCE + 2 if zone.startswith("queue") else SLOTS + 2):
                    group.create_task(repeat(self.greedy, zone))

    async def brisk(self):
        await self.visit("brisk", [[self._any_order(SMALL * 4 + LARGE)] for _ in range(30)])

    async def pipelining(self):
        route, pick = self._random.choice(FREE_ROUTES), self._random.choice
        batches = [[Order(route, down=pick(SMALL)) for _ in range(5)] for _ in range(5)]
        await self.visit("pipelining", batches)

    async def http10(self):
        """Only the close marks the end of its body, so a cut is easiest to miss here."""
        route = self._random.choice(FREE_ROUTES)
        order = Order(route, version="1.0", down=5000, framing="chunked", pieces=10, gap_s=0.03)
        await self.visit("HTTP/1.0", [[order]])

    async def slow(self):
        order = self._any_order((*SMALL, *LARGE, HUGE))
        order.pieces, order.gap_s = 5, 0.03
        await self.visit("slow", [[order]], pause_s=0.03)

    async def vanishing(self):
        """Leaves in its head, its upload, a queue, the wait for an answer or the answer."""
        order = self._any_order(SMALL + LARGE, FREE_ROUTES + ZONES)
        order.hold_s, order.pieces, order.gap_s = 0.05, 5, 0.02
        visit = asyncio.create_task(self.visit("vanishing", [[order]], pause_s=0.015))
        await asyncio.sleep(self._random.uniform(0, 0.25))
        visit.cancel()
        await asyncio.wait([visit])
        if not visit.cancelled():
            visit.result()

    async def greedy(self, zone):
        hold_s = 0.1 if zone.startswith("slots") else 0
        await self.visit("greedy", [[Order(zone, hold_s=hold_s)] for _ in range(5)], rest_s=0.04)

    async def visit(self, client, batches, pause_s=0, rest_s=0.01):
        wire = Wire(*await asyncio.open_connection("127.0.0.1", self._port))
        connection = Connection(wire, client, self.records, pause_s)
        try:
            for orders in batches:
                if connection.is_open:
                    await connection.ask(*orders)
                    await asyncio.sleep(rest_s)
        finally:
            connection.close(resets=self._random.random() < 0.5)

    def _any_order(self, sizes, routes=FREE_ROUTES):
        pick = self._random.choice
        order = Order(pick(routes), down=pick(sizes), framing=pick(["sized", "chunked"]))
        order.method = pick(["GET", "GET", "PUT", "POST"])
        if order.method != "GET":
            order.up, order.is_upload_chunked = pick(sizes), self._random.random() < 0.2
        return order


@asynccontextmanager
async def hog(port, connections):
    """Keeps that many idle connections open from one address. The event says that one got 503."""
    was_refused = asyncio.Event()

    async def hold():
        while True:
            with suppress(ConnectionError):
                reader, writer = await asyncio.open_connection(
                    "127.0.0.1", port, local_addr=(HOG_ADDRESS, 0)
                )
                with closing(Wire(reader, writer)):
                    if (await reader.read()).startswith(b"HTTP/1.1 503"):
                        was_refused.set()
            await asyncio.sleep(0.2)

    tasks = [asyncio.create_task(hold()) for _ in range(connections)]
    try:
        yield was_refused
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
