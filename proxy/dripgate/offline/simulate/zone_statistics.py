"""Totals for one zone. Its clients are its keys."""

import heapq
from functools import partial

from dripgate.config.zones import Zone
from dripgate.offline.simulate.measures import Peaks, Percentiles
from dripgate.offline.simulate.summary import (
    Client,
    Delays,
    PeakRate,
    ZoneSummary,
)
from dripgate.offline.simulate.traffic import (
    DELAYED_COLUMN,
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
        self._add_activity(receipt.fingerprint, now_s)
        verdict, key = receipt.verdict, receipt.charge.key
        if not verdict.admitted:
            self.refused += 1
            self.bans += receipt.begins_ban
            hits = self._hits_on(receipt, now_s)
            hits.refused += 1
            self._traffic.add(now_s, key, REFUSED_COLUMN)
        elif not is_served:
            self._add_refused_elsewhere(key, now_s)
        elif verdict.wait_ms:
            self.delayed += 1
            self._delays_ms.add(verdict.wait_ms)
            hits = self._hits_on(receipt, now_s)
            hits.delayed += 1
            self._traffic.add(now_s, key, DELAYED_COLUMN)
        else:
            self.passed += 1
            self._traffic.add(now_s, key, PASSED_COLUMN)

    def add_unjudged(self, key: str, fingerprint: bytes, now_s: int) -> None:
        """Counts a request that was refused before the zone had a verdict on it."""
        self._add_activity(fingerprint, now_s)
        self._add_refused_elsewhere(key, now_s)

    def _add_activity(self, fingerprint: bytes, now_s: int) -> None:
        activity = self._activity.get(fingerprint)
        if activity is not None:
            activity.add(now_s)
        elif len(self._activity) < MAX_CLIENTS:
            self._activity[fingerprint] = Activity(now_s)

    def _add_refused_elsewhere(self, key: str, now_s: int) -> None:
        self.refused_elsewhere += 1
        self._traffic.add(now_s, key, OTHER_COLUMN)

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
