"""The records, as the supervisor keeps them: in its table, in the journal and in Redis.

The table changes only on the loop, and the journal is used only in threads, one at a time.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from dripgate.clock import Clock
from dripgate.errors import OperatorError
from dripgate.runtime.fleet_link import FleetLink
from dripgate.stores.local.table_file import flush
from dripgate.stores.records.journal import ChangeSignal, Journal
from dripgate.stores.records.record import Record
from dripgate.stores.records.table import RecordTable
from dripgate.stores.redis.settings import RedisSettings

log = logging.getLogger(__name__)

MAINTAIN_EVERY_S = 0.5
FLUSH_EVERY_S = 5
CLOSE_TIMEOUT_S = 2
# The journal is rewritten once it has this many lines more than twice the records.
SPARE_LINES = 10_000
RECORDS_PER_STEP = 500


class RecordKeeper:
    """`on_removed` gets the records in force that another node has removed."""

    def __init__(
        self, folder: Path, clock: Clock, on_removed: Callable[[list[Record]], Awaitable[None]]
    ) -> None:
        self.table = RecordTable()
        self.signal = ChangeSignal.create()
        self._journal = Journal(folder, self.signal)
        self._clock = clock
        self._on_removed = on_removed
        self._lock = asyncio.Lock()
        self._link: FleetLink | None = None
        # Whether the table has records that could not be written to the journal.
        self._has_unwritten = False
        self._failure: str | None = None
        self._seen = 0

    async def open(self) -> None:
        """Takes over the last run's records. Call it before any worker starts."""

        def load() -> None:
            self.table.merge(self._journal.take_over())
            self.table.expire(self._clock.now_ms(), most=2 * self._journal.lines)

        try:
            await asyncio.to_thread(load)
        except OSError as error:
            raise OperatorError(f"cannot read {self._journal.path}: {error.strerror}") from None
        self._has_unwritten = True
        await self.maintain()

    async def close(self) -> None:
        """Call it once the workers have ended."""
        await self.use_redis(None)
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSE_TIMEOUT_S):
                # For good, so that nothing is written in a folder that is being removed.
                await self._lock.acquire()
                await self._flush()

    async def use_redis(self, settings: RedisSettings | None) -> None:
        if settings == (self._link and self._link.settings):
            return
        before, self._link = self._link, None
        if before:
            await before.close()
        if settings:
            self._link = FleetLink(settings, self.table, self._clock, self._merge, self.refresh)
            await self._link.wait_for_first()

    async def exchange(self) -> str | None:
        """Waits briefly until this node and Redis have each other's changes, or says why not."""
        return await self._link.exchange() if self._link else None

    async def refresh(self) -> None:
        """Reads what the workers have written."""
        async with self._lock:
            if self._seen != self.signal.word[0]:
                with suppress(OSError):
                    await self._read()
        self.table.expire(self._clock.now_ms())

    async def write(self, records: list[Record]) -> None:
        """When it returns, every worker's next request sees them. Give a step's worth at most."""
        try:
            await self._append(records)
        except OSError as error:
            raise OperatorError(f"cannot write {self._journal.path}: {error.strerror}") from None
        await self._flush()

    async def keep_maintained(self) -> None:
        while True:
            await asyncio.sleep(MAINTAIN_EVERY_S)
            await self.maintain()

    async def keep_flushed(self) -> None:
        flushed = self._seen
        while True:
            await asyncio.sleep(FLUSH_EVERY_S)
            if flushed != self._seen:
                flushed = self._seen
                await self._flush()

    async def _flush(self) -> None:
        """In case of a power cut. A kill loses nothing either way."""
        with suppress(OSError):
            await asyncio.to_thread(flush, self._journal.path)

    async def _append(self, records: list[Record]) -> None:
        async with self._lock:
            await self._mend()
            await asyncio.to_thread(self._journal.append, records)
            self.table.merge(records)

    async def _merge(self, records: list[Record]) -> None:
        """Enters records from the fleet."""
        if not (news := list(filter(self.table.is_news, records))):
            return
        in_force = self.table.in_force
        known = [each for each in news if each.name in in_force(each.group)]
        try:
            await self._append(news)
        except OSError:
            self.table.merge(news)
            self._has_unwritten = True
        if removed := [each for each in known if each.name not in in_force(each.group)]:
            await self._on_removed(removed)

    async def maintain(self) -> None:
        """Rewrites a journal that is damaged or mostly obsolete, and ends what is due."""
        try:
            async with self._lock:
                await self._mend()
                if self._journal.lines > 2 * len(self.table) + SPARE_LINES:
                    await self._read()
                    await self._rewrite(holds_news=False)
            self._failure = None
        except OSError as error:
            if error.strerror != self._failure:
                log.error("cannot write %s: %s", self._journal.path, error.strerror)
            self._failure = error.strerror
        await self.refresh()

    async def _mend(self) -> None:
        if self._has_unwritten:
            await self._rewrite(holds_news=True)
        elif not await asyncio.to_thread(lambda: self._journal.is_intact):
            log.warning("%s was deleted or damaged, and is written again", self._journal.path)
            self._has_unwritten = True
            await self._rewrite(holds_news=True)

    async def _rewrite(self, holds_news: bool) -> None:
        await asyncio.to_thread(self._journal.replace, self.table.records(), holds_news)
        self._has_unwritten = False

    async def _read(self) -> None:
        self._seen = self.signal.word[0]
        records = await asyncio.to_thread(self._journal.read)
        for start in range(0, len(records), RECORDS_PER_STEP):
            self.table.merge(records[start : start + RECORDS_PER_STEP])
            await asyncio.sleep(0)
