"""The connections to one backend server, and where its name points."""

import asyncio
import os
import socket
import ssl
from collections import deque
from errno import EMFILE, ENFILE

from dripgate.config.addresses import ServerUrl
from dripgate.http.connection import Connection
from dripgate.http.errors import OutOfDescriptorsError, UnreachableError
from dripgate.upstream.backend import BackendConnection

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
        self._tls = tls if url.scheme == "https" else None
        self.server_name = server_name if self._tls else None
        self._connections = connections
        # The most recently used is last.
        self._idle: deque[BackendConnection] = deque()
        self._addresses: deque[str] = deque()
        self._connected_to: dict[BackendConnection, str] = {}
        self._lookup: asyncio.Task[None] | None = None
        self._lookup_failure = "the resolver has not answered"
        self._next_lookup_ms = 0
        self._resolve()

    def close(self) -> None:
        if self._lookup:
            self._lookup.cancel()
        self._addresses.clear()
        self._prune()

    def reuse(self, can_resend: bool) -> BackendConnection | None:
        while self._idle:
            if not can_resend and self._idle[-1].idle_ms >= RECENTLY_USED_MS:
                break
            backend = self._idle.pop()
            if backend.is_reusable and (can_resend or backend.is_silent()):
                return backend
            self._discard(backend)
        return None

    async def connect(self, timeout_ms: int) -> BackendConnection:
        """A new connection. The name's addresses take turns, and one that fails is skipped."""
        if not self._addresses:
            await asyncio.wait([self._resolve()], timeout=timeout_ms / 1000)
        failure = UnreachableError(502, f"its name does not resolve: {self._lookup_failure}")
        self._addresses.rotate()
        for address in list(self._addresses):
            try:
                async with asyncio.timeout(timeout_ms / 1000):
                    return await self._connect_to(address, timeout_ms)
            except TimeoutError:
                failure = UnreachableError(504, "timed out connecting")
            except ssl.SSLError as error:
                detail = getattr(error, "verify_message", None) or error.reason
                failure = UnreachableError(502, f"the TLS handshake failed: {detail}")
            except OSError as error:
                reason = os.strerror(error.errno) if error.errno else "it hung up"
                is_ours = error.errno in (EMFILE, ENFILE)
                kind = OutOfDescriptorsError if is_ours else UnreachableError
                failure = kind(502, f"cannot connect: {reason}")
        raise failure

    async def _connect_to(self, address: str, timeout_ms: int) -> BackendConnection:
        loop, backend = asyncio.get_running_loop(), BackendConnection(self._connections)
        try:
            if self.url.scheme == "unix":
                await loop.create_unix_connection(lambda: backend, address)
            elif self._tls:
                await loop.create_connection(
                    lambda: backend,
                    address,
                    self.url.port,
                    ssl=self._tls,
                    server_hostname=self.server_name or self.url.host,
                    # Only so that its default does not cut the caller's timeout short.
                    ssl_handshake_timeout=timeout_ms / 1000 + 1,
                )
            else:
                await loop.create_connection(lambda: backend, address, self.url.port)
        except asyncio.CancelledError:
            # uvloop closes a connection that was just made without calling `connection_lost`.
            self._connections.discard(backend)
            if backend.is_tls:
                backend.transport.abort()
            raise
        self._connected_to[backend] = address
        return backend

    def release(self, backend: BackendConnection) -> None:
        if backend.is_reusable and self._connected_to[backend] in self._addresses:
            backend.idle_ms = 0
            self._idle.append(backend)
            if len(self._idle) > MAX_IDLE_CONNECTIONS:
                self._discard(self._idle.popleft())
        else:
            self._discard(backend)

    def _discard(self, backend: BackendConnection) -> None:
        del self._connected_to[backend]
        backend.transport.abort()

    def _prune(self) -> None:
        idle, self._idle = self._idle, deque()
        for backend in idle:
            is_current = self._connected_to[backend] in self._addresses
            if backend.is_reusable and backend.idle_ms < MAX_IDLE_MS and is_current:
                self._idle.append(backend)
            else:
                self._discard(backend)

    def maintain(self, now_ms: int) -> None:
        """Call it about once a second. Now and then it resolves the name, and prunes the pool."""
        if now_ms >= self._next_lookup_ms:
            self._next_lookup_ms = now_ms + RESOLVE_EVERY_MS
            self._resolve().add_done_callback(lambda _: self._prune())

    def _resolve(self) -> asyncio.Task[None]:
        """The look-up under way, or a new one: concurrent requests share it."""
        if not self._lookup or self._lookup.done():
            self._lookup = asyncio.create_task(self._look_up())
        return self._lookup

    async def _look_up(self) -> None:
        if self.url.scheme == "unix":
            self._addresses = deque([self.url.host])
            return
        loop = asyncio.get_running_loop()
        try:
            found = await loop.getaddrinfo(self.url.host, self.url.port, type=socket.SOCK_STREAM)
        except OSError as error:
            # The last good answer stays in use.
            self._lookup_failure = error.strerror or str(error)
        else:
            self._addresses = deque(dict.fromkeys(str(entry[4][0]) for entry in found))
