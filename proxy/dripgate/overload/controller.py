"""Finds how many requests a server can work on at once, by experiment.

While every slot is taken, it measures latency at two limits, one twice the other. Up to the
server's capacity latency stays the same, and beyond it latency grows in proportion to the limit.
So the higher limit, divided by the slowdown between the two, is the capacity. If that is not
between them, the limit doubles or halves again. Otherwise it rests a little above the capacity,
and is then compared with its half.

No latency is remembered beyond one comparison, so there is no baseline that could drift.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dripgate.overload.measurement import Measurement, Outcomes, slowdown

INITIAL_LIMIT = 20
# The resting limit over the capacity. One more slot is added, which matters to a small server.
HEADROOM = 1.2
# Below the first slowdown the capacity is above both limits, and above the second, below both.
HAS_ROOM, IS_SATURATED = 1.12, 1.75
# How many times longer a rest is than the measurement before it, which may have cost throughput.
# It is short if the limit has changed by more than this factor, so that a mistake is soon undone.
LONG_REST, SHORT_REST, SMALL_CHANGE = 14, 4, 1.25
# A measurement lasts at least this long, and until its mean latency has this relative error.
MIN_MEASUREMENT_US, STANDARD_ERROR = 200_000, 0.09
# Queued requests have similar latencies, so these vary less than their mean does over time.
MIN_VARIANCE, MAX_VARIANCE = 0.25, 6.0
# The limit is halved when no answer has come for this long, and for as many turnovers.
SILENCE_US, SILENCE_TURNOVERS = 5_000_000, 4


class Bounds(NamedTuple):
    least: int
    most: int

    def clamp(self, limit: float) -> int:
        return max(self.least, min(self.most, round(limit)))


@dataclass(frozen=True, slots=True)
class State:
    limit: int
    # The limit to go back to if a lower one is given up.
    fallback: int
    # What this limit will be compared with, and whether that was itself the end of a comparison.
    earlier: Measurement | None = None
    is_searching: bool = False
    # What has ended at this limit. It starts again once the earlier limit's requests are gone.
    outcomes: Outcomes = field(default_factory=Outcomes)
    is_settled: bool = False
    # For how long every slot has been taken at this limit, and for how long it is to rest.
    full_us: int = 0
    rest_us: int = 0
    # Whether a slot has been free since this measurement began. If so, the limit does not fall.
    was_idle: bool = False
    # For how long every slot has been taken with no answer, and whether that lowered the limit.
    silent_us: int = 0
    is_stalled: bool = False
    # As it was last measured.
    turnover_us: float = 0


def start(bounds: Bounds, limit: int = INITIAL_LIMIT) -> State:
    limit = bounds.clamp(limit)
    return State(limit, limit, was_idle=True)


def restart(state: State, bounds: Bounds) -> State:
    """Gives up the experiment. The next one goes upwards."""
    return replace(start(bounds, max(state.limit, state.fallback)), turnover_us=state.turnover_us)


def is_waiting_for_load(state: State) -> bool:
    """If so, `advance` changes nothing while the server has a free slot."""
    return state.was_idle and not (state.rest_us or state.silent_us or state.is_stalled)


def advance(state: State, window: Outcomes, in_flight: int, bounds: Bounds) -> State:
    """The state after a window of time, at whose end `in_flight` slots were taken."""
    if state.is_stalled and window.answers:
        return restart(state, bounds)
    if in_flight < state.limit:
        # The limit held nobody back, so the window says nothing about it.
        if state.limit < state.fallback and not state.is_stalled:
            return restart(state, bounds)
        return replace(state, was_idle=True, rest_us=0, silent_us=0)
    state = replace(
        state,
        outcomes=state.outcomes + window,
        full_us=state.full_us + window.duration_us,
        silent_us=0 if window.answers else state.silent_us + window.duration_us,
    )
    if state.silent_us >= max(SILENCE_US, SILENCE_TURNOVERS * state.turnover_us):
        return _after_silence(state, bounds)
    if not window.answers or not _has_turned_over(state.outcomes, state.limit):
        return state
    if not state.is_settled:
        return replace(state, outcomes=Outcomes(), is_settled=in_flight == state.limit)
    if state.full_us < state.rest_us or not _is_precise(state.outcomes):
        return state
    return _conclude(replace(state, turnover_us=state.outcomes.turnover_us), bounds)


def _after_silence(state: State, bounds: Bounds) -> State:
    limit = bounds.clamp(state.limit / 2)
    # A pause that ends in answers says nothing about capacity, but failures do.
    fallback = limit if state.outcomes.failures else state.fallback
    return State(limit, fallback, is_stalled=True, turnover_us=state.turnover_us)


def _has_turned_over(outcomes: Outcomes, limit: int) -> bool:
    return outcomes.answers >= limit and outcomes.duration_us >= outcomes.turnover_us


def _is_precise(outcomes: Outcomes) -> bool:
    variance = max(MIN_VARIANCE, min(MAX_VARIANCE, outcomes.relative_variance))
    has_enough = outcomes.answers >= variance / STANDARD_ERROR**2
    return has_enough and outcomes.duration_us >= MIN_MEASUREMENT_US


def _conclude(state: State, bounds: Bounds) -> State:
    """Chooses the next limit, now that this one has been measured."""
    latest = Measurement(state.limit, state.outcomes)
    if state.earlier is None:
        goes_up = state.limit == bounds.least or (state.was_idle and state.limit < bounds.most)
        if not goes_up and state.was_idle:
            return _measure_again(state)
        return _compare_with(state, latest, 2 if goes_up else 1 / 2, bounds)
    went_up = state.limit > state.earlier.limit
    low, high = (state.earlier, latest) if went_up else (latest, state.earlier)
    slower = slowdown(low, high)
    # A search that would turn back has just passed the capacity.
    if slower < HAS_ROOM and high.limit < bounds.most and (went_up or not state.is_searching):
        return _compare_with(state, high, 2, bounds)
    if state.was_idle:
        return _measure_again(state)
    if slower > IS_SATURATED and low.limit > bounds.least and not (went_up and state.is_searching):
        return _compare_with(state, low, 1 / 2, bounds)
    capacity = max(low.limit, high.limit / slower)
    limit = bounds.clamp(capacity * HEADROOM + 1)
    is_confirmed = 1 / SMALL_CHANGE <= limit / state.fallback <= SMALL_CHANGE
    rest_us = state.full_us * (LONG_REST if is_confirmed else SHORT_REST)
    return State(limit, limit, rest_us=rest_us, turnover_us=state.turnover_us)


def _measure_again(state: State) -> State:
    return replace(state, outcomes=Outcomes(), full_us=0, was_idle=False)


def _compare_with(state: State, earlier: Measurement, factor: float, bounds: Bounds) -> State:
    limit = bounds.clamp(earlier.limit * factor)
    if limit == earlier.limit:
        return restart(state, bounds)
    is_searching = state.earlier is not None
    return State(limit, earlier.limit, earlier, is_searching, turnover_us=state.turnover_us)
