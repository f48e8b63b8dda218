"""The store for zones on this machine, which all of its workers share exactly."""

import asyncio
import struct
from collections.abc import Collection, Iterable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from zlib import crc32

from dripgate.errors import OperatorError
from dripgate.stores.local.ledgers import entries_in
from dripgate.stores.local.locking import locked_soon
from dripgate.stores.local.reporting_zone import ReportingZone
from dripgate.stores.local.specs import TableSpec, table_specs
from dripgate.stores.local.zone import InFlightZone, LocalZone
from dripgate.stores.store import (
    UNCOUNTED,
    BannedKey,
    Charge,
    KeyOrFingerprint,
    KeyState,
    OnDecided,
    Receipt,
    Scope,
    Store,
    ZoneSpec,
    as_just_made,
    narrowed,
)
from dripgate.stores.usage import PAGE_KEYS, StaleCursorError, UsageEntry, UsagePage

# Usage is copied under the zone's lock, so many slots at a time.
SLOTS_PER_STEP = 128
MAX_STEPS_PER_PAGE = 2048
# A checksum of the zone's secret, a key's entry, the size of that entry's table, and a slot in it.
POSITION = struct.Struct(">HHII")


class LocalStore(Store):
    """Opens the tables that a `ZoneFolder` has prepared."""

    __slots__ = ("zones",)

    def __init__(
        self,
        folder: Path,
        zones: Iterable[ZoneSpec],
        before: "LocalStore | None" = None,
        is_shared: bool = True,
    ) -> None:
        """Zones that a reload left in the same files are taken over from `before`.

        Tables that no other process opens, as in a replay, need no locks: pass `is_shared=False`.
        """
        self.zones: dict[str, LocalZone] = {}
        for zone in zones:
            specs = table_specs(folder, zone)
            opened = before.zones.get(zone.name) if before else None
            if opened is None or not opened.carry_on_as(specs):
                opened = _kind_of(specs)(specs, is_shared)
            self.zones[zone.name] = opened

    def decide(
        self, charges: list[Charge], now_ms: int, scope: Scope, on_decided: OnDecided
    ) -> list[Receipt]:
        zones = self.zones
        # Locks are taken in name order, so that two processes never wait for each other.
        ordered = charges if len(charges) < 2 else sorted(charges, key=_zone_name)
        locked, lookups = [], []
        try:
            for charge in ordered:
                zone = zones[charge.zone.name]
                # After a long wait, the time as it was read would look like a clock set back.
                now_ms += zone.lock.acquire()
                locked.append(zone)
                lookup = zone.judge(charge, now_ms)
                lookups.append(lookup)
                scope = narrowed(scope, charge, lookup.verdict)
            receipts = []
            for charge in charges:
                place = 0 if ordered is charges else ordered.index(charge)
                zone, lookup, charged_in = locked[place], lookups[place], None
                if charge.is_within(scope):
                    zone.commit(charge, lookup, now_ms)
                    charged_in = self
                receipts.append(lookup.receipt(charge, charged_in))
        finally:
            for zone in locked:
                zone.lock.release()
        return receipts

    def adjust(self, receipt: Receipt, amount: int, now_ms: int) -> None:
        zone = self.zones[receipt.charge.zone.name]
        now_ms += zone.lock.acquire()
        try:
            zone.adjust(receipt, amount, now_ms)
        finally:
            zone.lock.release()

    def surcharge(self, charge: Charge, now_ms: int) -> None:
        """Makes a charge without judging it, for a request that another store has admitted."""
        fingerprint = self.zones[charge.zone.name].fingerprint_of(charge.key)
        self.adjust(Receipt(charge, fingerprint, UNCOUNTED), charge.cost, now_ms)

    def amend(self, charge: Charge, is_refund: bool, now_ms: int) -> None:
        if is_refund:
            fingerprint = self.zones[charge.zone.name].fingerprint_of(charge.key)
            self.adjust(as_just_made(charge, fingerprint, now_ms), -charge.cost, now_ms)
        else:
            self.surcharge(charge, now_ms)

    def fingerprints(self, zone: ZoneSpec, key: str) -> list[bytes]:
        return [self.zones[zone.name].fingerprint_of(key)]

    async def inspect(self, zone: ZoneSpec, key: KeyOrFingerprint, now_ms: int) -> KeyState:
        local = self.zones[zone.name]
        async with self._locked(zone.name):
            return local.inspect(local.fingerprint_of(key), now_ms)

    async def reset(self, zone: ZoneSpec, keys: Collection[KeyOrFingerprint]) -> list[bytes]:
        local = self.zones[zone.name]
        fingerprints = [local.fingerprint_of(key) for key in keys]
        async with self._locked(zone.name):
            for fingerprint in fingerprints:
                local.reset(fingerprint)
        return fingerprints

    async def list_bans(self, zones: Collection[ZoneSpec], now_ms: int) -> list[BannedKey]:
        found: list[BannedKey] = []
        for zone in zones:
            try:
                found += await asyncio.to_thread(self.zones[zone.name].list_bans, zone.name, now_ms)
            except OSError as error:
                message = f"zone {zone.name}: cannot read its bans: {error.strerror}"
                raise OperatorError(message) from None
        return found

    async def read_usage(self, zone: ZoneSpec, position: str, now_ms: int) -> UsagePage:
        """A ledger that is kept never leaves its slot, so this goes by the slots."""
        local = self.zones[zone.name]
        assert isinstance(local, ReportingZone)
        secret = crc32(local.fingerprint_of("")) & 0xFFFF
        its_secret, entry, its_slots, slot = secret, 0, 0, 0
        if position:
            its_secret, entry, its_slots, slot = POSITION.unpack(bytes.fromhex(position))
        if its_secret != secret or entry >= len(local.ledgers):
            raise StaleCursorError(f"zone {zone.name} has been reset")
        found: list[UsageEntry] = []
        for _ in range(MAX_STEPS_PER_PAGE):
            async with self._locked(zone.name):
                slots, *copied = local.ledgers[entry].copy_of_slots(slot, SLOTS_PER_STEP)
            if slot and slots != its_slots:
                raise StaleCursorError(f"zone {zone.name} has been resized")
            found += entries_in(*copied)
            await asyncio.sleep(0)
            its_slots, slot = slots, slot + SLOTS_PER_STEP
            if slot >= slots:
                entry, slot = entry + 1, 0
            if entry == len(local.ledgers):
                return UsagePage(found, None, now_ms)
            if len(found) + SLOTS_PER_STEP > PAGE_KEYS:
                break
        return UsagePage(found, POSITION.pack(secret, entry, its_slots, slot).hex(), now_ms)

    def release_all_of(self, dead_pids: Collection[int]) -> None:
        """Gives back the concurrency slots that these processes held when they ended."""
        for zone in self.zones.values():
            zone.release_all_of(dead_pids)

    @property
    def is_intact(self) -> bool:
        return all(zone.is_intact for zone in self.zones.values())

    def _locked(self, name: str) -> AbstractAsyncContextManager[None]:
        def require_intact() -> None:
            if not self.zones[name].is_intact:
                raise OperatorError(f"zone {name} has lost its files. Try again shortly.")

        return locked_soon(self.zones[name].lock, name, require_intact)


def _kind_of(specs: dict[str, TableSpec]) -> type[LocalZone]:
    if "usage" in specs:
        return ReportingZone
    return InFlightZone if "holders" in specs else LocalZone


def _zone_name(charge: Charge) -> str:
    return charge.zone.name
