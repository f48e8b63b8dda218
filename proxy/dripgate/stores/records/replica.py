"""The records as a worker has them. Without a journal, as in a replay, they are its own."""

from collections.abc import Callable
from typing import Any

from dripgate.stores.records.journal import WORD_BYTES, Journal
from dripgate.stores.records.table import RecordTable

# Each write ends this many that are due, so a table that nobody maintains still has room.
EXPIRIES_PER_WRITE = 4


class Replica:
    __slots__ = ("_journal", "_on_error", "_seen", "_word", "table")

    def __init__(self) -> None:
        self.table = RecordTable()
        self._journal: Journal | None = None
        self._on_error: Callable[[str, str], None] | None = None
        self._word: Any = memoryview(bytearray(WORD_BYTES)).cast("q")
        self._seen = 0

    def follow(self, journal: Journal, on_error: Callable[[str, str], None]) -> None:
        """Reads the whole journal, which may take long. `on_error` gets what failed, and why."""
        self._journal, self._on_error, self._word = journal, on_error, journal.signal.word
        self._catch_up()

    def refresh(self) -> None:
        """After it, the table has every change that any process had finished before it."""
        if self._word[0] != self._seen:
            self._catch_up()

    def maintain(self, now_ms: int) -> None:
        """Call it often, so that a request finds little to catch up on."""
        self._catch_up()
        self.table.expire(now_ms)

    def write(self, group: str, name: str, value: str, until_ms: int, now_ms: int) -> bool:
        """Returns False if the group is full."""
        self.refresh()
        self.table.expire(now_ms, EXPIRIES_PER_WRITE)
        if not self.table.has_room_for(group, name):
            return False
        records = [self.table.next_version(group, name, value, until_ms, now_ms)]
        self.table.merge(records)
        if self._journal is not None:
            try:
                self._journal.append(records)
            except OSError as error:
                self._report("written", error)
        return True

    def _catch_up(self) -> None:
        # Before the reading, so that a change made during it is not missed.
        self._seen = self._word[0]
        if self._journal is not None:
            try:
                self.table.merge(self._journal.read())
            except FileNotFoundError:
                pass  # The supervisor makes it again, and says so if it cannot.
            except OSError as error:
                self._report("read", error)

    def _report(self, verb: str, error: OSError) -> None:
        assert self._journal is not None
        assert self._on_error is not None
        self._on_error(f"{self._journal.path} could not be {verb}, for", str(error.strerror))
