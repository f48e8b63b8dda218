"""A connection to a backend. It reads one response at a time, and passes it to a listener.

Any byte that no request asked for ends the connection, so that it cannot be served to the next.
"""

import os
import select
from contextlib import suppress
from typing import Any, Protocol

from dripgate.http.connection import FOREVER_MS, Connection
from dripgate.http.errors import StaleConnectionError, UpstreamError
from dripgate.http.heads import ResponseHead
from dripgate.http.native import read_plain_response
from dripgate.http.response_parser import ChunkedResponseBody, ResponseHeadReader
from dripgate.http.write_batch import WriteBatch

EARLY_READ_BYTES = 64 * 1024
# In place of a length.
UNTIL_CLOSE = -1


class ResponseListener(Protocol):
    """After `is_last` or an error, it must `detach` from the connection."""

    def on_response(self, head: ResponseHead, data: bytes, is_last: bool) -> None:
        """`data` is as much of the body as came with the head."""

    def on_response_body(self, data: bytes, is_last: bool) -> None: ...

    def on_backend_error(self, error: UpstreamError) -> None: ...

    def on_backend_writable(self) -> None: ...

    def on_backend_send_timeout(self) -> None: ...

    def on_internal_error(self, error: Exception) -> None: ...


class BackendConnection(Connection):
    __slots__ = (
        "_answers_head",
        "_body_left",
        "_chunks",
        "_head",
        "_head_reader",
        "_is_expecting",
        "_poll",
        "_read_timeout_ms",
        "address",
        "idle_ms",
        "is_private",
        "is_reusable",
        "listener",
    )

    def __init__(self, connections: set[Connection], address: str, is_tls: bool) -> None:
        super().__init__(connections)
        self.address = address
        self.is_tls = is_tls
        self.listener: ResponseListener | None = None
        self.is_reusable = self._answers_head = self._is_expecting = False
        # It may be signed in as one client's user, so no other client may ever get it.
        self.is_private = False
        self.idle_ms = self._body_left = 0
        self._read_timeout_ms = FOREVER_MS
        self._head: ResponseHead | None = None
        # Only for a head that is not plain, and for a chunked body.
        self._head_reader: ResponseHeadReader | None = None
        self._chunks: ChunkedResponseBody | None = None
        self._poll: Any = None

    def send_request(
        self, listener: ResponseListener, data: bytes, is_head: bool, batch: WriteBatch | None
    ) -> None:
        self.listener, self._answers_head = listener, is_head
        self.is_reusable, self._is_expecting = False, True
        if not self.is_open:
            self._fail(StaleConnectionError(502, "it closed the connection at once"))
        elif batch is None:
            self.write(data)
        else:
            batch.write(self, data)

    def expect_within(self, read_timeout_ms: int) -> None:
        """Starts the read timeout, which each piece of the body then restarts."""
        self._read_timeout_ms = read_timeout_ms
        self.read_left_ms = FOREVER_MS if self.paused else read_timeout_ms

    def hold_response(self, holds: bool) -> None:
        """Stops or resumes reading. The read timeout does not run meanwhile."""
        if holds != self.paused:
            self.set_paused(holds)
            self.expect_within(self._read_timeout_ms)

    def detach(self) -> None:
        """Ends the request, whether or not its response is complete."""
        self._stop_expecting()
        self.listener, self.idle_ms = None, 0

    def is_silent(self) -> bool:
        """Asks the kernel, which may know of a close that the loop has yet to report."""
        if self._poll is None or self.is_tls:
            if not (connection := self.live_socket):
                return False
            self._poll = select.poll()
            self._poll.register(connection, select.POLLIN)
        return not self._poll.poll(0)

    def receive(self, data: bytes) -> None:
        listener, head = self.listener, self._head
        if listener is None or not self._is_expecting:
            self._fail(UpstreamError(502, "it sent bytes that no request asked for"))
            return
        if self.batched is not None:
            self._fail(StaleConnectionError(502, "it sent bytes before it had the request"))
            return
        is_first = head is None
        try:
            if is_first:
                data = self._read_head(data)
                head = self._head
            if head is None:
                return
            data = self._read_body(head, data)
        except UpstreamError as error:
            self._fail(error)
            return
        is_last = not self._is_expecting
        if not is_last and (data or is_first):
            self.expect_within(self._read_timeout_ms)
        if is_first:
            listener.on_response(head, data, is_last)
        elif data or is_last:
            listener.on_response_body(data, is_last)

    def _read_head(self, data: bytes) -> bytes:
        """Sets `_head` once it is whole, and returns the bytes behind it."""
        plain = read_plain_response(data) if self._head_reader is None else None
        if plain is not None:
            status, status_line, fields, end = plain
            head, rest = ResponseHead(status, status_line, True, fields), data[end:]
        else:
            if self._head_reader is None:
                self._head_reader = ResponseHeadReader()
            if not (found := self._head_reader.feed(data)):
                return b""
            head, rest = found
        self._head = head
        if head.status < 200:
            self._body_left = UNTIL_CLOSE
        elif head.has_no_body(self._answers_head):
            self._body_left = 0
        elif head.is_chunked:
            self._chunks = ChunkedResponseBody()
        else:
            self._body_left = head.body_bytes
        return rest

    def _read_body(self, head: ResponseHead, data: bytes) -> bytes:
        """Returns the part of `data` that is body."""
        if (chunks := self._chunks) is not None:
            data = chunks.feed(data)
            if chunks.has_ended:
                self._complete(head.keeps_alive and not chunks.has_surplus)
        elif self._body_left > len(data):
            self._body_left -= len(data)
        elif self._body_left >= 0:
            has_surplus = len(data) > self._body_left
            data = data[: self._body_left] if has_surplus else data
            self._complete(head.keeps_alive and not has_surplus)
        return data

    def _stop_expecting(self) -> None:
        self._is_expecting = False
        self._head = self._head_reader = self._chunks = None
        self.read_left_ms = self._read_timeout_ms = FOREVER_MS

    def _complete(self, is_reusable: bool) -> None:
        self._stop_expecting()
        self.is_reusable = is_reusable and self.is_open and not self.congested
        self.set_paused(False)

    def _fail(self, error: UpstreamError) -> None:
        listener = self.listener if self._is_expecting else None
        self._stop_expecting()
        self.is_reusable = False
        self.transport.abort()
        if listener is not None:
            listener.on_backend_error(error)

    def age(self, elapsed_ms: int) -> None:
        self.idle_ms += elapsed_ms
        Connection.age(self, elapsed_ms)

    def on_writable(self) -> None:
        if self.listener is not None:
            self.listener.on_backend_writable()

    def on_read_timeout(self) -> None:
        self._fail(UpstreamError(504, "timed out waiting for its answer"))

    def on_send_timeout(self) -> None:
        if self.listener is None:
            self.reset()
        else:
            self.listener.on_backend_send_timeout()

    def on_internal_error(self, error: Exception) -> None:
        if self.listener is None:
            Connection.on_internal_error(self, error)
        else:
            self.listener.on_internal_error(error)

    def eof_received(self) -> None:
        # A plain close would first wait to send the rest of an upload that nobody reads.
        self.is_reusable = False
        self.transport.abort()

    def connection_lost(self, error: Exception | None) -> None:
        Connection.connection_lost(self, error)
        self.is_reusable = False
        if error is not None and self._is_expecting and not self.is_tls:
            self.run(self._read_early_response)
        if self._is_expecting:
            self.run(self._end_by_error if error else self._end_by_close)

    def _end_by_close(self) -> None:
        listener = self.listener
        if listener and self._head and self._chunks is None and self._body_left == UNTIL_CLOSE:
            self._complete(False)
            listener.on_response_body(b"", True)
        else:
            self._end_by_error()

    def _end_by_error(self) -> None:
        if self._head or self._head_reader:
            self._fail(UpstreamError(502, "it closed the connection in mid-answer"))
        else:
            self._fail(StaleConnectionError(502, "it closed the connection without answering"))

    def _read_early_response(self) -> None:
        """A backend that answers early and closes breaks our upload. Its answer is still there."""
        with suppress(OSError):
            descriptor = self.transport.get_extra_info("socket").fileno()
            while self._is_expecting and (data := os.read(descriptor, EARLY_READ_BYTES)):
                self.receive(data)
