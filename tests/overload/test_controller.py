"""The controller alone, on windows that a formula gives."""

from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dripgate.overload import controller
from dripgate.overload.controller import Bounds
from dripgate.overload.measurement import Latencies, Measurement, Outcomes, compare

BOUNDS = Bounds(2, 500)
WINDOW_US = 100_000
MAX_LATENCY_US = 1 << 31


def answers(count, latency_us):
    return Latencies(count, count * latency_us, count * latency_us**2)


def states_when_full(state, capacity, bounds=BOUNDS):
    """The state after each window, without end, at a server whose requests take 100 ms."""
    while True:
        latency_us = WINDOW_US * max(capacity, state.limit) // capacity
        window = Outcomes({0: answers(min(capacity, state.limit), latency_us)}, 0, WINDOW_US)
        state = controller.advance(state, window, state.limit, bounds)
        yield state


def limits_when_full(capacity, bounds=BOUNDS):
    """The limit after each window of the first minute."""
    states = states_when_full(controller.start(bounds), capacity, bounds)
    return [state.limit for state in islice(states, 600)]


def comes_to_rest(state, capacity, within_s):
    states = islice(states_when_full(state, capacity), within_s * 1_000_000 // WINDOW_US)
    return any(each.rest_us and capacity < each.limit <= 1.3 * capacity + 2 for each in states)


@pytest.mark.parametrize("capacity", [2, 4, 19, 20, 21, 59, 61, 200, 400])
def test_the_limit_mostly_rests_a_little_above_the_capacity(capacity):
    resting = [each for each in limits_when_full(capacity) if capacity < each <= 1.3 * capacity + 2]
    assert len(resting) > 400


def test_a_server_with_more_room_than_the_bound_mostly_gets_the_bound():
    assert limits_when_full(1000, Bounds(2, 100)).count(100) > 500


def test_an_hour_without_a_step_does_not_prolong_the_rest():
    states = states_when_full(controller.start(BOUNDS), 100)
    probing = next(each for each in states if each.is_settled and each.limit < each.fallback < 130)
    hour = Outcomes({0: answers(36_000 * probing.limit, WINDOW_US)}, 0, 36_000 * WINDOW_US)
    state = controller.advance(probing, hour, probing.limit, BOUNDS)
    assert comes_to_rest(state, capacity=30, within_s=60)


def test_a_pause_of_the_proxy_is_not_a_silent_server():
    state = controller.start(BOUNDS)
    pause = Outcomes(duration_us=10 * controller.SILENCE_US)
    assert controller.advance(state, pause, state.limit, BOUNDS).limit == state.limit


def test_a_change_in_the_mix_of_routes_is_no_slowdown():
    low = Outcomes({0: answers(900, 5000), 1: answers(100, 2_000_000)})
    high = Outcomes({0: answers(100, 5000), 1: answers(900, 2_000_000)})
    found = compare(Measurement(10, low), Measurement(20, high))
    assert found.slowdown == pytest.approx(1, abs=0.01)


def test_failures_are_a_slowdown():
    low, high = (Outcomes({0: answers(100, 1_000_000)}, failures) for failures in (0, 100))
    found = compare(Measurement(10, low), Measurement(20, high))
    assert found.slowdown == pytest.approx(2, abs=0.01)


def windows(longest_latency_us):
    latencies = st.builds(answers, st.integers(1, 2000), st.integers(1, longest_latency_us))
    by_route = st.dictionaries(st.integers(0, 2), latencies)
    return st.builds(Outcomes, by_route, st.integers(0, 1000), st.integers(0, 1 << 33))


def steps(longest_latency_us):
    """Windows, each with the slots taken beyond the limit at its end. Most are exactly full."""
    excess = st.sampled_from([0, 0, 0, 0, 0, 0, -1, 5])
    return st.lists(st.tuples(windows(longest_latency_us), excess), min_size=12, max_size=30)


@given(st.integers(1, 40), st.integers(0, 100), steps(MAX_LATENCY_US))
def test_no_windows_take_the_limit_out_of_its_bounds(least, more, history):
    bounds = Bounds(least, least + more)
    state = controller.start(bounds)
    for window, excess in history:
        state = controller.advance(state, window, state.limit + excess, bounds)
        assert bounds.least <= state.limit <= bounds.most


@given(steps(200_000), st.sampled_from([4, 32, 200]))
def test_no_windows_keep_the_limit_from_finding_the_capacity_later(history, capacity):
    state = controller.start(BOUNDS)
    for window, excess in history:
        state = controller.advance(state, window, state.limit + excess, BOUNDS)
    assert comes_to_rest(state, capacity, within_s=1800)


@given(windows(MAX_LATENCY_US), st.integers(0, controller.INITIAL_LIMIT - 1))
def test_a_limit_that_holds_nobody_back_stays(window, in_flight):
    state = controller.start(BOUNDS)
    assert controller.advance(state, window, in_flight, BOUNDS) == state
