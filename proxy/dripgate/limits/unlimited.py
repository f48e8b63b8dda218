"""The rule of a plan that is `unlimited`: it counts as the zone's rule does, and admits all."""

from dripgate.limits.rule import Period, Rule, State, Verdict


class Unlimited(Rule):
    def __init__(self, counting: Rule) -> None:
        self.counting = counting
        self.algorithm, self.state_length = counting.algorithm, counting.state_length
        self.has_calendar = counting.has_calendar
        super().__init__((counting,), None)

    @property
    def largest_number(self) -> int:
        return self.counting.largest_number

    @property
    def lua_numbers(self) -> tuple[int, ...]:
        return self.counting.lua_numbers

    def decide(self, state: State, now_ms: int, cost: int) -> Verdict:
        return Verdict(True, 0, self.surcharge(state, now_ms, cost) if cost else state, 0, 0)

    def surcharge(self, state: State, now_ms: int, cost: int) -> State:
        return self.counting.surcharge(state, now_ms, cost)

    def refund(self, state: State, charged: State, cost: int) -> State:
        return self.counting.refund(state, charged, cost)

    def owed(self, state: State, now_ms: int) -> int:
        return self.counting.owed(state, now_ms)

    def starting_on(self, day: int) -> Rule:
        return Unlimited(self.counting.starting_on(day))

    def boundaries_around(self, now_ms: int) -> tuple[int, ...]:
        return self.counting.boundaries_around(now_ms)

    def period_of(self, state: State, now_ms: int) -> Period:
        return self.counting.period_of(state, now_ms)

    def describe(self) -> list[str]:
        return ["Admits every request."]
