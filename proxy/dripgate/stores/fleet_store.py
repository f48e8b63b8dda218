"""The store of a node in a fleet: local zones, zones in Redis, and `on_failure` between them.

A request's charges are split into parts: the local ones, and one for each Cluster slot. Each part
is atomic by itself. They are asked in turn, each told what it may still charge, and what an earlier
one charged is refunded if a later one refuses.
"""

from collections.abc import Collection

from dripgate.clock import Clock
from dripgate.stores.fallback import Fallback
from dripgate.stores.local.store import LocalStore
from dripgate.stores.local.table_file import WORD_BYTES
from dripgate.stores.redis.client import RedisClient
from dripgate.stores.redis.store import RedisStore
from dripgate.stores.store import (
    NO_ROOM,
    NOTHING,
    UNCOUNTED,
    BannedKey,
    Charge,
    KeyOrFingerprint,
    KeyState,
    OnDecided,
    PendingDecision,
    Receipt,
    Scope,
    Store,
    ZoneSpec,
    as_just_made,
    narrowed,
    never_called,
)
from dripgate.stores.usage import UsagePage


class FleetStore(Store):
    __slots__ = ("clock", "fallback", "local", "redis")

    def __init__(self, local: LocalStore, client: RedisClient, clock: Clock) -> None:
        self.local = local
        self.fallback = Fallback(local, client, clock)
        self.redis = RedisStore(client, clock, self.fallback.surcharge)
        self.clock = clock

    def decide(
        self, charges: list[Charge], now_ms: int, scope: Scope, on_decided: OnDecided
    ) -> list[Receipt] | PendingDecision:
        for charge in charges:
            if charge.zone.is_fleet_wide:
                return SplitDecision(self, charges, scope, on_decided).start(now_ms)
        return self.local.decide(charges, now_ms, scope, on_decided)

    def adjust(self, receipt: Receipt, amount: int, now_ms: int) -> None:
        assert receipt.charged_in is not None
        receipt.charged_in.adjust(receipt, amount, now_ms)

    def amend(self, charge: Charge, is_refund: bool, now_ms: int) -> None:
        if not charge.zone.is_fleet_wide:
            self.local.amend(charge, is_refund, now_ms)
        elif is_refund:
            fingerprint = self.redis.names.fingerprint(charge.key)
            self.redis.adjust(as_just_made(charge, fingerprint, now_ms), -charge.cost, now_ms)
        else:
            self.redis.surcharge(charge)

    def fingerprints(self, zone: ZoneSpec, key: str) -> list[bytes]:
        local = self.local.fingerprints(zone, key)
        return self.redis.fingerprints(zone, key) + local if zone.is_fleet_wide else local

    async def inspect(self, zone: ZoneSpec, key: KeyOrFingerprint, now_ms: int) -> KeyState:
        return await (self.redis if _is_in_redis(zone, key) else self.local).inspect(
            zone, key, now_ms
        )

    async def reset(self, zone: ZoneSpec, keys: Collection[KeyOrFingerprint]) -> list[bytes]:
        # The local table first: it counts a fleet-wide zone while Redis is down.
        fingerprints = await self.local.reset(zone, keys)
        in_redis = [key for key in keys if _is_in_redis(zone, key)]
        return fingerprints + await self.redis.reset(zone, in_redis)

    async def list_bans(self, zones: Collection[ZoneSpec], now_ms: int) -> list[BannedKey]:
        """A local ban in a fleet-wide zone holds only while Redis is down, and is left out."""
        found = await self.local.list_bans(
            [each for each in zones if not each.is_fleet_wide], now_ms
        )
        if fleet_wide := [each for each in zones if each.is_fleet_wide]:
            found += await self.redis.list_bans(fleet_wide, now_ms)
        return found

    async def read_usage(self, zone: ZoneSpec, position: str, now_ms: int) -> UsagePage:
        store = self.redis if zone.is_fleet_wide else self.local
        return await store.read_usage(zone, position, now_ms)

    async def list_outages(self, zone: ZoneSpec) -> list[tuple[int, int]]:
        return await self.redis.list_outages(zone) if zone.is_fleet_wide else []


class SplitDecision:
    """One request's decision, as it goes from part to part."""

    __slots__ = ("_charges", "_groups", "_job", "_on_decided", "_receipts", "_scope", "_store")

    def __init__(
        self, store: FleetStore, charges: list[Charge], scope: Scope, on_decided: OnDecided
    ) -> None:
        self._store = store
        self._charges = charges
        self._scope = scope
        self._on_decided = on_decided
        # By zone.
        self._receipts: dict[str, Receipt] = {}
        # What Redis has yet to answer. The last is the one that it is being asked.
        self._groups: list[list[Charge]] = []
        self._job: PendingDecision | None = None

    def start(self, now_ms: int) -> list[Receipt] | PendingDecision:
        store = self._store
        local, remote = [], []
        for charge in self._charges:
            if not charge.zone.is_fleet_wide:
                local.append(charge)
            elif refusal := store.redis.cached_refusal(charge, now_ms):
                self._add([refusal])
            else:
                remote.append(charge)
        if self._scope == NOTHING:
            remote = self._counting_towards_bans(remote)
        if local:
            self._add(store.local.decide(local, now_ms, self._scope, never_called))
        if not remote:
            return self._finish(now_ms)
        self._groups = list(store.redis.groups(remote))[::-1]
        self._ask_redis(now_ms)
        return self

    def cancel(self, now_ms: int) -> None:
        if self._job is not None:
            self._job.cancel(now_ms)
            self._job = None
        for receipt in self._receipts.values():
            receipt.refunded(now_ms)

    def _ask_redis(self, now_ms: int) -> None:
        group = self._groups[-1]
        job = self._store.redis.decide(group, now_ms, self._scope, self._on_redis_decided)
        # Unless it has failed already.
        if self._groups and self._groups[-1] is group:
            self._job = job

    def _counting_towards_bans(self, charges: list[Charge]) -> list[Charge]:
        """For a request that is refused already, Redis is asked only where it may count a ban."""
        counting = []
        for charge in charges:
            if charge.zone.ban and not charge.dry_run:
                counting.append(charge)
            else:
                self._add([Receipt(charge, b"", UNCOUNTED)])
        return counting

    def _on_redis_decided(self, receipts: list[Receipt]) -> None:
        store, group, self._job = self._store, self._groups.pop(), None
        try:
            for receipt in receipts:
                if receipt.reason == "unavailable" and receipt.verdict is not NO_ROOM:
                    receipts = store.fallback.decide(group, self._scope, store.redis.surcharge)
                    break
        finally:
            # Even if `on_failure` has failed too: the request must get an answer.
            self._add(receipts)
            if self._groups:
                self._ask_redis(store.clock.now_ms())
            else:
                self._on_decided(self._finish(store.clock.now_ms()))

    def _add(self, receipts: list[Receipt]) -> None:
        for receipt in receipts:
            self._receipts[receipt.charge.zone.name] = receipt
            self._scope = narrowed(self._scope, receipt.charge, receipt.verdict)

    def _finish(self, now_ms: int) -> list[Receipt]:
        receipts = []
        for charge in self._charges:
            receipt = self._receipts[charge.zone.name]
            receipts.append(receipt if charge.is_within(self._scope) else receipt.refunded(now_ms))
        return receipts


def _is_in_redis(zone: ZoneSpec, key: KeyOrFingerprint) -> bool:
    """A fingerprint as short as a local table's was given out while Redis was down."""
    return zone.is_fleet_wide and (isinstance(key, str) or len(key) > WORD_BYTES)
