"""One key under one rule, and Hypothesis strategies for rules and timelines."""

from itertools import accumulate

from hypothesis import strategies as st

from dripgate.config.units import parse_rate
from dripgate.limits import refund_tally
from dripgate.limits.ban import banned_until_ms
from dripgate.limits.fixed_window import FixedWindow
from dripgate.limits.leaky_bucket import LeakyBucket
from dripgate.limits.sliding_window import SlidingWindow
from dripgate.limits.token_bucket import TokenBucket
from dripgate.stores.store import UNAVAILABLE
from tests.support.clock import START_MS


class Key:
    def __init__(self, rule, state=None):
        self.rule = rule
        self.state = state or (0,) * rule.state_length
        self.tally = refund_tally.NO_TALLY
        # By a reservation's verdict, the tally that it met.
        self.tallies_met = {}

    def peek(self, at_ms, cost=1):
        return self.rule.decide(self.state, START_MS + at_ms, cost)

    def ask(self, at_ms, cost=1):
        verdict = self.peek(at_ms, cost)
        if verdict.admitted:
            self.state = verdict.state
        return verdict

    def reserve(self, at_ms, cost):
        verdict = self.rule.reserve(self.state, START_MS + at_ms, cost)
        if verdict.admitted and cost:
            self.state = verdict.state
            if self.rule.tallies_refunds:
                self.tally = refund_tally.started(self.tally, START_MS + at_ms)
        self.tallies_met[verdict] = self.tally
        return verdict

    def settle(self, at_ms, admission, reserved, cost):
        if cost > reserved:
            self.state = self.rule.surcharge(self.state, START_MS + at_ms, cost - reserved)
        elif cost < reserved:
            refund = reserved - cost
            others = refund_tally.refunded_since(self.tallies_met[admission], self.tally)
            self.state = self.rule.refund_part(self.state, admission.state, refund, cost, others)
            self.tally = refund_tally.with_refund(self.tally, refund)

    def spend(self, at_ms, cost, reserved=1):
        """A request that is admitted, and settles at once."""
        admission = self.reserve(at_ms, reserved)
        assert admission.admitted
        self.settle(at_ms, admission, reserved, cost)

    def admitted(self, count, at_ms):
        return sum(self.ask(at_ms).admitted for _ in range(count))

    def exhaust(self, at_ms):
        admitted = 0
        while self.ask(at_ms).admitted:
            admitted += 1
        return admitted

    def remaining(self, at_ms):
        return self.peek(at_ms, 0).remaining

    def copy(self):
        return Key(self.rule, self.state)


def count_refusal(ban, state, now_ms):
    return ban.count(state, UNAVAILABLE, False, now_ms) or state


def ban_left_ms(state, now_ms):
    return max(0, banned_until_ms(state) - now_ms)


MAX_COST = 3
# A step back of up to this much is waited out.
MAX_AHEAD_MS = 1000
HOUR_MS = 3_600_000
rates = st.sampled_from(["7r/m", "0.3r/s", "1r/s", "3r/s", "10r/s", "333r/s", "3000r/s"]).map(
    parse_rate
)
sizes = st.integers(MAX_COST, 12)
windows_ms = st.sampled_from([1, 7, 100, 1000, 1500, 60_000])

leaky_buckets = st.builds(LeakyBucket, rates, sizes, st.integers(0, 12))
token_buckets = st.builds(TokenBucket, rates, sizes, st.sampled_from([0, 0, 1, 250, 1000]))
windows = st.builds(FixedWindow, sizes, windows_ms) | st.builds(SlidingWindow, sizes, windows_ms)
timed_rules = leaky_buckets | token_buckets | windows


def timelines(steps_back=False):
    """Lists of (instant, cost), in bursts and lulls."""
    gaps_ms = st.just(0) | st.integers(0, 3) | st.integers(-2000 if steps_back else 0, 2000)
    if steps_back:
        gaps_ms |= st.sampled_from([-MAX_AHEAD_MS, -MAX_AHEAD_MS - 1, -HOUR_MS, HOUR_MS])
    steps = st.lists(st.tuples(gaps_ms, st.integers(1, MAX_COST)), min_size=15, max_size=40)
    return steps.map(
        lambda steps: list(
            zip(accumulate(gap for gap, _ in steps), (cost for _, cost in steps), strict=True)
        )
    )


def jittery_timelines():
    """Timelines whose clock falls behind its latest reading, by no more than rules wait out."""

    def within_reach(timeline):
        latest_ms = accumulate((at_ms for at_ms, _ in timeline), max)
        steps = zip(timeline, latest_ms, strict=True)
        return [(max(at_ms, most_ms - MAX_AHEAD_MS), cost) for (at_ms, cost), most_ms in steps]

    return timelines(steps_back=True).map(within_reach)
