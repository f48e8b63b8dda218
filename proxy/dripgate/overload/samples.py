"""Running totals of how each server's requests ended, which the supervisor reads with no lock."""

from dripgate.overload.columns import Columns
from dripgate.overload.measurement import Latencies, Outcomes
from dripgate.overload.servers import SERVER_ROWS
from dripgate.stores.local.words import order_stores

# A response's head with a status below 500 other than 429; any other, or a broken connection; none.
ANSWERED, ERROR, TIMED_OUT = 0, 1, 2

# Routes whose indexes differ by a multiple of this are counted together.
ROUTE_GROUPS = 16
# A server's words: a version, its failures, then three for each group of routes. Those are its
# answers, the sum of their latencies, and the sum of the squares, in units of SQUARE_UNIT.
VERSION, FAILURES, FIRST_GROUP, GROUP_WORDS = 0, 1, 2, 3
SERVER_WORDS = FIRST_GROUP + ROUTE_GROUPS * GROUP_WORDS
SQUARE_UNIT = 1024
MAX_LATENCY_US = 1 << 31
# The sums wrap around at this mask, so only their differences have a meaning.
SUM_MASK = (1 << 62) - 1
READ_ATTEMPTS = 3


class Samples:
    """A sequence lock guards each server's words: the version is odd while a worker writes."""

    __slots__ = ("_words",)

    def __init__(self, columns: Columns) -> None:
        self._words = columns.take(SERVER_ROWS * SERVER_WORDS)

    def add(self, server: int, route: int, outcome: int, latency_us: int) -> None:
        row = server * SERVER_WORDS
        # It is odd already if a worker died here.
        self._words[row + VERSION] |= 1
        order_stores()
        if outcome == ANSWERED:
            group = row + FIRST_GROUP + route % ROUTE_GROUPS * GROUP_WORDS
            latency_us = max(1, min(latency_us, MAX_LATENCY_US))
            square = latency_us * latency_us // SQUARE_UNIT
            self._words[group] += 1
            self._words[group + 1] = (self._words[group + 1] + latency_us) & SUM_MASK
            self._words[group + 2] = (self._words[group + 2] + square) & SUM_MASK
        else:
            self._words[row + FAILURES] += 1
        order_stores()
        self._words[row + VERSION] += 1

    def read(self, server: int, previous: list[int] | None) -> list[int] | None:
        """The server's words. Gives `previous` back if they are unchanged, or being changed."""
        row = server * SERVER_WORDS
        for _ in range(READ_ATTEMPTS):
            version = self._words[row + VERSION]
            if previous is not None and version == previous[VERSION]:
                break
            order_stores()
            words = [self._words[word] for word in range(row, row + SERVER_WORDS)]
            order_stores()
            if version % 2 == 0 and version == self._words[row + VERSION]:
                return words
        return previous


def outcomes_between(
    before: list[int] | None, after: list[int] | None, duration_us: int
) -> Outcomes:
    """What has ended between two readings of a server's words."""
    if before is None or after is None or before is after:
        return Outcomes(duration_us=duration_us)
    by_route = {}
    for group in range(FIRST_GROUP, SERVER_WORDS, GROUP_WORDS):
        if after[group] != before[group]:
            answers, sum_us, squares = (
                (after[word] - before[word]) & SUM_MASK
                for word in range(group, group + GROUP_WORDS)
            )
            # A worker may have died between counting an answer and adding its latency.
            by_route[group] = Latencies(answers, max(1, sum_us), squares * SQUARE_UNIT)
    return Outcomes(by_route, after[FAILURES] - before[FAILURES], duration_us)
