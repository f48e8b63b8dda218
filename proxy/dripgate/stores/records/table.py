"""One process's copy of the records. No I/O and no clock."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Mapping
from heapq import heapify, heappop, heappush
from random import randrange

from dripgate.stores.records.record import Record, RecordId

# For each group: the records in force that may be written, and the ended ones that are remembered.
MAX_RECORDS = 50_000
# A version is a time and a random part, which decides between two nodes that write at once.
VERSIONS_PER_MS = 4096
# Long enough for every node to learn of it.
MIN_KEEP_REMOVAL_MS = 60_000
# The most that one call of `expire` does by default, which takes some milliseconds.
EXPIRIES_PER_STEP = 2000

# Gets a record's id at each change, and the record if it is now in force.
OnChange = Callable[[RecordId, Record | None], None]


class RecordTable:
    """A record counts as in force until `expire` has reached it, so check its `until_ms` too."""

    def __init__(self) -> None:
        self.listeners: list[OnChange] = []
        # Both by group and name.
        self._in_force: defaultdict[str, dict[str, Record]] = defaultdict(dict)
        self._ended: defaultdict[str, OrderedDict[str, Record]] = defaultdict(OrderedDict)
        # A heap of when to look at a record again. An entry may be for an earlier version.
        self._due: list[tuple[int, str, str]] = []
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def get(self, group: str, name: str) -> Record | None:
        """Its latest version, which may have ended."""
        return self._in_force[group].get(name) or self._ended[group].get(name)

    def in_force(self, group: str) -> Mapping[str, Record]:
        """By name. The mapping follows later changes."""
        return self._in_force[group]

    def groups(self) -> list[str]:
        return [group for group, records in self._in_force.items() if records]

    def records(self) -> list[Record]:
        found: list[Record] = []
        for records in (*self._ended.values(), *self._in_force.values()):
            found += records.values()
        return found

    def has_room_for(self, group: str, name: str) -> bool:
        return len(self._in_force[group]) < MAX_RECORDS or name in self._in_force[group]

    def next_version(self, group: str, name: str, value: str, until_ms: int, now_ms: int) -> Record:
        """A record that would replace the present one. An `until_ms` of zero removes it."""
        version, keep_until_ms = now_ms * VERSIONS_PER_MS, until_ms or now_ms + MIN_KEEP_REMOVAL_MS
        if known := self.get(group, name):
            version = max(version, known.version + 1)
            keep_until_ms = max(keep_until_ms, known.keep_until_ms)
        version += randrange(VERSIONS_PER_MS)
        return Record(group, name, value, version, until_ms, keep_until_ms)

    def is_news(self, record: Record) -> bool:
        known = self.get(record.group, record.name)
        return known is None or known.version < record.version

    def merge(self, records: Iterable[Record]) -> None:
        for record in filter(self.is_news, records):
            known = self.get(record.group, record.name)
            keep_until_ms = known.keep_until_ms if known else 0
            is_shorter = record.keep_until_ms < keep_until_ms
            newest = record._replace(keep_until_ms=keep_until_ms) if is_shorter else record
            self._store(newest, is_in_force=newest.until_ms > 0)

    def expire(self, now_ms: int, most: int = EXPIRIES_PER_STEP) -> None:
        for _ in range(most):
            if not self._due or self._due[0][0] > now_ms:
                return
            _, group, name = heappop(self._due)
            if not (record := self.get(group, name)) or record.until_ms > now_ms:
                continue
            if record.keep_until_ms <= now_ms:
                self._discard(group, name)
                self._announce((group, name), None)
            elif name in self._in_force[group]:
                self._store(record, is_in_force=False)

    def _store(self, record: Record, is_in_force: bool) -> None:
        group, name, ended = record.group, record.name, self._ended[record.group]
        self._discard(group, name)
        (self._in_force[group] if is_in_force else ended)[name] = record
        self._count += 1
        heappush(self._due, (record.until_ms if is_in_force else record.keep_until_ms, group, name))
        self._announce(record.id, record if is_in_force else None)
        if len(ended) > MAX_RECORDS:
            oldest = next(iter(ended))
            self._discard(group, oldest)
            self._announce((group, oldest), None)
        if len(self._due) > 3 * self._count + EXPIRIES_PER_STEP:
            self._rebuild_due()

    def _discard(self, group: str, name: str) -> None:
        if self._in_force[group].pop(name, None) or self._ended[group].pop(name, None):
            self._count -= 1

    def _rebuild_due(self) -> None:
        self._due = [
            (each.until_ms if has_end else each.keep_until_ms, each.group, each.name)
            for has_end, groups in ((True, self._in_force), (False, self._ended))
            # A copy, as a thread that builds a limiter may add a group.
            for records in list(groups.values())
            for each in records.values()
        ]
        heapify(self._due)

    def _announce(self, record_id: RecordId, in_force: Record | None) -> None:
        for listener in self.listeners:
            listener(record_id, in_force)
