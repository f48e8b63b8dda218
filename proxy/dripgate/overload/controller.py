"""Finds how many requests a server can work on at once, by experiment.

While every slot is taken, it measures latency at one limit and then at another. Below the server's
knee the two are equal, and above it latency grows in proportion to the limit. Anything in between
says where the knee is. The limit rests a little above the knee, and is compared with one a little
below it again and again. If the knee is outside the pair, a search goes after it in growing steps.

No latency is remembered beyond one comparison, so there is no baseline that could drift.
"""

from dataclasses import dataclass, field, replace
from math import log
from typing import NamedTuple

from dripgate.overload.measurement import Measurement, Outcomes, saturation

INITIAL_LIMIT = 20
# The resting limit over the knee, and the limit that it is compared with over the resting limit.
HEADROOM, PROBE_STEP = 1.2, 0.75
# How many times longer the resting limit is measured than the probe, which may cost throughput.
REST_LENGTH = 3
# A search's first step, how each grows, and the largest up and down.
FIRST_STEP, STEP_GROWTH, MAX_STEP_UP, MAX_STEP_DOWN = 2.0, 1.4, 3.0, 2.0
# At these saturations the knee is taken to be above both limits, or below both.
HAS_ROOM, IS_SATURATED = 0.25, 0.8
# The standard error that one measurement may add to a saturation.
SEARCH_ERROR, PROBE_ERROR = 0.15, 0.2
# Queued requests have similar latencies, so these vary less than their mean does over time.
HIDDEN_VARIANCE = 0.2
MAX_VARIANCE = 6.0
MIN_PROBE_US = 300_000
# An experiment is given up when slots have been free for this long, or for as many turnovers.
QUIET_US, QUIET_TURNOVERS = 2_000_000, 2
# The limit is halved when no answer has come for this long, or for as many turnovers.
SILENCE_US, SILENCE_TURNOVERS = 5_000_000, 4


class Bounds(NamedTuple):
    least: int
    most: int

    def clamp(self, limit: float) -> int:
        return max(self.least, min(self.most, round(limit)))


@dataclass(frozen=True, slots=True)
class State:
    limit: int
    # The limit to go back to if the experiment is given up.
    fallback: int
    # The ratio of the two limits that are being compared, the later over the earlier.
    step: float = FIRST_STEP
    earlier: Measurement | None = None
    # How many comparisons in a row have put the knee higher, or if negative, lower.
    streak: int = 0
    # What has ended at this limit. It starts again once the earlier limit's requests are gone.
    outcomes: Outcomes = field(default_factory=Outcomes)
    is_settled: bool = False
    turnover_us: float = 0
    # For how long slots have been free, and for how long all were taken and none was answered.
    quiet_us: int = 0
    silent_us: int = 0
    is_stalled: bool = False


def start(bounds: Bounds) -> State:
    limit = bounds.clamp(INITIAL_LIMIT)
    return State(limit, limit)


def restart(state: State, bounds: Bounds) -> State:
    """Gives up the experiment. The next one is a search, which starts upwards."""
    limit = bounds.clamp(max(state.limit, state.fallback))
    return State(limit, limit, turnover_us=state.turnover_us)


def is_waiting_for_load(state: State) -> bool:
    """If so, `advance` changes nothing while the server has a free slot."""
    is_fresh = state.step == FIRST_STEP and state.earlier is None
    return is_fresh and not (state.outcomes.duration_us or state.silent_us or state.is_stalled)


def advance(state: State, window: Outcomes, in_flight: int, bounds: Bounds) -> State:
    """The state after a window of time, at whose end `in_flight` slots were taken."""
    if state.is_stalled and window.answers:
        return restart(state, bounds)
    if in_flight < state.limit:
        return _after_quiet(state, window, bounds)
    if not window.answers and _is_silent(state):
        limit = bounds.clamp(state.limit / 2)
        # A pause that ends in answers says nothing about capacity, but failures do.
        fallback = limit if state.outcomes.failures else state.fallback
        return State(limit, fallback, turnover_us=state.turnover_us, is_stalled=True)
    silent_us = 0 if window.answers else state.silent_us + window.duration_us
    outcomes = state.outcomes + window
    state = replace(state, outcomes=outcomes, quiet_us=0, silent_us=silent_us)
    if not _has_turned_over(outcomes, state.limit):
        return state
    if not state.is_settled:
        return replace(state, outcomes=Outcomes(), is_settled=in_flight == state.limit)
    if not _is_precise(state):
        return state
    return _conclude(replace(state, turnover_us=outcomes.turnover_us), bounds)


def _after_quiet(state: State, window: Outcomes, bounds: Bounds) -> State:
    """The limit held nobody back, so the window says nothing about it."""
    if is_waiting_for_load(state):
        return state
    quiet_us = state.quiet_us + window.duration_us
    if quiet_us < max(QUIET_US, QUIET_TURNOVERS * state.turnover_us):
        return replace(state, quiet_us=quiet_us, silent_us=0 if window.answers else state.silent_us)
    return restart(state, bounds)


def _is_silent(state: State) -> bool:
    return state.silent_us >= max(SILENCE_US, SILENCE_TURNOVERS * state.turnover_us)


def _has_turned_over(outcomes: Outcomes, limit: int) -> bool:
    return outcomes.answers >= limit and outcomes.duration_us >= outcomes.turnover_us


def _is_precise(state: State) -> bool:
    outcomes = state.outcomes
    variance = min(MAX_VARIANCE, outcomes.relative_variance + HIDDEN_VARIANCE)
    if state.step != PROBE_STEP:
        return outcomes.answers >= variance / (SEARCH_ERROR * log(state.step)) ** 2
    length = REST_LENGTH if state.earlier is None and not state.streak else 1
    answers = max(state.limit, variance / (PROBE_ERROR * log(PROBE_STEP)) ** 2)
    return outcomes.answers >= length * answers and outcomes.duration_us >= length * MIN_PROBE_US


def _conclude(state: State, bounds: Bounds) -> State:
    """Chooses the next limit, now that this one has been measured."""
    latest = Measurement(state.limit, state.outcomes)
    if state.earlier is None or state.earlier.limit == latest.limit:
        return _compare_with(state, latest, state.step, bounds)
    low, high = sorted((state.earlier, latest), key=lambda each: each.limit)
    saturated = saturation(low, high)
    verdict = (saturated < HAS_ROOM) - (saturated > IS_SATURATED)
    streak = state.streak + verdict if verdict and verdict * state.streak >= 0 else 0
    knee = low.limit * (high.limit / low.limit) ** (1 - saturated)
    resting = bounds.clamp(max(knee * HEADROOM, knee + 1))
    if state.step == PROBE_STEP and resting == state.fallback:
        streak = 0
    state = replace(state, streak=streak, fallback=resting)
    if abs(streak) >= (2 if state.step == PROBE_STEP else 1):
        step = max(state.step, 1 / state.step) * STEP_GROWTH
        if streak > 0 and high.limit < bounds.most:
            return _compare_with(state, high, min(step, MAX_STEP_UP), bounds)
        if streak < 0 and low.limit > bounds.least:
            return _compare_with(state, low, 1 / min(step, MAX_STEP_DOWN), bounds)
    return State(resting, resting, PROBE_STEP, streak=streak, turnover_us=state.turnover_us)


def _compare_with(state: State, earlier: Measurement, step: float, bounds: Bounds) -> State:
    # Rounding mostly down makes every probe low enough to lower the resting limit.
    limit = bounds.clamp(earlier.limit * step - 0.24)
    if limit == earlier.limit:
        limit = bounds.clamp(earlier.limit / step)
    return replace(
        state, limit=limit, step=step, earlier=earlier, outcomes=Outcomes(), is_settled=False
    )
