"""A client's connection: bytes in, one parsed request at a time out.

This is the only module that touches undocumented parts of aiohttp: its request parser and the
callbacks of its body stream. `tests/relay/test_aiohttp_contract.py` fails when they change.
The parser stops after every request, so whatever is pipelined behind one stays plain bytes, and a
fault in it cannot reach back to the requests before.
"""

import asyncio
import select
import weakref
from collections.abc import Callable
from contextlib import suppress

from aiohttp.http import HttpProcessingError, HttpRequestParser, RawRequestMessage
from aiohttp.http_exceptions import LineTooLong
from aiohttp.streams import EMPTY_PAYLOAD, StreamReader

from dripgate.http.connection import Connection
from dripgate.http.errors import HttpError

Message = RawRequestMessage

MAX_LINE_BYTES = 8190
MAX_HEADERS = 128
MAX_HEAD_BYTES = 64 * 1024
# Reading pauses once twice this much of a body, or of pipelined requests, is waiting.
BUFFER_BYTES = 16 * 1024
LINGER_MS = 2000
LINGER_BYTES = 8 * 1024 * 1024


class ClientConnection(Connection):
    __slots__ = (
        "__weakref__",
        "_body",
        "_body_is_full",
        "_error",
        "_head_bytes",
        "_head_timeout_ms",
        "_held",
        "_message",
        "_parser",
        "_raw_sink",
        "has_body",
    )

    def __init__(self, connections: set[Connection]) -> None:
        super().__init__(connections)
        self._parser = HttpRequestParser(
            # A cycle would leave every closed connection to the garbage collector.
            weakref.proxy(self),
            asyncio.get_running_loop(),
            BUFFER_BYTES,
            max_line_size=MAX_LINE_BYTES,
            max_field_size=MAX_LINE_BYTES,
            max_headers=MAX_HEADERS,
            auto_decompress=False,
            max_msg_queue_size=1,
        )
        self._message: Message | None = None
        self._body: StreamReader = EMPTY_PAYLOAD
        # Whether the current request has one at all. Most have none, and then need no stream.
        self.has_body = self._body_is_full = False
        self._error: HttpError | None = None
        self._head_bytes = 0
        self._head_timeout_ms: int | None = None
        # What arrived while the parser had no use for it.
        self._held = b""
        self._raw_sink: Callable[[bytes], None] | None = None

    @property
    def is_idle(self) -> bool:
        return self._message is None and not self._head_bytes

    @property
    def has_whole_request(self) -> bool:
        return (not self.has_body or self._body.is_eof()) and not self._error

    async def next_request(self, idle_ms: int, head_ms: int) -> Message:
        """Raises TimeoutError if none begins within `idle_ms`, or its head takes `head_ms`."""
        if self._message is not None:
            # Pipelined. A request that has to be read takes two turns of the loop, and this one
            # gets no larger share than that.
            await asyncio.sleep(0)
            await asyncio.sleep(0)
        elif not self._error:
            self._head_timeout_ms = head_ms
            await self.readable.wait(idle_ms)
        if self._message is None:
            raise self._error or ConnectionResetError()
        return self._message

    def end_request(self) -> None:
        """Make way for the next one."""
        self._message, self._body, self.has_body = None, EMPTY_PAYLOAD, False
        self._parser.message_consumed()
        self._catch_up()

    def take_body(self) -> bytes:
        """What has arrived of the request's body since the last call."""
        if self._error:
            raise self._error
        return self._body.read_nowait()

    @property
    def body_is_spent(self) -> bool:
        return self._body.at_eof()

    def has_hung_up(self) -> bool:
        """While reading is paused the loop does not see the client leave, but the kernel may."""
        if not self.paused or not hasattr(select, "POLLRDHUP"):
            return False
        if not (connection := self.live_socket):
            return True
        poll = select.poll()
        poll.register(connection.fileno(), select.POLLRDHUP)
        return bool(poll.poll(0))

    def age(self, elapsed_ms: int) -> None:
        super().age(elapsed_ms)
        if self.paused and not self._raw_sink and self.has_hung_up():
            self.transport.abort()

    def divert(self, sink: Callable[[bytes], None]) -> None:
        """End HTTP after an upgrade. `sink` gets every byte behind the request, early ones too."""
        _, _, early = self._parser.feed_data(b"")
        self._raw_sink = sink
        self.set_paused(False)
        if early or self._held:
            sink(early + self._held)
            self._held = b""

    async def linger(self, send_ms: int) -> None:
        """Discard input for a while: closing on unread bytes would reset our answer away."""
        left_bytes = LINGER_BYTES

        def discard(data: bytes) -> None:
            nonlocal left_bytes
            left_bytes -= len(data)
            self.set_paused(left_bytes <= 0)

        self._raw_sink = discard
        self.set_paused(False)
        if self.is_tls:
            # TLS has no `write_eof`, but its close does the same: flush, say so, discard input.
            self.transport.close()
            self.resume_writing()
        await self.drain(send_ms)
        if not self.transport.is_closing() and self.transport.can_write_eof():
            self.transport.write_eof()
        with suppress(TimeoutError):
            await self.readable.wait(LINGER_MS)

    def data_received(self, data: bytes) -> None:
        if self._raw_sink:
            self._raw_sink(data)
        elif (self._message is None and not self._error) or self._wants_body():
            self._parse(data)
        else:
            self._held += data
            self._regulate()

    def _wants_body(self) -> bool:
        return not (self._body.is_eof() or self._body_is_full or self._error)

    def _catch_up(self) -> None:
        """Parse what the parser kept back, then, if it wants more, what we did."""
        self._parse(b"")
        if self._held and ((self._message is None and not self._error) or self._wants_body()):
            held, self._held = self._held, b""
            self._parse(held)
        if self.paused:
            self._regulate()

    def _regulate(self) -> None:
        if not self._raw_sink:
            self.set_paused(self._body_is_full or len(self._held) > 2 * BUFFER_BYTES)

    def _parse(self, data: bytes) -> None:
        try:
            messages, _, _ = self._parser.feed_data(data)
        except HttpProcessingError as error:
            self._error = HttpError(_status_for(error))
        else:
            if self._message is None:
                self._head_bytes += len(data)
                if messages:
                    self._accept(*messages[0])
                elif self._head_bytes > MAX_HEAD_BYTES:
                    self._error = HttpError(431)
                else:
                    if data and self._head_timeout_ms is not None:
                        self.readable.left_ms = min(self.readable.left_ms, self._head_timeout_ms)
                        self._head_timeout_ms = None
                    return
        self.readable.fire()

    def _accept(self, message: Message, body: StreamReader) -> None:
        # `_head_bytes` only tells when to count: it may include some of the body, and is zero for a
        # pipelined head that the parser had kept back.
        if not 0 < self._head_bytes <= MAX_HEAD_BYTES and (
            sum(len(name) + len(value) for name, value in message.raw_headers) > MAX_HEAD_BYTES
        ):
            self._error = HttpError(431)
        else:
            self._message, self._body = message, body
            self.has_body = body is not EMPTY_PAYLOAD
        self._head_bytes = 0

    # Called by the body's stream as its buffer fills and empties.

    def pause_reading(self) -> None:
        self._parser.pause_reading()
        self._body_is_full = True
        self._regulate()

    def resume_reading(self, resume_parser: bool = True) -> None:
        self._body_is_full = False
        if resume_parser and self._wants_body():
            self._catch_up()
        else:
            self._regulate()


def _status_for(error: HttpProcessingError) -> int:
    if isinstance(error, LineTooLong):
        # The parser quotes a target from a bytearray, and a header from bytes.
        return 414 if isinstance(error.args[0], bytearray) else 431
    return 431 if error.message.startswith("Too many headers") else 400
