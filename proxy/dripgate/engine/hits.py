"""What a descriptor's hits cost a zone.

A hit is one request, at the zone's own cost. Where only the response would tell that cost, the hits
are the cost. Only those zones take the hits that are sent when a stream is done.
"""

from collections.abc import Mapping
from dataclasses import replace

from dripgate.engine.conditions import all_hold
from dripgate.engine.costs import CostTooHighError
from dripgate.engine.descriptor import Descriptor, HitKind
from dripgate.engine.overrides import ZoneOverrides
from dripgate.engine.policy import MapPolicy, RoutePolicy, ZoneUse, phase_of, phase_of_amount
from dripgate.engine.readers import Readers
from dripgate.engine.request import Request
from dripgate.engine.selectors import ActiveUse, Selector
from dripgate.engine.variables import Phase
from dripgate.limits.rule import MAX_COST, Lifetime
from dripgate.stores.store import Charge


def takes_hits_as_cost(use: ZoneUse, maps: Mapping[str, MapPolicy]) -> bool:
    """Whether its cost is from the response, and all else that it needs is from the head."""
    return (
        phase_of_amount(use.cost, maps) == Phase.RESPONSE
        and use.rule.lifetime is Lifetime.CHARGED_ONCE
        and phase_of(replace(use, cost=1, reserve=None).variables, maps) == Phase.HEAD
    )


def route_for_descriptors(route: RoutePolicy, maps: Mapping[str, MapPolicy]) -> RoutePolicy:
    """What any gateway's check leaves of a route, and the zones that take hits as their cost."""
    narrowed = route.for_gateway(maps)
    uses = [use for use in route.uses if use in narrowed.uses or takes_hits_as_cost(use, maps)]
    return replace(narrowed, uses=tuple(uses))


class HitUse(ActiveUse):
    """A use of a zone, for requests that are made from descriptors."""

    __slots__ = ("_takes_hits_as_cost",)

    def __init__(
        self, use: ZoneUse, selector: Selector, readers: Readers, overrides: ZoneOverrides
    ) -> None:
        super().__init__(use, selector, readers, overrides)
        self._takes_hits_as_cost = takes_hits_as_cost(use, readers.maps)

    def charge(self, key: str, request: Request, now_ms: int) -> Charge:
        use, descriptor = self.use, request.headers
        assert isinstance(descriptor, Descriptor)
        terms = self.plans.terms_for(key, request, now_ms)
        cost = 0
        if terms.is_counted:
            cost = min(self._cost_of(request, descriptor, terms.most_cost), MAX_COST)
        if cost > terms.most_cost and descriptor.kind is HitKind.ASKED:
            raise CostTooHighError(use.name, terms.most_cost)
        # A reservation of nothing needs a unit to be left, and takes none.
        only_asks = terms.is_counted and not cost
        return Charge(use.zone.spec, key, terms.rule, cost, use.dry_run, only_asks, terms.plan_mark)

    def _cost_of(self, request: Request, descriptor: Descriptor, limit: int) -> int:
        pricing, hits = self.pricing, descriptor.hits
        if self._takes_hits_as_cost:
            assert pricing is not None
            return hits if hits and all_hold(pricing.conditions, request) else 0
        if descriptor.is_stream_done:
            return 0
        if pricing is None:
            each = self.use.least_needed
        else:
            each = pricing.after_response(request, pricing.at_admission(request, limit))
        return each if hits is None else each * hits
