"""Passes an admitted request to a backend and its answer back, both bodies as streams."""

import asyncio
from functools import partial
from time import perf_counter

from dripgate.engine.request import BadRequestError
from dripgate.frontends.body_reader import holder_of
from dripgate.frontends.exchange import Exchange
from dripgate.frontends.limit_headers import retry_after
from dripgate.frontends.proxy.broken_upload import BrokenUpload
from dripgate.frontends.proxy.forwarder import Forwarder
from dripgate.frontends.proxy.response_buffer import ResponseBuffer
from dripgate.frontends.proxy.slot import Slot
from dripgate.frontends.proxy.tunnel import Tunnel
from dripgate.frontends.proxy.upgrades import granted_protocol, offered_protocols, upgrade_lines
from dripgate.frontends.proxy.upload import Upload
from dripgate.http.connection import FOREVER_MS
from dripgate.http.errors import (
    HttpError,
    OutOfDescriptorsError,
    StaleConnectionError,
    UnreachableError,
    UpstreamError,
)
from dripgate.http.heads import ResponseHead
from dripgate.http.native import field_value
from dripgate.http.pages import explained_page
from dripgate.overload.samples import ANSWERED, ERROR, TIMED_OUT
from dripgate.upstream.backend import BackendConnection
from dripgate.upstream.balancer import Target
from dripgate.upstream.pinning import Pins, has_connection_scheme

IDEMPOTENT_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"})
# A held body up to this size goes with the head, and so can be sent again. A larger one streams.
MAX_WHOLE_BYTES = 32 * 1024


def forward(forwarder: Forwarder, exchange: Exchange) -> None:
    client, head, request = exchange.client, exchange.head, exchange.request
    assert request is not None
    is_whole = client.has_whole_request() and not head.is_chunked
    if (held := client.held_body) is None:
        body = client.take_body() if is_whole else b""
    elif 0 < forwarder.max_body_bytes < held.size_bytes:
        exchange.fail(HttpError(413))
        return
    else:
        is_whole = is_whole and held.size_bytes == head.body_bytes <= MAX_WHOLE_BYTES
        body = held.take(MAX_WHOLE_BYTES) if is_whole else b""
    try:
        slot = None if forwarder.queue_rules is None else Slot(forwarder.queue_rules, exchange)
        if forwarder.rewrite is None:
            data = forwarder.head_writer.write(client, head, request, body)
            credentials = field_value(head.fields, "authorization")
            signs_in = credentials is not None and has_connection_scheme(credentials)
        else:
            data = forwarder.head_writer.write(client, head, request, b"")
            data = forwarder.rewrite.apply(data, request)
            # The route may have set either header.
            signs_in = has_connection_scheme(field_value(data, "authorization"))
            signs_in = signs_in or has_connection_scheme(field_value(data, "proxy-authorization"))
            data += body
    except BadRequestError as error:
        exchange.reply(explained_page(400, str(error)))
    except HttpError as error:
        exchange.fail(error)
    else:
        client.send_timeout_ms = forwarder.send_ms
        forwarding = Forwarding(forwarder, exchange, slot, data, is_whole, signs_in)
        exchange.responder = forwarding
        forwarding.try_next_server()


class Forwarding:
    """One request. It goes to one server after another, while it cannot have been acted on."""

    __slots__ = (
        "_backend",
        "_balancer",
        "_buffer",
        "_connecting",
        "_data",
        "_exchange",
        "_failed_targets",
        "_failure",
        "_forwarder",
        "_has_response",
        "_hung_up",
        "_is_reused",
        "_is_whole",
        "_may_resend",
        "_sent_s",
        "_signs_in",
        "_slot",
        "_target",
        "_upload",
        "_uploaded_s",
        "has_begun",
    )

    def __init__(
        self,
        forwarder: Forwarder,
        exchange: Exchange,
        slot: Slot | None,
        data: bytes,
        is_whole: bool,
        signs_in: bool,
    ) -> None:
        """`data` is the head and, if `is_whole`, the body."""
        self._forwarder = forwarder
        self._exchange = exchange
        self._balancer = self._forwarder.balancer
        self._slot = slot
        self._buffer: ResponseBuffer | None = None
        # Whether a server may have seen it.
        self.has_begun = False
        self._data = data
        self._is_whole = is_whole
        # Its credentials may sign in the connection that carries it.
        self._signs_in = signs_in
        self._may_resend = is_whole and exchange.head.method in IDEMPOTENT_METHODS
        # The server that closed a connection without answering, after which it is sent again.
        self._hung_up: Target | None = None
        self._failed_targets: tuple[Target, ...] = ()
        self._failure: UpstreamError | None = None
        # The current attempt.
        self._target: Target | None = None
        self._backend: BackendConnection | None = None
        self._connecting: asyncio.Task[BackendConnection] | None = None
        self._upload: Upload | None = None
        self._is_reused = self._has_response = False
        self._sent_s = self._uploaded_s = 0.0

    def try_next_server(self) -> None:
        slot, pins = self._slot, self._exchange.client.pins
        if self._forwarder.queue_rules is not None:
            self._balancer = self._forwarder.queue_rules.queue.balancer
        balancer, now_ms = self._balancer, self._forwarder.state.clock.now_ms()
        pinned = None if pins is None else pins.server_of(balancer, self._exchange.client_text())
        is_granted = slot is not None and slot.is_granted()
        if pinned is None:
            # A server that has hung up may be dying, and still accept a connection for a moment.
            avoided = None if is_granted else self._hung_up
            candidates = balancer.candidates(now_ms, self._failed_targets, avoided)
        else:
            candidates = [pinned]
        if not candidates:
            self._exchange.fail(self._failure or self._no_server())
        elif slot is None:
            self._use(balancer.choose(candidates, now_ms))
        elif (target := slot.acquire(candidates, now_ms)) is not None:
            self._use(target)
        else:
            if is_granted:
                # The server that it turns down is suspended for a while, and may be back by then.
                self._failed_targets = ()
            slot.wait(pinned, self.try_next_server)

    def _use(self, target: Target) -> None:
        self._target, self.has_begun = target, True
        target.active += 1
        pins = self._exchange.client.pins
        backend = None if pins is None else pins.take(self._balancer, self._exchange.client_text())
        if backend is None and self._hung_up is None:
            backend = target.pool.reuse(self._may_resend)
        self._is_reused = backend is not None
        if backend is not None:
            self._send(backend)
        else:
            connect = target.pool.connect(self._forwarder.timeouts.connect_ms)
            self._connecting = asyncio.create_task(connect)
            self._connecting.add_done_callback(self._on_connect_done)

    def cancel(self) -> None:
        if self._upload is not None and not self._has_response:
            self._wait_for_backend()
        self._end_attempt()
        if self._buffer is not None:
            self._buffer.empty()

    def _wait_for_backend(self) -> None:
        backend, slot = self._backend, self._slot
        if backend is None or slot is None or not self._forwarder.waits_after_abort:
            return
        if not (backend.is_tls or backend.transport.is_closing()):
            self._backend = self._slot = None
            BrokenUpload(backend, slot, self._forwarder.read_ms)

    def _end_attempt(self) -> None:
        """Gives back its connection and its slot."""
        target, backend, connecting = self._target, self._backend, self._connecting
        self._target = self._backend = self._connecting = None
        self._exchange.outlives_client = False
        if target is not None:
            target.active -= 1
            if backend is not None:
                self._release(target, backend)
        if connecting is not None:
            connecting.cancel()
        if self._upload is not None:
            self._upload, self._exchange.client.read_left_ms = None, FOREVER_MS
        if self._slot is not None:
            self._slot.release(not (self._exchange.client.is_open or self._exchange.status))

    def _release(self, target: Target, backend: BackendConnection) -> None:
        client, head = self._exchange.client, self._exchange.head
        if self._upload is not None or not (self._forwarder.keeps_alive or backend.is_private):
            backend.is_reusable = False
        elif head.upgrade and (head.is_chunked or head.body_bytes > 0):
            # Some parsers skip an upgrade's body, and then take it for the next request.
            backend.is_reusable &= not offered_protocols(self._forwarder.upgrades, head)
        if backend.is_private and backend.is_reusable and client.is_open:
            pins = client.pins = client.pins or Pins()
            pins.keep(self._balancer, self._exchange.client_text(), target, backend)
        else:
            target.pool.release(backend)

    def _on_connect_done(self, task: asyncio.Task[BackendConnection]) -> None:
        error = None if task.cancelled() else task.exception()
        if task is self._connecting:
            self._exchange.client.run(self._use_new_connection)
        elif not (task.cancelled() or error):
            task.result().transport.abort()

    def _use_new_connection(self) -> None:
        task, self._connecting = self._connecting, None
        assert task is not None
        assert self._target is not None
        try:
            backend = task.result()
        except UpstreamError as error:
            self.on_backend_error(error)
        else:
            self._balancer.on_connected(self._target, self._forwarder.state.clock.now_ms())
            self._send(backend)

    # The request.

    def _send(self, backend: BackendConnection) -> None:
        exchange, forwarder = self._exchange, self._forwarder
        self._backend, self._sent_s = backend, perf_counter()
        backend.send_timeout_ms = forwarder.send_ms
        # The backend owes no answer while an upload is still under way.
        backend.expect_within(forwarder.read_ms if self._is_whole else FOREVER_MS)
        exchange.outlives_client = self._is_whole and forwarder.waits_after_abort
        data = self._data
        if not self._may_resend:
            self._data = b""
        if self._signs_in:
            backend.is_private = True
        elif not (forwarder.keeps_alive or backend.is_private or exchange.head.upgrade):
            data = data.replace(b"\r\n", b"\r\nConnection: close\r\n", 1)
        # Until it is written, the server may close the connection. That must cost nothing.
        batch = forwarder.state.writes if self._may_resend and self._is_reused else None
        backend.send_request(self, data, exchange.head.method == "HEAD", batch)
        if not self._is_whole and self._backend is backend:
            body_ms = forwarder.timeouts.body_ms
            self._upload = Upload(exchange, backend, forwarder.max_body_bytes, body_ms)
            self.on_request_body()

    def on_request_body(self) -> None:
        if self._upload is not None and self._upload.send_more():
            assert self._backend is not None
            self._upload, self._uploaded_s = None, perf_counter()
            self._backend.expect_within(self._forwarder.read_ms)
            if not self._exchange.status:
                self._exchange.outlives_client = self._forwarder.waits_after_abort

    def on_backend_writable(self) -> None:
        self.on_request_body()

    def on_backend_send_timeout(self) -> None:
        if not self._exchange.status:
            self.on_backend_error(UpstreamError(504, "timed out sending it the request"))
        elif self._backend is not None:
            # A backend that has answered need not read any further.
            self._backend.expect_within(self._forwarder.read_ms)

    # The response.

    def on_response(self, head: ResponseHead, data: bytes, is_last: bool) -> None:
        exchange, forwarder, target = self._exchange, self._forwarder, self._target
        assert target is not None
        self._has_response = True
        target.breaker.on_success()
        forwarder.state.counters.observe_latency(
            forwarder.upstream_name, perf_counter() - self._sent_s
        )
        if forwarder.is_adaptive:
            self._observe(ERROR if head.status >= 500 or head.status == 429 else ANSWERED)
        if exchange.outlives_client:
            exchange.outlives_client = False
            if not exchange.client.is_open:
                exchange.on_client_lost()
                return
        # A stream or a tunnel may last for hours, and says nothing of how busy the backend is.
        if self._slot is not None and (forwarder.is_adaptive or head.status < 200):
            self._slot.release(False)
        if head.status < 200:
            self._open_tunnel(head, data)
            return
        if head.status == 401 and forwarder.keeps_alive:
            assert self._backend is not None
            challenges = field_value(head.fields, "www-authenticate")
            self._backend.is_private |= has_connection_scheme(challenges)
        is_sized = head.body_bytes >= 0 or head.has_no_body(exchange.head.method == "HEAD")
        fields = self._fields_for_client(head)
        if exchange.pacer is None:
            exchange.begin(head.status, head.status_line, fields, data, is_sized)
            data = b""
        else:
            exchange.begin(head.status, head.status_line, fields, b"", is_sized)
        self.on_response_body(data, is_last)

    def _observe(self, outcome: int) -> None:
        assert self._slot is not None
        # An answer that comes before the upload's end says nothing of the backend's speed.
        if self._upload is None or outcome != ANSWERED:
            self._slot.observe(outcome, perf_counter() - max(self._sent_s, self._uploaded_s))

    def _fields_for_client(self, head: ResponseHead) -> bytes:
        fields = head.passed_fields
        if field_value(fields, "date") is None:
            state = self._forwarder.state
            fields += state.date_line.at(state.clock.now_ms())
        if head.status == 426 and (protocols := field_value(head.fields, "upgrade")):
            fields += upgrade_lines(protocols)
        return fields

    def on_response_body(self, data: bytes, is_last: bool) -> None:
        exchange = self._exchange
        if data:
            exchange.send(data)
        must_wait = exchange.is_blocked() and not self._buffers(len(data))
        if is_last:
            self._end_attempt()
            exchange.end()
        elif must_wait and self._backend is not None:
            self._backend.hold_response(True)

    def _buffers(self, size_bytes: int) -> bool:
        """Whether the backend may go on, though the client has yet to take this much more."""
        forwarder, exchange = self._forwarder, self._exchange
        if not forwarder.buffer_bytes or exchange.responder is not self:
            return False
        if self._buffer is None:
            assert exchange.request is not None
            sizes = forwarder.buffer_bytes, forwarder.budget_bytes
            holder = holder_of(exchange.request)
            self._buffer = ResponseBuffer(holder, *sizes, forwarder.state)
        return self._buffer.hold(size_bytes)

    def on_client_writable(self) -> None:
        if self._buffer is not None:
            self._buffer.empty()
        if self._backend is not None:
            self._backend.hold_response(False)

    def _open_tunnel(self, head: ResponseHead, data: bytes) -> None:
        exchange, backend, target = self._exchange, self._backend, self._target
        assert backend is not None
        assert target is not None
        if not (protocol := granted_protocol(self._forwarder.upgrades, exchange.head, head)):
            self.on_backend_error(
                UpstreamError(502, "it switched to a protocol that nobody asked for")
            )
            return
        silence_ms = self._forwarder.timeouts.tunnel_ms
        tunnel = Tunnel(exchange, backend, target, protocol, self._upload, silence_ms)
        self._backend = self._target = self._upload = None
        tunnel.open(head, data)

    # Failures.

    def on_backend_error(self, error: UpstreamError) -> None:
        # The backend is detached on the way, and could then tell nobody of a bug.
        self._exchange.client.run(partial(self._retry_or_fail, error))

    def _retry_or_fail(self, error: UpstreamError) -> None:
        target, is_stale = self._target, isinstance(error, StaleConnectionError)
        assert target is not None
        # A server may close a connection that it had kept just as we write to it.
        is_at_fault = not (is_stale and self._is_reused and self._may_resend)
        if is_at_fault and self._forwarder.is_adaptive:
            self._observe(TIMED_OUT if error.status == 504 else ERROR)
        self._end_attempt()
        self._failure = error
        if is_at_fault:
            self._record_failure(target, error)
            self._failed_targets += (target,)
        if not self._exchange.client.is_open:
            self._exchange.on_client_lost()
        elif is_stale and self._may_resend:
            self._may_resend, self._hung_up = False, target
            self.try_next_server()
        elif isinstance(error, UnreachableError):
            self.try_next_server()
        else:
            self._exchange.fail(error)

    def on_internal_error(self, error: Exception) -> None:
        self._exchange.client.on_internal_error(error)

    def _record_failure(self, target: Target, error: UpstreamError) -> None:
        state, url = self._forwarder.state, str(target.pool.url)
        state.errors.note(f"upstream {url} failed", str(error))
        state.counters.events["upstream_failures", url] += 1
        if not (self._exchange.status or isinstance(error, OutOfDescriptorsError)):
            self._balancer.on_failure(target, error, state.clock.now_ms())

    def _no_server(self) -> HttpError:
        forwarder, state = self._forwarder, self._forwarder.state
        state.errors.note(f"upstream {forwarder.upstream_name} refused", "every server is down")
        return HttpError(503, lines=retry_after(self._balancer.retry_ms(state.clock.now_ms())))
