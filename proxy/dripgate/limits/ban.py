"""Bans: a key that a zone refuses `after` times within a span is refused outright for a while.

The whole rule is here. `stores/redis/lua/ban.lua` is its twin, and stores only keep the state.

The state is `(until_ms, count, *starts_ms)`. To keep it small, refusals are remembered in at most
`RUNS` runs of equal length, each by the time of its first. That is exact while `after` is at most
`RUNS + 1`. Beyond it a ban never comes early, and may come up to one run late.
"""

from dataclasses import dataclass
from typing import Any

from dripgate.limits.arithmetic import ceil_div
from dripgate.limits.clock_step import is_ahead
from dripgate.limits.rule import Ranking, State, Verdict
from dripgate.limits.units import describe_duration

RUNS = 8
STATE_LENGTH = 2 + RUNS
# A ban owes at least this much, which nothing else can.
BAN_DEBT = 1 << 62


@dataclass(frozen=True)
class Ban(Ranking):
    after: int
    within_ms: int
    for_ms: int
    # The key is an address, which is then refused on every route. Stores take no notice of this.
    everywhere: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Ban, (self.after, self.within_ms, self.for_ms, self.everywhere)

    def count(self, state: State, verdict: Verdict, is_trial: bool, now_ms: int) -> State | None:
        """The state with this request counted, or None if it does not count towards a ban.

        Only a real refusal counts, and none during a ban, so retrying does not extend it.
        `is_trial` is for a dry run, and for a request that will wait and try again.
        """
        if verdict.admitted or is_trial or banned_until_ms(state) > now_ms:
            return None
        count, starts_ms = self._still_counted(state, now_ms)
        if count + 1 >= self.after:
            return self._beginning_at(now_ms)
        if count >= len(starts_ms) * self.run_length and len(starts_ms) < RUNS:
            starts_ms.append(max([now_ms, *starts_ms]))
        return (0, count + 1, *starts_ms) + (0,) * (RUNS - len(starts_ms))

    def shortened(self, state: State, now_ms: int) -> State | None:
        """The state to store if its ban has over `for_ms` to run, as after a clock is set back."""
        if is_ahead(banned_until_ms(state) - self.for_ms, now_ms):
            return self._beginning_at(now_ms)
        return None

    def owed(self, state: State, now_ms: int) -> int:
        """Ranks keys for eviction. Any ban outranks any count."""
        if banned_until_ms(state) > now_ms:
            return BAN_DEBT + banned_until_ms(state) - now_ms
        return self._still_counted(state, now_ms)[0]

    def describe(self) -> str:
        span, length = describe_duration(self.within_ms), describe_duration(self.for_ms)
        when = "once" if self.after == 1 else f"{self.after} times within {span}"
        if self.everywhere:
            return f"An address that is refused {when} is banned on every route for {length}."
        return f"A key that is refused {when} is banned for {length}."

    @property
    def lua_numbers(self) -> tuple[int, int, int]:
        return self.after, self.within_ms, self.for_ms

    @property
    def run_length(self) -> int:
        return max(1, ceil_div(self.after - 1, RUNS))

    def _beginning_at(self, now_ms: int) -> State:
        return (now_ms + self.for_ms, 0) + (0,) * RUNS

    def _still_counted(self, state: State, now_ms: int) -> tuple[int, list[int]]:
        runs_ms = [start_ms for start_ms in state[2:STATE_LENGTH] if start_ms]
        starts_ms = [
            start_ms
            for start_ms in runs_ms
            if now_ms - start_ms < self.within_ms and not is_ahead(start_ms, now_ms)
        ]
        forgotten = (len(runs_ms) - len(starts_ms)) * self.run_length
        return (max(len(starts_ms), state[1] - forgotten) if starts_ms else 0), starts_ms


def banned_until_ms(state: State) -> int:
    return state[0]


def enforce_ban(verdict: Verdict, until_ms: int, now_ms: int) -> Verdict | None:
    """The refusal that replaces the zone's own verdict, or None if the key is not banned.

    A retry must outlast both the ban and the wait that the zone's rule asks for.
    """
    if until_ms <= now_ms:
        return None
    retry_ms = until_ms - now_ms if verdict.admitted else max(until_ms - now_ms, verdict.wait_ms)
    return Verdict(False, retry_ms, verdict.state, 0, max(retry_ms, verdict.reset_ms))
