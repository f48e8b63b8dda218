"""Each algorithm on a timeline that can be followed by hand."""

import pytest

from dripgate.config.units import parse_rate
from dripgate.limits.ban import STATE_LENGTH, Ban
from dripgate.limits.bandwidth import Bandwidth
from dripgate.limits.fixed_window import FixedWindow
from dripgate.limits.leaky_bucket import LeakyBucket
from dripgate.limits.sliding_window import SlidingWindow
from dripgate.limits.token_bucket import TokenBucket
from tests.support.clock import START_MS
from tests.support.keys import Key, ban_left_ms, count_refusal
from tests.support.vectors import GO_CASES

SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000


@pytest.mark.parametrize(
    ("rule", "admitted"),
    [
        (FixedWindow(100, MINUTE), 200),
        (TokenBucket(parse_rate("100r/m"), 100), 103),
        (SlidingWindow(100, MINUTE), 101),
    ],
)
def test_100_a_minute_across_the_turn_of_a_minute(rule, admitted):
    key = Key(rule)
    assert key.admitted(100, 11 * HOUR + 59 * SECOND) == 100
    assert 100 + key.admitted(100, 11 * HOUR + 61 * SECOND) == admitted


def test_a_token_bucket_refills_up_to_its_capacity():
    key = Key(TokenBucket(parse_rate("2r/s"), 5))
    assert key.admitted(3, 0) == 3
    assert [key.remaining(at_ms) for at_ms in (0, SECOND, 2 * SECOND, DAY)] == [2, 4, 5, 5]


def test_a_token_bucket_passes_the_burst_that_a_leaky_bucket_spreads():
    tokens = Key(TokenBucket(parse_rate("10r/s"), 50))
    assert (tokens.admitted(60, 0), tokens.admitted(60, 10 * SECOND)) == (50, 50)
    leaky = Key(LeakyBucket(parse_rate("10r/s"), burst=49))
    assert [leaky.ask(0).wait_ms for _ in range(50)] == list(range(0, 4901, 100))
    assert not leaky.ask(0).admitted


def test_polling_a_token_bucket_loses_no_fraction_over_a_day():
    key = Key(TokenBucket(parse_rate("7r/m"), 2))
    polls_ms = [*range(0, DAY, 331), DAY]
    assert sum(key.ask(at_ms).admitted for at_ms in polls_ms) == 2 + 7 * 24 * 60


def test_a_change_of_rate_keeps_the_tokens_that_are_spent():
    key = Key(TokenBucket(parse_rate("5r/h"), 5))
    assert key.admitted(9, 0) == 5
    key.rule = TokenBucket(parse_rate("7r/h"), 7)
    assert key.admitted(9, 0) == 2


def test_a_days_window_turns_at_midnight_utc():
    key = Key(FixedWindow(1, DAY))
    assert key.ask(DAY - HOUR).reset_ms == HOUR
    assert [key.ask(at_ms).admitted for at_ms in (DAY - 1, DAY)] == [False, True]


def test_a_costly_request_does_not_wait_for_itself_but_the_next_one_does():
    key = Key(LeakyBucket(parse_rate("1r/s"), burst=5))
    assert [key.ask(0, cost).wait_ms for cost in (4, 2)] == [0, 4000]
    assert not key.ask(0).admitted


def test_bandwidth_lets_the_burst_through_and_paces_the_rest():
    key = Key(Bandwidth(bytes_per_s=1000, burst_bytes=500))
    assert [key.ask(0, 250).wait_ms for _ in range(5)] == [0, 0, 0, 250, 500]


@pytest.mark.parametrize("step_ms", [-DAY, -HOUR - 17 * SECOND, -5 * SECOND, 5 * SECOND, DAY])
@pytest.mark.parametrize(
    "rule",
    [
        LeakyBucket(parse_rate("10r/m")),
        LeakyBucket(parse_rate("10r/m"), burst=5),
        TokenBucket(parse_rate("10r/m"), 1, max_wait_ms=MINUTE),
        FixedWindow(10, MINUTE),
        SlidingWindow(10, MINUTE),
        Bandwidth(bytes_per_s=1),
    ],
    ids=repr,
)
def test_a_client_at_half_its_rate_never_notices_a_step_of_the_clock(rule, step_ms):
    for steps_at_ms in range(2 * MINUTE, 3 * MINUTE, 12 * SECOND):
        key = Key(rule)
        for at_ms in range(0, 6 * MINUTE, 12 * SECOND):
            verdict = key.ask(at_ms + step_ms * (at_ms > steps_at_ms))
            assert (verdict.admitted, verdict.wait_ms) == (True, 0)


@pytest.mark.parametrize(
    ("rule", "admitted"),
    [
        (LeakyBucket(parse_rate("10r/m"), burst=9), [10, 10, 1, 10]),
        (TokenBucket(parse_rate("10r/m"), 10), [10, 10, 1, 10]),
        (FixedWindow(10, MINUTE), [10, 10, 1, 10]),
        (SlidingWindow(10, MINUTE), [10, 10, 1, 9]),
    ],
)
def test_an_offender_stays_limited_when_a_fast_clock_is_corrected(rule, admitted):
    key = Key(rule)
    assert [key.exhaust(at_ms) for at_ms in (0, HOUR, 0, MINUTE)] == admitted


def test_a_clock_that_is_set_back_brings_no_ban_early_and_restarts_one_in_force():
    ban, state = Ban(2, MINUTE, 5 * MINUTE), (0,) * STATE_LENGTH
    for now_ms in (START_MS + HOUR, START_MS):
        state = count_refusal(ban, state, now_ms)
        assert not ban_left_ms(state, START_MS)
    state = count_refusal(ban, state, START_MS)
    assert ban.shortened(state, START_MS - SECOND) is None
    assert ban_left_ms(ban.shortened(state, START_MS - HOUR), START_MS - HOUR) == 5 * MINUTE


def test_decisions_match_gos_rate_limiter():
    compared = 0
    for case in GO_CASES:
        key = Key(TokenBucket(parse_rate(case["rate"]), case["capacity"], case["max_wait_ms"]))
        for at_ms, cost, status, delay_ms in case["requests"]:
            verdict = key.ask(at_ms, cost)
            assert verdict.admitted == (status != "REJECTED")
            assert (verdict.wait_ms if verdict.admitted else 0) == delay_ms
            compared += 1
    assert compared == 3000


@pytest.mark.parametrize(
    ("refusals_s", "banned_until_s"),
    [
        ([0, 30, 59], 3659),
        ([0, 30, 60], None),
        ([0, 59, 61, 62], 3662),
        ([0, 1, 2, 3, 3601], 3602),
        ([0, 1, 2, 3602, 3603], None),
    ],
)
def test_three_refusals_within_any_minute_bring_a_ban(refusals_s, banned_until_s):
    ban, state = Ban(3, MINUTE, HOUR), (0,) * STATE_LENGTH
    for at_s in refusals_s:
        state = count_refusal(ban, state, START_MS + at_s * SECOND)
    expected_s = banned_until_s - refusals_s[-1] if banned_until_s else 0
    assert ban_left_ms(state, START_MS + refusals_s[-1] * SECOND) == expected_s * SECOND
