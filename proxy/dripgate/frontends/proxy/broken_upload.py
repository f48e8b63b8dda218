"""Keeps the slot of a request whose upload has broken off, for as long as the backend works on it.

A backend may begin on the head alone. Closing our sending half tells one that reads the body to
give up, and leaves a way to hear from one that does not.
"""

from dripgate.frontends.proxy.slot import Slot
from dripgate.http.errors import UpstreamError
from dripgate.http.heads import ResponseHead
from dripgate.upstream.backend import BackendConnection


class BrokenUpload:
    """Listens to the backend in the place of a request that has ended."""

    def __init__(self, backend: BackendConnection, slot: Slot, read_timeout_ms: int) -> None:
        self._backend, self._slot = backend, slot
        backend.listener = self
        backend.expect_within(read_timeout_ms)
        backend.transport.write_eof()

    def on_response(self, head: ResponseHead, data: bytes, is_last: bool) -> None:
        self._end()

    def on_response_body(self, data: bytes, is_last: bool) -> None:
        raise AssertionError("it has ended with the response's head")

    def on_backend_error(self, error: UpstreamError) -> None:
        self._end()

    def on_backend_writable(self) -> None:
        pass

    def on_backend_send_timeout(self) -> None:
        self._end()

    def on_internal_error(self, error: Exception) -> None:
        self._end()

    def _end(self) -> None:
        self._backend.detach()
        self._backend.transport.abort()
        self._slot.release(False)
