"""A client's connection: bytes in, one request at a time out.

A plain head is read natively, and any other by aiohttp's parser. Whatever is pipelined behind a
request stays unread bytes until that request has ended.
"""

import select
from collections.abc import Callable
from functools import partial
from typing import Protocol

from dripgate.engine.address import Address
from dripgate.frontends.held_body import HeldBody
from dripgate.frontends.worker_state import WorkerState
from dripgate.http.connection import FOREVER_MS, Connection
from dripgate.http.errors import HttpError
from dripgate.http.heads import RequestHead
from dripgate.http.native import field_value, read_plain_request
from dripgate.http.request_parser import ChunkedRequestBody, HeadParser
from dripgate.upstream.pinning import Pins

# Reading pauses once this much of a body, or of pipelined requests, is waiting.
BUFFER_BYTES = 32 * 1024
# Tiny chunks are slow to decode. A connection gets through this much framing in one turn.
CHUNK_SLICE_BYTES = 8 * 1024
CHUNK_FRAMING_PER_TURN = 2 * 1024
LINGER_MS = 2000
LINGER_BYTES = 8 * 1024 * 1024
CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"


class RequestListener(Protocol):
    """Whoever serves the connection's current request."""

    def on_request_body(self) -> None:
        """More of the body has arrived, or its end."""

    def on_client_writable(self) -> None: ...

    def on_client_eof(self) -> bool:
        """The client will send no more. Returns whether to answer it still."""

    def on_client_lost(self) -> None:
        """The request may go on without its client, until `end_request`."""

    def fail(self, error: HttpError) -> None: ...


class ClientConnection(Connection):
    """A subclass implements `on_request`, `on_bad_request` and `on_gone`."""

    __slots__ = (
        "_body",
        "_body_bytes",
        "_body_left",
        "_checked_bytes",
        "_chunks",
        "_input",
        "_is_awaiting_turn",
        "_is_half_closed",
        "_linger_left_bytes",
        "_offset",
        "_on_half_close",
        "_sink",
        "address",
        "allows_keep_alive",
        "authority",
        "decide_for",
        "head_parser",
        "head_timeout_ms",
        "held_body",
        "host",
        "idle_timeout_ms",
        "is_trusted",
        "listener",
        "max_head_bytes",
        "pins",
        "scheme",
        "state",
        "was_refused",
    )

    # Known once the connection is made.
    address: Address
    head_parser: HeadParser
    max_head_bytes: int

    def __init__(self, state: WorkerState, is_tls: bool) -> None:
        super().__init__(state.connections)
        self.state = state
        self.is_tls = is_tls
        self.scheme = "https" if is_tls else "http"
        self.is_trusted = self.was_refused = self._is_awaiting_turn = False
        self._is_half_closed = False
        # The kind of gateway whose checks it brings, if any. A trusted one may ask.
        self.decide_for = ""
        # What its last request named, and the host in that. The next is likely to name the same.
        self.authority: str | None = None
        self.host = ""
        # False once the server is draining.
        self.allows_keep_alive = True
        self.head_timeout_ms = self.idle_timeout_ms = FOREVER_MS
        self.listener: RequestListener | None = None
        self.pins: Pins | None = None
        # What has arrived and is unread starts at `_offset`.
        self._input = b""
        self._offset = self._checked_bytes = 0
        # The current request's body: what has arrived and has not been taken, and what is to come.
        self._body: list[bytes] | None = None
        self._body_bytes = self._body_left = 0
        self._chunks: ChunkedRequestBody | None = None
        # What was taken for limits to read, and has not been sent. None if they have read nothing.
        self.held_body: HeldBody | None = None
        # Gets all input once HTTP has ended, in a tunnel or a lingering close.
        self._sink: Callable[[bytes], None] | None = None
        self._on_half_close: Callable[[], None] | None = None
        self._linger_left_bytes = 0

    def on_request(self, head: RequestHead) -> None:
        """Must set `listener`, or answer and call `end_request`."""
        raise NotImplementedError

    def on_bad_request(self, error: HttpError) -> None:
        raise NotImplementedError

    def on_gone(self) -> None:
        """The connection has closed, and its last request has ended. It may be called twice."""
        raise NotImplementedError

    @property
    def is_idle(self) -> bool:
        return self.listener is None and self._sink is None and not self._input

    def has_whole_request(self) -> bool:
        return not self._body_left and self._chunks is None

    def ask_for_body(self, head: RequestHead) -> None:
        """Tells a client that waits for leave to send its body."""
        expects = field_value(head.fields, "expect") or ""
        if head.is_http_11 and expects.lower() == "100-continue" and not self._is_half_closed:
            self.write(CONTINUE)

    def take_body(self) -> bytes:
        """What has arrived of the request's body since the last call."""
        if self._body is None:
            return b""
        data = self._body[0] if len(self._body) == 1 else b"".join(self._body)
        self._body, self._body_bytes = None, 0
        self._regulate()
        return data

    def end_request(self, keeps_alive: bool, client_is_done: bool) -> None:
        """Makes way for the next request, or closes. `client_is_done` if it will send no more."""
        self.listener = self._body = self._chunks = None
        self._body_bytes = self._body_left = 0
        self.read_left_ms = FOREVER_MS
        if self.held_body is not None:
            self.held_body.discard()
            self.held_body = None
        if not self.is_open:
            self.on_gone()
        elif self._is_half_closed and not (keeps_alive and self._input):
            self._sink = _ignore
            self.close()
        elif keeps_alive:
            if not self.congested:
                self._await_request()
        elif client_is_done:
            self._sink = _ignore
            self.close()
        else:
            self._linger()

    def displace(self) -> None:
        """Closes at once, to make room. A request whose response has not begun gets 503."""
        self.allows_keep_alive = False
        if self.listener is not None:
            self.run(partial(self.listener.fail, HttpError(503)))
        self._sink = _ignore
        self.close_now()

    def divert(
        self, sink: Callable[[bytes], None], on_half_close: Callable[[], None] | None
    ) -> None:
        """Ends HTTP after an upgrade. `sink` gets every byte behind the request, early ones too.

        With `on_half_close`, the end of the client's input leaves the connection open.
        """
        self._on_half_close = on_half_close
        early = self._input[self._offset :]
        self._sink, self._input, self._offset = sink, b"", 0
        self.set_paused(False)
        if early:
            sink(early)

    def probe(self, data: bytes) -> None:
        """Sends a byte, which a client that has left answers with a reset.

        Nothing else tells it from one that has only closed its sending half.
        """
        self.write(data)
        if self.has_hung_up():
            self.transport.abort()

    def has_hung_up(self) -> bool:
        """While the loop is not reading it does not see the client leave, but the kernel may."""
        if self.transport.is_closing():
            return True
        if not (self.paused or self._is_half_closed) or not hasattr(select, "POLLRDHUP"):
            return False
        if not (connection := self.live_socket):
            return True
        poll = select.poll()
        poll.register(connection.fileno(), 0 if self._is_half_closed else select.POLLRDHUP)
        if not poll.poll(0):
            return False
        # The rest of its request may lie before the end of its input.
        return self._is_half_closed or not self._go_on_half_closed() or self.transport.is_closing()

    def _go_on_half_closed(self) -> bool:
        """Returns whether the request is still to be answered. The loop's TLS has no half-close."""
        if self.listener is None or self.is_tls or self._sink is not None:
            return False
        self._is_half_closed = True
        self._is_half_closed = self.listener.on_client_eof()
        return self._is_half_closed

    def receive(self, data: bytes) -> None:
        if self._sink is not None:
            self._sink(data)
            return
        self._input = self._input[self._offset :] + data if self._input else data
        self._offset = 0
        if self._is_awaiting_turn or (self.listener is None and self.congested):
            self._regulate()
        elif self.was_refused and self.listener is None:
            self._await_turn()
        else:
            self._read()

    def take_turn(self) -> None:
        self._is_awaiting_turn = False
        if self.listener is None and self.congested:
            # `on_writable` asks for another turn.
            return
        try:
            if self.is_open and self._sink is None:
                self._read()
        except Exception as error:
            self.on_internal_error(error)

    def _read(self) -> None:
        if self.listener is None:
            self._read_request()
        elif self.has_whole_request():
            self._regulate()
        else:
            try:
                self._read_body()
            except HttpError as error:
                self.listener.fail(error)
            else:
                self.listener.on_request_body()

    def _read_request(self) -> None:
        try:
            if (head := self._read_head()) is None:
                self._regulate()
                return
            self._begin_body(head)
        except HttpError as error:
            self.on_bad_request(error)
        else:
            self.on_request(head)

    def _read_head(self) -> RequestHead | None:
        data, start = self._input, self._offset
        plain = read_plain_request(data, start)
        if plain is not None and (end := plain[4]) - start <= self.max_head_bytes:
            method, target, is_http_11, fields, _ = plain
            head = RequestHead(method, target, is_http_11, fields)
        else:
            if data[start : start + 1] in b"\r\n":
                data = self._input = data[start:].lstrip(b"\r\n")
                start = self._offset = 0
            parser = self.head_parser
            if (end := parser.find_end(data, start, self._checked_bytes)) < 0:
                self._checked_bytes = len(data) - start
                self.read_left_ms = min(self.read_left_ms, self.head_timeout_ms)
                return None
            head = parser.parse(data[start:end])
        self._checked_bytes, self.read_left_ms = 0, FOREVER_MS
        self._consume_up_to(end)
        return head

    def _begin_body(self, head: RequestHead) -> None:
        if head.is_chunked:
            self._chunks = ChunkedRequestBody()
        elif head.body_bytes > 0:
            self._body_left = head.body_bytes
        self._read_body()

    def _read_body(self) -> None:
        if self._chunks is not None:
            self._read_chunks(self._chunks)
        elif self._body_left and self._input:
            end = min(len(self._input), self._offset + self._body_left)
            self._body_left -= end - self._offset
            self._add_to_body(self._input[self._offset : end])
            self._consume_up_to(end)
        self._regulate()

    def _read_chunks(self, chunks: ChunkedRequestBody) -> None:
        framing_bytes = 0
        while self._input and self._chunks is not None:
            if framing_bytes > CHUNK_FRAMING_PER_TURN:
                self._await_turn()
                return
            piece = self._input[self._offset : self._offset + CHUNK_SLICE_BYTES]
            data, bytes_behind = chunks.feed(piece)
            if bytes_behind >= 0:
                self._chunks = None
            self._consume_up_to(self._offset + len(piece) - max(0, bytes_behind))
            self._add_to_body(data)
            framing_bytes += len(piece) - len(data)

    def _add_to_body(self, data: bytes) -> None:
        if self._body is None:
            self._body = []
        if data:
            self._body.append(data)
            self._body_bytes += len(data)

    def _consume_up_to(self, end: int) -> None:
        if end < len(self._input):
            self._offset = end
        else:
            self._input, self._offset = b"", 0

    def _regulate(self) -> None:
        """An unfinished head has its own limit, which may be above the buffer's."""
        is_reading_head = self._checked_bytes and not (self._is_awaiting_turn or self.congested)
        waiting_bytes = self._body_bytes + len(self._input) - self._offset
        if self._sink is None:
            self.set_paused(waiting_bytes > BUFFER_BYTES and not is_reading_head)

    def _await_request(self) -> None:
        self.read_left_ms = self.idle_timeout_ms
        if self._input:
            self._await_turn()
        elif self.paused:
            self.set_paused(False)

    def _await_turn(self) -> None:
        if not self._is_awaiting_turn:
            self._is_awaiting_turn = True
            self.state.turns.add(self)
        self._regulate()

    def _linger(self) -> None:
        """Discards input for a while: closing on unread bytes would reset our answer away."""
        self._sink, self._input, self._offset = self._discard, b"", 0
        self._linger_left_bytes = LINGER_BYTES
        self.flush()
        self.set_paused(False)
        if self.is_tls:
            # TLS has no `write_eof`, but its close does the same: flush, say so, discard input.
            self.transport.close()
        elif not self.transport.is_closing():
            self.transport.write_eof()
        if self.is_tls or not self.congested:
            self.read_left_ms = LINGER_MS

    def _discard(self, data: bytes) -> None:
        self._linger_left_bytes -= len(data)
        self.set_paused(self._linger_left_bytes <= 0)

    def age(self, elapsed_ms: int) -> None:
        Connection.age(self, elapsed_ms)
        is_unwatched = (self.paused or self._is_half_closed) and self._sink is None
        if is_unwatched and not self.transport.is_closing() and self.has_hung_up():
            self.transport.abort()

    def on_writable(self) -> None:
        if self.listener is not None:
            self.listener.on_client_writable()
        elif self._sink is None:
            self._await_request()
        else:
            self.read_left_ms = min(self.read_left_ms, LINGER_MS)

    def on_read_timeout(self) -> None:
        if self.listener is not None:
            self.listener.fail(HttpError(408))
        else:
            self._sink = _ignore
            self.close()

    def on_internal_error(self, error: Exception) -> None:
        self.state.errors.note_exception(error)
        try:
            if self.listener is not None:
                self.listener.fail(HttpError(500))
                return
        except Exception as second_error:
            self.state.errors.note_exception(second_error)
        self.reset()

    def pause_writing(self) -> None:
        Connection.pause_writing(self)
        if self.listener is None and self._sink is None:
            # A batched response congests after its request has ended. Until the client has taken
            # it, no request is read, so only the send timeout may run.
            self.read_left_ms = FOREVER_MS

    def eof_received(self) -> bool | None:
        if self.listener is not None and self._on_half_close is not None:
            self.run(self._on_half_close)
            return True
        may_be_whole = self.has_whole_request() or bool(self._input)
        if may_be_whole and (self._is_half_closed or self._go_on_half_closed()):
            return True
        return Connection.eof_received(self)

    def connection_lost(self, error: Exception | None) -> None:
        Connection.connection_lost(self, error)
        self._sink = self._on_half_close = None
        try:
            if self.pins is not None:
                self.pins.close()
            if self.listener is not None:
                self.listener.on_client_lost()
        finally:
            if self.listener is None:
                self.on_gone()


def _ignore(data: bytes) -> None:
    pass
