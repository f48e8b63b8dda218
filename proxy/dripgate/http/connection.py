"""What client and backend connections share: timeouts, back-pressure and closing.

No timeout has a timer of its own. Each counts down, and one periodic sweep takes time off them all,
which is cheaper and never fires early, however late an overloaded loop runs it.
"""

import asyncio
import fcntl
import socket
import struct
import sys
import termios
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

# As for a plain connection. The default for TLS is eight times as much.
TLS_WRITE_BUFFER_BYTES = 64 * 1024
FOREVER_MS = 1 << 62
# How often the kernel is asked whether a congested peer has taken anything.
PROGRESS_CHECK_MS = 1000


class Connection:
    """An asyncio protocol. A subclass implements `receive` and the `on_` methods."""

    __slots__ = (
        "__weakref__",
        "_connections",
        "_is_closing",
        "_unsent_bytes",
        "_write_left_ms",
        "batched",
        "congested",
        "is_open",
        "is_tls",
        "paused",
        "read_left_ms",
        "send_timeout_ms",
        "transport",
    )

    transport: asyncio.Transport

    def __init__(self, connections: set["Connection"]) -> None:
        self._connections = connections
        self.is_open = self.is_tls = self._is_closing = False
        # The other end is not keeping up with what we write.
        self.congested = False
        # We are not keeping up with what it writes.
        self.paused = False
        self.read_left_ms = self._write_left_ms = self.send_timeout_ms = FOREVER_MS
        # What the kernel held at the last check for progress. Below zero before the first.
        self._unsent_bytes = -1
        # What a `WriteBatch` will have written by the end of this turn of the loop.
        self.batched: bytes | None = None

    def receive(self, data: bytes) -> None:
        raise NotImplementedError

    def on_writable(self) -> None:
        """Congestion has ended."""

    def on_read_timeout(self) -> None:
        raise NotImplementedError

    def on_send_timeout(self) -> None:
        self.reset()

    def on_internal_error(self, error: Exception) -> None:
        """It must not raise: the sweep of every other connection would end."""
        self.transport.abort()
        context = {"message": "internal error", "exception": error}
        asyncio.get_running_loop().call_exception_handler(context)

    def run(self, step: Callable[[], None]) -> None:
        """Runs a callback on this connection's behalf, so that a bug in it ends the request."""
        try:
            step()
        except Exception as error:
            self.on_internal_error(error)

    # Called by the transport.

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        self.is_open = True
        self._connections.add(self)
        if self.is_tls:
            transport.set_write_buffer_limits(TLS_WRITE_BUFFER_BYTES)
            # The TLS layer drops what it has yet to hand us when it reads the end of the stream.
            # So it may not read on while it holds anything.
            transport.set_read_buffer_limits(high=1, low=0)

    def data_received(self, data: bytes) -> None:
        try:
            self.receive(data)
        except Exception as error:
            self.on_internal_error(error)

    def eof_received(self) -> bool | None:
        # The transport now closes, once what is written has gone.
        self.flush()
        self._start_closing()
        return None

    def connection_lost(self, error: Exception | None) -> None:
        self.is_open = self.congested = False
        self._connections.discard(self)

    def pause_writing(self) -> None:
        self.congested = True
        self._write_left_ms, self._unsent_bytes = self.send_timeout_ms, -1

    def resume_writing(self) -> None:
        self.congested = False
        self._write_left_ms = self.send_timeout_ms if self._is_closing else FOREVER_MS
        self.run(self.on_writable)

    # Called by the sweep.

    def age(self, elapsed_ms: int) -> None:
        """The first sweep may come at once, so time is up only at the one after zero."""
        if self.read_left_ms <= 0:
            self.read_left_ms = FOREVER_MS
            self.run(self.on_read_timeout)
        else:
            self.read_left_ms -= elapsed_ms
        if self.congested or self._is_closing:
            self._watch_progress(elapsed_ms)
        if self._write_left_ms <= 0:
            self._write_left_ms = FOREVER_MS
            self.run(self.on_send_timeout)
        else:
            self._write_left_ms -= elapsed_ms

    def _watch_progress(self, elapsed_ms: int) -> None:
        """Restarts the send timeout for a peer that reads, however slowly.

        The loop hears of it only once a third of the kernel's buffer is free, and that buffer
        grows to megabytes.
        """
        if self._write_left_ms > 0 and self._write_left_ms % PROGRESS_CHECK_MS >= elapsed_ms:
            return
        before_bytes, self._unsent_bytes = self._unsent_bytes, _unsent_bytes(self.live_socket)
        if 0 <= before_bytes != self._unsent_bytes:
            self._write_left_ms = self.send_timeout_ms

    def set_paused(self, paused: bool) -> None:
        if paused != self.paused and not self.transport.is_closing():
            self.paused = paused
            if paused:
                self.transport.pause_reading()
            else:
                self.transport.resume_reading()

    def flush(self) -> None:
        """Writes what is batched now. Call it before anything that ends the transport's output."""
        if (data := self.batched) is not None:
            self.batched = None
            self.write(data)

    def write(self, data: bytes) -> None:
        self.flush()
        if not self.transport.is_closing():
            self.transport.write(data)
        elif self.is_open:
            # Nothing more will go. The writer waits for the connection's end, or its timeout.
            self.congested = True
            self._start_closing()

    def close(self) -> None:
        """Closes once everything written has gone, which may take up to the send timeout."""
        self.flush()
        self._start_closing()
        self.read_left_ms = FOREVER_MS
        self.transport.close()
        if self.is_tls:
            self._shutdown_read()

    def close_now(self) -> None:
        """Like `close`, but the next sweep resets it if the peer has not taken everything."""
        self.send_timeout_ms = self._write_left_ms = 0
        self.close()

    def reset(self) -> None:
        """Closes with a TCP reset, which nobody can mistake for the end of a body."""
        self.flush()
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

    @property
    def live_socket(self) -> socket.socket | None:
        """None once it is closed. Under TLS, `connection_lost` comes only a moment after that."""
        found = self.transport.get_extra_info("socket") if self.is_open else None
        return cast(socket.socket | None, found)

    def _start_closing(self) -> None:
        if not self._is_closing:
            self._is_closing = True
            self._write_left_ms = min(self._write_left_ms, self.send_timeout_ms)

    def _shutdown_read(self) -> None:
        """Idle peers never answer a close_notify. At end of input TLS flushes without waiting."""
        if borrowed := self.live_socket:
            with suppress(OSError), borrowed.dup() as connection:
                connection.shutdown(socket.SHUT_RD)


def _unsent_bytes(connection: socket.socket | None) -> int:
    """What the peer has yet to acknowledge. Zero on a system that does not say."""
    with suppress(OSError):
        if connection:
            answer = fcntl.ioctl(connection.fileno(), termios.TIOCOUTQ, bytes(4))
            return int.from_bytes(answer, sys.byteorder)
    return 0
