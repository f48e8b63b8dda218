"""A fixed-size hash table in a file that processes map and share. The caller holds the lock.

A key is known only by its fingerprint, eight bytes of a keyed hash, which also picks its two
candidate sets of sixteen slots. A slot is never emptied again, so each set fills from its start.
`table_file.py` has the layout.

A write goes to a journal first. If its process is killed halfway, the next one to take the lock
finishes it, so no slot is ever seen half-written.
"""

import mmap
import sys
from collections.abc import Iterator
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import Any

from dripgate.limits.rule import Ranking, State
from dripgate.stores.local import table_file
from dripgate.stores.local.spare_descriptors import spare_descriptors_released
from dripgate.stores.local.words import order_stores, word_of

NO_SLOT = -1

# Copies, which are C constants when compiled.
SET_SLOTS = table_file.SET_SLOTS
STATUS = table_file.STATUS
TICK = table_file.TICK
JOURNAL = table_file.JOURNAL_AT // table_file.WORD_BYTES
FINGERPRINTS = table_file.HEADER_BYTES // table_file.WORD_BYTES
READY = table_file.READY
WRITING = table_file.WRITING
LOW_HALF = 0xFFFF_FFFF

# Hashing a key costs more than deciding on it, and a client's requests come in runs.
MAX_CACHED_KEYS = 2048
MAX_CACHED_KEY_LENGTH = 128


class HashTable:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._map()

    def _map(self) -> None:
        with spare_descriptors_released(), self._path.open("r+b") as file:
            self._bytes = mmap.mmap(file.fileno(), 0)
            # This lets go of the mapping before, whose descriptor becomes a spare one.
            self._view = memoryview(self._bytes).cast("q")
            self._words: Any = self._view
        self._sets: int = self._words[table_file.SETS]
        self.slots = self._sets * SET_SLOTS
        self.secret = self._bytes[table_file.SECRET]
        self._state_length: int = self._words[table_file.STATE_LENGTH]
        self.never_seen = (0,) * self._state_length
        # Where each part starts, in words.
        self._last_uses = FINGERPRINTS + self.slots
        self._states = FINGERPRINTS + 2 * self.slots
        self._new_hasher = blake2b(key=self.secret, digest_size=table_file.WORD_BYTES).copy
        self._fingerprints: dict[str, bytes] = {}

    def close(self) -> None:
        self._words = None
        self._view.release()
        self._bytes.close()

    @property
    def evictions(self) -> int:
        """How many keys were forgotten while they still owed something."""
        return self._view[table_file.EVICTIONS]

    def fingerprint(self, key: str) -> bytes:
        fingerprint = self._fingerprints.get(key)
        if fingerprint is None:
            hasher = self._new_hasher()
            hasher.update(key.encode("utf-8", "surrogatepass"))
            fingerprint = hasher.digest()
            if len(self._fingerprints) >= MAX_CACHED_KEYS:
                self._fingerprints.clear()
            if len(key) <= MAX_CACHED_KEY_LENGTH:
                self._fingerprints[key] = fingerprint
        return fingerprint

    def find(self, fingerprint: bytes) -> int:
        """The key's slot, or `NO_SLOT`. This counts as a use."""
        if self._words[STATUS]:
            self._catch_up()
        word = word_of(fingerprint)
        slot = self._find_in_set(word & LOW_HALF, word)
        if slot < 0:
            slot = self._find_in_set(word >> 32 & LOW_HALF, word)
        if slot >= 0:
            self._touch(slot)
        return slot

    def state_in(self, slot: int) -> State:
        if slot < 0:
            return self.never_seen
        at = self._states + slot * self._state_length
        if self._state_length == 2:
            return self._words[at], self._words[at + 1]
        if self._state_length == 3:
            return self._words[at], self._words[at + 1], self._words[at + 2]
        return tuple(self._view[at : at + self._state_length])

    def read(self, fingerprint: bytes) -> State:
        return self.state_in(self.find(fingerprint))

    def write(self, slot: int, fingerprint: bytes, state: State) -> None:
        self._words[JOURNAL] = slot
        self._words[JOURNAL + 1] = word_of(fingerprint)
        for at in range(self._state_length):
            self._words[JOURNAL + 2 + at] = state[at]
        self._set_status(WRITING)
        self._apply_journal()

    def clear(self, fingerprint: bytes) -> None:
        """Makes the key like one never seen."""
        if (slot := self.find(fingerprint)) >= 0:
            self.write(slot, fingerprint, self.never_seen)

    def make_room(self, fingerprint: bytes, ranking: Ranking, now_ms: int) -> int:
        """A slot for a key that `find` did not find, at another key's expense if need be.

        That is the one which owes least in the staler half of the candidates. Plain LRU would
        forgive an offender who waits out a flood of new keys. Evicting whoever owes least would
        never let a newcomer stay long enough to be limited.
        """
        debts: list[tuple[int, int, int]] = []
        slot = self._free_slot(fingerprint, ranking, now_ms, debts)
        if slot < 0:
            slot = min(debts[: len(debts) // 2])[2]
            self._view[table_file.EVICTIONS] += 1
        self._touch(slot)
        return slot

    def find_room(self, fingerprint: bytes, ranking: Ranking, now_ms: int) -> int:
        """Like `make_room`, but it evicts nobody, and so may return `NO_SLOT`."""
        return self._free_slot(fingerprint, ranking, now_ms, [])

    def entries(self) -> Iterator[tuple[int, bytes, State]]:
        """The slot, fingerprint and state of every key, expired or not."""
        self._catch_up()
        return self.scan()

    def scan(self, most_slots: int | None = None) -> Iterator[tuple[int, bytes, State]]:
        """Like `entries`, for display only: it needs no lock, and may catch a write halfway."""
        for slot in range(min(self.slots, most_slots or self.slots)):
            if slot < self.slots and (word := self._words[FINGERPRINTS + slot]):
                yield slot, word.to_bytes(8, sys.byteorder, signed=True), self.state_in(slot)

    def replace_with(self, successor: "HashTable") -> None:
        """Puts `successor` in this table's place. Every process that maps this one will follow."""
        successor._view[table_file.EVICTIONS] += self.evictions
        successor._path.replace(self._path)
        self._set_status(table_file.SUPERSEDED)

    def _catch_up(self) -> None:
        if self._words[STATUS] == table_file.SUPERSEDED:
            # If the zone has been removed since, only its last requests are still here.
            with suppress(FileNotFoundError):
                self._map()
        if self._words[STATUS] == WRITING:
            self._apply_journal()

    def _apply_journal(self) -> None:
        slot = self._words[JOURNAL]
        self._words[FINGERPRINTS + slot] = self._words[JOURNAL + 1]
        start = self._states + slot * self._state_length
        for at in range(self._state_length):
            self._words[start + at] = self._words[JOURNAL + 2 + at]
        self._set_status(READY)

    def _set_status(self, status: int) -> None:
        order_stores()
        self._words[STATUS] = status
        order_stores()

    def _find_in_set(self, half: int, word: int) -> int:
        first = half % self._sets * SET_SLOTS
        for slot in range(first, first + SET_SLOTS):
            found = self._words[FINGERPRINTS + slot]
            if found == word:
                return slot
            if not found:
                break
        return NO_SLOT

    def _touch(self, slot: int) -> None:
        self._words[TICK] += 1
        self._words[self._last_uses + slot] = self._words[TICK]

    def _free_slot(
        self, fingerprint: bytes, ranking: Ranking, now_ms: int, debts: list[tuple[int, int, int]]
    ) -> int:
        """A vacant or expired slot. Failing that, `debts` gets the candidates, stalest first."""
        word = word_of(fingerprint)
        first = (word & LOW_HALF) % self._sets * SET_SLOTS
        second = (word >> 32 & LOW_HALF) % self._sets * SET_SLOTS
        if first > second:
            first, second = second, first
        for at in range(SET_SLOTS):
            if not self._words[FINGERPRINTS + first + at]:
                return first + at
            if not self._words[FINGERPRINTS + second + at]:
                return second + at
        candidates: list[tuple[int, int]] = []
        for at in range(SET_SLOTS):
            candidates.append((self._words[self._last_uses + first + at], first + at))
            if second != first:
                candidates.append((self._words[self._last_uses + second + at], second + at))
        candidates.sort()
        for last_use, slot in candidates:
            debt = ranking.owed(self.state_in(slot), now_ms)
            if not debt:
                return slot
            debts.append((debt, last_use, slot))
        return NO_SLOT
