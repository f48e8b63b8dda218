"""Keeps a table of records equal to those of the fleet's other nodes, through a log in Redis.

The log is one sorted set of records, in the order of their arrival. A node reads on from the last
entry that it has seen. If that entry is gone, Redis has lost data, or is another Redis. The node
then reads the log from its start, and adds what it lacks. So Redis is restored by any node.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from dripgate.clock import Clock
from dripgate.stores.records.record import FORMAT_VERSION, Record, RecordId, decode, encode
from dripgate.stores.records.table import RecordTable
from dripgate.stores.redis import wire
from dripgate.stores.redis.connection import RedisConnection
from dripgate.stores.redis.deadline import within
from dripgate.stores.redis.settings import RedisSettings

T = TypeVar("T")

ENTRIES_PER_CALL = 500
TIMEOUT_MS = 3000
SWEEP_EVERY_MS = 10_000


class LogEntry(NamedTuple):
    score: int
    text: bytes


class RedisLog:
    """`merge` must enter in the table the records that it is given."""

    def __init__(
        self,
        settings: RedisSettings,
        table: RecordTable,
        clock: Clock,
        merge: Callable[[list[Record]], Awaitable[None]],
    ) -> None:
        self._connection = RedisConnection(settings)
        self._key = f"{settings.prefix}:records-{FORMAT_VERSION}".encode()
        self._scripts = {
            verb: wire.script(wire.lua(f"{verb}_records")) for verb in ("read", "add", "drop")
        }
        self._table = table
        self._clock = clock
        self._merge = merge
        # Times in the log are by Redis's clock, so the nodes' clocks need not agree.
        self._redis_ahead_ms = 0
        self._swept_at_ms = clock.now_ms()
        self._start_over()
        table.listeners.append(self._note_change)

    async def close(self) -> None:
        self._table.listeners.remove(self._note_change)
        await self._connection.close()

    async def exchange(self) -> str | None:
        """Reads what is new in Redis, and adds what is new here. Returns why that failed."""
        try:
            await self._read()
            for ids in _batches(list(self._changed)):
                if records := self._unsent_among(ids):
                    entries = [encode(each.shifted(self._redis_ahead_ms)) for each in records]
                    await self._run("add", len(entries), *entries)
                    await self._read()
            if self._clock.now_ms() - self._swept_at_ms >= SWEEP_EVERY_MS:
                await self._sweep()
        except Exception as error:
            self._connection.doubt_master()
            await self._connection.disconnect()
            return self._connection.describe(error)
        return None

    def _start_over(self) -> None:
        self._last: LogEntry | None = None
        # For each record in the log, its latest version there, and that entry's score.
        self._logged: dict[RecordId, tuple[int, int]] = {}
        # The records that may differ between the table and the log.
        self._changed = {record.id for record in self._table.records()}
        # The scores of entries that nobody needs any more.
        self._obsolete: set[int] = set()
        self._last_score_at_sweep = 0

    def _note_change(self, record_id: RecordId, _: Record | None) -> None:
        self._changed.add(record_id)

    async def _read(self) -> None:
        is_at_end = False
        while not is_at_end:
            last = self._last
            redis_ms, flat = await self._run("read", last.score if last else 0, ENTRIES_PER_CALL)
            self._redis_ahead_ms = redis_ms - self._clock.now_ms()
            entries = list(map(LogEntry, map(int, map(float, flat[1::2])), flat[::2]))
            if last and entries[:1] != [last]:
                self._start_over()
                continue
            is_at_end = len(entries) < ENTRIES_PER_CALL
            if news := entries[1:] if last else entries:
                await self._take(news)

    async def _take(self, entries: list[LogEntry]) -> None:
        found = [(score, record) for score, text in entries if (record := decode(text))]
        await self._merge([record.shifted(-self._redis_ahead_ms) for _, record in found])
        for score, record in found:
            latest = record.version, score
            if known := self._logged.get(record.id):
                self._obsolete.add(min(known, latest)[1])
                latest = max(known, latest)
            self._logged[record.id] = latest
            self._changed.add(record.id)
        self._last = entries[-1]

    def _unsent_among(self, ids: Sequence[RecordId]) -> list[Record]:
        """A record stays among the changed ones until it has been read back from the log."""
        unsent = []
        for record_id in ids:
            record, logged = self._table.get(*record_id), self._logged.get(record_id)
            if record and (not logged or logged[0] < record.version):
                unsent.append(record)
                continue
            self._changed.discard(record_id)
            if logged and not record:
                self._obsolete.add(self._logged.pop(record_id)[1])
        return unsent

    async def _sweep(self) -> None:
        """It spares what was last in the log at the previous sweep: a node may read on from it."""
        scores = [score for score in self._obsolete if score < self._last_score_at_sweep]
        self._last_score_at_sweep = self._last.score if self._last else 0
        self._swept_at_ms = self._clock.now_ms()
        for batch in _batches(scores):
            await self._run("drop", len(batch), *batch)
            self._obsolete.difference_update(batch)

    async def _run(self, verb: str, *arguments: bytes | int) -> Any:
        call = [self._key], arguments
        return await within(TIMEOUT_MS, self._connection.run(self._scripts[verb], call))


def _batches(items: list[T]) -> Iterator[list[T]]:
    for start in range(0, len(items), ENTRIES_PER_CALL):
        yield items[start : start + ENTRIES_PER_CALL]
