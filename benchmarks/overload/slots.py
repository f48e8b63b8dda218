"""A backend that works on so many requests at once, queues the rest, and never notices a client go.

It plans each answer's time when the request arrives, so a late timer delays that answer and takes
nothing from the capacity.
"""

import asyncio
import heapq
import random
import time
from math import ceil
from typing import NamedTuple, cast

import httptools

SPREAD = 0.25  # a service time is uniform, this far to either side of the mean
_ANSWER = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


class Size(NamedTuple):
    slots: int
    service_ms: int

    @property
    def capacity_per_s(self) -> float:
        return self.slots * 1000 / self.service_ms


class SlotBackend:
    def __init__(self, size: Size) -> None:
        self._service_s = size.service_ms / 1000
        self._free_at_s = [0.0] * size.slots  # a heap
        self._random = random.Random(0)
        self._held = 0
        self.most_held = 0  # in a slot or waiting for one
        self.transports: set[asyncio.Transport] = set()

    def new_protocol(self) -> asyncio.Protocol:
        return _Accepted(self)

    def hang_up(self) -> None:
        for transport in list(self.transports):
            transport.abort()

    def take(self, transport: asyncio.Transport) -> None:
        self._held += 1
        self.most_held = max(self.most_held, self._held)
        service_s = self._service_s * self._random.uniform(1 - SPREAD, 1 + SPREAD)
        end_s = max(time.monotonic(), self._free_at_s[0]) + service_s
        heapq.heapreplace(self._free_at_s, end_s)
        self._answer_at(end_s, transport)

    def _answer_at(self, end_s: float, transport: asyncio.Transport) -> None:
        # uvloop's timers count whole milliseconds, and may be early by one.
        if (left_ms := ceil((end_s - time.monotonic()) * 1000)) > 0:
            asyncio.get_running_loop().call_later(left_ms / 1000, self._answer_at, end_s, transport)
            return
        self._held -= 1
        if not transport.is_closing():
            transport.write(_ANSWER)


class _Accepted(asyncio.Protocol):
    def __init__(self, backend: SlotBackend) -> None:
        self._backend = backend
        self._parser = httptools.HttpRequestParser(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._backend.transports.add(self._transport)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_message_complete(self) -> None:
        self._backend.take(self._transport)

    def connection_lost(self, error: Exception | None) -> None:
        del self._parser  # which refers to this object
        self._backend.transports.discard(self._transport)
