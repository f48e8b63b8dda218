"""Bounds the admin port's connections in number and in time.

They share the supervisor's descriptors, without which it cannot reload or replace a worker.
"""

import asyncio
import resource
from collections.abc import Iterable
from typing import cast

from dripgate.clock import Cancellable, Clock
from dripgate.holdings import Holdings

MAX_CONNECTIONS = 256
# They may have one descriptor in this many.
DESCRIPTOR_SHARE = 4
# For the whole head of a connection's first request.
HEAD_TIMEOUT_MS = 10_000
# For all that follows an answer: reading it, ending the request's body, and the next head.
IDLE_TIMEOUT_MS = 60_000


def max_connections() -> int:
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return max(1, min(MAX_CONNECTIONS, descriptors // DESCRIPTOR_SHARE))


class AdminConnection(asyncio.Protocol):
    """Stands between a socket and aiohttp's protocol, which has no timeout for a slow peer."""

    def __init__(self, http: asyncio.Protocol, held: Holdings, clock: Clock) -> None:
        # Whether a route is working on its request.
        self.is_busy = False
        self._http = http
        self._held = held
        self._clock = clock
        self._transport: asyncio.Transport | None = None
        self._timer: Cancellable | None = None

    def begin_request(self) -> None:
        self.is_busy = True
        self._set_timeout(None)

    def end_request(self) -> None:
        self.is_busy = False
        self._set_timeout(IDLE_TIMEOUT_MS)

    def abort(self) -> None:
        """Closing would wait for the peer to read what is buffered."""
        self._held.discard(self)
        if self._transport:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._set_timeout(HEAD_TIMEOUT_MS)
        self._http.connection_made(transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._transport = None
        self._set_timeout(None)
        self._held.discard(self)
        self._http.connection_lost(error)

    def data_received(self, data: bytes) -> None:
        self._http.data_received(data)

    def eof_received(self) -> bool | None:
        return self._http.eof_received()

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()

    def _set_timeout(self, timeout_ms: int | None) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if timeout_ms and self._transport:
            self._timer = self._clock.call_later(timeout_ms, self.abort)


def next_to_close(held: Holdings) -> AdminConnection:
    """The oldest connection of the address that holds the most, and an idle one if it has any."""
    candidates: Iterable[AdminConnection] = held.of_largest()
    return min(candidates, key=lambda each: each.is_busy)
