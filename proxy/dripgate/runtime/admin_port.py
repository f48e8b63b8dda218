"""The admin port's socket, which a reload may open, move or close."""

import asyncio
import logging
import socket
from contextlib import ExitStack
from typing import TYPE_CHECKING

from dripgate.admin.connections import AdminConnection, max_connections, next_to_close
from dripgate.admin.runtime import Runtime
from dripgate.config.admin import Admin
from dripgate.engine.address import IPV6_PREFIX, peer_address
from dripgate.holdings import Holdings
from dripgate.runtime.sockets import Bound, ListeningSockets, Wanted, accept_from, url_of

if TYPE_CHECKING:
    from aiohttp import web

log = logging.getLogger(__name__)

# An IPv6 peer owns a whole prefix.


class AdminListener:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._sockets = ListeningSockets()
        self._runner: web.AppRunner | None = None
        self._accepting: asyncio.Task[None] | None = None
        self._held = Holdings()

    def prepare(self, settings: Admin | None, undo: ExitStack) -> Bound:
        return self._sockets.prepare([Wanted(settings.listen)] if settings else [], undo)

    async def switch_to(self, bound: Bound) -> None:
        """Starts listening on the new socket.

        Connections stay open: one may have asked for this reload.
        """
        if list(bound.values()) == self._sockets.current:
            return
        if self._accepting:
            self._accepting.cancel()
            await asyncio.wait([self._accepting])
        for added in self._sockets.switch_to(bound):
            # Imported late, so that a proxy with no admin port never loads it.
            from dripgate.admin.routes import make_runner

            self._runner = self._runner or await make_runner(self._runtime)
            self._accepting = asyncio.create_task(self._accept(added))
            log.info("the admin port is %s", url_of(added))

    async def close(self) -> None:
        await self.switch_to({})
        if self._runner:
            await self._runner.cleanup()

    async def _accept(self, listening: socket.socket) -> None:
        """Takes one at a time. asyncio's server would take a hundred before any was counted."""
        errors = self._runtime.totals.errors
        while True:
            accepted, peer = await accept_from(
                listening, lambda reason: errors.note("accepting on the admin port failed", reason)
            )
            while len(self._held) >= max_connections():
                closed = next_to_close(self._held)
                errors.note(
                    "the admin port was full, and closed", str(self._held.holder_of(closed))
                )
                closed.abort()
            await self._serve(accepted, peer_address(peer[0]).grouped(IPV6_PREFIX))

    async def _serve(self, accepted: socket.socket, address: str) -> None:
        assert self._runner
        assert self._runner.server
        connection = AdminConnection(self._runner.server(), self._held, self._runtime.clock)
        self._held.add(address, connection)
        try:
            await asyncio.get_running_loop().connect_accepted_socket(lambda: connection, accepted)
        except OSError:
            self._held.discard(connection)
            accepted.close()
