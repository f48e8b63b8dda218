"""So many in each window. Windows are aligned to the Unix epoch, so a day ends at 00:00 UTC.

The state is `(start_ms, count)`.
"""

from typing import Final

from dripgate.limits.clock_step import is_ahead
from dripgate.limits.rule import MAX_EXACT, Period, Quota, Rule, State, Verdict
from dripgate.limits.units import UNIT_MS, describe_duration, describe_requests


class FixedWindow(Rule):
    __slots__ = ("limit", "window_ms")

    algorithm = "fixed_window"
    state_length = 2

    def __init__(self, limit: int, window_ms: int) -> None:
        self.limit: Final = limit
        self.window_ms: Final = window_ms
        super().__init__((limit, window_ms), Quota(limit, window_ms))

    @property
    def largest_number(self) -> int:
        return 2 * self.limit

    @property
    def lua_numbers(self) -> tuple[int, ...]:
        return self.limit, self.window_ms

    def decide(self, state: State, now_ms: int, cost: int) -> Verdict:
        # A step too short to be worth one request is waited out, as one within a window is.
        if is_ahead(state[0] - self.window_ms // self.limit, now_ms):
            state = now_ms, max(0, min(state[1], self.limit) - cost)
        start_ms = max(now_ms, state[0]) // self.window_ms * self.window_ms
        count = self.owed(state, now_ms)
        charged = (start_ms, count + cost)
        reset_ms = start_ms + self.window_ms - now_ms
        if count + cost > self.limit:
            return Verdict(False, reset_ms, charged, max(0, self.limit - count), reset_ms)
        return Verdict(True, 0, charged, self.limit - count - cost, reset_ms)

    def surcharge(self, state: State, now_ms: int, cost: int) -> State:
        start_ms, count = self.decide(state, now_ms, 0).state
        return start_ms, min(count + cost, MAX_EXACT)

    def refund(self, state: State, charged: State, cost: int) -> State:
        start_ms, count = state
        return (start_ms, max(0, count - cost)) if start_ms == charged[0] else state

    def share(self, nodes: int, cost: int) -> "FixedWindow":
        return FixedWindow(max(cost, self.limit // nodes), self.window_ms)

    def owed(self, state: State, now_ms: int) -> int:
        start_ms, count = state
        return count if start_ms >= now_ms - now_ms % self.window_ms else 0

    def period_of(self, state: State, now_ms: int) -> Period:
        return state[0], state[0] + self.window_ms, state[0] + 2 * self.window_ms

    def resized(self, size: int) -> "FixedWindow":
        return FixedWindow(size, self.window_ms)

    def describe(self) -> list[str]:
        origin = "00:00 UTC" if UNIT_MS["d"] % self.window_ms == 0 else "the Unix epoch"
        return [
            f"Admits {describe_requests(self.limit)} in each window of "
            f"{describe_duration(self.window_ms)}, counted from {origin}.",
            f"Up to {2 * self.limit} can pass in a moment, as one window turns into the next.",
        ]
