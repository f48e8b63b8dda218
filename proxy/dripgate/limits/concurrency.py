"""So many requests in flight: nginx's `limit_conn`. The state is `(held,)`.

Time gives nothing back. A request's slots return when it ends, as a refund.
"""

from typing import Final

from dripgate.limits.rule import Lifetime, Quota, Rule, State, Verdict
from dripgate.limits.units import describe_requests

# Nobody knows when a slot will be free, so this is only advice.
RETRY_MS = 1000


class Concurrency(Rule):
    __slots__ = ("limit",)

    algorithm = "concurrency"
    state_length = 1

    def __init__(self, limit: int) -> None:
        self.limit: Final = limit
        super().__init__((limit,), Quota(limit, None), Lifetime.HELD)

    @property
    def largest_number(self) -> int:
        return 2 * self.limit

    @property
    def lua_numbers(self) -> tuple[int, ...]:
        return (self.limit,)

    def decide(self, state: State, now_ms: int, cost: int) -> Verdict:
        (held,) = state
        if held + cost > self.limit:
            return Verdict(False, RETRY_MS, (held + cost,), max(0, self.limit - held), 0)
        return Verdict(True, 0, (held + cost,), self.limit - held - cost, 0)

    def refund(self, state: State, charged: State, cost: int) -> State:
        return (max(0, state[0] - cost),)

    def share(self, nodes: int, cost: int) -> "Concurrency":
        return Concurrency(max(cost, self.limit // nodes))

    def owed(self, state: State, now_ms: int) -> int:
        return state[0]

    def resized(self, size: int) -> "Concurrency":
        return Concurrency(size)

    def describe(self) -> list[str]:
        requests = describe_requests(self.limit)
        return [f"Admits {requests} in flight at a time, each until its last byte."]
