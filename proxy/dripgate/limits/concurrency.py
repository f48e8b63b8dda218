"""So many requests in flight: nginx's `limit_conn`. The state is `(held,)`.

Time gives nothing back. A request's slots return when it ends, as a refund. Nor can the rule
say when that will be, so it only carries `max_wait_ms`, for `engine/slot_wait.py`.
"""

from typing import Final

from dripgate.limits.rule import (
    Amounts,
    Lifetime,
    Quota,
    Rule,
    State,
    Verdict,
    warnings_on_max_wait,
)
from dripgate.limits.units import describe_duration, describe_requests

# Nobody knows when a slot will be free, so this is only advice.
RETRY_MS = 1000


class Concurrency(Rule):
    __slots__ = ("limit", "max_wait_ms")

    algorithm = "concurrency"
    state_length = 1

    def __init__(self, limit: int, max_wait_ms: int = 0) -> None:
        self.limit: Final = limit
        self.max_wait_ms: Final = max_wait_ms
        super().__init__((limit, max_wait_ms), Quota(limit, None), Lifetime.HELD)

    @property
    def largest_number(self) -> int:
        return 2 * self.limit

    @property
    def lua_numbers(self) -> tuple[int, ...]:
        return (self.limit,)

    @property
    def longest_wait_ms(self) -> int:
        return self.max_wait_ms

    def decide(self, state: State, now_ms: int, cost: int) -> Verdict:
        (held,) = state
        if held + cost > self.limit:
            return Verdict(False, RETRY_MS, (held + cost,), max(0, self.limit - held), 0)
        return Verdict(True, 0, (held + cost,), self.limit - held - cost, 0)

    def refund(self, state: State, charged: State, cost: int) -> State:
        return (max(0, state[0] - cost),)

    def share(self, nodes: int, cost: int) -> "Concurrency":
        return Concurrency(max(cost, self.limit // nodes), self.max_wait_ms)

    def owed(self, state: State, now_ms: int) -> int:
        return state[0]

    def with_amounts(self, amounts: Amounts) -> "Concurrency":
        return Concurrency(amounts["limit"], amounts["max_wait_ms"])

    def resized(self, size: int) -> "Concurrency":
        return Concurrency(size, self.max_wait_ms)

    def describe(self) -> list[str]:
        requests = describe_requests(self.limit)
        found = [f"Admits {requests} in flight at a time, each until its last byte."]
        if self.max_wait_ms:
            longest = describe_duration(self.max_wait_ms)
            found.append(f"A request may wait up to {longest} for a slot.")
        return found

    def warnings(self) -> list[str]:
        return warnings_on_max_wait(self.max_wait_ms)
