"""What client and backend connections share: waiting with a timeout, and back-pressure.

No wait has a timer of its own. Each counts down, and one periodic sweep takes time off them all,
which is cheaper and never fires early, however late an overloaded loop runs it.
"""

import asyncio
import socket
import struct
from contextlib import suppress
from typing import Any, cast

from dripgate.clock import Clock

SWEEP_MS = 100
SWEEP_SLICE = 250
SWEEP_YIELDS_FOR_MS = 30
# As for a plain connection. The default for TLS is eight times as much.
TLS_WRITE_BUFFER_BYTES = 64 * 1024
FOREVER_MS = 1 << 62


class Waiter:
    """Something that one task at a time waits for."""

    __slots__ = ("_create_future", "_waiter", "left_ms")

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._create_future = loop.create_future
        self._waiter: asyncio.Future[None] | None = None
        self.left_ms = FOREVER_MS

    def wait(self, timeout_ms: int) -> asyncio.Future[None]:
        self.left_ms = timeout_ms
        waiter = self._waiter = self._create_future()
        return waiter

    def fire(self) -> None:
        if waiter := self._waiter:
            self._waiter = None
            if not waiter.done():
                waiter.set_result(None)

    def age(self, elapsed_ms: int) -> None:
        if (waiter := self._waiter) and not waiter.done():
            # The first sweep may come at once, so time is up only at the one after zero.
            if self.left_ms <= 0:
                waiter.set_exception(TimeoutError())
            self.left_ms -= elapsed_ms


class Connection(asyncio.Protocol):
    __slots__ = (
        "_connections",
        "_writable",
        "congested",
        "is_open",
        "is_tls",
        "paused",
        "readable",
        "transport",
    )

    transport: asyncio.Transport

    def __init__(self, connections: set["Connection"]) -> None:
        loop = asyncio.get_running_loop()
        self._connections = connections
        self._writable = Waiter(loop)
        self.readable = Waiter(loop)
        self.is_open = self.is_tls = False
        # The other end is not keeping up with what we write.
        self.congested = False
        # We are not keeping up with what it writes.
        self.paused = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.is_open = True
        self._connections.add(self)
        if transport.get_extra_info("sslcontext"):
            self.is_tls = True
            self.transport.set_write_buffer_limits(TLS_WRITE_BUFFER_BYTES)
            # The TLS layer drops what it has yet to hand us when it reads the end of the stream.
            # So it may not read on while it holds anything.
            cast(Any, transport).set_read_buffer_limits(high=1, low=0)

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_open = self.congested = False
        self._connections.discard(self)
        self.readable.fire()
        self._writable.fire()

    def pause_writing(self) -> None:
        self.congested = True

    def resume_writing(self) -> None:
        self.congested = False
        self._writable.fire()

    def set_paused(self, paused: bool) -> None:
        if paused != self.paused and not self.transport.is_closing():
            self.paused = paused
            if paused:
                self.transport.pause_reading()
            else:
                self.transport.resume_reading()

    def write(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)
        else:
            # Nothing more will go. The writer waits for the connection's end, or its timeout.
            self.congested = self.is_open

    async def drain(self, timeout_ms: int) -> None:
        while self.congested:
            await self._writable.wait(timeout_ms)

    async def close(self, timeout_ms: int) -> None:
        """Close once everything written has gone, which the other end must not put off for ever."""
        self.transport.close()
        if self.is_tls:
            self._shutdown_read()
        # A TLS transport does not count what waits in the one beneath it.
        while self.is_open and (self.is_tls or self.transport.get_write_buffer_size()):
            await self._writable.wait(timeout_ms)

    def _shutdown_read(self) -> None:
        """Idle peers never answer a close_notify. At end of input TLS flushes without waiting."""
        if borrowed := self.live_socket:
            with suppress(OSError), borrowed.dup() as connection:
                connection.shutdown(socket.SHUT_RD)

    @property
    def live_socket(self) -> socket.socket | None:
        """None once it is closed. Under TLS, `connection_lost` comes only a moment after that."""
        found = self.transport.get_extra_info("socket") if self.is_open else None
        return cast(socket.socket | None, found)

    def reset(self) -> None:
        """Close with a TCP reset, which nobody can mistake for the end of a body."""
        self.set_reset_on_close(True)
        self.transport.abort()

    def set_reset_on_close(self, resets: bool) -> None:
        """Holds however the connection comes to close, even if the process is killed."""
        if connection := self.live_socket:
            # Some systems refuse options once the other end has reset the connection.
            with suppress(OSError):
                connection.setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", resets, 0)
                )

    def age(self, elapsed_ms: int) -> None:
        self.readable.age(elapsed_ms)
        self._writable.age(elapsed_ms)


async def sweep(connections: set[Connection], clock: Clock) -> None:
    """Ages every timeout. It yields between slices, unless that would make timeouts late."""
    while True:
        await asyncio.sleep(SWEEP_MS / 1000)
        yields_until_ms = clock.now_ms() + SWEEP_YIELDS_FOR_MS
        for number, connection in enumerate(list(connections), start=1):
            connection.age(SWEEP_MS)
            if not number % SWEEP_SLICE and clock.now_ms() < yields_until_ms:
                await asyncio.sleep(0)
