"""Finds how many requests a server can work on at once, by experiment.

While every slot is taken, it compares latency at two limits. Up to the server's capacity latency
stays the same, and beyond it latency grows in proportion to the limit. So the higher limit, divided
by the slowdown between the two, is the capacity. If that is not between them, the search goes on
upwards or downwards. Otherwise the limit rests a little above the capacity, and is then compared
with its half, which is a probe.

No latency is remembered beyond one comparison, so there is no baseline that could drift.
"""

from dataclasses import dataclass, field, replace
from math import ceil
from typing import NamedTuple

from dripgate.overload.measurement import Comparison, Measurement, Outcomes, compare

INITIAL_LIMIT = 20
# The factors of a step. A limit that is too high costs latency, and one too low costs answers.
UP, DOWN = 3, 1 / 2
# The resting limit over the capacity. Two machines that share a server each see a slowdown of 4/3
# in a probe, so above that their limits would grow without end.
HEADROOM = 1.2
# Slowdowns that differ by less than this factor count as the same.
TOLERANCE = 1.13
# How many times longer a rest is than the probe before it, by how many probes in a row have changed
# the limit by no more than SMALL_CHANGE. Probes cost answers, but they also undo mistakes.
RESTS, SMALL_CHANGE = (4, 10, 16), 0.1
# A probe with this relative error moves the limit halfway to its result.
HALF_TRUSTED_ERROR = 0.2
MIN_MEASUREMENT_US, MIN_ANSWERS = 200_000, 12
# The relative error at which a measurement ends. A rough one is enough to begin a search.
PRECISE, ROUGH = 0.09, 0.2
# A difference of this many standard errors is not taken for chance.
SIGNIFICANT_ERRORS = 1.5
# The limit is halved when no answer has come for this long, and for as many turnovers.
SILENCE_US, SILENCE_TURNOVERS = 5_000_000, 4
# A longer window means that the proxy was paused. The excess adds to no silence and to no rest.
MAX_WINDOW_US = 1_000_000


class Bounds(NamedTuple):
    least: int
    most: int

    def clamp(self, limit: float) -> int:
        return max(self.least, min(self.most, ceil(limit)))


@dataclass(frozen=True, slots=True)
class State:
    limit: int
    # The limit to go back to if a lower one is given up.
    fallback: int
    # What this limit will be compared with.
    earlier: Measurement | None = None
    # Whether a comparison led to this limit. It is false for a probe, and for a first rise.
    is_searching: bool = False
    # What has ended at this limit. It starts again once the earlier limit's requests are gone.
    outcomes: Outcomes = field(default_factory=Outcomes)
    is_settled: bool = False
    # For how long every slot has been taken at this limit, and for how long it is to rest.
    full_us: int = 0
    rest_us: int = 0
    # How many probes in a row have confirmed the limit, and whether the last one found room.
    confirmations: int = 0
    had_room: bool = False
    # Whether a slot has been free since this measurement began. If so, the limit does not fall.
    was_idle: bool = False
    # For how long every slot has been taken with no answer, and whether that lowered the limit.
    silent_us: int = 0
    is_stalled: bool = False
    # `Outcomes.turnover_us` of the last measurement.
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
        # The server may just be this slow.
        return restart(replace(state, turnover_us=window.turnover_us), bounds)
    if in_flight < state.limit:
        # The limit held nobody back, so the window says nothing about it.
        if state.limit < state.fallback and not state.is_stalled:
            return restart(state, bounds)
        return replace(state, was_idle=True, rest_us=0, silent_us=0)
    elapsed_us = min(window.duration_us, MAX_WINDOW_US)
    state = replace(
        state,
        outcomes=state.outcomes + window,
        full_us=state.full_us + elapsed_us,
        silent_us=0 if window.answers else state.silent_us + elapsed_us,
    )
    if _is_silent(state):
        return _after_silence(state, bounds)
    if not window.answers or not _has_turned_over(state.outcomes, state.limit):
        return state
    if not state.is_settled:
        return _settle(state, in_flight, bounds)
    if state.full_us < state.rest_us or not _is_conclusive(state):
        return state
    return _conclude(replace(state, turnover_us=state.outcomes.turnover_us), bounds)


def _is_silent(state: State) -> bool:
    rise = max(1, state.limit / state.fallback)
    return state.silent_us >= max(SILENCE_US, SILENCE_TURNOVERS * state.turnover_us * rise)


def _after_silence(state: State, bounds: Bounds) -> State:
    limit = bounds.clamp(state.limit * DOWN)
    # A pause that ends in answers says nothing about capacity, but failures do.
    fallback = limit if state.outcomes.failures else state.fallback
    return State(limit, fallback, is_stalled=True, turnover_us=state.turnover_us)


def _has_turned_over(outcomes: Outcomes, limit: int) -> bool:
    return outcomes.answers >= limit and outcomes.duration_us >= outcomes.turnover_us


def _settle(state: State, in_flight: int, bounds: Bounds) -> State:
    """The earlier limit's requests are gone. A first rise that has only done harm ends here."""
    low = state.earlier
    if low and bounds.least < low.limit < state.limit and not state.is_searching:
        found = compare(low, Measurement(state.limit, state.outcomes))
        is_slower = found.slowdown_plus(-SIGNIFICANT_ERRORS) > TOLERANCE
        if is_slower and found.throughput_gain < TOLERANCE**2 and not low.may_lack_slow_requests:
            return _try(state, low.limit * DOWN, low, bounds)
    return replace(state, outcomes=Outcomes(), is_settled=in_flight == state.limit)


def _is_conclusive(state: State) -> bool:
    outcomes = state.outcomes
    if outcomes.duration_us < MIN_MEASUREMENT_US or outcomes.answers < MIN_ANSWERS:
        return False
    if state.earlier is None:
        return outcomes.error <= (ROUGH if state.was_idle else PRECISE)
    found = compare(state.earlier, Measurement(state.limit, outcomes))
    return outcomes.error <= PRECISE or found.slowdown_plus(SIGNIFICANT_ERRORS) < found.ratio


def _conclude(state: State, bounds: Bounds) -> State:
    """Chooses the next limit, now that this one has been measured."""
    latest = Measurement(state.limit, state.outcomes)
    if state.earlier is not None:
        went_up = state.limit > state.earlier.limit
        return (_after_rise if went_up else _after_fall)(
            state, compare(state.earlier, latest), bounds
        )
    if state.limit == bounds.least or (state.was_idle and state.limit < bounds.most):
        return _try(state, state.limit * UP, latest, bounds)
    if state.was_idle:
        return _measure_again(state)
    return _try(state, state.limit * DOWN, latest, bounds)


def _after_rise(state: State, found: Comparison, bounds: Bounds) -> State:
    may_rise = state.limit < bounds.most
    if may_rise and found.slowdown < TOLERANCE:
        return _try(replace(state, had_room=False), state.limit * UP, found.high, bounds)
    if state.was_idle:
        return _measure_again(state)
    if found.low.may_lack_slow_requests:
        # The slowdown may only be those requests ending, so a probe decides.
        return State(state.limit, state.limit, turnover_us=state.turnover_us)
    # A search that would turn back has just passed the capacity.
    may_be_saturated = found.slowdown_plus(SIGNIFICANT_ERRORS) * TOLERANCE > found.ratio
    if may_be_saturated and found.low.limit > bounds.least and not state.is_searching:
        return _try(state, found.low.limit * DOWN, found.high, bounds)
    target = _limit_for(found)
    if state.had_room:
        # Another machine's requests dilute the slowdown, so each such rise would end higher.
        target = min(target, found.low.limit * HEADROOM)
    rested = _rest(state, target, bounds)
    if may_rise and found.slowdown_plus(-SIGNIFICANT_ERRORS) < TOLERANCE:
        # The slowdown may have been chance.
        return restart(rested, bounds)
    return rested


def _after_fall(state: State, found: Comparison, bounds: Bounds) -> State:
    is_saturated = found.slowdown * TOLERANCE > found.ratio
    is_near = _is_near(_limit_for(found), found.high.limit)
    if is_saturated and state.limit > bounds.least and (state.is_searching or not is_near):
        return _try(state, state.limit * DOWN, found.low, bounds)
    if state.is_searching:
        return _rest(state, _limit_for(found), bounds)
    return _after_probe(state, found, bounds)


def _after_probe(state: State, found: Comparison, bounds: Bounds) -> State:
    resting = found.high.limit
    has_room = found.slowdown < TOLERANCE and resting < bounds.most
    if has_room and state.had_room:
        return _try(state, resting * UP, found.high, bounds)
    trust = 1 / (1 + (found.error / HALF_TRUSTED_ERROR) ** 2)
    limit = resting * (min(_limit_for(found), bounds.most) / resting) ** trust
    is_confirmed = not has_room and _is_near(limit, resting)
    confirmations = min(state.confirmations + 1, len(RESTS) - 1) if is_confirmed else 0
    return replace(_rest(state, limit, bounds, confirmations), had_room=has_room)


def _is_near(target: float, limit: int) -> bool:
    return abs(target - limit) <= 1 + SMALL_CHANGE * limit


def _limit_for(found: Comparison) -> float:
    # One more slot matters to a small server, which would idle while a slot is passed on.
    return found.capacity * HEADROOM + 1


def _rest(state: State, target: float, bounds: Bounds, confirmations: int = 0) -> State:
    limit, rest_us = bounds.clamp(round(target)), state.full_us * RESTS[confirmations]
    return State(
        limit, limit, rest_us=rest_us, confirmations=confirmations, turnover_us=state.turnover_us
    )


def _measure_again(state: State) -> State:
    return replace(state, outcomes=Outcomes(), full_us=0, was_idle=False)


def _try(state: State, target: float, earlier: Measurement, bounds: Bounds) -> State:
    """Begins a measurement at another limit, to be compared with `earlier`."""
    limit = bounds.clamp(target)
    if limit == earlier.limit:
        return restart(state, bounds)
    return State(
        limit,
        fallback=earlier.limit,
        earlier=earlier,
        is_searching=state.earlier is not None,
        confirmations=state.confirmations,
        had_room=state.had_room,
        turnover_us=state.turnover_us,
    )
