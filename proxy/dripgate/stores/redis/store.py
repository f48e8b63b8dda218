"""The store for zones in Redis: it sends charges, reads the results, and caches refusals."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from functools import lru_cache, partial
from typing import Any

from dripgate.clock import Clock
from dripgate.errors import OperatorError
from dripgate.limits.ban import enforce_ban
from dripgate.limits.plan_marks import plan_number_in
from dripgate.limits.refund_tally import NO_TALLY
from dripgate.limits.rule import Lifetime, Rule, State
from dripgate.stores.redis import ledgers, wire
from dripgate.stores.redis.client import RedisClient
from dripgate.stores.redis.deadline import within
from dripgate.stores.store import (
    NO_ROOM,
    NOTHING,
    UNAVAILABLE,
    BannedKey,
    Charge,
    KeyOrFingerprint,
    KeyState,
    OnDecided,
    Receipt,
    Scope,
    Store,
    ZoneSpec,
    split_key,
)
from dripgate.stores.usage import UsagePage

REFUSAL_CACHE_MS = 1000
MAX_CACHED_REFUSALS = 20_000
# For what an operator asks, which may have to connect first.
OPERATOR_TIMEOUT_MS = 3000

NOT_JUDGED = {
    wire.UNREADABLE: "a newer value in",
    wire.OUT_OF_TIME: "its clock and this node's differ by more than a period of",
}

HELD = Lifetime.HELD

CacheKey = tuple[str, str, Rule, int]


class DecideJob:
    """Has some of one request's charges judged together."""

    __slots__ = ("_charges", "_fingerprints", "_on_decided", "_packed", "_store", "keys", "tag")

    def __init__(
        self,
        store: "RedisStore",
        charges: list[Charge],
        now_ms: int,
        scope: Scope,
        on_decided: OnDecided,
    ) -> None:
        self._store = store
        self._charges = charges
        # None once it is cancelled.
        self._on_decided: OnDecided | None = on_decided
        self._fingerprints: list[bytes] = []
        self.keys: list[bytes] = []
        self._packed = wire.pack_decision(len(charges), scope)
        for charge in charges:
            self._add(charge, now_ms)
        self.tag = self._fingerprints[0][0]

    def _add(self, charge: Charge, now_ms: int) -> None:
        store, names = self._store, self._store.names
        fingerprint = names.fingerprint(charge.key)
        self._fingerprints.append(fingerprint)
        self.keys.append(key := names.key(charge.zone, fingerprint))
        if charge.zone.ban:
            self.keys.append(key + wire.BAN_SUFFIX)
        plan_number = wire.NO_PLANS
        if charge.zone.plan_rules:
            self.keys.append(key + wire.PLAN_SUFFIX)
            plan_number = plan_number_in(charge.plan_mark)
        self._packed += store.pack_charge(
            charge.rule,
            charge.zone,
            charge.dry_run,
            charge.cost,
            charge.is_reservation,
            plan_number,
        )
        if charge.rule.has_calendar:
            self._packed += wire.pack_calendar(charge.rule, now_ms)
        if charge.zone.reports_usage:
            self.keys += names.book(charge.zone, split_key(charge.key)[0], fingerprint[0])
            self._packed += wire.pack_usage(charge, fingerprint)
        if charge.rule.may_wait:
            self.keys.append(key + wire.WAITER_SUFFIX)

    def pack(self) -> bytes:
        return self._packed

    def cancel(self, now_ms: int) -> None:
        self._on_decided = None

    def finish(self, now_ms: int, results: Iterator[wire.Result]) -> None:
        # All of them first: the jobs behind this one need theirs even if it fails.
        own = []
        for charge in self._charges:
            result = next(results)
            own.append(result + next(results)[1:3] if charge.is_reservation else result)
        receipts = [
            self._store.receipt_for(charge, self._fingerprints[at], own[at], now_ms)
            for at, charge in enumerate(self._charges)
        ]
        if self._on_decided is not None:
            self._on_decided(receipts)
        else:
            for receipt in receipts:
                receipt.refunded(now_ms)

    def fail(self) -> None:
        if self._on_decided is not None:
            self._on_decided(
                [Receipt(each, b"", UNAVAILABLE, "unavailable") for each in self._charges]
            )


class AdjustJob:
    __slots__ = ("_on_failed", "_packed", "keys", "tag")

    def __init__(
        self, tag: int, keys: list[bytes], packed: bytes, on_failed: Callable[[], None]
    ) -> None:
        self._on_failed = on_failed
        self.tag = tag
        self.keys = keys
        self._packed = packed

    def pack(self) -> bytes:
        return self._packed

    def finish(self, now_ms: int, results: Iterator[wire.Result]) -> None:
        pass

    def fail(self) -> None:
        """The first charge stands. It is never sent again, since it may have run."""
        self._on_failed()


class RedisStore(Store):
    """A charge that Redis could not judge gets a receipt whose reason is `unavailable`."""

    __slots__ = ("_clock", "_on_lost_surcharge", "_refusals", "client", "names", "pack_charge")

    def __init__(
        self, client: RedisClient, clock: Clock, on_lost_surcharge: Callable[[Charge], None]
    ) -> None:
        self.client = client
        self.names = client.names
        self.pack_charge = lru_cache(maxsize=4096)(_pack_charge)
        self._clock = clock
        self._on_lost_surcharge = on_lost_surcharge
        # Until when it holds, how far Redis's clock is ahead, the fingerprint, and the result.
        self._refusals: dict[CacheKey, tuple[int, int, bytes, wire.Result]] = {}

    def groups(self, charges: list[Charge]) -> Iterable[list[Charge]]:
        """Splits charges into those that one call of `decide` can take: over shards, one slot."""
        if len(charges) == 1 or not self.client.connection.is_sharded:
            return (charges,)
        by_tag: dict[int, list[Charge]] = {}
        for charge in charges:
            by_tag.setdefault(self.names.fingerprint(charge.key)[0], []).append(charge)
        return by_tag.values()

    def decide(
        self, charges: list[Charge], now_ms: int, scope: Scope, on_decided: OnDecided
    ) -> DecideJob:
        job = DecideJob(self, charges, now_ms, scope, on_decided)
        self.client.submit(job)
        return job

    def cached_refusal(self, charge: Charge, now_ms: int) -> Receipt | None:
        """The refusal that Redis would give, if it gave one for the same charge a moment ago."""
        if not self._refusals or charge.dry_run:
            return None
        cached = self._refusals.get(_cache_key(charge))
        if not cached or now_ms >= cached[0]:
            return None
        _, ahead_ms, fingerprint, (_, *found) = cached
        return self._judge(charge, fingerprint, (wire.NOT_CHARGED, *found), now_ms + ahead_ms)

    def receipt_for(
        self, charge: Charge, fingerprint: bytes, result: wire.Result, redis_ms: int
    ) -> Receipt:
        """Reads the script's result for one charge, and keeps the leases and the cache in step."""
        flag, banned_until_ms, zone, client = result[0], result[1], charge.zone, self.client
        if flag in NOT_JUDGED:
            client.on_error("redis could not judge", f"{NOT_JUDGED[flag]} zone {zone.name}", 1)
            return Receipt(charge, fingerprint, UNAVAILABLE, "unavailable")
        if flag == wire.FULL:
            client.on_error(f"zone {zone.name} had no room for the usage of", "raise its size", 1)
            return Receipt(charge, fingerprint, NO_ROOM, "unavailable")
        receipt = self._judge(charge, fingerprint, result, redis_ms)
        if flag == wire.NEWLY_BANNED:
            client.list_ban(self.names.key(zone, fingerprint), charge.label, banned_until_ms)
        if charge.rule.lifetime is HELD:
            if flag == wire.CHARGED:
                packed = self.pack_charge(
                    charge.rule, zone, charge.dry_run, 0, False, wire.NO_PLANS
                )
                key = self.names.key(zone, fingerprint)
                client.hold(fingerprint[0], key, packed, charge.cost)
        elif not (receipt.verdict.admitted or charge.dry_run):
            # Outside a ban, every refusal must reach Redis to be counted towards one. And where
            # requests reserve, a refund by any worker may end a refusal at any moment.
            only_bans = zone.ban is not None or zone.reserves
            holds_ms = banned_until_ms - redis_ms if only_bans else receipt.verdict.wait_ms
            if holds_ms > 0:
                self._cache(receipt, result, redis_ms, min(holds_ms, REFUSAL_CACHE_MS))
        return receipt

    def adjust(self, receipt: Receipt, amount: int, now_ms: int) -> None:
        charge, fingerprint, charged = receipt.charge, receipt.fingerprint, receipt.verdict.state
        if charge.rule.lifetime is HELD:
            self.client.change_lease(self.names.key(charge.zone, fingerprint), amount)
        elif amount > 0:
            self.surcharge(charge.replace(charge.rule, amount), charged)
        else:
            keys, packed = self._pack_amount(charge, fingerprint, amount, now_ms)
            packed = wire.pack_adjustment(packed, charged, charge.cost + amount, receipt.tally)
            on_failed = partial(self.client.outages.note, charge.zone, now_ms)
            self.client.submit(AdjustJob(fingerprint[0], keys, packed, on_failed))

    def surcharge(self, charge: Charge, charged: State = ()) -> None:
        """Makes a charge without judging it. If Redis fails, it goes to `on_lost_surcharge`.

        `charged` is the state that the request's admission left here, if it did.
        """
        fingerprint = self.names.fingerprint(charge.key)
        keys, packed = self._pack_amount(charge, fingerprint, charge.cost, self._clock.now_ms())
        on_failed = partial(self._on_lost_surcharge, charge)
        packed = wire.pack_adjustment(packed, charged)
        self.client.submit(AdjustJob(fingerprint[0], keys, packed, on_failed))

    def _pack_amount(
        self, charge: Charge, fingerprint: bytes, amount: int, now_ms: int
    ) -> tuple[list[bytes], bytes]:
        """An adjustment's keys and its charge. Not through the cache: amounts seldom repeat."""
        zone, names = charge.zone, self.names
        keys = [names.key(zone, fingerprint)]
        packed = wire.pack_charge(charge.rule, None, False, amount, has_usage=zone.reports_usage)
        packed += wire.pack_calendar(charge.rule, now_ms)
        if zone.reports_usage:
            keys += names.book(zone, split_key(charge.key)[0], fingerprint[0])
            packed += wire.pack_usage(charge, fingerprint)
        return keys, packed

    def fingerprints(self, zone: ZoneSpec, key: str) -> list[bytes]:
        return [self.names.fingerprint(key)]

    async def inspect(self, zone: ZoneSpec, key: KeyOrFingerprint, now_ms: int) -> KeyState:
        fingerprint = self._fingerprint_of(key)
        name = self.names.key(zone, fingerprint)
        keys = [name, name + wire.BAN_SUFFIX] if zone.ban else [name]
        # As a dry run that may charge nothing, it counts towards no ban either.
        job = wire.pack_decision(1, NOTHING) + wire.pack_charge(zone.rule, zone.ban, True, 0)
        job += wire.pack_calendar(zone.rule, now_ms)
        redis_ms, results = wire.unpack_reply(await self._ask(self.client.run_jobs(keys, job)))
        flag, banned_until_ms, *state = next(results)
        if flag == wire.OUT_OF_TIME:
            raise OperatorError(f"redis could not judge: {NOT_JUDGED[flag]} zone {zone.name}")
        state = state[: zone.rule.state_length]
        plan = None
        if zone.plan_rules:
            plan = await self._ask(self.client.connection.client.get(name + wire.PLAN_SUFFIX))
        return KeyState(fingerprint, tuple(state), banned_until_ms, redis_ms, wire.first_word(plan))

    async def reset(self, zone: ZoneSpec, keys: Collection[KeyOrFingerprint]) -> list[bytes]:
        fingerprints = [self._fingerprint_of(key) for key in keys]
        for fingerprint in fingerprints:
            name = self.names.key(zone, fingerprint)
            names = [] if zone.rule.lifetime is HELD else [name]
            await self._ask(self.client.connection.client.delete(*names, name + wire.BAN_SUFFIX))
        return fingerprints

    async def list_bans(self, zones: Collection[ZoneSpec], now_ms: int) -> list[BannedKey]:
        """A sorted set lists the keys, and their own values say whether they are still banned."""
        redis, names, listed = self.client.connection.client, self.names, []
        by_name = {zone.name: zone for zone in zones}
        lookups = redis.pipeline(transaction=False)
        for entry in await self._ask(redis.zrange(names.bans, 0, -1)):
            key, _, label = entry.partition(b" ")
            zone, _, digits = key.decode().rsplit(":", 3)[1:]
            fingerprint = bytes.fromhex(digits)
            # A zone that has a new key or algorithm has left its old bans behind.
            if zone in by_name and names.key(by_name[zone], fingerprint) == key:
                listed.append((zone, fingerprint, label.decode(errors="replace")))
                lookups.get(key + wire.BAN_SUFFIX)
        ends_ms = map(wire.first_word, await self._ask(lookups.execute()))
        bans = (BannedKey(*each, end_ms) for each, end_ms in zip(listed, ends_ms, strict=True))
        return [ban for ban in bans if ban.until_ms > now_ms]

    async def read_usage(self, zone: ZoneSpec, position: str, now_ms: int) -> UsagePage:
        return await ledgers.read_page(self.client, self._ask, zone, position)

    async def list_outages(self, zone: ZoneSpec) -> list[tuple[int, int]]:
        outages: list[tuple[int, int]] = await self._ask(self.client.outages.read(zone))
        return outages

    def _judge(
        self, charge: Charge, fingerprint: bytes, result: wire.Result, redis_ms: int
    ) -> Receipt:
        flag, rule = result[0], charge.rule
        state = result[2 : 2 + rule.state_length]
        if charge.is_reservation:
            verdict, tally = rule.reserve(state, redis_ms, charge.cost), result[5:]
        else:
            verdict, tally = rule.decide(state, redis_ms, charge.cost), NO_TALLY
        if result[1] and (refusal := enforce_ban(verdict, result[1], redis_ms)):
            return Receipt(charge, fingerprint, refusal, "ban", flag == wire.NEWLY_BANNED)
        charged_in = self if flag == wire.CHARGED else None
        return Receipt(charge, fingerprint, verdict, "limit", False, charged_in, tally)

    def _cache(self, receipt: Receipt, result: wire.Result, redis_ms: int, for_ms: int) -> None:
        if len(self._refusals) >= MAX_CACHED_REFUSALS:
            self._refusals.clear()
        now_ms = self._clock.now_ms()
        cached = now_ms + for_ms, redis_ms - now_ms, receipt.fingerprint, result
        self._refusals[_cache_key(receipt.charge)] = cached

    def _fingerprint_of(self, key: KeyOrFingerprint) -> bytes:
        return self.names.fingerprint(key) if isinstance(key, str) else key

    async def _ask(self, call: Awaitable[Any]) -> Any:
        try:
            return await within(OPERATOR_TIMEOUT_MS, call)
        except Exception as error:
            raise OperatorError(f"redis failed: {self.client.connection.describe(error)}") from None


def _pack_charge(
    rule: Rule, zone: ZoneSpec, dry_run: bool, cost: int, reserves: bool, plan_number: int
) -> bytes:
    return wire.pack_charge(
        rule, zone.ban, dry_run, cost, reserves, plan_number, zone.reports_usage
    )


def _cache_key(charge: Charge) -> CacheKey:
    return charge.zone.name, charge.key, charge.rule, charge.cost
