"""Makes the engine's plain, frozen `Policy` from the settings.

This is the one place for the rules by which a route inherits limits and a use overrides its zone.
"""

import json
from collections.abc import Mapping
from hashlib import blake2b

from dripgate.config.routes import Route
from dripgate.config.settings import Config
from dripgate.config.zones import Limit, Zone
from dripgate.engine.policy import (
    MapPolicy,
    Policy,
    RoutePolicy,
    ZonePolicy,
    ZoneUse,
    variables_behind,
)
from dripgate.engine.variables import built_in
from dripgate.stores.store import ZoneSpec


def policy_of(config: Config) -> Policy:
    maps = {name: each.policy for name, each in config.maps.items()}
    zones = {name: _zone(config, name, zone, maps) for name, zone in config.zones.items()}
    routes = tuple(_route(config, route, zones) for route in config.routes)
    return Policy(routes, zones, maps, config.max_delayed)


def _zone(config: Config, name: str, zone: Zone, maps: Mapping[str, MapPolicy]) -> ZonePolicy:
    rule = zone.rule()
    spec = ZoneSpec(
        name,
        _identity(zone),
        zone.size_bytes,
        rule,
        zone.ban_rule(),
        is_fleet_wide=bool(config.fleet and rule.lua_numbers) and zone.store != "local",
        secret_entries=tuple(
            any(built_in(each).is_secret for each in variables_behind(entry.variables, maps))
            for entry in zone.key
        ),
    )
    return ZonePolicy(spec, zone.key, zone.when, zone.unless, zone.ipv6_prefix)


def _identity(zone: Zone) -> str:
    """Returns a hash of the zone's key and algorithm. It is part of the stored format."""
    keys = [
        [part if isinstance(part, str) else [part.name] for part in template.parts]
        for template in zone.key
    ]
    return blake2b(json.dumps([zone.algorithm, keys]).encode(), digest_size=4).hexdigest()


def limits_of(config: Config, route: Route) -> dict[str, Limit]:
    """Returns the entries of `limits` that apply to a route, by zone.

    The top-level ones come first. The route's own entry for the same zone replaces it in place.
    """
    inherited = config.limits if route.inherit else ()
    return {limit.zone: limit for limit in inherited + route.limits}


def _route(config: Config, route: Route, zones: Mapping[str, ZonePolicy]) -> RoutePolicy:
    uses = []
    for name, limit in limits_of(config, route).items():
        zone = config.zones[name].overridden(limit.overrides())
        status = route.status or zone.status or config.status
        uses.append(
            ZoneUse(zones[name], zone.rule(), limit.cost_at_admission, zone.dry_run, status)
        )
    max_body_bytes = config.max_body_bytes_of(route)
    return RoutePolicy(
        route.name, route.host, route.path, tuple(uses), max_body_bytes, route.stripped_prefix
    )
