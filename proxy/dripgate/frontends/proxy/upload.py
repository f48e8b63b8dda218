"""Streams a request's body to the backend, no faster than the backend reads it."""

from dripgate.frontends.exchange import LAST_CHUNK, Exchange, as_chunk
from dripgate.http.connection import FOREVER_MS
from dripgate.http.errors import HttpError
from dripgate.http.native import field_value
from dripgate.upstream.backend import BackendConnection

CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"


class Upload:
    __slots__ = ("_backend", "_exchange", "_max_bytes", "_sent_bytes", "_timeout_ms")

    def __init__(
        self, exchange: Exchange, backend: BackendConnection, max_bytes: int, timeout_ms: int
    ) -> None:
        """Asks for the body, if the client waits for that. A `max_bytes` of zero is no limit."""
        self._exchange = exchange
        self._backend = backend
        self._max_bytes = max_bytes
        self._timeout_ms = timeout_ms
        self._sent_bytes = 0
        expects = field_value(exchange.head.fields, "expect") or ""
        if exchange.head.is_http_11 and expects.lower() == "100-continue":
            exchange.client.write(CONTINUE)

    def send_more(self) -> bool:
        """Sends what has arrived, if the backend keeps up. Returns whether that was the last."""
        backend, exchange = self._backend, self._exchange
        client, is_chunked, is_done = exchange.client, exchange.head.is_chunked, False
        if not backend.congested:
            data = client.take_body()
            self._sent_bytes += len(data)
            if 0 < self._max_bytes < self._sent_bytes:
                exchange.fail(HttpError(413))
                return False
            backend.write(as_chunk(data) if is_chunked else data)
            is_done = client.has_whole_request()
            if is_done and is_chunked:
                backend.write(LAST_CHUNK)
        client.read_left_ms = FOREVER_MS if is_done or backend.congested else self._timeout_ms
        return is_done
