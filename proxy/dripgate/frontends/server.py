"""The life of client connections: accepted, served request by request, closed or drained."""

import asyncio
import logging
import socket
from collections.abc import Sequence

from dripgate.engine.address import peer_address
from dripgate.frontends.acceptor import Acceptor
from dripgate.frontends.client import ClientConnection
from dripgate.frontends.exchange import Caller, Exchange
from dripgate.frontends.gateway import Gateway
from dripgate.frontends.worker_state import WorkerState
from dripgate.http.errors import HttpError
from dripgate.http.pages import date_line, status_page

log = logging.getLogger(__name__)

BACKLOG = 65535
# A request may be on its way just as draining starts. Closing at once would lose it.
DRAIN_GRACE_MS = 200
HANDSHAKE_GRACE_S = 1


class ServedConnection(ClientConnection):
    __slots__ = ("_server", "caller", "task")

    task: asyncio.Task[None]

    def __init__(self, server: "HttpServer", caller: Caller | None = None) -> None:
        super().__init__(server.state.connections)
        self.caller = caller
        self._server = server

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.task = asyncio.create_task(self._server.serve(self))

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.task.cancel()


class HttpServer:
    gateway: Gateway

    def __init__(self, state: WorkerState) -> None:
        self.state = state
        self._listeners: list[asyncio.Server | Acceptor] = []
        self._callers: dict[ServedConnection, Caller] = {}
        # Connections that are still in a PROXY header or a TLS handshake.
        self.arriving: set[asyncio.Task[None]] = set()
        self._is_draining = False

    async def switch_to(self, gateway: Gateway, sockets: Sequence[socket.socket]) -> None:
        """Give it every request from now on, also on open connections. The sockets are copied."""
        listen = gateway.config.listen
        contexts = [settings.tls.context() if settings.tls else None for settings in listen]
        self.gateway = gateway
        for caller in self._callers.values():
            caller.update_trust(gateway.proxies)
        # The supervisor keeps each socket open, so connections queue on it while we change over.
        self._stop_listening()
        for bound, settings, tls in zip(sockets, listen, contexts, strict=True):
            if tls or settings.proxy_protocol:
                self._listeners.append(Acceptor(bound.dup(), settings, tls, self))
            else:
                self._listeners.append(
                    await asyncio.get_running_loop().create_server(
                        self.connection_for, sock=bound.dup(), backlog=BACKLOG
                    )
                )

    def connection_for(self, caller: Caller | None = None) -> ServedConnection:
        return ServedConnection(self, caller)

    @property
    def connections(self) -> int:
        return len(self._callers) + len(self.arriving)

    @property
    def is_full(self) -> bool:
        return self.connections >= self.gateway.config.max_connections

    def _stop_listening(self) -> None:
        while self._listeners:
            self._listeners.pop().close()

    async def drain(self) -> None:
        """Stop accepting and let requests finish, for at most the `drain` timeout."""
        self._is_draining = True
        self._stop_listening()
        for connection, caller in self._callers.items():
            caller.allows_keep_alive = False
            if connection.is_idle:
                connection.readable.left_ms = min(connection.readable.left_ms, DRAIN_GRACE_MS)
        if self.arriving:
            for slow in (await asyncio.wait(self.arriving, timeout=HANDSHAKE_GRACE_S))[1]:
                slow.cancel()
        # Connections that were just accepted have yet to enter `serve`.
        await asyncio.sleep(0.01)
        if tasks := [connection.task for connection in self._callers]:
            await asyncio.wait(tasks, timeout=self.gateway.config.timeouts.drain_ms / 1000)
        if self._callers:
            log.warning("the drain timeout cut off %d connections", len(self._callers))
            for each in list(self.state.connections):
                each.reset()
            await asyncio.wait(tasks)

    async def serve(self, connection: ServedConnection) -> None:
        peer = connection.transport.get_extra_info("peername")
        if not peer:
            connection.reset()
            return
        # One that came through an acceptor was counted there.
        is_one_too_many = not connection.caller and self.is_full
        caller = self._callers[connection] = connection.caller or Caller(
            peer_address(peer[0]), "http"
        )
        caller.update_trust(self.gateway.proxies)
        caller.allows_keep_alive = not self._is_draining
        try:
            if is_one_too_many:
                self._refuse_connection(connection, 503, "max_connections refused")
            elif await self._answer_requests(connection, caller):
                await connection.linger(self.gateway.config.timeouts.send_ms)
            await connection.close(self.gateway.config.timeouts.send_ms)
        except (TimeoutError, ConnectionError):
            connection.reset()
        except Exception as error:
            self.state.errors.note_exception(error)
            connection.reset()
        finally:
            del self._callers[connection]

    async def _answer_requests(self, connection: ServedConnection, caller: Caller) -> bool:
        """Until the connection should close. Tells whether the client may still be sending."""
        clock = self.state.clock
        idle_ms = (
            self.gateway.config.timeouts.head_ms if caller.allows_keep_alive else DRAIN_GRACE_MS
        )
        while True:
            timeouts = self.gateway.config.timeouts
            try:
                message = await connection.next_request(idle_ms, timeouts.head_ms)
            except TimeoutError:
                return False
            except HttpError as error:
                self._refuse_connection(connection, error.status, "the parser refused")
                return True

            exchange = Exchange(connection, caller, message, clock.now_ms())
            await self.gateway.handle(exchange)
            if not exchange.keep_alive:
                return not (message.should_close and connection.has_whole_request)
            if connection.congested:
                await connection.drain(timeouts.send_ms)
            connection.end_request()
            idle_ms = timeouts.idle_ms if caller.allows_keep_alive else DRAIN_GRACE_MS

    def _refuse_connection(self, connection: ServedConnection, status: int, topic: str) -> None:
        """Answer where there is no request to speak of."""
        page, date = status_page(status), date_line(self.state.clock.now_ms() // 1000)
        connection.write(b"%b%bConnection: close\r\n\r\n%b" % (page.head, date, page.body))
        self.state.errors.note(topic, self._callers[connection].address.text)
