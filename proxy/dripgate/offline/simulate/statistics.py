"""Totals of the requests' outcomes. A zone's clients are its keys."""

import heapq
from collections import Counter
from collections.abc import Iterable
from functools import partial
from math import inf

from dripgate.config.zones import Zone
from dripgate.engine.policy import DenyRule
from dripgate.engine.ticket import DELAYED, DELAYED_DRY_RUN, PASSED, REJECTED, REJECTED_DRY_RUN
from dripgate.offline.simulate.measures import Peaks, Percentiles
from dripgate.offline.simulate.replay import (
    COST_TOO_HIGH,
    DENIED,
    MALFORMED,
    OVER_MAX_DELAYED,
    UNROUTED,
    Result,
)
from dripgate.offline.simulate.summary import (
    Busiest,
    Client,
    Delays,
    DenySummary,
    PeakRate,
    Requests,
    Timeline,
    ZoneSummary,
)
from dripgate.offline.simulate.traffic import (
    DELAYED_COLUMN,
    DENIED_COLUMN,
    OTHER_COLUMN,
    PASSED_COLUMN,
    REFUSED_COLUMN,
    Traffic,
)
from dripgate.printing import printable
from dripgate.stores.store import Receipt, ZoneSpec, label_of

# For each zone. Beyond it requests are still decided and counted, and new clients are not.
MAX_CLIENTS = 500_000
MOST_HIT = 20
FLUSH_EVERY = 8192
_COLUMNS = {
    DELAYED: DELAYED_COLUMN,
    REJECTED: REFUSED_COLUMN,
    OVER_MAX_DELAYED: REFUSED_COLUMN,
    COST_TOO_HIGH: REFUSED_COLUMN,
    DENIED: DENIED_COLUMN,
}


class Activity:
    """When one client sent requests, and the most that it sent in one second."""

    __slots__ = ("_in_last_second", "first_s", "last_s", "peak", "peak_s", "requests")

    def __init__(self, now_s: int) -> None:
        self.first_s = self.last_s = self.peak_s = now_s
        self.requests = self.peak = self._in_last_second = 1

    def add(self, now_s: int) -> None:
        self.requests += 1
        self._in_last_second = self._in_last_second + 1 if now_s == self.last_s else 1
        self.last_s = now_s
        if self._in_last_second > self.peak:
            self.peak, self.peak_s = self._in_last_second, now_s


class Hits:
    """One client's requests that a zone delayed or refused."""

    __slots__ = ("delayed", "first_s", "label", "last_s", "refused")

    def __init__(self, label: str, now_s: int) -> None:
        self.label = label
        self.first_s = self.last_s = now_s
        self.delayed = self.refused = 0


class ZoneStatistics:
    def __init__(self, spec: ZoneSpec, first_s: int) -> None:
        self._spec = spec
        self.passed = self.delayed = self.refused = self.refused_elsewhere = self.bans = 0
        self.refused_outside = 0
        self.load = Peaks()
        self._traffic = Traffic(first_s)
        self._delays_ms = Percentiles()
        # Both by fingerprint. `_hits` has its own bound, so a late client is still listed.
        self._activity: dict[bytes, Activity] = {}
        self._hits: dict[bytes, Hits] = {}

    @property
    def has_too_many_clients(self) -> bool:
        return len(self._activity) >= MAX_CLIENTS

    def add(self, receipt: Receipt, is_served: bool, now_s: int) -> None:
        activity = self._activity.get(receipt.fingerprint)
        if activity is not None:
            activity.add(now_s)
        elif len(self._activity) < MAX_CLIENTS:
            self._activity[receipt.fingerprint] = Activity(now_s)

        verdict, key = receipt.verdict, receipt.charge.key
        if not verdict.admitted:
            self.refused += 1
            self.bans += receipt.begins_ban
            hits = self._hits_on(receipt, now_s)
            hits.refused += 1
            self._traffic.add(now_s, key, REFUSED_COLUMN)
        elif not is_served:
            self.refused_elsewhere += 1
            self._traffic.add(now_s, key, OTHER_COLUMN)
        elif verdict.wait_ms:
            self.delayed += 1
            self._delays_ms.add(verdict.wait_ms)
            hits = self._hits_on(receipt, now_s)
            hits.delayed += 1
            self._traffic.add(now_s, key, DELAYED_COLUMN)
        else:
            self.passed += 1
            self._traffic.add(now_s, key, PASSED_COLUMN)

    def _hits_on(self, receipt: Receipt, now_s: int) -> Hits:
        hits = self._hits.get(receipt.fingerprint)
        if hits is None:
            hits = Hits(receipt.charge.label, now_s)
            if len(self._hits) < MAX_CLIENTS:
                self._hits[receipt.fingerprint] = hits
                self._activity.setdefault(receipt.fingerprint, Activity(now_s))
        hits.last_s = now_s
        return hits

    def summary(self, zone: Zone, last_s: int) -> ZoneSummary:
        most_hit = heapq.nlargest(
            MOST_HIT, self._hits.items(), key=lambda item: (item[1].refused, item[1].delayed)
        )
        percentiles = map(self._delays_ms.percentile, (50, 90, 99, 100))
        timeline, busiest = self._traffic.finish(last_s, partial(_printable_label, self._spec))
        return ZoneSummary(
            algorithm=zone.algorithm,
            key=", or else ".join(entry.text for entry in zone.key),
            requests=self.passed + self.delayed + self.refused + self.refused_elsewhere,
            passed=self.passed,
            delayed=self.delayed,
            refused=self.refused,
            refused_elsewhere=self.refused_elsewhere,
            bans=self.bans,
            refused_outside=self.refused_outside,
            delay_ms=Delays(*percentiles) if self.delayed else None,
            clients=len(self._activity),
            clients_hit=len(self._hits),
            most_hit=[_client(self._activity[client], hits) for client, hits in most_hit],
            peak_rate=PeakRate(self.load.before, self.load.after),
            timeline=timeline,
            busiest=busiest,
        )


def _printable_label(zone: ZoneSpec, key: str) -> str:
    return printable(label_of(zone, key))


def _client(activity: Activity, hits: Hits) -> Client:
    return Client(
        key=printable(hits.label),
        requests=activity.requests,
        delayed=hits.delayed,
        refused=hits.refused,
        first_time=activity.first_s,
        last_time=activity.last_s,
        first_hit_time=hits.first_s,
        last_hit_time=hits.last_s,
        peak_time=activity.peak_s,
        peak_rate=activity.peak,
    )


class DenyStatistics:
    def __init__(self) -> None:
        self.requests = 0
        self.clients: set[str] = set()

    def add(self, client: str) -> None:
        self.requests += 1
        if len(self.clients) < MAX_CLIENTS:
            self.clients.add(client)

    def summary(self, rule: DenyRule) -> DenySummary:
        return DenySummary(rule.status, rule.dry_run, self.requests, len(self.clients))


class Statistics:
    def __init__(self, zones: Iterable[ZoneSpec], deny_rules: Iterable[str], first_ms: int) -> None:
        self.deny = {name: DenyStatistics() for name in deny_rules}
        self.zones = {zone.name: ZoneStatistics(zone, first_ms // 1000) for zone in zones}
        self.load = Peaks()
        self.first_ms = self.last_ms = first_ms
        self.total = self.whole_seconds = 0
        self._until_flush = FLUSH_EVERY
        self._traffic = Traffic(first_ms // 1000)
        # All but `PASSED`, which is the rest.
        self._outcomes: dict[str, int] = {}

    def add(self, result: Result) -> None:
        entry, ticket, outcome = result.entry, result.ticket, result.outcome
        self.last_ms = entry.time_ms
        now_s = entry.time_ms // 1000
        self.total += 1
        self.whole_seconds += entry.is_whole_second
        if outcome == PASSED:
            self._traffic.add(now_s, entry.address.text, PASSED_COLUMN)
        else:
            self._outcomes[outcome] = self._outcomes.get(outcome, 0) + 1
            self._traffic.add(now_s, entry.address.text, _COLUMNS.get(outcome, OTHER_COLUMN))
        if ticket is None:
            return

        for rule in ticket.denials:
            self.deny[rule.name].add(entry.address.text)
        is_served = ticket.refusal is None
        sent_s = (ticket.now_ms + ticket.wait_ms) // 1000
        if result.is_for_backend:
            self.load.add(now_s, is_served, sent_s)
        for receipt in ticket.receipts:
            zone = self.zones[receipt.charge.zone.name]
            zone.add(receipt, is_served, now_s)
            if ticket.ban is not None and not _applies(receipt.charge.zone, result):
                zone.refused_outside += 1
            elif result.is_for_backend:
                zone.load.add(now_s, is_served, sent_s)

        self._until_flush -= 1
        if not self._until_flush:
            self.flush(until_s=now_s)

    def flush(self, until_s: float = inf) -> None:
        """Adds up the peaks so far. Call it once more after the last result."""
        self._until_flush = FLUSH_EVERY
        for load in (self.load, *(zone.load for zone in self.zones.values())):
            load.flush(until_s)

    def requests(self) -> Requests:
        counts = Counter(self._outcomes)
        return Requests(
            total=self.total,
            passed=self.total - counts.total(),
            delayed=counts[DELAYED],
            refused=counts[REJECTED],
            delayed_dry_run=counts[DELAYED_DRY_RUN],
            refused_dry_run=counts[REJECTED_DRY_RUN],
            malformed=counts[MALFORMED],
            unrouted=counts[UNROUTED],
            over_max_delayed=counts[OVER_MAX_DELAYED],
            denied=counts[DENIED],
            cost_too_high=counts[COST_TOO_HIGH],
        )

    def peak_rate(self) -> PeakRate:
        return PeakRate(self.load.before, self.load.after)

    def traffic(self) -> tuple[Timeline, Busiest]:
        """Its clients are addresses. Ask it of a replay in which no zone is a dry run."""
        return self._traffic.finish(self.last_ms // 1000, printable)


def _applies(zone: ZoneSpec, result: Result) -> bool:
    return any(charge.zone is zone for charge in result.charges or ())
