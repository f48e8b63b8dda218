"""A store that remembers nothing, so every key is new to it. `explain` decides against it."""

from dripgate.stores.store import Charge, OnDecided, Receipt, Scope, Store


class EmptyStore(Store):
    def decide(
        self, charges: list[Charge], now_ms: int, scope: Scope, on_decided: OnDecided
    ) -> list[Receipt]:
        return [
            Receipt(each, b"", each.rule.decide((0,) * each.rule.state_length, now_ms, each.cost))
            for each in charges
        ]
