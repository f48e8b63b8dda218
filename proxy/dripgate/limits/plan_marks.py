"""The mark that a store keeps beside a key, of the plan that the key's last request had.

Each request names its own plan. The mark tells a bucket whose plan changes at what rate it has
drained so far. It also serves those who have no request: a full table that must forget a key, and
an operator who looks one up.

A mark is the plan's number, or 0 for the zone's own amounts, plus `OVERRIDDEN` if an override was
in force. The numbers are part of the stored formats.
"""

from collections.abc import Iterable, Mapping
from typing import Any
from zlib import crc32

from dripgate.limits.arithmetic import scale_up
from dripgate.limits.rule import Ranking, Rule, State

MAX_PLAN_NUMBER = 2047
OVERRIDDEN = MAX_PLAN_NUMBER + 1


def number_plans(names: Iterable[str]) -> dict[str, int]:
    """By a hash of each name, so that a plan keeps its number when others come and go."""
    by_number: dict[int, str] = {}
    for name in sorted(names):
        number = crc32(name.encode()) % MAX_PLAN_NUMBER + 1
        while number in by_number:
            number = number % MAX_PLAN_NUMBER + 1
        by_number[number] = name
    return {name: number for number, name in by_number.items()}


def plan_number_in(plan_mark: int) -> int:
    return plan_mark & MAX_PLAN_NUMBER


class PlanRanking(Ranking):
    """Ranks each key of a zone by the rule of its own plan."""

    __slots__ = ("_own", "_rules")

    def __init__(self, own: Rule, rules: Mapping[int, Rule]) -> None:
        """`rules` are by plan number."""
        self._own = own
        self._rules = dict(rules)

    def __reduce__(self) -> tuple[Any, ...]:
        return PlanRanking, (self._own, self._rules)

    def owed_under(self, plan_mark: int, state: State, now_ms: int) -> int:
        if plan_mark >= OVERRIDDEN:
            # Its rate is not known here, so nothing counts as having drained.
            now_ms = 0
        if not self._rules:
            return self._own.owed(state, now_ms)
        rule = self._rules.get(plan_number_in(plan_mark), self._own)
        return scale_up(rule.owed(state, now_ms), 1000, rule.owed_per_cost)
