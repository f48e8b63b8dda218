"""One try at a concurrency slot, by a request that will wait if there is none.

A store counts no ban when such a try fails. It notes the key's oldest waiter instead, and keeps
that one's slots from the younger waiters of other workers. Otherwise the worker that frees a slot
would always be the first to take it. `stores/redis/lua/oldest_waiter.lua` is the twin of that rule.
"""

from typing import NamedTuple

from dripgate.limits.rule import Rule, State, Verdict

# How long the note holds, unless another try renews it.
OLDEST_WAITER_MS = 250


class OldestWaiter(NamedTuple):
    worker: int
    cost: int
    waited_ms: int
    seen_ms: int


class SlotAttempt(Rule):
    may_wait = True

    def __init__(self, counting: Rule, waited_ms: int, has_turn: bool) -> None:
        """Without `has_turn` it always fails, and only learns whether the key is banned."""
        self.counting, self.waited_ms, self.has_turn = counting, waited_ms, has_turn
        self.algorithm, self.state_length = counting.algorithm, counting.state_length
        super().__init__((counting, waited_ms, has_turn), counting.quota, counting.lifetime)

    @property
    def lua_numbers(self) -> tuple[int, ...]:
        return self.counting.most_at_once if self.has_turn else 0, 1, self.waited_ms

    def decide(self, state: State, now_ms: int, cost: int) -> Verdict:
        verdict = self.counting.decide(state, now_ms, cost)
        return verdict if self.has_turn else without_slot(verdict)

    def slots_kept_for(self, oldest: OldestWaiter, worker: int, now_ms: int) -> int:
        """How many this try must leave free. Zero if it is the oldest waiter's."""
        age_ms = now_ms - oldest.seen_ms
        is_live = oldest.worker != worker and abs(age_ms) < OLDEST_WAITER_MS
        return oldest.cost if is_live and oldest.waited_ms + age_ms >= self.waited_ms else 0

    def refund(self, state: State, charged: State, cost: int) -> State:
        return self.counting.refund(state, charged, cost)

    def share(self, nodes: int, cost: int) -> Rule:
        return SlotAttempt(self.counting.share(nodes, cost), self.waited_ms, self.has_turn)


def without_slot(verdict: Verdict) -> Verdict:
    return Verdict(False, verdict.wait_ms, verdict.state, 0, 0)
