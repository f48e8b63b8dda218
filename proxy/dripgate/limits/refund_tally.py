"""How much a key has been refunded, which tells a bucket what a reservation may still get back.

A reservation can be refunded in full while the bucket has stayed at least that deep. Since the
reservation, only draining and other refunds can have lowered it. The rule knows the first, and this
tally counts the second. `stores/redis/lua/refund_tally.lua` is its twin.

A tally is `(started_ms, refunded)`, and a reservation remembers the one that it met. A store may
lose it at any time. Refunds are then smaller, and never larger.
"""

from dripgate.limits.rule import MAX_EXACT, Ranking, State

NO_TALLY = (0, 0)
# So much that a rule relies on nothing but the reservation itself.
UNKNOWN = MAX_EXACT


def started(tally: State, now_ms: int) -> State:
    """The tally to keep when a reservation is made."""
    return tally if tally[0] else (now_ms, 0)


def with_refund(tally: State, cost: int) -> State:
    started_ms, refunded = tally
    return (started_ms, refunded + cost) if started_ms and refunded + cost < MAX_EXACT else NO_TALLY


def refunded_since(met: State, tally: State) -> int:
    is_same = met[0] and met[0] == tally[0] and met[1] <= tally[1]
    return tally[1] - met[1] if is_same else UNKNOWN


class TallyRanking(Ranking):
    """For a table of tallies, each followed by the time when its last reservation has drained."""

    def __reduce__(self) -> str:
        return "TALLY_RANKING"

    def owed(self, state: State, now_ms: int) -> int:
        return max(0, state[2] - now_ms)


TALLY_RANKING = TallyRanking()
