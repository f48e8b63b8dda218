"""A WebSocket: bytes both ways, each side read only as fast as the other is written.

It ends when either side closes or stops reading, or after a time of silence.
"""

from dripgate.frontends.exchange import Exchange
from dripgate.frontends.proxy.request_head import UPGRADE_LINES, asks_for_websocket
from dripgate.http.errors import UpstreamError
from dripgate.http.heads import RequestHead, ResponseHead
from dripgate.http.native import field_value
from dripgate.upstream.backend import BackendConnection
from dripgate.upstream.balancer import Target


class Tunnel:
    def __init__(
        self, exchange: Exchange, backend: BackendConnection, target: Target, silence_ms: int
    ) -> None:
        self._exchange = exchange
        self._backend = backend
        self._target = target
        self._silence_ms = silence_ms

    @staticmethod
    def was_asked_for(request: RequestHead, response: ResponseHead) -> bool:
        granted = field_value(response.fields, "upgrade") or ""
        return asks_for_websocket(request) and granted.lower() == "websocket"

    def open(self, head: ResponseHead, early_data: bytes) -> None:
        exchange = self._exchange
        exchange.status, exchange.responder, self._backend.listener = head.status, self, self
        exchange.client.write(head.status_line + head.passed_fields + UPGRADE_LINES + b"\r\n")
        self._backend.expect_within(self._silence_ms)
        self.on_response_body(early_data, is_last=False)
        exchange.client.divert(self._on_client_data)

    def cancel(self) -> None:
        self._target.active -= 1
        self._backend.detach()
        # Also when the client has left: its last frames are still to be delivered.
        self._backend.close()

    def _on_client_data(self, data: bytes) -> None:
        self._backend.write(data)
        # Traffic either way restarts the time of silence.
        self._backend.expect_within(self._silence_ms)
        self._exchange.client.set_paused(self._backend.congested)

    def on_backend_writable(self) -> None:
        self._exchange.client.set_paused(False)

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

    def on_request_body(self) -> None:
        raise AssertionError("a request for a tunnel has no body")
