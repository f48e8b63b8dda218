"""The supervisor's task that exchanges records with Redis, at intervals and when asked."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from dripgate.clock import Clock
from dripgate.stores.records.record import Record
from dripgate.stores.records.table import RecordTable
from dripgate.stores.redis.settings import RedisSettings

log = logging.getLogger(__name__)

# A change takes up to two of these: one to reach Redis, and one to reach another node.
EXCHANGE_EVERY_S = 0.2
OPERATOR_WAIT_S = 1.5
FIRST_WAIT_S = 1


class FleetLink:
    """`refresh` is awaited before each exchange, to bring the table up to date.

    Closing the link interrupts neither that nor `merge`.
    """

    def __init__(
        self,
        settings: RedisSettings,
        table: RecordTable,
        clock: Clock,
        merge: Callable[[list[Record]], Awaitable[None]],
        refresh: Callable[[], Awaitable[None]],
    ) -> None:
        # Imported late, so that a proxy without Redis never loads its client.
        from dripgate.stores.records.redis_log import RedisLog

        self.settings = settings
        self._log = RedisLog(settings, table, clock, lambda news: asyncio.shield(merge(news)))
        self._refresh = refresh
        self._is_wanted = asyncio.Event()
        self._is_closed = False
        # Set once an exchange that has yet to begin has ended.
        self._next_has_ended = asyncio.Event()
        self._failure: str | None = None
        self._task = asyncio.create_task(self._run())

    async def close(self) -> None:
        # Not by one `cancel`: redis-py uses `wait_for`, which can swallow that on 3.11.
        self._is_closed = True
        while self._task.cancel():
            await asyncio.wait([self._task], timeout=0.01)
        await self._log.close()

    async def wait_for_first(self) -> None:
        """Waits briefly for the first exchange. Call it at once."""
        with suppress(TimeoutError):
            async with asyncio.timeout(FIRST_WAIT_S):
                await self._next_has_ended.wait()

    async def exchange(self) -> str | None:
        """Waits for a whole exchange, and returns why it failed."""
        self._is_wanted.set()
        try:
            async with asyncio.timeout(OPERATOR_WAIT_S):
                await self._next_has_ended.wait()
        except TimeoutError:
            return self._failure or "no answer in time"
        return self._failure

    async def _run(self) -> None:
        while not self._is_closed:
            self._is_wanted.clear()
            has_ended, self._next_has_ended = self._next_has_ended, asyncio.Event()
            await asyncio.shield(self._refresh())
            self._note(await self._log.exchange())
            has_ended.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(EXCHANGE_EVERY_S):
                    await self._is_wanted.wait()

    def _note(self, failure: str | None) -> None:
        if failure and not self._failure:
            log.warning("address bans cannot be shared with the fleet: %s", failure)
        elif self._failure and not failure:
            log.info("address bans are shared with the fleet again")
        self._failure = failure
