"""A connection to a backend: one response at a time, parsed by httptools.

Any byte that no request asked for ends the connection, so that it cannot be served to the next.
"""

import os
import select
from collections.abc import Callable
from contextlib import suppress

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from dripgate.http.connection import Connection
from dripgate.http.errors import HttpError, StaleConnectionError, UpstreamError
from dripgate.http.headers import REWRITTEN_IN_RESPONSES, Header, sort_headers
from dripgate.http.pages import STATUSES_WITHOUT_BODY

# httptools has no limits of its own. This one covers a head with its 1xx preludes, and trailers.
MAX_HEAD_BYTES = 64 * 1024
BUFFER_BYTES = 64 * 1024
SWITCHING_PROTOCOLS = 101


class BackendConnection(Connection):
    __slots__ = (
        "_answers_head",
        "_buffered_bytes",
        "_ends_by_close",
        "_head_bytes",
        "_headers",
        "_parser",
        "_raw_sink",
        "_reason",
        "chunks",
        "error",
        "head",
        "idle_ms",
        "is_complete",
        "is_reusable",
        "is_sized",
        "read_timeout_ms",
        "status",
        "upgrade",
    )

    # The response's status line and the header lines to pass on, once `status` is not zero.
    head: bytes
    # Whether the head alone tells the client where the body ends.
    is_sized: bool
    upgrade: bytes
    read_timeout_ms: int

    def __init__(self, connections: set[Connection]) -> None:
        super().__init__(connections)
        self._parser = HttpResponseParser(self)
        self._raw_sink: Callable[[bytes], None] | None = None
        # What has arrived of the body, and has not been taken.
        self.chunks: list[bytes] = []
        self._headers: list[Header] = []
        self._reason = b""
        self._buffered_bytes = self._head_bytes = self.status = self.idle_ms = 0
        self._answers_head = self._ends_by_close = self.is_reusable = False
        self.is_complete = True
        self.error: HttpError | None = None

    def is_silent(self) -> bool:
        """Asks the kernel, which may know of a close that the loop has yet to report."""
        if not (connection := self.live_socket):
            return False
        poll = select.poll()
        poll.register(connection, select.POLLIN)
        return not poll.poll(0)

    def send_request(self, data: bytes, method: str, read_timeout_ms: int) -> None:
        if self._answers_head:
            # The parser cannot be told about HEAD, and still waits for the last answer's body.
            self._parser = HttpResponseParser(self)
        self._answers_head = method == "HEAD"
        self.status = self._head_bytes = self.idle_ms = 0
        self.is_complete = self.is_reusable = False
        self.read_timeout_ms = read_timeout_ms
        if self.is_open:
            self.write(data)
        else:
            self.fail(StaleConnectionError(502, "it closed the connection at once"))

    async def wait(self) -> None:
        """Until there is a head, more of the body, its end, or an error to raise."""
        if not self.error:
            try:
                await self.readable.wait(self.read_timeout_ms)
            except TimeoutError:
                raise UpstreamError(504, "timed out waiting for its answer") from None
        if self.error and not self.chunks:
            raise self.error

    def take_body(self) -> bytes:
        """What has arrived of the response's body since the last call."""
        data = b"".join(self.chunks)
        self.chunks.clear()
        self._buffered_bytes = 0
        if self.paused:
            self.set_paused(False)
        return data

    def divert(self, sink: Callable[[bytes], None]) -> None:
        """End HTTP after an upgrade. `sink` gets every byte behind the head, early ones too."""
        self._raw_sink = sink
        if early := self.take_body():
            sink(early)

    def fail(self, error: HttpError) -> None:
        if not self.is_complete:
            self.error = self.error or error
        self.is_reusable = False
        self.readable.fire()
        self.transport.abort()

    def age(self, elapsed_ms: int) -> None:
        super().age(elapsed_ms)
        self.idle_ms += elapsed_ms

    def data_received(self, data: bytes) -> None:
        if self._raw_sink:
            self._raw_sink(data)
        elif self.status == SWITCHING_PROTOCOLS:
            self._buffer(data)
            self.readable.fire()
        elif self.is_complete:
            self.fail(UpstreamError(502, "it sent bytes that no request asked for"))
        else:
            self._parse(data)

    def _parse(self, data: bytes) -> None:
        status_before = self.status
        self._head_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except HttpParserUpgrade as upgrade:
            self._buffer(data[upgrade.args[0] :])
        except HttpParserError as error:
            # A refusal from one of our callbacks arrives as the context.
            self.fail(UpstreamError(502, f"its answer is malformed: {error.__context__ or error}"))
        if self._head_bytes > MAX_HEAD_BYTES and not self.is_complete:
            self.fail(UpstreamError(502, "the head of its answer is too large"))
        elif self.chunks or self.is_complete or self.status != status_before:
            self.readable.fire()

    def eof_received(self) -> None:
        # A plain close would first wait to send the rest of an upload that nobody reads.
        self.is_reusable = False
        self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        if exc and not self.is_complete and not self.is_tls:
            self._read_early_response()
        super().connection_lost(exc)
        self.is_reusable = False
        if self.is_complete or self.error:
            return
        if self.status and self._ends_by_close and not exc:
            self.is_complete = True
        elif self.status or self._head_bytes:
            self.error = UpstreamError(502, "it closed the connection in mid-answer")
        else:
            self.error = StaleConnectionError(502, "it closed the connection without answering")

    def _read_early_response(self) -> None:
        """A backend that answers early and closes breaks our upload. Its answer is still there."""
        with suppress(OSError):
            descriptor = self.transport.get_extra_info("socket").fileno()
            while not (self.is_complete or self.error):
                if not (data := os.read(descriptor, BUFFER_BYTES)):
                    break
                self._parse(data)

    def _buffer(self, data: bytes) -> None:
        self.chunks.append(data)
        self._buffered_bytes += len(data)
        if self._buffered_bytes > BUFFER_BYTES:
            self.set_paused(True)

    # Called by the parser.

    def on_message_begin(self) -> None:
        if self.status:
            raise ValueError("a second answer follows it")
        self._reason = b""
        self._headers = []

    def on_status(self, reason: bytes) -> None:
        self._reason += reason

    def on_header(self, name: bytes, value: bytes) -> None:
        # Trailers come this way too, and are dropped.
        if not self.status:
            self._headers.append((name, value))

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status < 100:
            raise ValueError(f"its status is {status}")
        if status < 200 and status != SWITCHING_PROTOCOLS:
            return
        lines, taken = sort_headers(self._headers, REWRITTEN_IN_RESPONSES)
        coding, length = taken.get(b"transfer-encoding"), taken.get(b"content-length")
        if coding is not None and coding.strip().lower() != b"chunked":
            raise ValueError("its transfer coding is not chunked")
        if len(lines) > MAX_HEAD_BYTES:
            raise ValueError("its head is too large")
        if length is not None:
            lines += b"Content-Length: %b\r\n" % length

        self.status = status
        self.head = b"HTTP/1.1 %d %b\r\n%b" % (status, self._reason, lines)
        self.upgrade = taken.get(b"upgrade", b"")
        self.is_sized = length is not None or self._answers_head or status in STATUSES_WITHOUT_BODY
        self._ends_by_close = not self.is_sized and coding is None
        self._head_bytes = 0
        if self._answers_head:
            self.on_message_complete()

    def on_body(self, data: bytes) -> None:
        if self.is_complete or not self.status:
            raise ValueError("it has a body that it should not have")
        self._head_bytes = 0
        self._buffer(data)

    def on_message_complete(self) -> None:
        if self.status and not self.is_complete:
            self.is_complete = True
            self.is_reusable = self.status >= 200 and self._parser.should_keep_alive()
