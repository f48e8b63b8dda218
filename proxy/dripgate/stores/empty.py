"""A store that remembers nothing, so every key is new to it. `explain` decides against it."""

from dripgate.limits.rule import Verdict
from dripgate.stores.store import Charge, OnDecided, Receipt, Scope, Store


class EmptyStore(Store):
    def decide(
        self, charges: list[Charge], now_ms: int, scope: Scope, on_decided: OnDecided
    ) -> list[Receipt]:
        return [Receipt(each, b"", _first_verdict(each, now_ms)) for each in charges]


def _first_verdict(charge: Charge, now_ms: int) -> Verdict:
    judge = charge.rule.reserve if charge.is_reservation else charge.rule.decide
    return judge((0,) * charge.rule.state_length, now_ms, charge.cost)
