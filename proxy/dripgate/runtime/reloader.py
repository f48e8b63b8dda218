"""Reads the file again when asked to, or when it changes, and records how that went."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from pathlib import Path

from dripgate.errors import OperatorError
from dripgate.runtime.file_listener import serve_file_socket
from dripgate.runtime.loading import Loaded, load
from dripgate.runtime.stopping import Stopping
from dripgate.runtime.watch import Watch
from dripgate.telemetry.totals import Totals

log = logging.getLogger(__name__)

WATCH_EVERY_S = 0.5


class Reloader:
    def __init__(
        self,
        path: Path | None,
        watch: Watch,
        apply: Callable[[Loaded], Awaitable[None]],
        totals: Totals,
        stopping: Stopping,
    ) -> None:
        # Held for the whole of a reload.
        self.lock = asyncio.Lock()
        self._path = path
        self._watch = watch
        self._apply = apply
        self._totals = totals
        self._stopping = stopping
        self._requested = asyncio.Event()

    def jobs(self, watches: bool) -> list[Coroutine[None, None, None]]:
        """What must run in the background. None of it ends."""
        jobs = [self._reload_on_request()]
        if path := self._path:
            jobs.append(serve_file_socket(path, lambda: self._try_file(path)))
        if watches:
            jobs.append(self._watch_files())
        return jobs

    def request(self) -> None:
        self._requested.set()

    async def reload(self) -> None:
        """On failure it raises OperatorError, and the old configuration stays."""
        await self._stopping.interrupts(self._reload())

    async def _reload(self) -> None:
        async with self.lock:
            try:
                if not self._path:
                    raise OperatorError("there is no file")
                await self._apply(await asyncio.to_thread(load, self._path, self._watch))
            except Exception as error:
                # Any exception: a bug in loading the file must not stop the proxy.
                raise self._record_failure(error) from None
            log.info("reloaded %s", self._path)

    async def _try_file(self, path: Path) -> None:
        """Records a failed reload if the file does not load here either. It applies nothing."""
        async with self.lock:
            try:
                await asyncio.to_thread(load, path, Watch())
            except Exception as error:
                self._record_failure(error)

    def _record_failure(self, error: Exception) -> OperatorError:
        if isinstance(error, OperatorError):
            failure = error
        elif isinstance(error, OSError):
            failure = OperatorError(str(error))
        else:
            self._totals.errors.note_exception(error)
            failure = OperatorError("internal error; the error log says where")
        log.error("the reload failed:\n%s", failure)
        self._totals.reload_error = str(failure)
        return failure

    async def _reload_on_request(self) -> None:
        while await self._requested.wait():
            self._requested.clear()
            with suppress(OperatorError):
                await self.reload()

    async def _watch_files(self) -> None:
        while True:
            await asyncio.sleep(WATCH_EVERY_S)
            async with self.lock:
                if await asyncio.to_thread(self._watch.has_stable_change):
                    self.request()
