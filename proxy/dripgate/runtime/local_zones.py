"""The local zones, as the supervisor keeps them. Whatever may wait is done in a thread."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from dripgate.stores.local.folder import ZoneFolder
from dripgate.stores.local.store import LocalStore
from dripgate.stores.local.usage import Losses, LossLog
from dripgate.stores.store import ZoneSpec

SYNC_EVERY_S = 5
CLOSE_TIMEOUT_S = 5


class LocalZones:
    def __init__(self, state_dir: Path | None, zones: Collection[ZoneSpec]) -> None:
        """Blocks."""
        self.folder = ZoneFolder(state_dir) if state_dir else ZoneFolder.temporary(zones)
        # The current store and, during a reload, the next.
        self._stores: list[LocalStore] = []
        self._dead_pids: asyncio.Queue[int] = asyncio.Queue()
        self._loss_log = LossLog()

    @property
    def store(self) -> LocalStore:
        return self._stores[0]

    @asynccontextmanager
    async def changing_to(self, zones: Collection[ZoneSpec], now_ms: int) -> AsyncIterator[None]:
        """Prepares the zones' tables. They become the current ones, unless the block raises."""
        await asyncio.to_thread(self.folder.prepare, zones, now_ms)
        self._stores.append(await asyncio.to_thread(LocalStore, self.folder.path, zones))
        try:
            # Before any request, so that only this run's losses are logged.
            await self.log_losses(now_ms)
            yield
        except BaseException:
            self._stores.pop()
            raise
        del self._stores[:-1]

    async def remove_others(self, zones: Collection[ZoneSpec]) -> None:
        await asyncio.to_thread(self.folder.remove_others, zones)

    async def is_damaged(self) -> bool:
        """Whether the zones' files need to be prepared, and opened by every worker, again."""
        return await asyncio.to_thread(lambda: self.folder.is_damaged or not self.store.is_intact)

    async def can_be_opened(self) -> bool:
        """False while a file is cut short, on which a new worker would fail."""
        return await asyncio.to_thread(lambda: self.store.is_intact)

    async def log_losses(self, now_ms: int) -> None:
        def read() -> dict[str, Losses]:
            stores = self._stores.copy()
            return {name: zone.losses() for store in stores for name, zone in store.zones.items()}

        self._loss_log.update(await asyncio.to_thread(read), now_ms)

    def note_exit(self, pid: int) -> None:
        self._dead_pids.put_nowait(pid)

    async def release_slots_of_the_dead(self) -> None:
        """Gives back the concurrency slots of each worker that ends."""

        # In a function, since a variable that outlived it would keep a replaced store's files open.
        def release(pid: int) -> None:
            for store in self._stores.copy():
                store.release_all_of({pid})

        while True:
            await asyncio.to_thread(release, await self._dead_pids.get())

    async def keep_synced(self) -> None:
        while True:
            await asyncio.sleep(SYNC_EVERY_S)
            await asyncio.to_thread(self.folder.sync)

    async def close(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.to_thread(self.folder.close), CLOSE_TIMEOUT_S)
