"""Streams a request's body to the backend, no faster than the backend reads it."""

from dripgate.frontends.exchange import LAST_CHUNK, Exchange, as_chunk
from dripgate.http.connection import FOREVER_MS
from dripgate.http.errors import HttpError
from dripgate.upstream.backend import BackendConnection

# A held body goes in pieces, so that what a slow backend has yet to take stays in the budget.
PIECE_BYTES = 64 * 1024


class Upload:
    __slots__ = ("_backend", "_exchange", "_max_bytes", "_timeout_ms")

    def __init__(
        self, exchange: Exchange, backend: BackendConnection, max_bytes: int, timeout_ms: int
    ) -> None:
        """Asks for the body, if the client waits for that. A `max_bytes` of zero is no limit."""
        self._exchange = exchange
        self._backend = backend
        self._max_bytes = max_bytes
        self._timeout_ms = timeout_ms
        if self._exchange.client.held_body is None:
            self._exchange.client.ask_for_body(self._exchange.head)

    def send_more(self) -> bool:
        """Sends what has arrived, if the backend keeps up. Returns whether that was the last."""
        backend, exchange = self._backend, self._exchange
        client, is_chunked, is_done = exchange.client, exchange.head.is_chunked, False
        held = client.held_body
        while not backend.congested:
            is_held = held is not None and held.size_bytes > 0
            data = held.take(PIECE_BYTES) if held is not None and is_held else client.take_body()
            exchange.uploaded_bytes += len(data)
            if 0 < self._max_bytes < exchange.uploaded_bytes:
                exchange.fail(HttpError(413))
                return False
            backend.write(as_chunk(data) if is_chunked else data)
            if not is_held:
                is_done = client.has_whole_request()
                break
        if is_done and is_chunked:
            backend.write(LAST_CHUNK)
        client.read_left_ms = FOREVER_MS if is_done or backend.congested else self._timeout_ms
        return is_done
