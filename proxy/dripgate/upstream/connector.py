"""Makes new connections to one backend server, and follows where its name points."""

import asyncio
import os
import socket
import ssl
from collections import deque
from errno import ECONNREFUSED, EMFILE, ENFILE, ENOENT
from typing import cast

from dripgate.config.addresses import ServerUrl
from dripgate.http.connection import Connection
from dripgate.http.errors import OutOfDescriptorsError, RefusedError, UnreachableError
from dripgate.upstream.backend import BackendConnection
from dripgate.upstream.descriptors import make_room

ERROR_BY_ERRNO: dict[int | None, type[UnreachableError]] = {
    ECONNREFUSED: RefusedError,
    # A Unix socket's file is missing.
    ENOENT: RefusedError,
    EMFILE: OutOfDescriptorsError,
    ENFILE: OutOfDescriptorsError,
}


class Connector:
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
        self.addresses: deque[str] = deque()
        self._lookup: asyncio.Task[None] | None = None
        self._lookup_failure = "the resolver has not answered"
        self.resolve()

    def close(self) -> None:
        if self._lookup:
            self._lookup.cancel()
        self.addresses.clear()

    async def connect(self, timeout_ms: int) -> BackendConnection:
        """A new connection. The name's addresses take turns, and one that fails is skipped."""
        if not self.addresses:
            await asyncio.wait([self.resolve()], timeout=timeout_ms / 1000)
        make_room(self._connections)
        failure = UnreachableError(502, f"its name does not resolve: {self._lookup_failure}")
        self.addresses.rotate()
        for address in list(self.addresses):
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
                kind = ERROR_BY_ERRNO.get(error.errno, UnreachableError)
                failure = kind(502, f"cannot connect: {reason}")
        raise failure

    async def _connect_to(self, address: str, timeout_ms: int) -> BackendConnection:
        backend = BackendConnection(self._connections, address, self._tls is not None)
        loop, protocol = asyncio.get_running_loop(), cast(asyncio.Protocol, backend)
        try:
            if self.url.scheme == "unix":
                await loop.create_unix_connection(lambda: protocol, address)
            elif self._tls:
                await loop.create_connection(
                    lambda: protocol,
                    address,
                    self.url.port,
                    ssl=self._tls,
                    server_hostname=self.server_name or self.url.host,
                    # Only so that its default does not cut the caller's timeout short.
                    ssl_handshake_timeout=timeout_ms / 1000 + 1,
                )
            else:
                await loop.create_connection(lambda: protocol, address, self.url.port)
        except asyncio.CancelledError:
            # uvloop closes a connection that was just made without calling `connection_lost`.
            self._connections.discard(backend)
            if backend.is_tls and backend.is_open:
                backend.transport.abort()
            raise
        return backend

    def resolve(self) -> asyncio.Task[None]:
        """The look-up under way, or a new one: concurrent requests share it."""
        if not self._lookup or self._lookup.done():
            self._lookup = asyncio.create_task(self._look_up())
        return self._lookup

    async def _look_up(self) -> None:
        if self.url.scheme == "unix":
            self.addresses = deque([self.url.host])
            return
        loop = asyncio.get_running_loop()
        try:
            found = await loop.getaddrinfo(self.url.host, self.url.port, type=socket.SOCK_STREAM)
        except OSError as error:
            # The last good answer stays in use.
            self._lookup_failure = error.strerror or str(error)
        else:
            self.addresses = deque(dict.fromkeys(str(entry[4][0]) for entry in found))
