"""One zone on this machine: its lock and its tables.

The caller holds the lock, except where a docstring says otherwise.
"""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from dripgate.limits import ban as bans
from dripgate.limits.rule import Lifetime, Ranking, Rule, State, Verdict
from dripgate.stores.local.lock import Lock
from dripgate.stores.local.table import HashTable
from dripgate.stores.local.table_file import WORD_BYTES
from dripgate.stores.store import (
    MAX_LABEL_BYTES,
    UNAVAILABLE,
    BannedKey,
    Charge,
    KeyOrFingerprint,
    KeyState,
    Reason,
    Receipt,
    Store,
    ZoneSpec,
)

# Seven bytes a word, which keeps every word of a table below 2**56.
LABEL_STARTS = range(0, MAX_LABEL_BYTES, 7)
# Keys fall evenly over a table, so its first slots are a fair sample.
SAMPLE_SLOTS = 4096


class HeldSlots(Ranking):
    """For the tables of a zone of held slots, whose states start with that count."""

    def owed(self, state: State, now_ms: int) -> int:
        return state[0]


HELD_SLOTS = HeldSlots()


@dataclass(frozen=True)
class TableSpec:
    path: Path
    size_bytes: int
    state_length: int
    ranking: Ranking
    # Slots of requests in flight: never evicted, and void after a restart.
    is_in_flight: bool = False


def table_specs(folder: Path, zone: ZoneSpec) -> dict[str, TableSpec]:
    """A zone's files, by role. A new key or algorithm gives them new names, and so a new start."""

    def path(role: str) -> Path:
        return folder / f"{zone.name}.{zone.identity}.{role}.table"

    rule = zone.rule
    if rule.lifetime is Lifetime.HELD:
        specs = {
            role: TableSpec(path(role), zone.size_bytes // 2, length, HELD_SLOTS, is_in_flight=True)
            for role, length in [("keys", rule.state_length), ("holders", 3)]
        }
    else:
        specs = {"keys": TableSpec(path("keys"), zone.size_bytes, rule.state_length, rule)}
    if zone.ban:
        length = bans.STATE_LENGTH + len(LABEL_STARTS)
        specs["bans"] = TableSpec(path("bans"), zone.size_bytes // 4, length, zone.ban)
    return specs


class Lookup:
    """A key that has been judged and not yet charged. Valid only while the lock is held."""

    __slots__ = ("begins_ban", "fingerprint", "reason", "slot", "verdict")

    def __init__(self, fingerprint: bytes, slot: int, verdict: Verdict) -> None:
        self.fingerprint = fingerprint
        self.slot = slot
        self.verdict = verdict
        self.reason: Reason = "limit"
        self.begins_ban = False

    def receipt(self, charge: Charge, charged_in: Store | None) -> Receipt:
        return Receipt(
            charge, self.fingerprint, self.verdict, self.reason, self.begins_ban, charged_in
        )


class LocalZone:
    __slots__ = ("bans", "keys", "lock", "paths")

    def __init__(self, lock: Lock, paths: dict[str, Path]) -> None:
        self.lock = lock
        self.paths = paths
        self.keys = HashTable(paths["keys"])
        self.bans = HashTable(paths["bans"]) if "bans" in paths else None

    def judge(self, charge: Charge, now_ms: int) -> Lookup:
        """Decides without charging. Only a count towards a ban is written."""
        fingerprint = self.keys.fingerprint(charge.key)
        slot = self.keys.find(fingerprint)
        state = self.keys.state_in(slot)
        lookup = Lookup(fingerprint, slot, charge.rule.decide(state, now_ms, charge.cost))
        if self.bans is not None and (ban := charge.zone.ban):
            _apply_ban(self.bans, ban, charge, lookup, now_ms)
        return lookup

    def commit(self, charge: Charge, lookup: Lookup, now_ms: int) -> None:
        slot = lookup.slot
        if slot < 0:
            slot = self.keys.make_room(lookup.fingerprint, charge.rule, now_ms)
        self.keys.write(slot, lookup.fingerprint, lookup.verdict.state)

    def adjust(self, receipt: Receipt, amount: int, now_ms: int) -> None:
        charge, fingerprint = receipt.charge, receipt.fingerprint
        slot = self.keys.find(fingerprint)
        state = self.keys.state_in(slot)
        if amount > 0:
            lookup = Lookup(fingerprint, slot, charge.rule.decide(state, now_ms, amount))
            self.commit(charge.replace(charge.rule, amount), lookup, now_ms)
        elif slot >= 0:
            refunded = charge.rule.refund(state, receipt.verdict.state, -amount)
            self.keys.write(slot, fingerprint, refunded)

    def fingerprint_of(self, key: KeyOrFingerprint) -> bytes:
        """Needs no lock."""
        return self.keys.fingerprint(key) if isinstance(key, str) else key[:WORD_BYTES]

    def inspect(self, fingerprint: bytes, now_ms: int) -> KeyState:
        until_ms = bans.banned_until_ms(self.bans.read(fingerprint)) if self.bans else 0
        return KeyState(fingerprint, self.keys.read(fingerprint), until_ms, now_ms)

    def reset(self, fingerprint: bytes) -> None:
        self.keys.clear(fingerprint)
        if self.bans:
            self.bans.clear(fingerprint)

    def list_bans(self, zone: str, now_ms: int) -> list[BannedKey]:
        """Needs no lock."""
        return [
            BannedKey(zone, fingerprint, _label_in(state), bans.banned_until_ms(state))
            for _, fingerprint, state in (self.bans.scan() if self.bans else ())
            if bans.banned_until_ms(state) > now_ms
        ]

    def fill_ratio(self, rule: Rule, now_ms: int) -> float:
        """The share of slots whose keys still owe something. Needs no lock."""
        live = sum([bool(rule.owed(state, now_ms)) for _, _, state in self.keys.scan(SAMPLE_SLOTS)])
        return live / min(self.keys.slots, SAMPLE_SLOTS)

    def release_all_of(self, dead_pids: Collection[int]) -> None:
        """Gives back what these processes held. Takes the lock itself."""


class InFlightZone(LocalZone):
    """A zone of held slots. It notes who holds them, as `(held, process id, key's fingerprint)`.

    A holder is entered before its key is charged and removed after its key is refunded. So,
    whenever a process is killed, every key whose count is now too high has an entry in its name.
    """

    __slots__ = ("_holders", "_pid")

    def __init__(self, lock: Lock, paths: dict[str, Path]) -> None:
        super().__init__(lock, paths)
        self._holders = HashTable(paths["holders"])
        self._pid = os.getpid()

    def judge(self, charge: Charge, now_ms: int) -> Lookup:
        lookup = LocalZone.judge(self, charge, now_ms)
        if lookup.verdict.admitted:
            if lookup.slot < 0:
                lookup.slot = self.keys.find_room(lookup.fingerprint, HELD_SLOTS, now_ms)
            if lookup.slot < 0 or self._holder(charge.key)[0] < 0:
                lookup.verdict, lookup.reason = UNAVAILABLE, "unavailable"
        return lookup

    def commit(self, charge: Charge, lookup: Lookup, now_ms: int) -> None:
        self._hold(charge.key, lookup.fingerprint, charge.cost)
        LocalZone.commit(self, charge, lookup, now_ms)

    def adjust(self, receipt: Receipt, amount: int, now_ms: int) -> None:
        LocalZone.adjust(self, receipt, amount, now_ms)
        if amount < 0:
            self._hold(receipt.charge.key, receipt.fingerprint, amount)

    def reset(self, fingerprint: bytes) -> None:
        if self.bans:
            self.bans.clear(fingerprint)

    def release_all_of(self, dead_pids: Collection[int]) -> None:
        with self.lock:
            holders = [entry for entry in self._holders.entries() if entry[2][0]]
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
    if counted := ban.count(state, lookup.verdict, charge.dry_run, now_ms):
        state = counted
        if slot < 0:
            slot = table.make_room(lookup.fingerprint, ban, now_ms)
        table.write(slot, lookup.fingerprint, state + _label_words(charge.label))
    if refusal := bans.enforce_ban(lookup.verdict, bans.banned_until_ms(state), now_ms):
        lookup.verdict, lookup.reason, lookup.begins_ban = refusal, "ban", counted is not None


def _label_words(label: str) -> State:
    data = label.encode()
    return tuple(int.from_bytes(data[start : start + 7], "little") for start in LABEL_STARTS)


def _label_in(ban_state: State) -> str:
    data = b"".join(word.to_bytes(8, "little")[:7] for word in ban_state[bans.STATE_LENGTH :])
    return data.rstrip(b"\0").decode(errors="replace")
