"""A fixed-size hash table in a file that processes map and share. The caller holds the lock.

A key is known only by its fingerprint, eight bytes of a keyed hash, which also picks its two
candidate sets of sixteen slots. A slot is never emptied again, so each set fills from its start.
`table_file.py` has the layout.

A write goes to a journal first. If its process is killed halfway, the next one to take the lock
finishes it, so no slot is ever seen half-written.
"""

import mmap
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

from dripgate.limits.rule import State
from dripgate.stores.local.spare_descriptors import spare_descriptors_released
from dripgate.stores.local.table_file import (
    EVICTIONS,
    HEADER_BYTES,
    JOURNAL_AT,
    READY,
    SECRET,
    SET_BYTES,
    SET_SLOTS,
    SETS,
    STATE_LENGTH,
    STATUS,
    SUPERSEDED,
    TICK,
    WORD_BYTES,
    WRITING,
)

Owed = Callable[[State, int], int]

VACANT = bytes(WORD_BYTES)
_halves: Callable[[bytes], tuple[int, ...]] = struct.Struct("=II").unpack


class HashTable:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._map()

    def _map(self) -> None:
        with spare_descriptors_released(), self._path.open("r+b") as file:
            self._bytes = mmap.mmap(file.fileno(), 0)
            # This lets go of the mapping before, whose descriptor becomes a spare one.
            self._words = memoryview(self._bytes).cast("q")
        self._sets: int = self._words[SETS]
        self.slots = self._sets * SET_SLOTS
        self.secret = self._bytes[SECRET]

        state_length = self._words[STATE_LENGTH]
        self.never_seen = (0,) * state_length
        self._state = struct.Struct(f"={state_length}q")
        self._state_bytes = self._state.size
        self._journal = struct.Struct(f"=q8s{self._state_bytes}s")
        self._journal_span = slice(JOURNAL_AT, JOURNAL_AT + self._journal.size)
        self._last_uses_word = HEADER_BYTES // WORD_BYTES + self.slots
        self._states_at = HEADER_BYTES + 2 * self.slots * WORD_BYTES
        self._hasher = blake2b(key=self.secret, digest_size=WORD_BYTES)

    def close(self) -> None:
        self._words.release()
        self._bytes.close()

    @property
    def evictions(self) -> int:
        """How many keys were forgotten while they still owed something."""
        return self._words[EVICTIONS]

    def fingerprint(self, key: str) -> bytes:
        hasher = self._hasher.copy()
        hasher.update(key.encode("utf-8", "surrogatepass"))
        return hasher.digest()

    def read(self, fingerprint: bytes) -> tuple[int | None, State]:
        """The key's slot, if it has one, and its state. This counts as a use."""
        if self._words[STATUS]:
            self._catch_up()
        for half in _halves(fingerprint):
            start = HEADER_BYTES + half % self._sets * SET_BYTES
            found = self._bytes.find(fingerprint, start, start + SET_BYTES)
            if found >= 0:
                slot = (found - HEADER_BYTES) // WORD_BYTES
                words = self._words
                words[self._last_uses_word + slot] = words[TICK] = words[TICK] + 1
                return slot, self._state_in(slot)
        return None, self.never_seen

    def write(self, slot: int, fingerprint: bytes, state: State) -> None:
        packed = self._state.pack(*state)
        fingerprint_at = HEADER_BYTES + slot * WORD_BYTES
        state_at = self._states_at + slot * self._state_bytes
        self._bytes[self._journal_span] = self._journal.pack(slot, fingerprint, packed)
        self._words[STATUS] = WRITING
        self._bytes[fingerprint_at : fingerprint_at + WORD_BYTES] = fingerprint
        self._bytes[state_at : state_at + self._state_bytes] = packed
        self._words[STATUS] = READY

    def clear(self, fingerprint: bytes) -> None:
        """Makes the key like one never seen."""
        if (slot := self.read(fingerprint)[0]) is not None:
            self.write(slot, fingerprint, self.never_seen)

    def make_room(self, fingerprint: bytes, owed: Owed, now_ms: int) -> int:
        """A slot for a key that `read` did not find, at another key's expense if need be.

        That is the one which owes least in the staler half of the candidates. Plain LRU would
        forgive an offender who waits out a flood of new keys. Evicting whoever owes least would
        never let a newcomer stay long enough to be limited.
        """
        debts: list[tuple[int, int, int]] = []
        slot = self._free_slot(fingerprint, owed, now_ms, debts)
        words = self._words
        if slot is None:
            slot = min(debts[: len(debts) // 2])[2]
            words[EVICTIONS] += 1
        words[self._last_uses_word + slot] = words[TICK] = words[TICK] + 1
        return slot

    def find_room(self, fingerprint: bytes, owed: Owed, now_ms: int) -> int | None:
        """Like `make_room`, but it evicts nobody."""
        return self._free_slot(fingerprint, owed, now_ms, [])

    def entries(self) -> Iterator[tuple[int, bytes, State]]:
        """The slot, fingerprint and state of every key, expired or not."""
        self._catch_up()
        return self.scan()

    def scan(self, most_slots: int | None = None) -> Iterator[tuple[int, bytes, State]]:
        """Like `entries`, for display only: it needs no lock, and may catch a write halfway."""
        for first_slot in range(0, min(self.slots, most_slots or self.slots), SET_SLOTS):
            for slot in range(first_slot, first_slot + self._filled(first_slot)):
                start = HEADER_BYTES + slot * WORD_BYTES
                yield slot, self._bytes[start : start + WORD_BYTES], self._state_in(slot)

    def replace_with(self, successor: "HashTable") -> None:
        """Puts `successor` in this table's place. Every process that maps this one will follow."""
        successor._words[EVICTIONS] += self.evictions
        successor._path.replace(self._path)
        self._words[STATUS] = SUPERSEDED

    def _catch_up(self) -> None:
        if self._words[STATUS] == SUPERSEDED:
            # If the zone has been removed since, only its last requests are still here.
            with suppress(FileNotFoundError):
                self._map()
        if self._words[STATUS] == WRITING:
            slot, fingerprint, packed = self._journal.unpack_from(self._bytes, JOURNAL_AT)
            self.write(slot, fingerprint, self._state.unpack(packed))

    def _free_slot(
        self, fingerprint: bytes, owed: Owed, now_ms: int, debts: list[tuple[int, int, int]]
    ) -> int | None:
        """A vacant or expired slot. Failing that, `debts` gets the candidates, stalest first."""
        first, second = (half % self._sets * SET_SLOTS for half in _halves(fingerprint))
        filled, start = min((self._filled(first), first), (self._filled(second), second))
        if filled < SET_SLOTS:
            return start + filled
        candidates = {*range(first, first + SET_SLOTS), *range(second, second + SET_SLOTS)}
        last_uses = self._words[self._last_uses_word :]
        stalest_first: list[int] = sorted(candidates, key=last_uses.__getitem__)
        for slot in stalest_first:
            debt = owed(self._state_in(slot), now_ms)
            if not debt:
                return slot
            debts.append((debt, last_uses[slot], slot))
        return None

    def _filled(self, first_slot: int) -> int:
        start = HEADER_BYTES + first_slot * WORD_BYTES
        vacancy = self._bytes.find(VACANT, start, start + SET_BYTES)
        # Rounded up, as the fingerprint before the vacancy may itself end in zeros.
        return SET_SLOTS if vacancy < 0 else -((start - vacancy) // WORD_BYTES)

    def _state_in(self, slot: int) -> State:
        return self._state.unpack_from(self._bytes, self._states_at + slot * self._state_bytes)
