"""So many in any window, estimated from two aligned ones.

The previous window counts by the share of it that is still in view. The state is
`(start_ms, current, previous)`.
"""

from math import prod
from typing import Final

from dripgate.limits.arithmetic import scale_down, scale_up
from dripgate.limits.clock_step import is_ahead
from dripgate.limits.rule import MAX_EXACT, Quota, Rule, State, Verdict
from dripgate.limits.units import describe_duration, describe_requests


class SlidingWindow(Rule):
    __slots__ = ("limit", "window_ms")

    algorithm = "sliding_window"
    state_length = 3

    def __init__(self, limit: int, window_ms: int) -> None:
        self.limit: Final = limit
        self.window_ms: Final = window_ms
        super().__init__((limit, window_ms), Quota(limit, window_ms))

    @property
    def largest_number(self) -> int:
        return prod(self.lua_numbers)

    @property
    def lua_numbers(self) -> tuple[int, ...]:
        return self.limit, self.window_ms

    def decide(self, state: State, now_ms: int, cost: int) -> Verdict:
        # A step too short to be worth one request is waited out, as one within a window is.
        if is_ahead(state[0] - self.window_ms // self.limit, now_ms):
            # As the previous window's count, it slides out of view from now on.
            state = now_ms, 0, max(0, min(state[1], self.limit) - cost)
        start_ms, current, previous = self._rotated(state, now_ms)
        used = self.owed(state, now_ms)
        charged = (start_ms, current + cost, previous)
        left_ms = start_ms + self.window_ms - now_ms
        if used + cost <= self.limit:
            return Verdict(True, 0, charged, self.limit - used - cost, left_ms + self.window_ms)

        # The request fits once enough has slid out of view: of the previous window or, if this
        # one is itself too full, of this one after it has become the previous.
        if current + cost <= self.limit:
            retry_ms = left_ms - scale_down(self.limit - current - cost, self.window_ms, previous)
        else:
            room = max(0, self.limit - cost)
            retry_ms = left_ms + self.window_ms - scale_down(room, self.window_ms, max(1, current))
        reset_ms = left_ms + self.window_ms if current else left_ms
        return Verdict(False, retry_ms, charged, max(0, self.limit - used), reset_ms)

    def surcharge(self, state: State, now_ms: int, cost: int) -> State:
        start_ms, current, previous = self.decide(state, now_ms, 0).state
        return start_ms, min(current + cost, MAX_EXACT), previous

    def next_wait_ms(self, admission: Verdict, cost: int) -> int:
        now_ms = admission.state[0] + 2 * self.window_ms - admission.reset_ms
        return self.decide(admission.state, now_ms, cost).wait_ms

    def refund(self, state: State, charged: State, cost: int) -> State:
        start_ms, current, previous = state
        if start_ms == charged[0] + self.window_ms:
            return start_ms, current, max(0, previous - cost)
        return (start_ms, max(0, current - cost), previous) if start_ms == charged[0] else state

    def share(self, nodes: int, cost: int) -> "SlidingWindow":
        return SlidingWindow(max(cost, self.limit // nodes), self.window_ms)

    def owed(self, state: State, now_ms: int) -> int:
        start_ms, current, previous = self._rotated(state, now_ms)
        in_view_ms = min(self.window_ms, start_ms + self.window_ms - now_ms)
        # Rounding up loses nothing: the sum is only ever compared with whole numbers.
        return current + scale_up(previous, in_view_ms, self.window_ms)

    def _rotated(self, state: State, now_ms: int) -> State:
        """The state as of the window that holds `now_ms`."""
        stored_start_ms, current, previous = state
        start_ms = max(now_ms, stored_start_ms) // self.window_ms * self.window_ms
        if stored_start_ms >= start_ms:
            return start_ms, current, previous
        return start_ms, 0, current if stored_start_ms >= start_ms - self.window_ms else 0

    def resized(self, size: int) -> "SlidingWindow":
        return SlidingWindow(size, self.window_ms)

    def describe(self) -> list[str]:
        window = describe_duration(self.window_ms)
        return [
            f"Admits {describe_requests(self.limit)} in a sliding {window}, even all at once.",
            "The previous window counts as if its requests had come evenly.",
        ]
