"""The idle connections to one backend server."""

import ssl
from collections.abc import Coroutine
from typing import Any

from dripgate.config.addresses import ServerUrl
from dripgate.http.connection import Connection
from dripgate.upstream.backend import BackendConnection
from dripgate.upstream.connector import Connector

MAX_IDLE_CONNECTIONS = 512
MAX_IDLE_MS = 60_000
# Backends close idle connections after as little as two seconds. A request that could not be sent
# again if it crossed such a close takes only a connection that was in use a moment ago.
RECENTLY_USED_MS = 1000
RESOLVE_EVERY_MS = 10_000


class Pool:
    def __init__(
        self,
        url: ServerUrl,
        connections: set[Connection],
        tls: ssl.SSLContext | None,
        server_name: str | None,
    ) -> None:
        self.url = url
        self._connector = Connector(url, connections, tls, server_name)
        self.server_name = self._connector.server_name
        # The most recently used is last.
        self._idle: list[BackendConnection] = []
        self._next_lookup_ms = 0

    def close(self) -> None:
        self._connector.close()
        self._prune()

    def reuse(self, can_resend: bool) -> BackendConnection | None:
        while self._idle:
            backend = self._idle[-1]
            if not can_resend and backend.idle_ms >= RECENTLY_USED_MS:
                break
            self._idle.pop()
            if backend.is_reusable and (can_resend or backend.is_silent()):
                return backend
            backend.transport.abort()
        return None

    def connect(self, timeout_ms: int) -> Coroutine[Any, Any, BackendConnection]:
        return self._connector.connect(timeout_ms)

    def release(self, backend: BackendConnection) -> None:
        backend.detach()
        is_shareable = backend.is_reusable and not backend.is_private
        if is_shareable and backend.address in self._connector.addresses:
            self._idle.append(backend)
            if len(self._idle) > MAX_IDLE_CONNECTIONS:
                self._idle.pop(0).transport.abort()
        else:
            backend.transport.abort()

    def maintain(self, now_ms: int) -> None:
        """Call it about once a second. Now and then it resolves the name, and prunes the pool."""
        if now_ms >= self._next_lookup_ms:
            self._next_lookup_ms = now_ms + RESOLVE_EVERY_MS
            self._connector.resolve().add_done_callback(lambda _: self._prune())

    def resolve(self) -> None:
        """Looks the name up again, unless that is under way."""
        self._connector.resolve()

    def _prune(self) -> None:
        idle, self._idle = self._idle, []
        for backend in idle:
            is_current = backend.address in self._connector.addresses
            if backend.is_reusable and backend.idle_ms < MAX_IDLE_MS and is_current:
                self._idle.append(backend)
            else:
                backend.transport.abort()
