"""What a server did at one limit, and how two such measurements compare."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import exp, sqrt
from typing import NamedTuple

# A rise in latency this small harms nobody, and may come from the proxy's own machine.
JITTER_US = 1500
# Bounds on the relative variance. Requests that queue together have similar latencies, which
# understates the error of their mean. An outlier overstates it, and would prolong a measurement.
MIN_VARIANCE, MAX_VARIANCE = 0.25, 6.0
# If the answers account for less than this part of the slots, slow requests may hold the others.
ACCOUNTED_PART = 0.6


class Latencies(NamedTuple):
    answers: int = 0
    sum_us: int = 0
    sum_of_squares: int = 0


@dataclass(frozen=True, slots=True)
class Outcomes:
    """The requests that ended in some stretch of time."""

    by_route: Mapping[int, Latencies] = field(default_factory=dict)
    failures: int = 0
    duration_us: int = 0

    def __add__(self, other: "Outcomes") -> "Outcomes":
        by_route = dict(self.by_route)
        for route, added in other.by_route.items():
            had = by_route.get(route, Latencies())
            by_route[route] = Latencies(*map(sum, zip(had, added, strict=True)))
        return Outcomes(
            by_route, self.failures + other.failures, self.duration_us + other.duration_us
        )

    @property
    def answers(self) -> int:
        return sum(each.answers for each in self.by_route.values())

    @property
    def turnover_us(self) -> float:
        """How long the request in a slot takes. Slow ones fill more slots, so they weigh more."""
        routes = self.by_route.values()
        return sum(each.sum_of_squares for each in routes) / self._sum_us

    @property
    def relative_variance(self) -> float:
        """Of one answer's latency about the mean of its route."""
        routes = self.by_route.values()
        deviations = sum(each.sum_of_squares - each.sum_us**2 / each.answers for each in routes)
        return max(MIN_VARIANCE, min(MAX_VARIANCE, deviations * self.answers / self._sum_us**2))

    @property
    def busy_slots(self) -> float:
        """How many slots these answers account for, by Little's law."""
        return (self._sum_us + self.answers * JITTER_US) / max(1, self.duration_us)

    @property
    def error(self) -> float:
        """The relative standard error of the mean latency."""
        return sqrt(self.relative_variance / self.answers)

    @property
    def _sum_us(self) -> int:
        return sum(each.sum_us for each in self.by_route.values()) or 1


class Measurement(NamedTuple):
    limit: int
    outcomes: Outcomes

    @property
    def may_lack_slow_requests(self) -> bool:
        return self.outcomes.busy_slots < ACCOUNTED_PART * self.limit


class Comparison(NamedTuple):
    low: Measurement
    high: Measurement
    # How many times longer a request takes at the higher limit, and the relative error of that.
    slowdown: float
    error: float

    @property
    def ratio(self) -> float:
        """Of the limits. It is the slowdown of a server that is saturated at both."""
        return self.high.limit / self.low.limit

    @property
    def capacity(self) -> float:
        """The limit at which latency begins to grow, if that is between the two."""
        return max(self.low.limit, self.high.limit / max(1, self.slowdown))

    @property
    def throughput_gain(self) -> float:
        low, high = self.low.outcomes, self.high.outcomes
        return high.answers * low.duration_us / (low.answers * max(1, high.duration_us))

    def slowdown_plus(self, errors: float) -> float:
        """The slowdown, moved by so many standard errors."""
        return self.slowdown * exp(errors * self.error)


def compare(one: Measurement, other: Measurement) -> Comparison:
    low, high = (one, other) if one.limit < other.limit else (other, one)
    variance = max(low.outcomes.relative_variance, high.outcomes.relative_variance)
    error = sqrt(variance / low.outcomes.answers + variance / high.outcomes.answers)
    return Comparison(low, high, _slowdown(low, high), error)


def _slowdown(low: Measurement, high: Measurement) -> float:
    """Each route is compared with itself, so that a change in their mix is no change in latency.

    A failure counts as an answer that took a second attempt.
    """
    low_us = high_us = 0.0
    for route in low.outcomes.by_route.keys() & high.outcomes.by_route.keys():
        at_low, at_high = low.outcomes.by_route[route], high.outcomes.by_route[route]
        weight = min(at_low.answers, at_high.answers)
        low_us += weight * at_low.sum_us / at_low.answers
        high_us += weight * (at_high.sum_us / at_high.answers - JITTER_US)
    low_us *= _attempts_per_answer(low.outcomes)
    high_us *= _attempts_per_answer(high.outcomes)
    return high_us / low_us if low_us else 1.0


def _attempts_per_answer(outcomes: Outcomes) -> float:
    return 1 + outcomes.failures / outcomes.answers
