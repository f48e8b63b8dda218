"""The controller alone, on windows that a formula gives."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dripgate.overload import controller
from dripgate.overload.controller import Bounds
from dripgate.overload.measurement import Latencies, Measurement, Outcomes, compare

BOUNDS = Bounds(2, 500)
WINDOW_US = 100_000


def answers(count, latency_us):
    return Latencies(count, count * latency_us, count * latency_us**2)


def limits_when_full(capacity, bounds=BOUNDS):
    """The limit after each window of a minute, at a server whose requests take 100 ms."""
    state, limits = controller.start(bounds), []
    for _ in range(600):
        latency_us = WINDOW_US * max(capacity, state.limit) // capacity
        window = Outcomes({0: answers(min(capacity, state.limit), latency_us)}, 0, WINDOW_US)
        state = controller.advance(state, window, state.limit, bounds)
        limits.append(state.limit)
    return limits


@pytest.mark.parametrize("capacity", [2, 4, 19, 20, 21, 59, 61, 200, 400])
def test_the_limit_mostly_rests_a_little_above_the_capacity(capacity):
    resting = [each for each in limits_when_full(capacity) if capacity < each <= 1.3 * capacity + 2]
    assert len(resting) > 400


def test_a_server_with_more_room_than_the_bound_mostly_gets_the_bound():
    assert limits_when_full(1000, Bounds(2, 100)).count(100) > 500


def test_a_change_in_the_mix_of_routes_is_no_slowdown():
    low = Outcomes({0: answers(900, 5000), 1: answers(100, 2_000_000)})
    high = Outcomes({0: answers(100, 5000), 1: answers(900, 2_000_000)})
    found = compare(Measurement(10, low), Measurement(20, high))
    assert found.slowdown == pytest.approx(1, abs=0.01)


def test_failures_are_a_slowdown():
    low, high = (Outcomes({0: answers(100, 1_000_000)}, failures) for failures in (0, 100))
    found = compare(Measurement(10, low), Measurement(20, high))
    assert found.slowdown == pytest.approx(2, abs=0.01)


WINDOWS = st.builds(
    Outcomes,
    st.dictionaries(
        st.integers(0, 2), st.builds(answers, st.integers(1, 2000), st.integers(1, 1 << 31))
    ),
    st.integers(0, 1000),
    st.integers(0, 1 << 33),
)


@given(st.integers(1, 40), st.integers(0, 100), st.lists(WINDOWS, min_size=12, max_size=30))
def test_no_windows_take_the_limit_out_of_its_bounds(least, more, windows):
    bounds = Bounds(least, least + more)
    state = controller.start(bounds)
    for window in windows:
        state = controller.advance(state, window, state.limit, bounds)
        assert bounds.least <= state.limit <= bounds.most


@given(WINDOWS, st.integers(0, controller.INITIAL_LIMIT - 1))
def test_a_limit_that_holds_nobody_back_stays(window, in_flight):
    state = controller.start(BOUNDS)
    assert controller.advance(state, window, in_flight, BOUNDS) == state
