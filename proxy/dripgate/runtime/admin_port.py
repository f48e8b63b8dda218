"""The admin port's socket, which a reload may open, move or close."""

import asyncio
import logging
from contextlib import ExitStack
from typing import TYPE_CHECKING

from dripgate.admin.runtime import Runtime
from dripgate.config.admin import Admin
from dripgate.runtime.sockets import Bound, ListeningSockets, url_of

if TYPE_CHECKING:
    from aiohttp import web

log = logging.getLogger(__name__)


class AdminListener:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._sockets = ListeningSockets()
        self._runner: web.AppRunner | None = None
        self._server: asyncio.Server | None = None

    def prepare(self, settings: Admin | None, undo: ExitStack) -> Bound:
        return self._sockets.prepare([settings.listen] if settings else [], undo)

    async def switch_to(self, bound: Bound) -> None:
        """Starts listening on the new socket.

        Connections stay open: one may have asked for this reload.
        """
        if list(bound.values()) == self._sockets.current:
            return
        if self._server:
            self._server.close()
        for added in self._sockets.switch_to(bound):
            # Imported late, so that a proxy with no admin port never loads it.
            from dripgate.admin.routes import make_runner

            self._runner = self._runner or await make_runner(self._runtime)
            assert self._runner.server
            loop = asyncio.get_running_loop()
            self._server = await loop.create_server(self._runner.server, sock=added.dup())
            log.info("the admin port is %s", url_of(added))

    async def close(self) -> None:
        await self.switch_to({})
        if self._runner:
            await self._runner.cleanup()
