"""The listeners, and the life of client connections: accepted, served, closed or drained."""

import asyncio
import logging
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from dripgate.engine.address import Address, peer_address
from dripgate.frontends.acceptor import Acceptor, Arrival
from dripgate.frontends.checks.listeners import DecidingListeners
from dripgate.frontends.client import ClientConnection
from dripgate.frontends.connection_limit import ConnectionLimit
from dripgate.frontends.exchange import Exchange
from dripgate.frontends.gateway import Gateway
from dripgate.frontends.worker_state import WorkerState
from dripgate.http.errors import HttpError
from dripgate.http.heads import RequestHead
from dripgate.http.request_parser import HeadParser

log = logging.getLogger(__name__)

BACKLOG = 65535
# A request may be on its way just as draining starts. Closing at once would lose it.
DRAIN_GRACE_MS = 200
HANDSHAKE_GRACE_S = 1


class ServedConnection(ClientConnection):
    __slots__ = ("_arrival", "_server", "may_be_trusted")

    def __init__(self, server: "HttpServer", is_tls: bool, arrival: Arrival | None) -> None:
        """A connection that came through an acceptor takes the place of its `arrival`."""
        super().__init__(server.state, is_tls)
        self._server = server
        self._arrival = arrival
        self.may_be_trusted = arrival is None or arrival.may_be_trusted

    def connection_made(self, transport: Any) -> None:
        ClientConnection.connection_made(self, transport)
        if not (peer := transport.get_extra_info("peername")):
            self.reset()
            return
        server = self._server
        if self._arrival is None:
            self.address = peer_address(peer[0])
        else:
            self.address = self._arrival.address
            server.limit.release(self._arrival)
            self._arrival = None
        server.add(self)
        if not server.limit.admit(self, self.address):
            server.gateway.refuse_unread(self, HttpError(503), False)

    def request_address(self) -> Address | None:
        if not isinstance(exchange := self.listener, Exchange):
            return None
        return self.address if exchange.request is None else exchange.request.address

    def on_gone(self) -> None:
        # Until now it has counted against the limit, since its request held a backend's connection.
        self._server.remove(self)

    def on_request(self, head: RequestHead) -> None:
        self.send_timeout_ms = self._server.send_timeout_ms
        self._server.gateway.handle(self, head)

    def on_bad_request(self, error: HttpError) -> None:
        self.state.errors.note("the parser refused", self.address.text)
        self._server.gateway.refuse_unread(self, error, True)


class HttpServer:
    gateway: Gateway
    _head_parser: HeadParser
    _deciding: DecidingListeners

    def __init__(self, state: WorkerState) -> None:
        self.state = state
        self.clients: set[ServedConnection] = set()
        # Connections that are still in a PROXY header or a TLS handshake.
        self.arriving: set[asyncio.Task[None]] = set()
        self.limit = ConnectionLimit(state)
        self._listeners: list[asyncio.Server | Acceptor] = []
        self._head_timeout_ms = self._idle_timeout_ms = self.send_timeout_ms = 0
        self._is_draining = self._decides = False
        self._is_empty = asyncio.Event()

    async def switch_to(self, gateway: Gateway, sockets: Sequence[socket.socket]) -> None:
        """Gives it every request from now on, also on open connections. The sockets are copied."""
        config = gateway.config
        contexts = [settings.tls.context() if settings.tls else None for settings in config.listen]
        self.gateway = gateway
        self.limit.configure(config, gateway.proxies)
        self._deciding = DecidingListeners(config, sockets)
        self._decides = bool(config.deciding_listeners)
        self._head_parser = HeadParser(config.max_head_bytes)
        self.send_timeout_ms = config.timeouts.send_ms
        self._head_timeout_ms = config.timeouts.head_ms
        self._idle_timeout_ms = config.timeouts.idle_ms
        for client in self.clients:
            self._configure(client)
        # The supervisor keeps each socket open, so connections queue on it while we change over.
        self._stop_listening()
        for bound, settings, tls in zip(sockets, config.listen, contexts, strict=True):
            if settings.is_grpc:
                continue
            if tls or settings.proxy_protocol:
                self._listeners.append(Acceptor(bound.dup(), settings, tls, self))
            else:
                self._listeners.append(
                    await asyncio.get_running_loop().create_server(
                        self.new_connection, sock=bound.dup(), backlog=BACKLOG
                    )
                )

    def new_connection(
        self, is_tls: bool = False, arrival: Arrival | None = None
    ) -> asyncio.Protocol:
        # A compiled class cannot inherit from `asyncio.Protocol`, and the loop does not need it to.
        connection: Any = ServedConnection(self, is_tls, arrival)
        return connection  # type: ignore[no-any-return]

    @property
    def connections(self) -> int:
        return len(self.clients) + len(self.arriving)

    def add(self, client: ServedConnection) -> None:
        self.clients.add(client)
        self._configure(client)
        client.send_timeout_ms = self.send_timeout_ms
        client.read_left_ms = DRAIN_GRACE_MS if self._is_draining else self._head_timeout_ms

    def remove(self, client: ServedConnection) -> None:
        self.clients.discard(client)
        self.limit.release(client)
        if self._is_draining and not self.clients:
            self._is_empty.set()

    async def drain(self) -> None:
        """Stops accepting and lets requests finish, for at most the `drain` timeout."""
        self._is_draining = True
        self._stop_listening()
        for client in self.clients:
            self._configure(client)
            if client.is_idle:
                client.read_left_ms = min(client.read_left_ms, DRAIN_GRACE_MS)
        if self.arriving:
            for slow in (await asyncio.wait(self.arriving, timeout=HANDSHAKE_GRACE_S))[1]:
                slow.cancel()
        # Connections that were just accepted have yet to be added.
        await asyncio.sleep(0.01)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._emptied(), self.gateway.config.timeouts.drain_ms / 1000)
        if self.clients:
            log.warning("the drain timeout cut off %d connections", len(self.clients))
            for each in list(self.state.connections):
                each.reset()
            await self._emptied()

    async def _emptied(self) -> None:
        while self.clients:
            self._is_empty.clear()
            await self._is_empty.wait()

    def _configure(self, client: ServedConnection) -> None:
        proxies = self.gateway.proxies
        if (self._decides or client.decide_for) and (
            local := client.transport.get_extra_info("sockname")
        ):
            client.decide_for = self._deciding.decide_for(local[0], local[1], client.decide_for)
        if client.decide_for:
            is_believed = self._deciding.askers.has(client.address)
        else:
            is_believed = proxies.believes_headers_of(client.address)
        client.is_trusted = client.may_be_trusted and is_believed
        client.head_parser = self._head_parser
        client.max_head_bytes = self._head_parser.max_head_bytes
        client.allows_keep_alive = not self._is_draining
        client.head_timeout_ms = self._head_timeout_ms
        client.idle_timeout_ms = DRAIN_GRACE_MS if self._is_draining else self._idle_timeout_ms

    def _stop_listening(self) -> None:
        while self._listeners:
            self._listeners.pop().close()
