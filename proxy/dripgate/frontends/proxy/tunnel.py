"""An upgraded connection: bytes both ways, each side read only as fast as the other is written.

It ends when either side closes or stops reading, or after a time of silence. Where it can, it
passes on a client's half-close and carries on: that is how `docker attach` ends its input.
"""

from dripgate.frontends.exchange import Exchange
from dripgate.frontends.proxy.upgrades import is_websocket, upgrade_lines
from dripgate.frontends.proxy.upload import Upload
from dripgate.http.errors import UpstreamError
from dripgate.http.heads import ResponseHead
from dripgate.upstream.backend import BackendConnection
from dripgate.upstream.balancer import Target


class Tunnel:
    def __init__(
        self,
        exchange: Exchange,
        backend: BackendConnection,
        target: Target,
        protocol: str,
        upload: Upload | None,
        silence_ms: int,
    ) -> None:
        """`upload` is the rest of the request's body, if the backend switched before its end."""
        self._exchange = exchange
        self._backend = backend
        self._target = target
        self._protocol = protocol
        self._upload = upload
        self._silence_ms = silence_ms
        self._is_half_closed = False

    def open(self, head: ResponseHead, early_data: bytes) -> None:
        exchange, lines = self._exchange, upgrade_lines(self._protocol)
        exchange.responder = self._backend.listener = self
        exchange.start_response(head.status, head.passed_fields)
        fields = exchange.with_id(head.passed_fields)
        exchange.client.write(head.status_line + fields + lines + b"\r\n")
        self._backend.expect_within(self._silence_ms)
        self.on_response_body(early_data, is_last=False)
        if self._upload is None:
            self._divert_client()

    def cancel(self) -> None:
        self._target.active -= 1
        self._backend.detach()
        # Also when the client has left: its last bytes are still to be delivered.
        self._backend.close()
        if self._is_half_closed:
            self._exchange.client.close()

    def on_request_body(self) -> None:
        self._backend.expect_within(self._silence_ms)
        if self._upload is not None and self._upload.send_more():
            self._upload = None
            self._divert_client()

    def _divert_client(self) -> None:
        client = self._exchange.client
        # A WebSocket has no half-close, so its client has left. The loop's TLS has none either.
        can_half_close = not (is_websocket(self._protocol) or client.is_tls or self._backend.is_tls)
        client.divert(self._on_client_data, self._on_client_eof if can_half_close else None)

    def _on_client_eof(self) -> None:
        self._is_half_closed = True
        if not self._backend.transport.is_closing():
            self._backend.transport.write_eof()

    def _on_client_data(self, data: bytes) -> None:
        self._backend.write(data)
        # Traffic either way restarts the time of silence.
        self._backend.expect_within(self._silence_ms)
        self._exchange.client.set_paused(self._backend.congested)

    def on_backend_writable(self) -> None:
        if self._upload is None:
            self._exchange.client.set_paused(False)
        else:
            self.on_request_body()

    def on_response_body(self, data: bytes, is_last: bool) -> None:
        self._exchange.write_body(data)
        if is_last:
            self._exchange.end()
        else:
            self._backend.hold_response(self._exchange.client.congested)

    def on_client_writable(self) -> None:
        self._backend.hold_response(False)

    def on_backend_error(self, error: UpstreamError) -> None:
        self._exchange.fail(error)

    def on_backend_send_timeout(self) -> None:
        self._backend.reset()

    def on_internal_error(self, error: Exception) -> None:
        self._exchange.client.on_internal_error(error)

    def on_response(self, head: ResponseHead, data: bytes, is_last: bool) -> None:
        raise AssertionError("a tunnel has no second response")
