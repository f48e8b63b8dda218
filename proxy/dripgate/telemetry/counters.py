# cython: auto_pickle=True
"""Counts of what has happened. A worker keeps them, and its supervisor adds them up.

Every label comes from the configuration or from a short fixed list, so no client can add one. Keys
appear only among the most refused, which are bounded.
"""

from collections import defaultdict
from collections.abc import Container
from operator import itemgetter
from typing import Any

from dripgate.engine.ticket import DELAYED, REJECTED, REJECTED_DRY_RUN, Ticket, outcome_of
from dripgate.stores.store import NO_ROOM, Receipt

BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
TOP_KEYS = 256


class Histogram:
    __slots__ = ("counts", "sum_s")

    def __init__(self) -> None:
        # The last is for whatever is above every bucket.
        self.counts = [0] * (len(BUCKETS_S) + 1)
        self.sum_s = 0.0

    def observe(self, duration_s: float) -> None:
        bucket = 0
        for bound_s in BUCKETS_S:
            if duration_s <= bound_s:
                break
            bucket += 1
        self.counts[bucket] += 1
        self.sum_s += duration_s

    def add(self, other: "Histogram") -> None:
        self.counts = [own + theirs for own, theirs in zip(self.counts, other.counts, strict=True)]
        self.sum_s += other.sum_s


class Count:
    """A number that is raised in place, without a second look-up."""

    __slots__ = ("value",)

    def __init__(self) -> None:
        self.value = 0


class Tally:
    """Counts by two labels. Nested dicts are several times quicker than tuples for keys."""

    __slots__ = ("_counts",)

    def __init__(self) -> None:
        self._counts: dict[str, dict[Any, Count]] = {}

    def __getitem__(self, labels: tuple[str, Any]) -> int:
        total = self._counts.get(labels[0], {}).get(labels[1])
        return 0 if total is None else total.value

    def add(self, subject: str, label: Any, count: int) -> None:
        counts = self._counts.get(subject)
        if counts is None:
            counts = self._counts[subject] = {}
        total = counts.get(label)
        if total is None:
            total = counts[label] = Count()
        total.value += count

    def as_dict(self) -> dict[tuple[str, Any], int]:
        return {
            (subject, label): total.value
            for subject, counts in self._counts.items()
            for label, total in counts.items()
        }

    def keep_only(self, subjects: Container[str]) -> None:
        self._counts = {name: counts for name, counts in self._counts.items() if name in subjects}


class TopKeys:
    """The keys that are counted most, by fingerprint. A count is never too high.

    When it is full it forgets all but its top quarter, so a key that is counted often stays in it
    through any number that are counted once.
    """

    __slots__ = ("counts", "labels")

    def __init__(self) -> None:
        self.counts: dict[bytes, int] = {}
        self.labels: dict[bytes, str] = {}

    def enter(self, fingerprint: bytes, label: str, count: int) -> None:
        if fingerprint not in self.counts and len(self.counts) >= 4 * TOP_KEYS:
            self.counts = dict(self.most(TOP_KEYS))
            self.labels = {kept: self.labels[kept] for kept in self.counts}
        self.counts[fingerprint] = self.counts.get(fingerprint, 0) + count
        self.labels[fingerprint] = label

    def add(self, other: "TopKeys") -> None:
        for fingerprint, count in other.counts.items():
            self.enter(fingerprint, other.labels[fingerprint], count)

    def most(self, how_many: int) -> list[tuple[bytes, int]]:
        return sorted(self.counts.items(), key=itemgetter(1), reverse=True)[:how_many]


class Counters:
    __slots__ = (
        "decisions",
        "delays",
        "events",
        "latencies",
        "latest_banned",
        "latest_clients",
        "queue_waits",
        "requests",
    )

    def __init__(self) -> None:
        # By zone and outcome.
        self.decisions = Tally()
        # By route and status.
        self.requests = Tally()
        # By an event's name and its subject, such as a zone: whatever is rarer than a request.
        self.events: defaultdict[tuple[str, str], int] = defaultdict(int)
        # By zone.
        self.delays: defaultdict[str, Histogram] = defaultdict(Histogram)
        # By upstream.
        self.latencies: defaultdict[str, Histogram] = defaultdict(Histogram)
        self.queue_waits: defaultdict[str, Histogram] = defaultdict(Histogram)
        # By outcome and zone, the address of the last client that was refused. For the error log.
        self.latest_clients: dict[str, dict[str, str]] = {REJECTED: {}, REJECTED_DRY_RUN: {}}
        # The same, for bans by hand.
        self.latest_banned = ""

    def count_request(self, ticket: Ticket | None, status: int, client: str) -> None:
        """Counts a request that has ended. One that never reached the limiter has no ticket."""
        route = "" if ticket is None or ticket.route is None else ticket.route.name
        self.requests.add(route, status, 1)
        if ticket is not None:
            self.count_decisions(ticket, client)

    def count_decisions(self, ticket: Ticket, client: str) -> None:
        for zone in ticket.empty_keys:
            self.events["empty_keys", zone] += 1
        for rule in ticket.denials:
            self.events["dry_run_denials" if rule.dry_run else "denials", rule.name] += 1
        if ticket.costs is not None:
            for zone, cost in ticket.costs.items():
                self.events["settled_cost", zone] += cost
        if ticket.ban is not None:
            self._count_banned(ticket, client)
        if ticket.outcome is None:
            return
        for receipt in ticket.receipts:
            if not receipt.verdict.admitted:
                self._count_refusal(receipt, client)
            # A zone that would have admitted a refused request has passed nothing.
            elif ticket.outcome != REJECTED:
                self.decisions.add(receipt.charge.zone.name, outcome_of(receipt), 1)
        if ticket.cause is not None and ticket.outcome == DELAYED:
            self.delays[ticket.cause.charge.zone.name].observe(ticket.delay_ms / 1000)

    def observe_latency(self, upstream: str, duration_s: float) -> None:
        histogram = self.latencies[upstream]
        histogram.observe(duration_s)

    def _count_banned(self, ticket: Ticket, client: str) -> None:
        if ticket.cause is None:
            self.events["address_ban_refusals", ""] += 1
            self.latest_banned = client
        else:
            self.events["address_ban_refusals", ticket.cause.charge.zone.name] += 1

    def _count_refusal(self, receipt: Receipt, client: str) -> None:
        zone, outcome = receipt.charge.zone.name, outcome_of(receipt)
        self.decisions.add(zone, outcome, 1)
        # The address, never the key, which may be a secret.
        self.latest_clients[outcome][zone] = client
        if receipt.verdict is NO_ROOM:
            self.events["usage_full", zone] += 1
        if receipt.begins_ban:
            self.events["bans", zone] += 1

    def add(self, other: "Counters") -> None:
        """Adds all but the clients, which are not kept for long."""
        for own, theirs in (self.decisions, other.decisions), (self.requests, other.requests):
            for (subject, label), count in theirs.as_dict().items():
                own.add(subject, label, count)
        for labels, count in other.events.items():
            self.events[labels] += count
        for name in ("delays", "latencies", "queue_waits"):
            for label, histogram in getattr(other, name).items():
                getattr(self, name)[label].add(histogram)
