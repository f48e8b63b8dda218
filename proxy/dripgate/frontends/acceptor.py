"""Accepts connections that start with a PROXY header, a TLS handshake or both."""

import asyncio
import socket
import ssl
from typing import Any, Protocol

from dripgate.config.settings import Listener
from dripgate.engine.address import Address, peer_address
from dripgate.frontends.connection_limit import ConnectionLimit
from dripgate.frontends.gateway import Gateway
from dripgate.frontends.proxy_protocol import BadHeaderError, read_header
from dripgate.frontends.worker_state import WorkerState

# After accept() has failed, as when descriptors have run out.
RETRY_ACCEPT_S = 0.1


class Arrival:
    """A connection that is still in its PROXY header or its TLS handshake."""

    task: asyncio.Task[None]

    def __init__(self, address: Address) -> None:
        # The peer's, until a PROXY header names another.
        self.address = address
        self.may_be_trusted = True

    def request_address(self) -> None:
        return None

    def displace(self) -> None:
        self.task.cancel()


class AcceptingServer(Protocol):
    gateway: Gateway
    state: WorkerState
    arriving: set[asyncio.Task[None]]
    limit: ConnectionLimit

    def new_connection(self, is_tls: bool, arrival: Arrival) -> asyncio.Protocol: ...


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
        arrival = Arrival(peer_address(peer[0]))
        if not server.limit.admit(arrival, arrival.address):
            connection.close()
            return
        connection.setblocking(False)
        arrival.task = asyncio.create_task(self._handshake(connection, arrival))
        server.arriving.add(arrival.task)
        arrival.task.add_done_callback(lambda _: self._end(connection, arrival))

    def _end(self, connection: socket.socket, arrival: Arrival) -> None:
        """Also runs for a task that was cancelled before it began."""
        self._server.arriving.discard(arrival.task)
        self._server.limit.release(arrival)
        # A cancelled task's traceback would make a cycle.
        del arrival.task
        connection.close()

    async def _handshake(self, connection: socket.socket, arrival: Arrival) -> None:
        server, head_s = self._server, self._server.gateway.config.timeouts.head_ms / 1000
        peer = arrival.address
        try:
            async with asyncio.timeout(head_s):
                if self._settings.proxy_protocol:
                    named = await self._read_proxy_header(connection, peer)
                    # With no client address, forwarding headers are ignored.
                    arrival.address, arrival.may_be_trusted = named or peer, named is not None
                    # A handshake that follows counts against the client, not the balancer.
                    server.limit.release(arrival)
                    if not server.limit.admit(arrival, arrival.address):
                        return
                client = server.new_connection(bool(self._tls), arrival)
                await self._hand_over(connection, client, head_s)
        except BadHeaderError as error:
            server.state.errors.note("the PROXY protocol refused", f"{peer.text}, {error}")
        except ssl.SSLError as error:
            server.state.errors.note("the TLS handshake failed", f"{peer.text}, {error.reason}")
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
