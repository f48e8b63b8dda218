"""Whether a zone or a deny rule applies to a request, and what a zone then charges."""

from dripgate.engine.conditions import all_hold, conditions_of
from dripgate.engine.costs import CostTooHighError, Pricing
from dripgate.engine.overrides import ZoneOverrides
from dripgate.engine.plans import ActivePlans
from dripgate.engine.policy import DenyRule, ZonePolicy, ZoneUse
from dripgate.engine.readers import Readers
from dripgate.engine.request import Request
from dripgate.stores.store import Charge, stored_key


class Selector:
    """One zone's conditions and key."""

    __slots__ = ("_entries", "conditions")

    def __init__(self, zone: ZonePolicy, readers: Readers) -> None:
        self.conditions = conditions_of(zone.when, zone.unless, readers)
        self._entries = [
            (stored_key(entry, ""), readers.key(template, zone.key_shape))
            for entry, template in enumerate(zone.key)
        ]

    def key(self, request: Request) -> str | None:
        """None if a condition skips the zone, and empty if the key is."""
        if self.conditions and not all_hold(self.conditions, request):
            return None
        for mark, read in self._entries:
            if text := read(request):
                return mark + text
        return ""


class ActiveUse:
    """A use of a zone, ready for requests."""

    __slots__ = ("_cost", "_dry_run", "plans", "pricing", "selector", "status", "use", "zone")

    def __init__(
        self, use: ZoneUse, selector: Selector, readers: Readers, overrides: ZoneOverrides
    ) -> None:
        self.use = use
        self.selector = selector
        self.plans = ActivePlans(use, readers, overrides)
        self.pricing = None if use.has_fixed_cost else Pricing(use, readers)
        # Copies, which compiled code reads without a look-up.
        self.zone, self.status = use.zone.spec, use.status
        self._cost, self._dry_run = use.least_needed, use.dry_run

    def charge(self, key: str, request: Request, now_ms: int) -> Charge:
        terms = self.plans.terms_for(key, request, now_ms)
        cost, reserves = self._cost, False
        if not terms.is_counted:
            cost = 0
        elif self.pricing is not None:
            cost = self.pricing.at_admission(request, terms.most_cost)
            reserves = self.use.reserve is not None
        elif cost > terms.most_cost:
            raise CostTooHighError(self.zone.name, terms.most_cost)
        return Charge(self.zone, key, terms.rule, cost, self._dry_run, reserves, terms.plan_mark)


class ActiveDenyRule:
    """A deny rule, ready for requests."""

    __slots__ = ("conditions", "rule")

    def __init__(self, rule: DenyRule, readers: Readers) -> None:
        self.rule = rule
        self.conditions = conditions_of(rule.when, rule.unless, readers)

    def matches(self, request: Request) -> bool:
        return all_hold(self.conditions, request)
