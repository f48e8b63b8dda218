"""Totals of the requests' outcomes. A zone's clients are its keys."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass
from math import inf

from dripgate.config.zones import Zone
from dripgate.engine.policy import DenyRule
from dripgate.engine.ticket import DELAYED, DELAYED_DRY_RUN, PASSED, REJECTED, REJECTED_DRY_RUN
from dripgate.offline.simulate.measures import Peaks, Percentiles, Series
from dripgate.offline.simulate.replay import (
    COST_TOO_HIGH,
    DENIED,
    MALFORMED,
    OVER_MAX_DELAYED,
    UNROUTED,
    Result,
)
from dripgate.offline.simulate.summary import (
    Client,
    Delays,
    DenySummary,
    PeakRate,
    Requests,
    Timeline,
    ZoneSummary,
)
from dripgate.printing import printable
from dripgate.stores.store import Receipt, ZoneSpec

# For each zone. Beyond it requests are still decided and counted, and new clients are not.
MAX_CLIENTS = 500_000
MOST_HIT = 20
FLUSH_EVERY = 8192


@dataclass(slots=True)
class Hits:
    label: str
    delayed: int = 0
    refused: int = 0


class ZoneStatistics:
    def __init__(self) -> None:
        self.passed = self.delayed = self.refused = self.refused_elsewhere = self.bans = 0
        self.refused_outside = 0
        self.load = Peaks()
        self._delays_ms = Percentiles()
        # Both by fingerprint. `_hits` has its own bound, so a late client is still listed.
        self._requests: dict[bytes, int] = {}
        self._hits: dict[bytes, Hits] = {}

    @property
    def has_too_many_clients(self) -> bool:
        return len(self._requests) >= MAX_CLIENTS

    def add(self, receipt: Receipt, is_served: bool) -> None:
        verdict, client, requests = receipt.verdict, receipt.fingerprint, self._requests
        if client in requests:
            requests[client] += 1
        elif len(requests) < MAX_CLIENTS:
            requests[client] = 1

        if not verdict.admitted:
            self.refused += 1
            self.bans += receipt.begins_ban
            self._hits_on(receipt).refused += 1
        elif not is_served:
            self.refused_elsewhere += 1
        elif verdict.wait_ms:
            self.delayed += 1
            self._delays_ms.add(verdict.wait_ms)
            self._hits_on(receipt).delayed += 1
        else:
            self.passed += 1

    def _hits_on(self, receipt: Receipt) -> Hits:
        if not (hits := self._hits.get(receipt.fingerprint)):
            hits = Hits(receipt.charge.label)
            if len(self._hits) < MAX_CLIENTS:
                self._hits[receipt.fingerprint] = hits
                self._requests.setdefault(receipt.fingerprint, 1)
        return hits

    def summary(self, zone: Zone, dry_run: bool) -> ZoneSummary:
        most_hit = heapq.nlargest(
            MOST_HIT, self._hits.items(), key=lambda item: (item[1].refused, item[1].delayed)
        )
        percentiles = map(self._delays_ms.percentile, (50, 90, 99, 100))
        return ZoneSummary(
            algorithm=zone.algorithm,
            key=", or else ".join(entry.text for entry in zone.key),
            dry_run=dry_run,
            requests=self.passed + self.delayed + self.refused + self.refused_elsewhere,
            passed=self.passed,
            delayed=self.delayed,
            refused=self.refused,
            refused_elsewhere=self.refused_elsewhere,
            bans=self.bans,
            refused_outside=self.refused_outside,
            delay_ms=Delays(*percentiles) if self.delayed else None,
            clients=len(self._requests),
            clients_hit=len(self._hits),
            most_hit=[
                Client(printable(hits.label), self._requests[client], hits.delayed, hits.refused)
                for client, hits in most_hit
            ],
            peak_rate=PeakRate(self.load.before, self.load.after),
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
    def __init__(self, zones: Iterable[str], deny_rules: Iterable[str], first_ms: int) -> None:
        self.deny = {name: DenyStatistics() for name in deny_rules}
        self.zones = {name: ZoneStatistics() for name in zones}
        self.load = Peaks()
        self.first_ms = self.last_ms = first_ms
        self.total = self.whole_seconds = 0
        self._outcomes = Series()

    def add(self, result: Result) -> None:
        entry, ticket, outcome = result.entry, result.ticket, result.outcome
        receipts = ticket.receipts if ticket else ()
        self.last_ms = now_ms = entry.time_ms
        now_s = now_ms // 1000
        self._outcomes.by_second[outcome][now_s] += 1
        self.whole_seconds += entry.is_whole_second

        if ticket is not None and ticket.denials:
            for rule in ticket.denials:
                self.deny[rule.name].add(entry.address.text)
        is_served = ticket is not None and not ticket.refusal
        for receipt in receipts:
            zone = self.zones[receipt.charge.zone.name]
            zone.add(receipt, is_served)
            if not is_served and ticket is not None and ticket.ban is not None:
                zone.refused_outside += not _applies(receipt.charge.zone, result)
            zone.load.by_second[now_s] += result.is_for_backend
        if result.is_for_backend:
            self.load.by_second[now_s] += 1
            if outcome != PASSED:
                sent_s = (ticket.now_ms + ticket.wait_ms) // 1000 if ticket and is_served else None
                self.load.move(now_s, sent_s)
                for receipt in receipts:
                    self.zones[receipt.charge.zone.name].load.move(now_s, sent_s)

        self.total += 1
        if not self.total % FLUSH_EVERY:
            self.flush(until_s=now_s)

    def flush(self, until_s: float = inf) -> None:
        """Adds up the counts so far. Call it once more after the last result."""
        self._outcomes.flush(span_s=self.last_ms // 1000 - self.first_ms // 1000)
        for load in (self.load, *(zone.load for zone in self.zones.values())):
            load.flush(until_s)

    def requests(self) -> Requests:
        total = self._outcomes.total
        return Requests(
            total=self.total,
            passed=total(PASSED),
            delayed=total(DELAYED),
            refused=total(REJECTED),
            delayed_dry_run=total(DELAYED_DRY_RUN),
            refused_dry_run=total(REJECTED_DRY_RUN),
            malformed=total(MALFORMED),
            unrouted=total(UNROUTED),
            over_max_delayed=total(OVER_MAX_DELAYED),
            denied=total(DENIED),
            cost_too_high=total(COST_TOO_HIGH),
        )

    def timeline(self) -> Timeline:
        step_s = self._outcomes.step_s
        starts_s = range(self.first_ms // 1000 // step_s * step_s, self.last_ms // 1000 + 1, step_s)
        return Timeline(
            start=starts_s.start,
            step_s=step_s,
            passed=self._outcomes.counts(starts_s, PASSED),
            delayed=self._outcomes.counts(starts_s, DELAYED, DELAYED_DRY_RUN),
            refused=self._outcomes.counts(
                starts_s, REJECTED, REJECTED_DRY_RUN, OVER_MAX_DELAYED, COST_TOO_HIGH
            ),
            denied=self._outcomes.counts(starts_s, DENIED),
        )


def _applies(zone: ZoneSpec, result: Result) -> bool:
    return any(charge.zone is zone for charge in result.charges or ())
