"""nginx's `limit_req`, in milli-requests.

The state is `(level_milli, last_ms)`. nginx stores the *excess*, which leaves out the request
being served, and needs a special case for a new key. The *level* counts that request too, so a
new key is simply an empty bucket, and the decisions are the same.
"""

from fractions import Fraction
from math import gcd
from typing import Final

from dripgate.limits.arithmetic import ceil_div, scale_down, scale_up
from dripgate.limits.clock_step import is_ahead
from dripgate.limits.rate import Rate
from dripgate.limits.refund_tally import UNKNOWN
from dripgate.limits.rule import LONG_WAIT_MS, MAX_EXACT, Amounts, Quota, Rule, State, Verdict
from dripgate.limits.units import describe_duration, describe_interval, describe_pace, format_rate

MILLI = 1000
# A rate that is missed by less than this is not worth a warning.
NOTICEABLE_SHORTFALL = Fraction(1, 100)
# `1r/s`, `1r/m`, `1r/h` and `1r/d` say what they mean even without a burst.
PLAIN_INTERVALS_MS = (1000, 60_000, 3_600_000, 86_400_000)


class LeakyBucket(Rule):
    """`burst: N` admits N + 1 at once. `delay` is how much of the burst goes without waiting."""

    __slots__ = ("_milli_per_period", "_period_ms", "burst", "delay", "rate")

    algorithm = "leaky_bucket"
    state_length = 2
    tallies_refunds = True

    def __init__(self, rate: Rate, burst: int = 0, delay: int = 0) -> None:
        self.rate: Final = rate
        self.burst: Final = burst
        self.delay: Final = delay
        self._milli_per_period: Final = rate.count * MILLI
        self._period_ms: Final = rate.period_ms
        quota = Quota(burst + 1, self._drain_ms((burst + 1) * MILLI))
        super().__init__((rate, burst, delay), quota)

    @property
    def owed_per_cost(self) -> int:
        return MILLI

    @property
    def largest_number(self) -> int:
        return (self.burst + 1) * MILLI * self.rate.period_ms

    @property
    def lua_numbers(self) -> tuple[int, ...]:
        return self.rate.count, self.rate.period_ms, self.burst

    def decide(self, state: State, now_ms: int, cost: int) -> Verdict:
        stored_milli, last_ms = state
        size_milli = (self.burst + 1) * MILLI
        if is_ahead(last_ms, now_ms):
            return self._decide_after_step(stored_milli, now_ms, cost)
        ahead_milli = self.owed(state, now_ms)
        level_milli = ahead_milli + cost * MILLI
        charged = (level_milli, now_ms if now_ms > last_ms else last_ms)

        if level_milli > size_milli:
            retry_ms = last_ms + self._drain_ms(stored_milli + cost * MILLI - size_milli) - now_ms
            remaining = max(0, (size_milli - ahead_milli) // MILLI)
            reset_ms = last_ms + self._drain_ms(stored_milli) - now_ms
            return Verdict(False, retry_ms, charged, remaining, reset_ms)

        # A request waits for those ahead of it, never for its own cost.
        delay_ms = 0
        if (queued_milli := ahead_milli - self.delay * MILLI) > 0:
            delay_ms = scale_down(queued_milli, self._period_ms, self._milli_per_period)
        remaining = (size_milli - level_milli) // MILLI
        return Verdict(True, delay_ms, charged, remaining, self._drain_ms(level_milli))

    def _decide_after_step(self, stored_milli: int, now_ms: int, cost: int) -> Verdict:
        """The clock has been set back. There is room for this cost, and any debt stays."""
        debt_milli = max(0, stored_milli - (self.burst + 1) * MILLI)
        ahead_milli = max(0, stored_milli - debt_milli - cost * MILLI)
        verdict = self.decide((ahead_milli, now_ms), now_ms, cost)
        level_milli = verdict.state[0] + debt_milli
        charged, reset_ms = (level_milli, now_ms), self._drain_ms(level_milli)
        return Verdict(verdict.admitted, verdict.wait_ms, charged, verdict.remaining, reset_ms)

    def reserve(self, state: State, now_ms: int, cost: int) -> Verdict:
        """Unlike a charge, it keeps the time that has not yet drained a whole milli-request.

        Refunded requests can come at any pace, and would otherwise stop a slow bucket's draining.
        """
        verdict = Rule.reserve(self, state, now_ms, cost)
        stored_milli, last_ms = state
        ahead_milli = self.owed(state, now_ms)
        if not (cost and verdict.admitted and ahead_milli and now_ms > last_ms):
            return verdict
        last_ms += self._drain_ms(stored_milli - ahead_milli)
        charged, reset_ms = (verdict.state[0], last_ms), last_ms + verdict.reset_ms - now_ms
        return Verdict(True, verdict.wait_ms, charged, verdict.remaining, reset_ms)

    def surcharge(self, state: State, now_ms: int, cost: int) -> State:
        level_milli, last_ms = self.decide(state, now_ms, 0).state
        return min(level_milli + cost * MILLI, MAX_EXACT // self._period_ms), last_ms

    def drained(self, state: State, now_ms: int) -> State:
        return self.surcharge(state, now_ms, 0)

    def next_wait_ms(self, admission: Verdict, cost: int) -> int:
        level_milli, last_ms = admission.state
        now_ms = last_ms + self._drain_ms(level_milli) - admission.reset_ms
        return self.decide(admission.state, now_ms, cost).wait_ms

    def refund(self, state: State, charged: State, cost: int) -> State:
        return self.refund_part(state, charged, cost, 0, UNKNOWN)

    def refund_part(self, state: State, charged: State, cost: int, kept: int, others: int) -> State:
        level_milli, last_ms = state
        since_ms = max(0, last_ms - charged[1])
        drained_milli = scale_down(since_ms, self._milli_per_period, self._period_ms)
        # What has drained comes first out of the rest of the level, as far as that is known.
        rest_milli = max(kept * MILLI, charged[0] - scale_down(cost + others, MILLI, 1))
        returned_milli = max(0, cost * MILLI - max(0, drained_milli - rest_milli))
        return max(0, level_milli - returned_milli), last_ms

    def share(self, nodes: int, cost: int) -> "LeakyBucket":
        burst = max(cost, (self.burst + 1) // nodes) - 1
        delay = burst if self.delay >= self.burst else self.delay // nodes
        return LeakyBucket(self.rate.divided_by(nodes), burst, delay)

    def owed(self, state: State, now_ms: int) -> int:
        level_milli, last_ms = state
        if now_ms > last_ms:
            level_milli -= scale_down(now_ms - last_ms, self._milli_per_period, self._period_ms)
        return level_milli if level_milli > 0 else 0

    def _drain_ms(self, amount_milli: int) -> int:
        return scale_up(amount_milli, self._period_ms, self._milli_per_period)

    def with_amounts(self, amounts: Amounts) -> "LeakyBucket":
        delay = amounts["burst" if amounts["nodelay"] else "delay"]
        return LeakyBucket(amounts["rate"], amounts["burst"], delay)

    def resized(self, size: int) -> "LeakyBucket":
        return LeakyBucket(self.rate, size - 1, size - 1)

    def excess_milli(self, verdict: Verdict) -> int:
        return verdict.state[0] - MILLI

    def describe(self) -> list[str]:
        if not self.burst:
            return [f"Admits 1 request at once, then {describe_pace(self.rate)}."]
        admits = f"Admits {self.burst + 1} requests at once, then {describe_pace(self.rate)}."
        if self.delay >= self.burst:
            return [admits, "None of them waits."]
        longest, queued = describe_duration(self.longest_wait_ms), self.burst - self.delay
        return [
            admits,
            f"Forwarded at once: {self.delay + 1}. Queued for up to {longest}: {queued}.",
        ]

    def warnings(self) -> list[str]:
        rate, found = format_rate(self.rate), []
        reached = most_per_second(self)
        written = Fraction(self.rate.count * 1000, self.rate.period_ms)
        is_plain = self.rate.count == 1 and self.rate.period_ms in PLAIN_INTERVALS_MS
        if reached < written * (1 - NOTICEABLE_SHORTFALL):
            found.append(
                f"{rate} with burst {self.burst} admits at most {int(reached):,} requests a "
                "second, because time is counted in whole milliseconds, as in nginx. "
                f"The full rate needs at least burst: {burst_to_reach(self.rate)}."
            )
        elif not self.burst and not is_plain:
            found.append(
                f"{rate} with no burst means one request per {describe_interval(self.rate)}: of "
                "several that arrive together, only the first passes. To admit N at once, set "
                "burst to N - 1, with nodelay: true."
            )
        if self.longest_wait_ms > LONG_WAIT_MS:
            found.append(
                f"a request may wait up to {describe_duration(self.longest_wait_ms)}, longer than "
                "most clients will. Set nodelay: true, or a smaller burst."
            )
        return found

    @property
    def longest_wait_ms(self) -> int:
        return max(0, self.burst - self.delay) * self.rate.period_ms // self.rate.count


def most_per_second(rule: LeakyBucket) -> Fraction:
    """What a client that never pauses gets. Draining is lost whenever the bucket runs empty."""
    if rule.burst >= burst_to_reach(rule.rate):
        return Fraction(rule.rate.count * 1000, rule.rate.period_ms)
    if not rule.burst:
        return Fraction(1000, ceil_div(rule.rate.period_ms, rule.rate.count))
    # From one empty bucket to the next, filling it every millisecond.
    level_milli = admitted = elapsed_ms = 0
    while level_milli > 0 or not elapsed_ms:
        fitting = rule.burst + 1 - ceil_div(level_milli, MILLI)
        admitted += fitting
        elapsed_ms += 1
        level_milli += fitting * MILLI - _drain_milli_per_ms(rule.rate)
    return Fraction(admitted * 1000, elapsed_ms)


def burst_to_reach(rate: Rate) -> int:
    """The smallest burst with which a full bucket always has a millisecond's worth to drain."""
    if rate.count < rate.period_ms:
        return 0 if rate.count == 1 else 1
    drain_milli = _drain_milli_per_ms(rate)
    # A refilled bucket is above the burst by at least the step in which its level moves.
    return ceil_div(drain_milli - gcd(drain_milli, MILLI), MILLI)


def _drain_milli_per_ms(rate: Rate) -> int:
    return rate.count * MILLI // rate.period_ms
