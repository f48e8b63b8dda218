"""One zone on this machine: its lock and its tables.

The caller holds the lock, except where a docstring says otherwise.
"""

import os
from collections.abc import Collection
from contextlib import closing, suppress
from pathlib import Path

from dripgate.limits import ban as bans
from dripgate.limits.plan_marks import plan_number_in
from dripgate.limits.refund_tally import NO_TALLY, UNKNOWN
from dripgate.limits.rule import Ranking, State, Verdict
from dripgate.stores.local.eviction import HELD_SLOTS
from dripgate.stores.local.inventory import file_id
from dripgate.stores.local.lock import Lock
from dripgate.stores.local.locking import acquire_while, lock_path, open_lock
from dripgate.stores.local.oldest_waiters import in_turn
from dripgate.stores.local.specs import LABEL_WORDS, TableSpec
from dripgate.stores.local.table import HashTable
from dripgate.stores.local.table_file import WORD_BYTES
from dripgate.stores.local.table_reader import TableReader
from dripgate.stores.local.tallies import note_refund, note_reservation
from dripgate.stores.local.text_words import as_words, bytes_in
from dripgate.stores.local.usage import Losses, TableUsage, read_losses, read_usage
from dripgate.stores.store import (
    UNAVAILABLE,
    BannedKey,
    Charge,
    KeyOrFingerprint,
    KeyState,
    Reason,
    Receipt,
    Store,
)


class Lookup:
    """A key that has been judged and not yet charged. Valid only while the lock is held."""

    __slots__ = ("begins_ban", "fingerprint", "reason", "slot", "tally", "verdict")

    def __init__(self, fingerprint: bytes, slot: int, verdict: Verdict) -> None:
        self.fingerprint = fingerprint
        self.slot = slot
        self.verdict = verdict
        self.reason: Reason = "limit"
        self.begins_ban = False
        self.tally: State = NO_TALLY

    def receipt(self, charge: Charge, charged_in: Store | None) -> Receipt:
        return Receipt(
            charge,
            self.fingerprint,
            self.verdict,
            self.reason,
            self.begins_ban,
            charged_in,
            self.tally,
        )


class LocalZone:
    __slots__ = (
        "_lock_id",
        "_lock_path",
        "_tables",
        "_usage",
        "bans",
        "keys",
        "lock",
        "paths",
        "tallies",
    )

    def __init__(self, specs: dict[str, TableSpec], is_shared: bool) -> None:
        folder, name = specs["keys"].path.parent, specs["keys"].zone
        self._lock_path: Path = lock_path(folder, name)
        # Before anything is opened, so that a reset meanwhile leaves this zone out of date.
        self._lock_id = file_id(self._lock_path)
        self.lock = open_lock(folder, name) if is_shared else Lock()
        self.paths = {role: spec.path for role, spec in specs.items()}
        self._tables = {role: HashTable(spec.path, spec.ranking) for role, spec in specs.items()}
        self.keys = self._tables["keys"]
        self.bans = self._tables.get("bans")
        self.tallies = self._tables.get("tallies")
        self._usage = TableUsage()

    @property
    def is_intact(self) -> bool:
        """False once a file is cut short, or the zone has started afresh, with a new lock.

        Needs no lock. A process that must not die of SIGBUS asks this before it takes the lock.
        """
        is_current = file_id(self._lock_path) == self._lock_id
        return is_current and all(table.is_whole for table in self._tables.values())

    def carry_on_as(self, specs: dict[str, TableSpec]) -> bool:
        """Takes a reload's amounts, if the zone's files are still these. Needs no lock."""
        if self.paths != {role: spec.path for role, spec in specs.items()} or not self.is_intact:
            return False
        for role, table in self._tables.items():
            table.ranking = specs[role].ranking
        return True

    def judge(self, charge: Charge, now_ms: int) -> Lookup:
        """Decides without charging. Only a new plan and a count towards a ban are written."""
        fingerprint = self.keys.fingerprint(charge.key)
        slot = self.keys.find(fingerprint)
        if slot >= 0 and self.keys.mark_in(slot) != charge.plan_mark:
            self._change_plan(charge, slot, fingerprint, now_ms)
        state = self.keys.state_in(slot)
        if charge.is_reservation:
            verdict = charge.rule.reserve(state, now_ms, charge.cost)
        else:
            verdict = charge.rule.decide(state, now_ms, charge.cost)
        lookup = Lookup(fingerprint, slot, verdict)
        if self.bans is not None and (ban := charge.zone.ban):
            _apply_ban(self.bans, ban, charge, lookup, now_ms)
        return lookup

    def _change_plan(self, charge: Charge, slot: int, fingerprint: bytes, now_ms: int) -> None:
        """Until now, the key has drained at the rate of the plan that it had."""
        before, state = plan_number_in(self.keys.mark_in(slot)), self.keys.state_in(slot)
        if before != plan_number_in(charge.plan_mark):
            state = charge.zone.plan_rules.get(before, charge.zone.rule).drained(state, now_ms)
        self.keys.mark(slot, charge.plan_mark)
        self.keys.write(slot, fingerprint, state)

    def commit(self, charge: Charge, lookup: Lookup, now_ms: int) -> None:
        if charge.is_reservation:
            if not charge.cost:
                return
            if self.tallies is not None:
                drains_ms = lookup.verdict.reset_ms
                lookup.tally = note_reservation(self.tallies, lookup.fingerprint, drains_ms, now_ms)
        slot = lookup.slot
        if slot < 0:
            slot = self._make_room(charge, lookup.fingerprint, now_ms)
        if slot >= 0:
            self.keys.write(slot, lookup.fingerprint, lookup.verdict.state)

    def adjust(self, receipt: Receipt, amount: int, now_ms: int) -> None:
        charge, fingerprint = receipt.charge, receipt.fingerprint
        slot = self.keys.find(fingerprint)
        state = self.keys.state_in(slot)
        if amount > 0:
            if slot < 0:
                slot = self._make_room(charge, fingerprint, now_ms)
            self.keys.write(slot, fingerprint, charge.rule.surcharge(state, now_ms, amount))
        elif slot >= 0:
            charged, others = receipt.verdict.state, UNKNOWN
            if self.tallies is not None:
                others = note_refund(self.tallies, fingerprint, -amount, receipt.tally)
            if charge.is_reservation:
                kept = charge.cost + amount
                refunded = charge.rule.refund_part(state, charged, -amount, kept, others)
            else:
                refunded = charge.rule.refund(state, charged, -amount)
            self.keys.write(slot, fingerprint, refunded)

    def _make_room(self, charge: Charge, fingerprint: bytes, now_ms: int) -> int:
        """A charge of nothing, such as an unlimited key's, evicts nobody and may get no slot."""
        if charge.cost or charge.is_reservation:
            slot = self.keys.make_room(fingerprint, charge.zone.ranking, now_ms)
        else:
            slot = self.keys.find_room(fingerprint, charge.zone.ranking, now_ms)
        if slot >= 0:
            self.keys.mark(slot, charge.plan_mark)
        return slot

    def fingerprint_of(self, key: KeyOrFingerprint) -> bytes:
        """Needs no lock."""
        return self.keys.fingerprint(key) if isinstance(key, str) else key[:WORD_BYTES]

    def inspect(self, fingerprint: bytes, now_ms: int) -> KeyState:
        until_ms = bans.banned_until_ms(self.bans.read(fingerprint)) if self.bans else 0
        slot = self.keys.find(fingerprint)
        plan_number = plan_number_in(self.keys.mark_in(slot))
        return KeyState(fingerprint, self.keys.state_in(slot), until_ms, now_ms, plan_number)

    def reset(self, fingerprint: bytes) -> None:
        for table in self._tables.values():
            table.clear(fingerprint)

    def list_bans(self, zone: str, now_ms: int) -> list[BannedKey]:
        """Needs no lock."""
        if self.bans is None:
            return []
        with closing(TableReader(self.paths["bans"])) as table:
            return [
                BannedKey(zone, fingerprint, _label_in(state), bans.banned_until_ms(state))
                for fingerprint, state, _ in table.entries()
                if bans.banned_until_ms(state) > now_ms
            ]

    def usage(self, ranking: Ranking, now_ms: int) -> TableUsage:
        """As last read, if the files cannot be. Needs no lock."""
        with suppress(OSError):
            self._usage = read_usage(self.paths, ranking, now_ms)
        return self._usage

    def losses(self) -> Losses:
        """A quicker way to that part of `usage`."""
        with suppress(OSError):
            self._usage = self._usage._replace(losses=read_losses(self.paths))
        return self._usage.losses

    def release_all_of(self, dead_pids: Collection[int]) -> None:
        """Gives back what these processes held. Takes the lock itself."""


class InFlightZone(LocalZone):
    """A zone of held slots. It notes who holds them, as `(held, process id, key's fingerprint)`.

    A holder is entered before its key is charged and removed after its key is refunded. So,
    whenever a process is killed, every key whose count is now too high has an entry in its name.
    """

    __slots__ = ("_holders", "_pid")

    def __init__(self, specs: dict[str, TableSpec], is_shared: bool) -> None:
        super().__init__(specs, is_shared)
        self._holders = self._tables["holders"]
        self._pid = os.getpid()

    def judge(self, charge: Charge, now_ms: int) -> Lookup:
        lookup = LocalZone.judge(self, charge, now_ms)
        if charge.rule.may_wait and lookup.reason == "limit":
            lookup.verdict = in_turn(self._holders, charge, lookup.verdict, self._pid, now_ms)
        if lookup.verdict.admitted and charge.cost:
            if lookup.slot < 0:
                lookup.slot = self.keys.find_room(lookup.fingerprint, HELD_SLOTS, now_ms)
            if lookup.slot < 0 or self._holder(charge.key)[0] < 0:
                lookup.verdict, lookup.reason = UNAVAILABLE, "unavailable"
        return lookup

    def commit(self, charge: Charge, lookup: Lookup, now_ms: int) -> None:
        if charge.cost:
            self._hold(charge.key, lookup.fingerprint, charge.cost)
            self.keys.mark(lookup.slot, charge.plan_mark)
        LocalZone.commit(self, charge, lookup, now_ms)

    def adjust(self, receipt: Receipt, amount: int, now_ms: int) -> None:
        if amount > 0:
            self._hold(receipt.charge.key, receipt.fingerprint, amount)
        LocalZone.adjust(self, receipt, amount, now_ms)
        if amount < 0:
            self._hold(receipt.charge.key, receipt.fingerprint, amount)

    def reset(self, fingerprint: bytes) -> None:
        if self.bans:
            self.bans.clear(fingerprint)

    def release_all_of(self, dead_pids: Collection[int]) -> None:
        if acquire_while(self.lock, lambda: self.is_intact):
            try:
                self._recount_without(dead_pids)
            finally:
                self.lock.release()

    def _recount_without(self, dead_pids: Collection[int]) -> None:
        holders = self._holders.held_entries()
        still_held = {key: 0 for _, _, (_, pid, key) in holders if pid in dead_pids}
        for _, _, (held, pid, key) in holders:
            if key in still_held and pid not in dead_pids:
                still_held[key] += held
        for key, held in still_held.items():
            fingerprint = key.to_bytes(8, signed=True)
            if (slot := self.keys.find(fingerprint)) >= 0:
                self.keys.write(slot, fingerprint, (held,))
        for slot, fingerprint, (_, pid, _) in holders:
            if pid in dead_pids:
                self._holders.write(slot, fingerprint, self._holders.never_seen)

    def _holder(self, key: str) -> tuple[int, bytes, int]:
        """This process's entry for the key: its slot or a free one, its fingerprint, its count."""
        fingerprint = self._holders.fingerprint(f"{self._pid} {key}")
        slot = self._holders.find(fingerprint)
        held = self._holders.state_in(slot)[0]
        if slot < 0:
            slot = self._holders.find_room(fingerprint, HELD_SLOTS, 0)
        return slot, fingerprint, held

    def _hold(self, key: str, key_fingerprint: bytes, change: int) -> None:
        slot, fingerprint, held = self._holder(key)
        if slot >= 0:
            key_word = int.from_bytes(key_fingerprint, signed=True)
            self._holders.write(slot, fingerprint, (max(0, held + change), self._pid, key_word))


def _apply_ban(
    table: HashTable, ban: bans.Ban, charge: Charge, lookup: Lookup, now_ms: int
) -> None:
    slot = table.find(lookup.fingerprint)
    state = table.state_in(slot)
    if shortened := ban.shortened(state, now_ms):
        state = shortened
        table.write(slot, lookup.fingerprint, state + _label_words(charge.label))
    is_trial = charge.dry_run or charge.rule.may_wait
    if counted := ban.count(state, lookup.verdict, is_trial, now_ms):
        state = counted
        if slot < 0:
            slot = table.make_room(lookup.fingerprint, ban, now_ms)
        if slot < 0:
            table.count_loss(bans.banned_until_ms(state) > now_ms)
            return
        table.write(slot, lookup.fingerprint, state + _label_words(charge.label))
    if refusal := bans.enforce_ban(lookup.verdict, bans.banned_until_ms(state), now_ms):
        lookup.verdict, lookup.reason, lookup.begins_ban = refusal, "ban", counted is not None


def _label_words(label: str) -> State:
    return as_words(label.encode(), LABEL_WORDS)


def _label_in(ban_state: State) -> str:
    return bytes_in(ban_state[bans.STATE_LENGTH :]).rstrip(b"\0").decode(errors="replace")
