"""Reserving, settling and debt in each algorithm: timelines to follow by hand, then promises."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dripgate.config.units import parse_rate
from dripgate.limits.fixed_window import FixedWindow
from dripgate.limits.leaky_bucket import LeakyBucket
from dripgate.limits.rule import MAX_COST
from dripgate.limits.sliding_window import SlidingWindow
from dripgate.limits.token_bucket import TokenBucket
from tests.support.clock import START_MS
from tests.support.keys import HOUR_MS, Key, timed_rules, timelines

# Each admits 10 at once, and 10 in 10 s.
LEAKY, TOKENS = LeakyBucket(parse_rate("1r/s"), 9, 9), TokenBucket(parse_rate("1r/s"), 10)
FIXED, SLIDING = FixedWindow(10, 10_000), SlidingWindow(10, 10_000)
BUCKETS, WINDOWS = [LEAKY, TOKENS], [FIXED, SLIDING]
each_bucket = pytest.mark.parametrize("rule", BUCKETS, ids=lambda rule: rule.algorithm)

# A row is: the second, a request's name, its amount, and what the key then has left. A name's first
# row reserves and its second settles. Below zero, the last is the seconds until one more passes.
TIMELINES = {
    "a refund at once is whole": (
        BUCKETS + WINDOWS,
        [(0, "a", 6, 4), (0, "b", 4, 0), (0, "a", 0, 6), (0, "b", 1, 9)],
    ),
    "a reservation of 0 takes nothing until it settles": (
        BUCKETS + WINDOWS,
        [(0, "a", 0, 10), (0, "b", 0, 10), (0, "a", 0, 10), (0, "b", 3, 7)],
    ),
    "a bucket's debt drains at the rate": (BUCKETS, [(0, "a", 2, 8), (1, "a", 51, -41)]),
    "a refund does not overfill a bucket": (BUCKETS, [(0, "a", 6, 4), (4, "a", 0, 10)]),
    "a refund does not take what others were charged": (
        BUCKETS,
        [(0, "a", 6, 4), (6, "b", 7, 3), (6, "a", 0, 3)],
    ),
    "what has drained comes out of the real cost first": (
        BUCKETS,
        [(0, "a", 6, 4), (2, "b", 3, 3), (2, "a", 2, 7)],
    ),
    "what has drained beyond the real cost is not given back": (
        BUCKETS,
        [(0, "a", 6, 4), (4, "b", 3, 5), (4, "a", 2, 7)],
    ),
    "in a bucket that has stayed deep enough, a late refund is whole": (
        BUCKETS,
        [(0, "a", 6, 4), (0, "b", 3, 1), (5, "c", 2, 4), (5, "b", 0, 7)],
    ),
    "one that another refund has made shallow gives back only what is left": (
        BUCKETS,
        [(0, "a", 6, 4), (0, "b", 3, 1), (0, "a", 0, 7), (2, "c", 5, 4), (2, "b", 0, 5)],
    ),
    "a refund pays off debt": (
        BUCKETS + WINDOWS,
        [(0, "a", 8, 2), (0, "b", 1, 1), (0, "b", 7, 0), (0, "a", 1, 2)],
    ),
    "a fixed window's debt ends with it": ([FIXED], [(0, "a", 1, 9), (3, "a", 500, -7)]),
    "a sliding window's debt slides out of view": ([SLIDING], [(0, "a", 1, 9), (3, "a", 90, -16)]),
    "in a fixed window, an excess after the turn counts in the new one": (
        [FIXED],
        [(9, "a", 2, 8), (15, "a", 9, 3)],
    ),
    "in a sliding window too": ([SLIDING], [(9, "a", 2, 8), (15, "a", 9, 2)]),
    "a request that outlasts several windows is not free": (
        WINDOWS,
        [(0, "a", 2, 8), (95, "a", 9, 3)],
    ),
    "a refund after the turn gives the new fixed window nothing": (
        [FIXED],
        [(9, "a", 6, 4), (15, "b", 5, 5), (15, "a", 0, 5)],
    ),
    "a refund after the turn comes off a sliding window's previous count": (
        [SLIDING],
        [(9, "a", 6, 4), (15, "b", 5, 2), (15, "a", 2, 4)],
    ),
    "a refund after two turns finds nothing to give back": (
        [SLIDING],
        [(9, "a", 6, 4), (19, "b", 4, 5), (25, "c", 1, 7), (25, "a", 0, 7)],
    ),
}


@pytest.mark.parametrize(
    ("rule", "rows"),
    [
        pytest.param(rule, rows, id=f"{name}: {rule.algorithm}")
        for name, (rules, rows) in TIMELINES.items()
        for rule in rules
    ],
)
def test_timeline(rule, rows):
    key, open_requests = Key(rule), {}
    for second, name, amount, left in rows:
        at_ms = second * 1000
        if name in open_requests:
            key.settle(at_ms, *open_requests.pop(name), amount)
        else:
            admission = key.reserve(at_ms, amount)
            assert admission.admitted
            assert admission.remaining == key.remaining(at_ms)
            open_requests[name] = admission, amount
        assert key.remaining(at_ms) == max(0, left)
        if left < 0:
            assert key.peek(at_ms).wait_ms == -left * 1000


@pytest.mark.parametrize(
    "rule",
    [LeakyBucket(parse_rate("1r/s"), 2), TokenBucket(parse_rate("1r/s"), 1, 2000)],
    ids=lambda rule: rule.algorithm,
)
def test_a_reservation_of_0_waits_as_a_request_would_and_makes_no_other_wait(rule):
    key = Key(rule)
    assert [key.reserve(0, cost).wait_ms for cost in (0, 0, 1, 0, 0)] == [0, 0, 0, 1000, 1000]
    key.spend(0, 2, reserved=0)
    assert not key.reserve(0, 0).admitted


@pytest.mark.parametrize(
    "rule",
    [LeakyBucket(parse_rate("5r/h"), 4, 4), TokenBucket(parse_rate("5r/h"), 5)],
    ids=lambda rule: rule.algorithm,
)
def test_refunded_requests_do_not_slow_a_buckets_draining(rule):
    key = Key(rule)
    key.spend(0, 1)
    for at_ms in range(0, HOUR_MS // 5, 500):
        key.spend(at_ms, 0)
    assert [key.remaining(HOUR_MS // 5 + ms) for ms in (-1, 0)] == [4, 5]


@each_bucket
@pytest.mark.parametrize("reserved", [0, 1])
def test_a_clock_that_is_set_back_admits_one_request_and_forgives_no_debt(rule, reserved):
    key = Key(rule)
    key.spend(HOUR_MS, 100)
    key.spend(0, 1, reserved)
    assert key.peek(0).wait_ms == (91_000 if reserved else 92_000)


@each_bucket
def test_a_cost_that_settles_after_the_clock_is_set_back_counts_in_full(rule):
    key = Key(rule)
    key.settle(0, key.reserve(HOUR_MS, 4), 4, 9)
    assert key.remaining(0) == 1


real_costs = st.lists(st.integers(0, 40) | st.just(MAX_COST), min_size=40, max_size=40)


@given(timed_rules, timelines(steps_back=True), real_costs)
def test_in_debt_a_retry_passes_at_the_computed_time_and_no_earlier(rule, timeline, costs):
    key = Key(rule)
    for (at_ms, size), cost in zip(timeline, costs, strict=False):
        reserved = size - 1
        verdict = key.reserve(at_ms, reserved)
        assert 0 <= verdict.remaining <= rule.quota.size
        if verdict.admitted:
            key.settle(at_ms, verdict, reserved, cost)
            continue
        assert rule.owed(key.state, START_MS + at_ms)
        assert key.copy().reserve(at_ms + verdict.wait_ms, reserved).admitted
        assert not key.copy().reserve(at_ms + verdict.wait_ms - 1, reserved).admitted
        assert key.remaining(at_ms + verdict.reset_ms) == rule.quota.size


@given(timed_rules, timelines())
def test_an_admitted_reservation_tells_exactly_when_there_is_room_again(rule, timeline):
    key = Key(rule)
    for at_ms, cost in timeline:
        if not (verdict := key.reserve(at_ms, cost)).admitted:
            continue
        assert key.remaining(at_ms + verdict.reset_ms) == rule.quota.size
        if verdict.remaining < cost:
            wait_ms = rule.next_wait_ms(verdict, cost)
            assert key.peek(at_ms + wait_ms, cost).admitted
            assert not wait_ms or not key.peek(at_ms + wait_ms - 1, cost).admitted
