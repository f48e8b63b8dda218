"""What counts a fleet-wide zone while Redis does not: `on_failure`."""

from collections.abc import Callable
from functools import lru_cache

from dripgate.clock import Clock
from dripgate.limits.rule import Rule
from dripgate.stores.local.store import LocalStore
from dripgate.stores.redis.client import RedisClient
from dripgate.stores.store import (
    UNAVAILABLE,
    UNCOUNTED,
    Charge,
    Receipt,
    Scope,
    Store,
    ZoneSpec,
    lacks_slot,
    never_called,
)

# Makes a charge without judging it.
Surcharge = Callable[[Charge], None]


class Fallback:
    def __init__(self, local: LocalStore, client: RedisClient, clock: Clock) -> None:
        self._local = local
        self._client = client
        self._clock = clock
        self._share = lru_cache(maxsize=4096)(_share)
        self._zone_share = lru_cache(maxsize=4096)(ZoneSpec.share)

    def decide(self, charges: list[Charge], scope: Scope, in_redis: Surcharge) -> list[Receipt]:
        """`in_redis` gets what a request turns out to cost above its reservation."""
        # Whatever `on_failure` says: a call that timed out may have been charged.
        for charge in charges:
            self._client.outages.note(charge.zone, self._clock.now_ms())
        on_failure = self._client.settings.on_failure
        if on_failure != "local":
            self._client.fallbacks += 1
            return [_without_count(charge, on_failure == "open") for charge in charges]
        shares = [self._shared(charge, charge.cost) for charge in charges]
        receipts = self._local.decide(shares, self._clock.now_ms(), scope, never_called)
        # Of a request that waits for a slot, only the try that decides it is counted.
        if not any(map(lacks_slot, receipts)):
            self._client.fallbacks += 1
        for at, each in enumerate(receipts):
            if each.charge.is_reservation and each.charged_in is not None:
                holder = LocalReservation(self._local, charges[at], in_redis)
                receipts[at] = Receipt(
                    each.charge, each.fingerprint, each.verdict, charged_in=holder, tally=each.tally
                )
        return receipts

    def surcharge(self, charge: Charge) -> None:
        """Takes a surcharge that Redis has failed to."""
        self._client.outages.note(charge.zone, self._clock.now_ms())
        if self._client.settings.on_failure == "local":
            self._local.surcharge(self._shared(charge, 1), self._clock.now_ms())

    def _shared(self, charge: Charge, room: int) -> Charge:
        """The charge against this node's share, which is widened if it is less than `room`."""
        rule = self._share(charge.rule, self._client.nodes, 1)
        if rule.quota is not None and room > rule.quota.size:
            rule = self._share(charge.rule, self._client.nodes, room)
        return charge.moved_to(self._zone_share(charge.zone, self._client.nodes), rule, charge.cost)


class LocalReservation(Store):
    """Settles a reservation that the fallback has made.

    A refund goes to where the reservation is. A surcharge goes to whichever store judges the key's
    next request: Redis if it is back, and otherwise the fallback again.
    """

    def __init__(self, local: LocalStore, fleet_wide: Charge, in_redis: Surcharge) -> None:
        self._local = local
        self._fleet_wide = fleet_wide
        self._in_redis = in_redis

    def adjust(self, receipt: Receipt, amount: int, now_ms: int) -> None:
        if amount > 0:
            self._in_redis(self._fleet_wide.replace(self._fleet_wide.rule, amount))
        else:
            self._local.adjust(receipt, amount, now_ms)


def _without_count(charge: Charge, is_open: bool) -> Receipt:
    is_unlimited = charge.rule.quota is None and not charge.zone.reports_usage
    return Receipt(
        charge, b"", UNCOUNTED if is_open or is_unlimited else UNAVAILABLE, "unavailable"
    )


def _share(rule: Rule, nodes: int, room: int) -> Rule:
    return rule.share(nodes, room)
