"""Totals of the requests' outcomes."""

from collections import Counter
from collections.abc import Iterable
from math import inf

from dripgate.engine.policy import DenyRule
from dripgate.engine.ticket import (
    DELAYED,
    DELAYED_DRY_RUN,
    PASSED,
    REJECTED,
    REJECTED_DRY_RUN,
    Ticket,
)
from dripgate.offline.simulate.measures import Peaks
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
    DenySummary,
    PeakRate,
    Requests,
    Timeline,
)
from dripgate.offline.simulate.traffic import (
    DELAYED_COLUMN,
    DENIED_COLUMN,
    OTHER_COLUMN,
    PASSED_COLUMN,
    REFUSED_COLUMN,
    Traffic,
)
from dripgate.offline.simulate.zone_statistics import MAX_CLIENTS, ZoneStatistics
from dripgate.printing import printable
from dripgate.stores.store import Store, ZoneSpec

FLUSH_EVERY = 8192
_COLUMNS = {
    DELAYED: DELAYED_COLUMN,
    REJECTED: REFUSED_COLUMN,
    OVER_MAX_DELAYED: REFUSED_COLUMN,
    COST_TOO_HIGH: REFUSED_COLUMN,
    DENIED: DENIED_COLUMN,
}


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
    def __init__(
        self, store: Store, zones: Iterable[ZoneSpec], deny_rules: Iterable[str], first_ms: int
    ) -> None:
        self._store = store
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
        if not is_served and (ticket.ban is not None or not ticket.receipts):
            self._add_unjudged(result, ticket, now_s)

        self._until_flush -= 1
        if not self._until_flush:
            self.flush(until_s=now_s)

    def _add_unjudged(self, result: Result, ticket: Ticket, now_s: int) -> None:
        """A ban refuses before any zone is asked, and `max_delayed` may end a wait for a slot."""
        for charge in result.charges or ():
            if ticket.cause is not None and ticket.cause.charge.zone is charge.zone:
                continue
            zone = self.zones[charge.zone.name]
            fingerprint = self._store.fingerprints(charge.zone, charge.key)[0]
            zone.add_unjudged(charge.key, fingerprint, now_s)
            if result.is_for_backend:
                zone.load.add(now_s, False, now_s)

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
