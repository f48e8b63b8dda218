"""Accepts connections that start with a PROXY header, a TLS handshake or both."""

import asyncio
import socket
import ssl
from typing import Any, Protocol

from dripgate.config.settings import Listener
from dripgate.engine.address import Address, peer_address
from dripgate.frontends.gateway import Gateway
from dripgate.frontends.proxy_protocol import BadHeaderError, read_header
from dripgate.frontends.worker_state import WorkerState

# After accept() has failed, as when descriptors have run out.
RETRY_ACCEPT_S = 0.1


class AcceptingServer(Protocol):
    gateway: Gateway
    state: WorkerState
    arriving: set[asyncio.Task[None]]

    def is_full(self) -> bool: ...

    def new_connection(
        self, is_tls: bool, address: Address, may_be_trusted: bool
    ) -> asyncio.Protocol: ...


class Acceptor:
    def __init__(
        self,
        bound: socket.socket,
        settings: Listener,
        tls: ssl.SSLContext | None,
        server: AcceptingServer,
    ) -> None:
        self._socket = bound
        self._settings = settings
        self._tls = tls
        self._server = server
        self._loop = asyncio.get_running_loop()
        self._is_open = True
        bound.setblocking(False)
        self._resume()

    def close(self) -> None:
        """Handshakes that have begun go on."""
        self._is_open = False
        self._loop.remove_reader(self._socket)
        self._socket.close()

    def _resume(self) -> None:
        if self._is_open:
            self._loop.add_reader(self._socket, self._accept)

    def _accept(self) -> None:
        server = self._server
        try:
            connection, peer = self._socket.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError as error:
            server.state.errors.note("accepting failed", str(error.strerror))
            self._loop.remove_reader(self._socket)
            self._loop.call_later(RETRY_ACCEPT_S, self._resume)
            return
        if server.is_full():
            server.state.errors.note("max_connections refused", peer[0])
            connection.close()
            return
        connection.setblocking(False)
        task = asyncio.create_task(self._handshake(connection, peer[0]))
        server.arriving.add(task)
        task.add_done_callback(server.arriving.discard)

    async def _handshake(self, connection: socket.socket, peer: str) -> None:
        server, head_s = self._server, self._server.gateway.config.timeouts.head_ms / 1000
        address, may_be_trusted = peer_address(peer), True
        with connection:
            try:
                async with asyncio.timeout(head_s):
                    if self._settings.proxy_protocol:
                        named = await self._read_proxy_header(connection, address)
                        # With no client address, forwarding headers are ignored.
                        address, may_be_trusted = named or address, named is not None
                    client = server.new_connection(bool(self._tls), address, may_be_trusted)
                    await self._hand_over(connection, client, head_s)
            except BadHeaderError as error:
                server.state.errors.note("the PROXY protocol refused", f"{peer}, {error}")
            except ssl.SSLError as error:
                server.state.errors.note("the TLS handshake failed", f"{peer}, {error.reason}")
            except OSError:
                # It left or fell silent, as port scans and TCP health checks do.
                pass

    async def _hand_over(self, connection: socket.socket, client: Any, timeout_s: float) -> None:
        try:
            await self._loop.connect_accepted_socket(
                lambda: client,
                socket.socket(fileno=connection.detach()),
                ssl=self._tls,
                ssl_handshake_timeout=timeout_s if self._tls else None,
            )
        except asyncio.CancelledError:
            # uvloop closes a connection that was just made without calling `connection_lost`.
            if client.is_open:
                client.transport.abort()
                client.connection_lost(None)
            raise

    async def _read_proxy_header(self, connection: socket.socket, peer: Address) -> Address | None:
        if not self._server.gateway.proxies.has(peer):
            raise BadHeaderError("not in trusted_proxies")
        return await read_header(connection)
