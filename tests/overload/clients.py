"""Open-loop clients, and what became of their requests."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf, log

from dripgate.overload.samples import ANSWERED

# Each draws a request's work with a mean of 1.
DISTRIBUTIONS = {
    "constant": lambda random: 1.0,
    "lognormal": lambda random: random.lognormvariate(-(0.5**2) / 2, 0.5),
    "exponential": lambda random: -log(1 - random.random()),
    # One request in ten takes a hundred times as long as the others.
    "bimodal": lambda random: (100 if random.random() < 0.1 else 1) / 10.9,
}


@dataclass(kw_only=True)
class Clients:
    """Poisson arrivals of one kind. A scenario may change any setting while they run."""

    rate: float
    work_s: float
    distribution: str = "lognormal"
    patience_s: float = 1.0
    keys: range = range(1, 2)
    route: int = 0
    upload_s: float = 0.0
    # How long the response's body takes after its head.
    body_s: float = 0.0
    retries: int = 0
    # How a request ends once the backend has done its work.
    outcome: int = ANSWERED
    # The part of `rate` that arrives at a given time.
    shape: Callable[[float], float] | None = None
    starts: float = 0.0
    ends: float = inf
    # Of each attempt whose fate is known: when it was sent, when it ended, and whether well.
    attempts: list[tuple[float, float, bool]] = field(default_factory=list)

    def served(self, since=0.0, until=inf):
        """The part of the attempts sent in this time that were answered in time."""
        fates = [is_served for sent, _, is_served in self.attempts if since <= sent < until]
        return sum(fates) / len(fates)

    def goodput(self, since, until):
        """The answers a second that came in time."""
        answers = sum(is_served for _, ended, is_served in self.attempts if since <= ended < until)
        return answers / (until - since)


class Attempt:
    """One request. `row` is its row in the scheduler, for as long as it has one."""

    __slots__ = ("clients", "forwarded", "is_over", "key", "retries", "row", "sent", "worker")

    def __init__(self, clients, key, retries, now):
        self.clients, self.key, self.retries, self.sent = clients, key, retries, now
        self.is_over = False
        self.row, self.worker, self.forwarded = 0, None, None
