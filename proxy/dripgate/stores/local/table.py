"""A fixed-size hash table in a file that processes map and share. The caller holds the lock.

A key is known only by its fingerprint, eight bytes of a keyed hash, which also picks its two
candidate sets of sixteen slots. A slot is never emptied again, so each set fills from its start.
`table_file.py` has the layout.

A write goes to a journal first. If its process is killed halfway, the next one to take the lock
finishes it, so no slot is ever seen half-written. During a resize, which `resize.py` describes, a
write is not finished until the successor has it too.
"""

import mmap
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from dripgate.clock import Clock
from dripgate.limits.rule import Ranking, State
from dripgate.stores.fingerprints import Fingerprints
from dripgate.stores.local import table_file
from dripgate.stores.local.eviction import (
    Candidate,
    NeverEvicted,
    is_ban,
    victim_for_new_key,
    victim_in_resize,
)
from dripgate.stores.local.spare_descriptors import spare_descriptors_released
from dripgate.stores.local.words import order_stores, word_of

NO_SLOT = -1
# A write that is repeated for a dead process brings no time with it, so a resize reads this.
MONOTONIC = Clock(anchor_ns=0)

# Copies, which are C constants when compiled.
SET_SLOTS = table_file.SET_SLOTS
STATUS = table_file.STATUS
TICK = table_file.TICK
COPIED = table_file.COPIED
JOURNAL = table_file.JOURNAL_AT // table_file.WORD_BYTES
FINGERPRINTS = table_file.HEADER_BYTES // table_file.WORD_BYTES
READY = table_file.READY
WRITING = table_file.WRITING
TICK_BITS = table_file.TICK_BITS
TICK_MASK = (1 << table_file.TICK_BITS) - 1
LOW_HALF = 0xFFFF_FFFF


class HashTable:
    def __init__(self, path: Path, ranking: Ranking | None = None) -> None:
        """Without a `ranking`, a write makes a resize fail."""
        self.ranking = ranking
        self.secret = b""
        self._path = path
        self._successor: HashTable | None = None
        self._successors_resize = 0
        self._map()

    def _map(self) -> None:
        with spare_descriptors_released(), self._path.open("r+b", buffering=0) as file:
            header = file.read(table_file.HEADER_BYTES)
            length_bytes = os.fstat(file.fileno()).st_size
            table_file.check_shape(header, length_bytes, self._path)
            if self.secret and self.secret != header[table_file.SECRET]:
                raise FileNotFoundError(f"{self._path} is another table by now")
            self._bytes = mmap.mmap(file.fileno(), length_bytes)
            # This lets go of the mappings before, whose descriptors become spare ones.
            self._view = memoryview(self._bytes).cast("q")
            self._words: Any = self._view
            self._successor = None
        self._sets: int = self._words[table_file.SETS]
        self.slots = self._sets * SET_SLOTS
        self.secret = header[table_file.SECRET]
        self._state_length: int = self._words[table_file.STATE_LENGTH]
        self.never_seen = (0,) * self._state_length
        # Where each part starts, in words.
        self._last_uses = FINGERPRINTS + self.slots
        self._states = FINGERPRINTS + 2 * self.slots
        self._fingerprints = Fingerprints(self.secret, table_file.WORD_BYTES)

    def close(self) -> None:
        self._words = self._successor = None
        self._view.release()
        self._bytes.close()

    @property
    def evictions(self) -> int:
        """How many entries, bans apart, were forgotten while they still owed something."""
        return self._view[table_file.EVICTIONS]

    @property
    def is_whole(self) -> bool:
        """False once a mapped file has been cut short. Then a read would raise SIGBUS."""
        is_whole = self._bytes.size() >= len(self._bytes)
        return is_whole and (self._successor is None or self._successor.is_whole)

    def fingerprint(self, key: str) -> bytes:
        return self._fingerprints.of(key)

    def find(self, fingerprint: bytes) -> int:
        """The key's slot, or `NO_SLOT`. This counts as a use."""
        if self._words[STATUS]:
            self._catch_up()
        slot = self._slot_of(word_of(fingerprint))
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

    def mark_in(self, slot: int) -> int:
        """The mark of the key's plan."""
        mark: int = self._words[self._last_uses + slot] >> TICK_BITS if slot >= 0 else 0
        return mark

    def mark(self, slot: int, plan_mark: int) -> None:
        at = self._last_uses + slot
        self._words[at] = self._words[at] & TICK_MASK | plan_mark << TICK_BITS

    def read(self, fingerprint: bytes) -> State:
        return self.state_in(self.find(fingerprint))

    def write(self, slot: int, fingerprint: bytes, state: State) -> None:
        self._write(slot, word_of(fingerprint), state)

    def head_in(self, slot: int, length: int) -> State:
        """The first words of a long state."""
        start = self._states + slot * self._state_length
        return tuple([self._words[start + at] for at in range(length)])

    def write_head(self, slot: int, head: State) -> None:
        """Replaces the first words of a key's state, and leaves the rest."""
        start = self._states + slot * self._state_length
        self._words[JOURNAL] = slot
        self._words[JOURNAL + 1] = self._words[FINGERPRINTS + slot]
        for at in range(self._state_length):
            self._words[JOURNAL + 2 + at] = self._words[start + at]
        for at in range(len(head)):
            self._words[JOURNAL + 2 + at] = head[at]
        self._set_status(WRITING)
        self._apply_journal()

    def copy_of_slots(self, first: int, count: int) -> tuple[int, bytes, bytes]:
        """How many slots it has in all, and the fingerprints and the states of these."""
        self._catch_up()
        end, length = min(first + count, self.slots), self._state_length
        fingerprints = self._view[FINGERPRINTS + first : FINGERPRINTS + end]
        states = self._view[self._states + first * length : self._states + end * length]
        return self.slots, fingerprints.tobytes(), states.tobytes()

    def clear(self, fingerprint: bytes) -> None:
        """Makes the key like one never seen."""
        if (slot := self.find(fingerprint)) >= 0:
            self.write(slot, fingerprint, self.never_seen)

    def make_room(self, fingerprint: bytes, ranking: Ranking, now_ms: int) -> int:
        """A slot for a key that `find` did not find, at another key's expense if need be.

        Only a table of bans may return `NO_SLOT`.
        """
        candidates: list[Candidate] = []
        slot = self._free_slot(word_of(fingerprint), ranking, now_ms, candidates)
        if slot < 0:
            if (victim := victim_for_new_key(candidates)) is None:
                return NO_SLOT
            slot = victim[2]
            self.count_loss(False)
        self._touch(slot)
        return slot

    def find_room(self, fingerprint: bytes, ranking: Ranking, now_ms: int) -> int:
        """Like `make_room`, but it evicts nobody, and so may return `NO_SLOT`."""
        return self._free_slot(word_of(fingerprint), ranking, now_ms, [])

    def count_loss(self, of_ban: bool) -> None:
        self._view[table_file.LOST_BANS if of_ban else table_file.EVICTIONS] += 1

    def held_entries(self) -> list[tuple[int, bytes, State]]:
        """In a table of `HeldSlots`: the slot, fingerprint and state of each that holds any."""
        self._catch_up()
        found = []
        for slot in range(self.slots):
            if self._words[self._states + slot * self._state_length]:
                fingerprint = self._view[FINGERPRINTS + slot : FINGERPRINTS + slot + 1].tobytes()
                found.append((slot, fingerprint, self.state_in(slot)))
        return found

    def begin_resize(self, clock_offset_ms: int) -> None:
        """The successor is the empty table at this one's `draft_path`."""
        self._catch_up()
        self._view[COPIED] = 0
        self._view[table_file.RESIZES] += 1
        self._view[table_file.CLOCK_OFFSET_MS] = clock_offset_ms
        self._open_successor()

    def copied_slots(self) -> int:
        """It falls back to zero if the successor has missed a write."""
        self._catch_up()
        return self._view[COPIED]

    def copy_to_successor(self, count: int) -> int:
        """Copies the next slots, and returns what `copied_slots` should be from now on."""
        first: int = self._words[COPIED]
        end = min(first + count, self.slots)
        self._words[COPIED] = end
        for slot in range(first, end):
            if self._words[FINGERPRINTS + slot]:
                self._copy(slot)
        return end

    def finish_resize(self) -> int:
        """Puts the successor in this table's place, where every process will follow it.

        Returns how many live entries it had no room for.
        """
        successor = self._open_successor()
        lost = successor.evictions + successor._view[table_file.LOST_BANS]
        for count in (TICK, table_file.EVICTIONS, table_file.LOST_BANS):
            successor._view[count] += self._view[count]
        self._set_status(table_file.SUPERSEDED)
        successor._path.replace(self._path)
        return lost

    def _catch_up(self) -> None:
        if self._words[STATUS] == table_file.SUPERSEDED:
            # If the zone has been removed or reset since, only its last requests are still here.
            with suppress(FileNotFoundError):
                self._map()
                # It is the same file, if the resize was killed just before its rename.
                if self._words[STATUS] == table_file.SUPERSEDED:
                    self._set_status(READY)
        if self._words[STATUS] == WRITING:
            self._apply_journal()

    def _write(self, slot: int, word: int, state: State) -> None:
        self._words[JOURNAL] = slot
        self._words[JOURNAL + 1] = word
        for at in range(self._state_length):
            self._words[JOURNAL + 2 + at] = state[at]
        self._set_status(WRITING)
        self._apply_journal()

    def _apply_journal(self) -> None:
        slot = self._words[JOURNAL]
        self._words[FINGERPRINTS + slot] = self._words[JOURNAL + 1]
        start = self._states + slot * self._state_length
        for at in range(self._state_length):
            self._words[start + at] = self._words[JOURNAL + 2 + at]
        if slot < self._words[COPIED]:
            self._copy(slot)
        elif self._successor is not None and not self._words[COPIED]:
            self._successor = None
        self._set_status(READY)

    def _open_successor(self) -> "HashTable":
        resize = self._view[table_file.RESIZES]
        if self._successor is None or self._successors_resize != resize:
            self._successor = None
            self._successor = HashTable(table_file.draft_path(self._path))
            self._successors_resize = resize
        return self._successor

    def _copy(self, slot: int) -> None:
        """Gives the successor this slot's entry. A failure ends the resize, and no request."""
        try:
            is_copied = self.ranking is not None and self._open_successor()._adopt(
                self._words[FINGERPRINTS + slot],
                self.state_in(slot),
                self._words[self._last_uses + slot],
                self.ranking,
                MONOTONIC.now_ms() + self._view[table_file.CLOCK_OFFSET_MS],
            )
        except OSError:
            is_copied = False
        if not is_copied:
            self._words[COPIED] = 0

    def _adopt(self, word: int, state: State, last_use: int, ranking: Ranking, now_ms: int) -> bool:
        """Takes an entry from the table before. False if it neither fits nor may be forgotten."""
        if self._words[STATUS]:
            self._catch_up()
        slot = self._slot_of(word)
        if slot < 0 and (debt := ranking.owed_under(last_use >> TICK_BITS, state, now_ms)):
            candidates: list[Candidate] = []
            slot = self._free_slot(word, ranking, now_ms, candidates)
            if slot < 0:
                if isinstance(ranking, NeverEvicted):
                    return False
                victim = victim_in_resize(candidates, (debt, last_use & TICK_MASK, NO_SLOT))
                slot = victim[2]
                self.count_loss(is_ban(victim))
        if slot >= 0:
            self._words[self._last_uses + slot] = last_use
            self._write(slot, word, state)
        return True

    def _set_status(self, status: int) -> None:
        order_stores()
        self._words[STATUS] = status
        order_stores()

    def _slot_of(self, word: int) -> int:
        slot = self._find_in_set(word & LOW_HALF, word)
        return slot if slot >= 0 else self._find_in_set(word >> 32 & LOW_HALF, word)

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
        at = self._last_uses + slot
        self._words[at] = self._words[at] & ~TICK_MASK | self._words[TICK] & TICK_MASK

    def _last_use_of(self, slot: int) -> tuple[int, int]:
        return self._words[self._last_uses + slot] & TICK_MASK, slot

    def _free_slot(self, word: int, ranking: Ranking, now_ms: int, debts: list[Candidate]) -> int:
        """A vacant or expired slot. Failing that, `debts` gets the candidates, stalest first."""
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
            candidates.append(self._last_use_of(first + at))
            if second != first:
                candidates.append(self._last_use_of(second + at))
        candidates.sort()
        for last_use, slot in candidates:
            debt = ranking.owed_under(self.mark_in(slot), self.state_in(slot), now_ms)
            if not debt:
                return slot
            debts.append((debt, last_use, slot))
        return NO_SLOT
