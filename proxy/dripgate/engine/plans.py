"""Which rule a key gets in a zone that has plans or overrides.

Each layer replaces the amounts that it names: the zone's own, the plan's, the override's, and last
those of the route's use.
"""

from dripgate.engine.overrides import Override, ZoneOverrides, decode
from dripgate.engine.policy import PlanTable, ZoneUse
from dripgate.engine.readers import Readers
from dripgate.engine.request import BadRequestError, Request
from dripgate.limits.calendar_window import parse_billing_day
from dripgate.limits.plan_marks import OVERRIDDEN
from dripgate.limits.rule import MAX_COST, MAX_RULE_NUMBER, Rule
from dripgate.limits.unlimited import Unlimited

MAX_CACHED_OVERRIDES = 4096


class Terms:
    """What one use of a zone grants a key. Immutable."""

    __slots__ = ("by_day", "is_counted", "most_cost", "plan", "plan_mark", "rule")

    def __init__(self, rule: Rule, plan: str, plan_mark: int, is_counted: bool) -> None:
        self.rule = rule
        # Empty for the zone's own amounts.
        self.plan = plan
        self.plan_mark = plan_mark
        self.is_counted = is_counted
        self.most_cost = rule.quota.size if rule.quota else MAX_COST
        # The same terms for each billing day that has been asked for.
        self.by_day: dict[int, Terms] = {}


def plan_in_force(table: PlanTable, named_plan: str, override: Override | None) -> str:
    """The override's or else the request's, if the zone knows it. Empty for the zone's own."""
    if override and override.plan in table.amounts:
        return override.plan
    return named_plan if named_plan in table.amounts else ""


def terms_of(use: ZoneUse, named_plan: str = "", override: Override | None = None) -> Terms:
    """`named_plan` is the request's."""
    table = use.zone.plans
    plan_mark = table.numbers.get(named_plan, 0) + (OVERRIDDEN if override else 0)
    plan = plan_in_force(table, named_plan, override)
    of_override = override.amounts if override else {}
    if table.amounts.get(plan, {}) is None and not of_override:
        return Terms(Unlimited(use.rule), plan, plan_mark, use.zone.spec.reports_usage)
    rule = use.rule.with_amounts({**table.amounts_on(plan), **of_override, **dict(use.amounts)})
    if override and rule.largest_number > MAX_RULE_NUMBER:
        # It was checked against the amounts of its day, and a reload has changed those.
        return terms_of(use, named_plan)
    return Terms(rule, plan, plan_mark, True)


class ActivePlans:
    """A use's plans and overrides, ready for requests."""

    __slots__ = (
        "_by_override",
        "_by_plan",
        "_overrides",
        "_read_day",
        "_read_plan",
        "_records",
        "_use",
        "own",
    )

    def __init__(self, use: ZoneUse, readers: Readers, overrides: ZoneOverrides) -> None:
        table = use.zone.plans
        self._use = use
        self._overrides, self._records = overrides, overrides.records
        self._read_plan = readers.template(table.source) if table.source else None
        self._read_day = readers.variable(table.billing_day.name) if table.billing_day else None
        self.own = Terms(use.rule, "", 0, True)
        self._by_plan = {name: terms_of(use, name) for name in table.amounts}
        # By the request's plan and the override's value.
        self._by_override: dict[tuple[str, str], Terms] = {}

    def terms_for(self, key: str, request: Request, now_ms: int) -> Terms:
        terms = self.own
        if self._read_plan is not None:
            terms = self._by_plan.get(self._read_plan(request), terms)
        if self._records and (record := self._overrides.find(key, now_ms)) is not None:
            terms = self._overridden(terms.plan, record.value)
        return terms if self._read_day is None else self._on_billing_day(terms, request)

    def _on_billing_day(self, terms: Terms, request: Request) -> Terms:
        assert self._read_day is not None
        try:
            day = parse_billing_day(self._read_day(request))
        except BadRequestError:
            # It names two days, which is as good as none.
            return terms
        if day not in terms.by_day:
            rule = terms.rule.starting_on(day)
            terms.by_day[day] = Terms(rule, terms.plan, terms.plan_mark, terms.is_counted)
        return terms.by_day[day]

    def _overridden(self, plan: str, value: str) -> Terms:
        if (terms := self._by_override.get((plan, value))) is None:
            if len(self._by_override) >= MAX_CACHED_OVERRIDES:
                self._by_override.clear()
            terms = self._by_override[plan, value] = terms_of(self._use, plan, decode(value))
        return terms
