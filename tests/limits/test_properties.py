"""What each algorithm promises, on any timeline."""

from collections import Counter
from fractions import Fraction
from itertools import accumulate, combinations_with_replacement

from hypothesis import given
from hypothesis import strategies as st

from dripgate.limits.ban import RUNS, STATE_LENGTH, Ban
from dripgate.limits.bandwidth import Bandwidth
from dripgate.limits.concurrency import Concurrency
from dripgate.limits.sliding_window import SlidingWindow
from tests.support.clock import START_MS
from tests.support.keys import (
    HOUR_MS,
    MAX_AHEAD_MS,
    MAX_COST,
    Key,
    ban_left_ms,
    count_refusal,
    jittery_timelines,
    leaky_buckets,
    sizes,
    timed_rules,
    timelines,
    token_buckets,
    windows,
    windows_ms,
)


def releases(rule, timeline):
    """When each admitted request goes on, and its cost. Time is the latest that was ever seen."""
    key, released = Key(rule), []
    latest_ms = accumulate((at_ms for at_ms, _ in timeline), max)
    for (at_ms, cost), now_ms in zip(timeline, latest_ms, strict=True):
        if (verdict := key.ask(at_ms, cost)).admitted:
            released.append((now_ms + verdict.wait_ms, cost))
    return sorted(released)


def spans(released):
    for first, last in combinations_with_replacement(range(len(released)), 2):
        yield released[last][0] - released[first][0], sum(c for _, c in released[first : last + 1])


def refilled(rule, span_ms):
    return Fraction(rule.rate.count * span_ms, rule.rate.period_ms)


@given(leaky_buckets, timelines())
def test_a_leaky_bucket_releases_at_most_its_burst_plus_one_plus_the_rate(rule, timeline):
    for span_ms, released in spans(releases(rule, timeline)):
        assert released <= rule.burst + 1 + refilled(rule, span_ms)


@given(token_buckets, timelines())
def test_a_token_bucket_releases_at_most_its_capacity_plus_the_rate(rule, timeline):
    # A wait is rounded up to a whole millisecond, which may bring two releases that much closer.
    rounding_ms = 1 if rule.max_wait_ms else 0
    for span_ms, released in spans(releases(rule, timeline)):
        assert released <= rule.capacity + refilled(rule, span_ms + rounding_ms)


@given(windows, timelines())
def test_a_window_admits_at_most_its_limit(rule, timeline):
    by_window = Counter()
    for at_ms, cost in releases(rule, timeline):
        by_window[(START_MS + at_ms) // rule.window_ms] += cost
    assert max(by_window.values()) <= rule.limit


@given(sizes, windows_ms, timelines())
def test_a_sliding_window_is_its_formula_in_exact_fractions(limit, window_ms, timeline):
    key, by_window = Key(SlidingWindow(limit, window_ms)), Counter()
    for at_ms, cost in timeline:
        window, elapsed_ms = divmod(START_MS + at_ms, window_ms)
        in_view = by_window[window - 1] * Fraction(window_ms - elapsed_ms, window_ms)
        fits = in_view + by_window[window] + cost <= limit
        assert key.ask(at_ms, cost).admitted == fits
        by_window[window] += cost * fits


@given(sizes, st.lists(st.integers(0, MAX_COST), max_size=80))
def test_concurrency_admits_exactly_while_there_is_room(limit, steps):
    key, in_flight = Key(Concurrency(limit)), []
    for cost in steps:
        if cost:
            fits = sum(in_flight) + cost <= limit
            assert key.ask(0, cost).admitted == fits
            in_flight += [cost] * fits
        elif in_flight:
            key.state = key.rule.refund(key.state, (), in_flight.pop(0))


@given(st.integers(1, 5000), st.integers(0, 20), jittery_timelines())
def test_bandwidth_releases_at_most_its_burst_and_a_piece_plus_the_rate(rate, burst, timeline):
    for span_ms, released in spans(releases(Bandwidth(rate, burst), timeline)):
        assert released <= burst + MAX_COST + Fraction(rate * (span_ms + 1), 1000)


@given(timed_rules, timelines())
def test_with_no_room_left_the_next_admission_is_told_exactly(rule, timeline):
    key = Key(rule)
    for at_ms, cost in timeline:
        if (verdict := key.ask(at_ms, cost)).admitted and verdict.remaining < cost:
            wait_ms = rule.next_wait_ms(verdict, cost)
            assert key.peek(at_ms + wait_ms, cost).admitted
            assert not wait_ms or not key.peek(at_ms + wait_ms - 1, cost).admitted


@given(timed_rules, timelines(steps_back=True))
def test_a_retry_passes_at_the_computed_time_and_not_a_millisecond_earlier(rule, timeline):
    key = Key(rule)
    for at_ms, cost in timeline:
        if not (verdict := key.ask(at_ms, cost)).admitted:
            assert verdict.wait_ms > 0
            assert key.peek(at_ms + verdict.wait_ms, cost).admitted
            assert not key.peek(at_ms + verdict.wait_ms - 1, cost).admitted


@given(timed_rules, timelines())
def test_the_advertised_remainder_can_be_sent_and_the_quota_returns_on_time(rule, timeline):
    key = Key(rule)
    for at_ms, cost in timeline:
        verdict = key.ask(at_ms, cost)
        sendable = key.copy().admitted(verdict.remaining + 1, at_ms)
        may_wait_for_more = getattr(rule, "max_wait_ms", 0) > 0
        assert sendable >= verdict.remaining if may_wait_for_more else sendable == verdict.remaining
        assert key.remaining(at_ms + verdict.reset_ms) == rule.quota.size


@given(timed_rules, jittery_timelines(), st.integers(1, MAX_AHEAD_MS))
def test_a_clock_that_steps_back_a_little_gives_nothing_away(rule, timeline, step_ms):
    key = Key(rule)
    for at_ms, cost in timeline:
        key.ask(at_ms, cost)
    latest_ms = max(at_ms for at_ms, _ in timeline)
    honest = key.copy().exhaust(latest_ms)
    assert key.exhaust(latest_ms - step_ms) + key.exhaust(latest_ms) <= honest


steps_ms = st.integers(-HOUR_MS, HOUR_MS) | st.integers(-5000, 5000)


@given(leaky_buckets | token_buckets, timelines(), steps_ms)
def test_a_step_of_the_clock_gives_a_bucket_one_burst_at_most(rule, timeline, step_ms):
    key = Key(rule)
    for at_ms, cost in timeline:
        key.ask(at_ms, cost)
    steady, now_ms = key.copy(), timeline[-1][0]
    extra = 0
    for at_ms in range(now_ms, now_ms + 3000, 500):
        extra += key.exhaust(at_ms + step_ms) - steady.exhaust(at_ms)
        # Forward, it is a whole bucket. Back, it is the one request that finds the step.
        assert extra <= (Key(rule).exhaust(0) if step_ms > 0 else 1)


@given(timed_rules, timelines(), st.integers(1, HOUR_MS), st.integers(1, MAX_COST))
def test_after_the_clock_is_set_back_no_wait_grows_with_the_step(rule, timeline, step_ms, cost):
    key = Key(rule)
    for step in timeline:
        key.ask(*step)
    now_ms = timeline[-1][0] - step_ms
    key.exhaust(now_ms)
    window_ms = rule.quota.window_ms
    longest_ms = 2 * window_ms + window_ms // rule.quota.size + MAX_AHEAD_MS
    assert key.peek(now_ms, cost).wait_ms <= longest_ms


def fields(verdict):
    return verdict.admitted, verdict.wait_ms, verdict.state, verdict.remaining, verdict.reset_ms


@given(timed_rules, timelines())
def test_a_key_that_owes_nothing_decides_like_one_never_seen(rule, timeline):
    key = Key(rule)
    for at_ms, cost in timeline:
        if not rule.owed(key.state, START_MS + at_ms):
            assert fields(key.peek(at_ms, cost)) == fields(Key(rule).peek(at_ms, cost))
        key.ask(at_ms, cost)


@given(timed_rules, timelines(), st.integers(0, 14), st.integers(0, 10))
def test_a_refund_is_whole_at_once_and_never_admits_extra_later(rule, timeline, which, later):
    refunded, never_charged = Key(rule), Key(rule)
    for at_ms, cost in timeline[:which]:
        refunded.ask(at_ms, cost)
        never_charged.ask(at_ms, cost)
    at_ms, refund_cost = timeline[which]
    if not (charge := refunded.ask(at_ms, refund_cost)).admitted:
        return
    others = timeline[which + 1 : which + 1 + later]
    for at_ms, cost in others:
        if refunded.ask(at_ms, cost).admitted:
            assert never_charged.ask(at_ms, cost).admitted
    refunded.state = rule.refund(refunded.state, charge.state, refund_cost)
    owed, fair = (rule.owed(key.state, START_MS + at_ms) for key in (refunded, never_charged))
    assert owed >= fair if others else owed == fair


@given(st.integers(1, 40), st.lists(st.integers(0, 120), max_size=150))
def test_a_ban_is_never_early_and_at_most_one_run_late(after, gaps_ms):
    ban, state, refusals_ms = Ban(after, 1000, 1), (0,) * STATE_LENGTH, []
    for now_ms in accumulate(gaps_ms, initial=START_MS):
        refusals_ms = [at_ms for at_ms in [*refusals_ms, now_ms] if now_ms - at_ms < 1000]
        state = count_refusal(ban, state, now_ms)
        assert len(state) == STATE_LENGTH
        if ban_left_ms(state, now_ms):
            assert len(refusals_ms) >= after
            return
        assert len(refusals_ms) < after + (0 if after <= RUNS + 1 else ban.run_length)
