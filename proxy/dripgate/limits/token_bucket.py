"""A token bucket that starts full and never loses a fraction of a token.

A token is `period_ms` grains, so that each millisecond refills exactly `count` of them. The state
is `(spent_grains, grains_per_token, last_ms)`. It names its own unit to outlive a change of rate.
A request that waits has spent its tokens in advance, so more than the capacity may be spent.
"""

from typing import Final

from dripgate.limits.arithmetic import ceil_div, scale_down, scale_up
from dripgate.limits.clock_step import is_ahead
from dripgate.limits.rate import Rate
from dripgate.limits.refund_tally import UNKNOWN
from dripgate.limits.rule import (
    MAX_EXACT,
    Amounts,
    Quota,
    Rule,
    State,
    Verdict,
    warnings_on_max_wait,
)
from dripgate.limits.units import describe_duration, describe_pace, describe_requests, format_rate


class TokenBucket(Rule):
    __slots__ = ("_grains_per_ms", "_grains_per_token", "capacity", "max_wait_ms", "rate")

    algorithm = "token_bucket"
    state_length = 3
    tallies_refunds = True

    def __init__(self, rate: Rate, capacity: int, max_wait_ms: int = 0) -> None:
        self.rate: Final = rate
        self.capacity: Final = capacity
        self.max_wait_ms: Final = max_wait_ms
        self._grains_per_token: Final = rate.period_ms
        self._grains_per_ms: Final = rate.count
        super().__init__((rate, capacity, max_wait_ms), Quota(capacity, self._refill_ms))

    @property
    def _refill_ms(self) -> int:
        return scale_up(self.capacity, self._grains_per_token, self._grains_per_ms)

    @property
    def owed_per_cost(self) -> int:
        return self._grains_per_token

    @property
    def largest_number(self) -> int:
        return 2 * self.capacity * self.rate.period_ms + self.max_wait_ms * self.rate.count

    @property
    def lua_numbers(self) -> tuple[int, ...]:
        return self.rate.count, self.rate.period_ms, self.capacity, self.max_wait_ms

    @property
    def longest_wait_ms(self) -> int:
        return self.max_wait_ms

    def decide(self, state: State, now_ms: int, cost: int) -> Verdict:
        if is_ahead(state[2], now_ms):
            return self._decide_after_step(self.owed(state, now_ms), now_ms, cost)
        at_ms = max(now_ms, state[2])
        before_grains = self.owed(state, at_ms)
        after_grains = before_grains + self._grains(cost)
        wait_ms = max(0, ceil_div(after_grains - self._grains(self.capacity), self._grains_per_ms))

        admitted = wait_ms <= self.max_wait_ms
        if not admitted:
            wait_ms += at_ms - now_ms - self.max_wait_ms
        spent_grains = after_grains if admitted else before_grains
        remaining = max(0, self.capacity - ceil_div(spent_grains, self._grains_per_token))
        reset_ms = at_ms - now_ms + ceil_div(spent_grains, self._grains_per_ms)
        charged = (after_grains, self._grains_per_token, at_ms)
        return Verdict(admitted, wait_ms, charged, remaining, reset_ms)

    def surcharge(self, state: State, now_ms: int, cost: int) -> State:
        spent_grains, grains_per_token, last_ms = self.decide(state, now_ms, 0).state
        return min(spent_grains + self._grains(cost), MAX_EXACT), grains_per_token, last_ms

    def drained(self, state: State, now_ms: int) -> State:
        return self.surcharge(state, now_ms, 0)

    def next_wait_ms(self, admission: Verdict, cost: int) -> int:
        following = self.decide(admission.state, admission.state[2], cost)
        return 0 if following.admitted else following.wait_ms

    def refund(self, state: State, charged: State, cost: int) -> State:
        return self.refund_part(state, charged, cost, 0, UNKNOWN)

    def refund_part(self, state: State, charged: State, cost: int, kept: int, others: int) -> State:
        last_ms = state[2]
        # What has refilled comes first out of the rest that was spent, as far as that is known.
        rest_grains = max(self._grains(kept), charged[0] - self._grains(cost + others))
        refilled_grains = max(0, self._refilled_grains(last_ms - charged[2]) - rest_grains)
        returned_grains = max(0, self._grains(cost) - refilled_grains)
        return max(0, self.owed(state, last_ms) - returned_grains), self._grains_per_token, last_ms

    def share(self, nodes: int, cost: int) -> "TokenBucket":
        capacity = max(cost, self.capacity // nodes)
        return TokenBucket(self.rate.divided_by(nodes), capacity, self.max_wait_ms)

    def owed(self, state: State, now_ms: int) -> int:
        spent_grains, grains_per_token, last_ms = state
        if not grains_per_token:
            return 0
        if grains_per_token != self._grains_per_token:
            # The rate has changed. Whole tokens carry over, and a part of one counts as spent.
            spent_grains = min(self._grains(ceil_div(spent_grains, grains_per_token)), MAX_EXACT)
        return max(0, spent_grains - self._refilled_grains(now_ms - last_ms))

    def _decide_after_step(self, spent_grains: int, now_ms: int, cost: int) -> Verdict:
        """The clock has been set back. There is room for this cost, and any debt stays."""
        most_grains = self._grains(self.capacity) + self._refilled_grains(self.max_wait_ms)
        debt_grains = max(0, spent_grains - most_grains)
        before_grains = max(0, spent_grains - debt_grains - self._grains(cost))
        verdict = self.decide((before_grains, self._grains_per_token, now_ms), now_ms, cost)
        after_grains = verdict.state[0] + debt_grains
        charged = (after_grains, self._grains_per_token, now_ms)
        reset_ms = ceil_div(after_grains, self._grains_per_ms)
        return Verdict(verdict.admitted, verdict.wait_ms, charged, verdict.remaining, reset_ms)

    def _grains(self, tokens: int) -> int:
        return scale_down(tokens, self._grains_per_token, 1)

    def _refilled_grains(self, elapsed_ms: int) -> int:
        return scale_down(max(0, elapsed_ms), self._grains_per_ms, 1)

    def with_amounts(self, amounts: Amounts) -> "TokenBucket":
        return TokenBucket(**amounts)

    def resized(self, size: int) -> "TokenBucket":
        return TokenBucket(self.rate, size, self.max_wait_ms)

    def describe(self) -> list[str]:
        return [
            f"Admits {describe_requests(self.capacity)} at once, then {describe_pace(self.rate)}.",
            f"An empty bucket is full again in {describe_duration(self._refill_ms)}.",
            f"A request may wait up to {describe_duration(self.max_wait_ms)} for its turn."
            if self.max_wait_ms
            else "None of them waits.",
        ]

    def warnings(self) -> list[str]:
        found = []
        per_ms = ceil_div(self.rate.count, self.rate.period_ms)
        if self.capacity < per_ms and not self.max_wait_ms:
            found.append(
                f"capacity {self.capacity} admits at most {self.capacity * 1000:,} requests a "
                "second, because time is counted in whole milliseconds. "
                f"{format_rate(self.rate)} needs at least capacity: {per_ms}."
            )
        return found + warnings_on_max_wait(self.max_wait_ms)
