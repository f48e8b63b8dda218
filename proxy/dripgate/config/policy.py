"""Makes the engine's plain, frozen `Policy` from the settings.

This is the one place for the rules by which a route inherits limits and a use overrides its zone.
"""

import json
from collections.abc import Mapping
from hashlib import blake2b

from dripgate.config.deny import Deny
from dripgate.config.routes import Route
from dripgate.config.settings import Config
from dripgate.config.zones import Counting, Limit, Zone
from dripgate.engine.policy import (
    Amount,
    DenyRule,
    MapPolicy,
    PlanTable,
    Policy,
    RoutePolicy,
    ZonePolicy,
    ZoneUse,
    phase_of_amount,
    reads_llm_usage,
    variables_shown_in,
)
from dripgate.engine.templates import Template, Variable
from dripgate.engine.variables import LLM_ESTIMATE, Phase, built_in
from dripgate.limits.plan_marks import number_plans
from dripgate.stores.store import ZoneSpec


def policy_of(config: Config) -> Policy:
    maps = {name: each.policy for name, each in config.maps.items()}
    reserving = _reserving_zones(config, maps)
    zones = {name: _zone(config, name, name in reserving, maps) for name in config.zones}
    deny = _deny_rules(config.deny, "deny")
    routes = tuple(_route(config, route, deny, zones, maps) for route in config.routes)
    jwt = config.jwt.policy if config.jwt else None
    return Policy(routes, zones, maps, config.max_delayed, deny, jwt, _log_fields(config))


def _log_fields(config: Config) -> dict[str, Template]:
    return config.access_log.fields if config.access_log.to else {}


def _deny_rules(rules: tuple[Deny, ...], place: str) -> tuple[DenyRule, ...]:
    return tuple(
        DenyRule(f"{place} {number}", rule.when, rule.unless, rule.status, rule.dry_run)
        for number, rule in enumerate(rules, 1)
    )


def _reserving_zones(config: Config, maps: Mapping[str, MapPolicy]) -> set[str]:
    return {
        name
        for route in config.routes
        for name, limit in limits_of(config, route).items()
        if _reserve(config.zones[name].overridden(limit.overrides()).counting(), maps) is not None
    }


def _zone(config: Config, name: str, reserves: bool, maps: Mapping[str, MapPolicy]) -> ZonePolicy:
    zone = config.zones[name]
    rule, plans = zone.rule(), _plan_table(zone)
    spec = ZoneSpec(
        name,
        _identity(zone),
        zone.size_bytes,
        rule,
        zone.ban_rule(),
        is_fleet_wide=bool(config.fleet and rule.lua_numbers) and zone.store != "local",
        secret_entries=tuple(
            any(built_in(each).is_secret for each in variables_shown_in(entry.variables, maps))
            for entry in zone.key
        ),
        reserves=reserves,
        reports_usage=zone.reports_usage,
        plan_rules={
            number: rule.with_amounts(plans.amounts_on(plan))
            for plan, number in plans.numbers.items()
        },
    )
    counting = zone.counting()
    return ZonePolicy(
        spec,
        zone.key,
        zone.when,
        zone.unless,
        zone.key_shape,
        {**counting.when},
        {**counting.unless},
        plans,
    )


def _plan_table(zone: Zone) -> PlanTable:
    amounts = {
        name: zone.amounts_among(plan.amounts()) if plan else None
        for name, plan in zone.plans.items()
    }
    return PlanTable(zone.plan, zone.amounts(), amounts, number_plans(amounts), zone.billing_day)


def _identity(zone: Zone) -> str:
    """Returns a hash of the zone's key and algorithm. It is part of the stored format."""
    keys = [
        [part if isinstance(part, str) else [part.name] for part in template.parts]
        for template in zone.key
    ]
    return blake2b(json.dumps([zone.stored_as, keys]).encode(), digest_size=4).hexdigest()


def limits_of(config: Config, route: Route) -> dict[str, Limit]:
    """Returns the entries of `limits` that apply to a route, by zone.

    The top-level ones come first. The route's own entry for the same zone replaces it in place.
    """
    inherited = config.limits if route.inherit else ()
    return {limit.zone: limit for limit in inherited + route.limits}


def _route(
    config: Config,
    route: Route,
    top_level_deny: tuple[DenyRule, ...],
    zones: Mapping[str, ZonePolicy],
    maps: Mapping[str, MapPolicy],
) -> RoutePolicy:
    uses = []
    for name, limit in limits_of(config, route).items():
        zone = config.zones[name].overridden(limit.overrides())
        status, counting = route.status or zone.status or config.status, zone.counting()
        reserve = _reserve(counting, maps)
        own = tuple(sorted(zone.amounts_among(limit.overrides()).items()))
        uses.append(
            ZoneUse(zones[name], zone.rule(), counting.cost, zone.dry_run, status, reserve, own)
        )
    headers = route.request_headers.set.values() if route.request_headers else ()
    upstream = config.upstreams.get(route.upstream or "")
    return RoutePolicy(
        route.name,
        route.host,
        route.path,
        tuple(uses),
        config.max_body_bytes_of(route),
        route.stripped_prefix,
        top_level_deny + _deny_rules(route.deny, f"{route.name} deny"),
        route.max_inspected_bytes or config.max_inspected_bytes,
        frozenset(name for value in headers for name in value.variables),
        frozenset(upstream.queue.variables if upstream and upstream.max_in_flight else ()),
        frozenset(name for value in _log_fields(config).values() for name in value.variables),
    )


def _reserve(counting: Counting, maps: Mapping[str, MapPolicy]) -> Amount | None:
    """Returns what admission takes until the cost is settled, or None if nothing is to settle."""
    cost = counting.cost
    if counting.reserve is not None:
        return counting.reserve
    if phase_of_amount(cost, maps) < Phase.RESPONSE:
        return cost if counting.when or counting.unless else None
    is_llm_cost = isinstance(cost, Variable) and reads_llm_usage([cost.name], maps)
    return Variable(LLM_ESTIMATE.name) if is_llm_cost and LLM_ESTIMATE.name not in maps else 1
