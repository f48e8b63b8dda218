"""Reserving and settling in any order: Lua equals Python, and neither admits too much.

The judge of "too much" is a model in exact fractions that knows nothing of refunds. It charges each
request its real cost at admission, or no more than its reservation while it has not settled.
"""

from dataclasses import dataclass
from fractions import Fraction

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dripgate.config.units import parse_rate
from dripgate.limits.fixed_window import FixedWindow
from dripgate.limits.leaky_bucket import LeakyBucket
from dripgate.limits.rate import Rate
from dripgate.limits.refund_tally import NO_TALLY
from dripgate.limits.rule import MAX_COST, Verdict
from dripgate.limits.sliding_window import SlidingWindow
from dripgate.limits.token_bucket import TokenBucket
from tests.support import keys
from tests.support.clock import START_MS
from tests.support.lua import LuaKey, redis_ms

DAY_MS = 86_400_000
seeded = settings(max_examples=80, suppress_health_check=list(HealthCheck))
each_algorithm = pytest.mark.parametrize(
    "rules",
    [
        pytest.param(keys.leaky_buckets, id="leaky_bucket"),
        pytest.param(keys.token_buckets, id="token_bucket"),
        pytest.param(st.builds(FixedWindow, keys.sizes, keys.windows_ms), id="fixed_window"),
        pytest.param(st.builds(SlidingWindow, keys.sizes, keys.windows_ms), id="sliding_window"),
    ],
)


@dataclass(eq=False)
class Admitted:
    at_ms: int
    reserved: int
    cost: int
    verdict: Verdict
    is_settled: bool = False

    @property
    def counted(self):
        return self.cost if self.is_settled else min(self.cost, self.reserved)


class Twins:
    """One key in Python and in Lua, compared after every step."""

    def __init__(self, redis, rule):
        self.python, self._lua, self.admitted = keys.Key(rule), LuaKey(redis), []

    @property
    def in_flight(self):
        return [each for each in self.admitted if not each.is_settled]

    def reserve(self, at_ms, reserved, cost):
        before, verdict = self.python.state, self.python.reserve(at_ms, reserved)
        answer = self._lua.ask(self.python.rule, START_MS + at_ms, reserved, reserves=True)
        assert answer == (verdict.admitted, 0, before)
        if verdict.admitted:
            assert not reserved or self._lua.tally == self.python.tally
            self.admitted.append(Admitted(at_ms, reserved, cost, verdict))
        return verdict.admitted

    def settle(self, at_ms, request):
        request.is_settled = True
        self.python.settle(at_ms, request.verdict, request.reserved, request.cost)
        if amount := request.cost - request.reserved:
            met = request.verdict.state, request.cost, self.python.tallies_met[request.verdict]
            self._lua.adjust(self.python.rule, START_MS + at_ms, amount, *met)
        assert self._lua.stored(5) == (*self.python.state, 0)[:3] + self.python.tally

    def charge(self, at_ms, cost):
        """A request on a route that does not reserve."""
        before, verdict = self.python.state, self.python.ask(at_ms, cost)
        answer = self._lua.ask(self.python.rule, START_MS + at_ms, cost)
        assert answer == (verdict.admitted, 0, before)
        if verdict.admitted:
            self.admitted.append(Admitted(at_ms, cost, cost, verdict, is_settled=True))

    def lose_tally(self):
        self.python.tally = NO_TALLY
        self._lua.drop_tally()


def room_at_real_costs(rule, admitted, now_ms):
    if isinstance(rule, FixedWindow | SlidingWindow):
        window, elapsed_ms = divmod(START_MS + now_ms, rule.window_ms)
        weights = {window: 1}
        if isinstance(rule, SlidingWindow):
            weights[window - 1] = 1 - Fraction(elapsed_ms, rule.window_ms)
        return rule.limit - sum(
            each.counted * weights.get((START_MS + each.at_ms) // rule.window_ms, 0)
            for each in admitted
        )
    per_ms, level, last_ms = Fraction(rule.rate.count, rule.rate.period_ms), 0, 0
    for at_ms, cost in [*((each.at_ms, each.counted) for each in admitted), (now_ms, 0)]:
        level, last_ms = max(0, level - (at_ms - last_ms) * per_ms) + cost, at_ms
    if isinstance(rule, TokenBucket):
        return rule.capacity + rule.max_wait_ms * per_ms - level
    # A leaky bucket counts in whole milli-requests.
    return rule.burst + 1 - level + Fraction(1, 1000)


def gap_ms(rule, dice):
    """Mostly a small part of the time in which the whole quota comes back."""
    whole_ms = rule.quota.window_ms
    longest_ms = dice.choice([0, 0, 2, whole_ms // 8, whole_ms // 4, whole_ms // 2, whole_ms + 1])
    return dice.randint(0, longest_ms)


@each_algorithm
@seeded
@given(data=st.data(), dice=st.randoms(use_true_random=True))
def test_no_order_of_settling_admits_more_than_the_real_costs_allow(
    redis, lua_clock, rules, data, dice
):
    rule, now_ms = data.draw(rules), 0
    twins, size = Twins(redis, rule), rule.quota.size
    for _ in range(40):
        now_ms += gap_ms(rule, dice)
        step = dice.random()
        if step < 0.03:
            now_ms += 1
            twins.lose_tally()
        elif step < 0.13:
            twins.charge(now_ms, dice.randint(1, size))
        elif step < 0.5 and twins.in_flight:
            twins.settle(now_ms, dice.choice(twins.in_flight))
        else:
            reserved = dice.choice([0, 1, dice.randint(1, size)])
            cost = dice.choice([0, 0, 1, dice.randint(0, reserved), dice.randint(0, 2 * size)])
            room = room_at_real_costs(rule, twins.admitted, now_ms)
            assert not twins.reserve(now_ms, reserved, cost) or room >= max(1, reserved)
        # Not only this request: nothing that would pass now may be too much.
        room = room_at_real_costs(rule, twins.admitted, now_ms)
        assert twins.python.remaining(now_ms) <= max(0, room)


@each_algorithm
@seeded
@given(
    data=st.data(), timeline=keys.timelines(steps_back=True), dice=st.randoms(use_true_random=True)
)
def test_lua_settles_as_python_does_through_clock_steps_and_changes_of_rule(
    redis, lua_clock, rules, data, timeline, dice
):
    versions = data.draw(st.lists(rules, min_size=1, max_size=3))
    twins = Twins(redis, versions[0])
    for number, (at_ms, size) in enumerate(timeline):
        twins.python.rule = versions[number * len(versions) // len(timeline)]
        twins.reserve(at_ms, dice.choice([0, size]), dice.choice([0, 0, 1, 2, 5, 30, 1000]))
        if twins.in_flight and dice.random() < 0.6:
            twins.settle(at_ms, dice.choice(twins.in_flight))


@pytest.mark.parametrize(
    "rule",
    [
        LeakyBucket(Rate(7, DAY_MS), 52_000),
        LeakyBucket(Rate(1_000_000, 1), 1_000_000_000),
        TokenBucket(Rate(7, DAY_MS), 26_000_000),
        TokenBucket(Rate(1, DAY_MS), 5),
        FixedWindow(1_000_000_000, DAY_MS),
        SlidingWindow(52_000_003, DAY_MS),
    ],
    ids=repr,
)
def test_lua_is_exact_with_the_largest_debt(redis, lua_clock, rule):
    twins = Twins(redis, rule)
    # The first two come to what 10,000 requests of the highest cost would.
    for reserved, cost in [(1, 5000 * MAX_COST), (0, 5000 * MAX_COST), (1, MAX_COST), (3, 1)]:
        assert twins.reserve(0, reserved, cost)
    for at_ms, request in enumerate(twins.in_flight):
        twins.settle(at_ms, request)
    # Lua's clock is exact for 285,000 years, which the deepest debts outlast.
    wait_ms = twins.python.peek(3).wait_ms
    assert not twins.reserve(3 + min(wait_ms - 1, 1 << 52), 1, 1)
    assert wait_ms > 1 << 52 or twins.reserve(3 + wait_ms, 1, 1)


@pytest.mark.parametrize(
    "rule",
    [
        LeakyBucket(parse_rate("7r/m"), 5),
        TokenBucket(parse_rate("7r/m"), 5),
        FixedWindow(5, DAY_MS),
        SlidingWindow(5, DAY_MS),
    ],
    ids=lambda rule: rule.algorithm,
)
def test_a_value_appears_only_when_something_counts_and_lives_as_long_as_its_debt(redis, rule):
    key = LuaKey(redis)
    assert key.ask(rule, 0, cost=0, reserves=True)[0]
    key.refund(rule, 0, 1, ())
    assert not redis.client.exists(key.name)
    before_ms = redis_ms(redis)
    key.adjust(rule, 0, 50_000)
    refusal = rule.decide(key.stored(rule.state_length), before_ms, 1)
    assert not refusal.admitted
    left_ms, passed_ms = redis.client.pttl(key.name), redis_ms(redis) - before_ms
    assert abs(left_ms - (refusal.reset_ms + 1000)) <= passed_ms + 1


def test_a_deep_debt_under_a_far_slower_rule_fails_no_script(redis, lua_clock):
    key, slow = LuaKey(redis), LeakyBucket(parse_rate("0.000001r/d"), 0)
    key.adjust(LeakyBucket(Rate(1, 1), 0), START_MS, MAX_COST)
    key.refund(slow, START_MS, 1, (1000, START_MS))
    assert key.stored(2) == ((MAX_COST - 1) * 1000, START_MS)
