"""Pacing for response bodies: a leaky bucket of bytes that never overflows.

The cost is the size of a piece of a body, and the wait is how long to hold it. A piece waits for
those before it and not for itself, so a timer that fires late costs no throughput. The state is
`(level_millibytes, last_ms)`; a byte a second drains one millibyte a millisecond.
"""

from typing import Final

from dripgate.limits.arithmetic import ceil_div, scale_down
from dripgate.limits.clock_step import is_ahead
from dripgate.limits.rule import Amounts, Lifetime, Rule, State, Verdict
from dripgate.limits.units import format_size

MILLI = 1000
PIECES_PER_S = 20
MAX_PIECE_BYTES = 256 * 1024


class Bandwidth(Rule):
    __slots__ = ("burst_bytes", "bytes_per_s")

    algorithm = "bandwidth"
    state_length = 2

    def __init__(self, bytes_per_s: int, burst_bytes: int = 0) -> None:
        self.bytes_per_s: Final = bytes_per_s
        self.burst_bytes: Final = burst_bytes
        super().__init__((bytes_per_s, burst_bytes), None, Lifetime.METERED)

    @property
    def most_at_once(self) -> int:
        return self.burst_bytes

    @property
    def owed_per_cost(self) -> int:
        return MILLI

    @property
    def largest_number(self) -> int:
        return self.burst_bytes * MILLI

    @property
    def piece_bytes(self) -> int:
        # Small enough that a body flows evenly and connections take turns.
        return max(1, min(self.bytes_per_s // PIECES_PER_S, MAX_PIECE_BYTES))

    def decide(self, state: State, now_ms: int, cost: int) -> Verdict:
        if is_ahead(state[1], now_ms):
            state = max(0, state[0] - cost * MILLI), now_ms
        ahead_millibytes = self.owed(state, now_ms)
        level_millibytes = ahead_millibytes + cost * MILLI
        queued_millibytes = max(0, ahead_millibytes - self.burst_bytes * MILLI)
        wait_ms = ceil_div(queued_millibytes, self.bytes_per_s) if cost else 0
        remaining = max(0, self.burst_bytes - ceil_div(level_millibytes, MILLI))
        reset_ms = ceil_div(level_millibytes, self.bytes_per_s)
        return Verdict(
            True, wait_ms, (level_millibytes, max(now_ms, state[1])), remaining, reset_ms
        )

    def drained(self, state: State, now_ms: int) -> State:
        return self.surcharge(state, now_ms, 0)

    def refund(self, state: State, charged: State, cost: int) -> State:
        # Only a piece that is still waiting is given back, so none of it has drained.
        return max(0, state[0] - cost * MILLI), state[1]

    def owed(self, state: State, now_ms: int) -> int:
        level_millibytes, last_ms = state
        return max(0, level_millibytes - scale_down(max(0, now_ms - last_ms), self.bytes_per_s, 1))

    def with_amounts(self, amounts: Amounts) -> "Bandwidth":
        return Bandwidth(**amounts)

    def describe(self) -> list[str]:
        burst = format_size(self.burst_bytes)
        start = f", after a first {burst} at full speed" if self.burst_bytes else ""
        return [
            f"Paces response bodies to {format_size(self.bytes_per_s)}/s in all{start}.",
            "It refuses nothing.",
        ]
