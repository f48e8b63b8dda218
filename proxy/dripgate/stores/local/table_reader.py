"""Reads a table for display, without its lock and without mapping it.

A read may catch a write halfway. But it never waits, and a file that is cut short under it gives
an `OSError`, where a mapping would raise SIGBUS.
"""

import errno
import os
from collections.abc import Iterator
from pathlib import Path

from dripgate.limits.rule import State
from dripgate.stores.local import table_file
from dripgate.stores.local.table_file import HEADER_BYTES, TICK_BITS, WORD_BYTES

SLOTS_PER_READ = 4096


class TableReader:
    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        try:
            header = os.pread(self._descriptor, HEADER_BYTES, 0)
            table_file.check_shape(header, os.fstat(self._descriptor).st_size, path)
        except OSError:
            self.close()
            raise
        words = memoryview(header).cast("q")
        self.slots = words[table_file.SETS] * table_file.SET_SLOTS
        self.evictions = words[table_file.EVICTIONS]
        self.lost_bans = words[table_file.LOST_BANS]
        self._state_length = words[table_file.STATE_LENGTH]

    def close(self) -> None:
        os.close(self._descriptor)

    def entries(self, most_slots: int | None = None) -> Iterator[tuple[bytes, State, int]]:
        """The fingerprint, state and mark of every key in the first slots, expired or not."""
        slots, length = min(self.slots, most_slots or self.slots), self._state_length
        for first in range(0, slots, SLOTS_PER_READ):
            count = min(SLOTS_PER_READ, slots - first)
            fingerprints = self._read_words(first, count)
            last_uses = self._read_words(self.slots + first, count)
            states = self._read_words(2 * self.slots + first * length, count * length)
            for at, word in enumerate(fingerprints):
                if word:
                    state = tuple(states[at * length : (at + 1) * length])
                    yield fingerprints[at : at + 1].tobytes(), state, last_uses[at] >> TICK_BITS

    def _read_words(self, first: int, count: int) -> memoryview:
        data = os.pread(self._descriptor, count * WORD_BYTES, HEADER_BYTES + first * WORD_BYTES)
        if len(data) < count * WORD_BYTES:
            raise OSError(errno.EIO, "the table was cut short")
        return memoryview(data).cast("q")
