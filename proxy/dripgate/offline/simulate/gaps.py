"""The zones that a log cannot judge. They are left out of the replay, never guessed at."""

from collections.abc import Set

from dripgate.engine.policy import Policy, ZonePolicy, variables_behind
from dripgate.engine.variables import built_in, header_behind
from dripgate.limits.rule import Lifetime
from dripgate.offline.simulate.lines import DURATION, EVERY_HEADER, OWN_FORMAT
from dripgate.telemetry.masking import masks_every_argument, secret_variables

OPTIONS = {"host": "--host", "scheme": "--scheme"}


def headers_read_by(policy: Policy, *zones: ZonePolicy) -> set[str]:
    """Returns the names of the headers that these zones read, in lower case."""
    variables = (name for zone in zones for name in _variables_of(policy, zone))
    return set(filter(None, map(header_behind, variables)))


def unjudged_zones(policy: Policy, logged_fields: Set[str]) -> dict[str, str]:
    """Returns each zone that cannot be replayed from this log, with the reason."""
    return {
        name: reason
        for name in policy.zones
        if (reason := _why_unjudged(policy, name, logged_fields))
    }


def _why_unjudged(policy: Policy, name: str, logged_fields: Set[str]) -> str | None:
    zone = policy.zones[name]
    routes = [route for route in policy.routes if any(use.name == name for use in route.uses)]
    if not routes:
        return "no route uses it"
    if zone.spec.rule.lifetime is Lifetime.METERED:
        return "it paces response bodies, and a log does not say when their bytes were sent"
    if zone.spec.rule.lifetime is Lifetime.HELD and DURATION not in logged_fields:
        return "the log does not say how long requests took, as duration_ms in JSON Lines does"
    if "host" not in logged_fields and all(route.hosts for route in routes):
        return "its routes are chosen by host, which the log lacks; give --host"
    if OWN_FORMAT in logged_fields and (hidden := _hashed_and_matched(policy, zone)):
        return f"it matches on ${min(hidden)}, which dripgate's log hides behind a hash"
    if lacking := sorted(
        each for each in _variables_of(policy, zone) if _lacks(each, logged_fields)
    ):
        options = " and ".join(OPTIONS[each] for each in lacking if each in OPTIONS)
        variables = ", ".join(f"${each}" for each in lacking)
        return f"the log lacks {variables}" + (options and f"; give {options}")
    return None


def _variables_of(policy: Policy, zone: ZonePolicy) -> set[str]:
    return variables_behind(zone.key_variables | zone.condition_variables, policy.maps)


def _hashed_and_matched(policy: Policy, zone: ZonePolicy) -> set[str]:
    """Returns the arguments that the zone matches on and that dripgate's log hashes.

    A hash still works as a key, but matches none of the patterns.
    """
    matched = _matched_by(policy, zone)
    if not masks_every_argument(policy):
        matched &= secret_variables(policy) - {"args"}
    return {name for name in matched if name.startswith("arg")}


def may_miss_a_hashed_query(policy: Policy, zone: ZonePolicy, logged_fields: Set[str]) -> bool:
    """Returns whether the zone matches on a `$request_uri` whose query is hashed in the log.

    Such patterns are mostly about the path, so the zone is still replayed.
    """
    is_hashed = OWN_FORMAT in logged_fields and masks_every_argument(policy)
    return is_hashed and "request_uri" in _matched_by(policy, zone)


def _matched_by(policy: Policy, zone: ZonePolicy) -> set[str]:
    """Returns the variables that the zone's conditions or key maps compare with patterns."""
    maps, pending = policy.maps, zone.key_variables
    used: set[str] = set()
    while pending := pending & maps.keys() - used:
        used |= pending
        pending = {variable for name in pending for variable in maps[name].variables}
    sources = {variable for name in used for variable in maps[name].source.variables}
    return variables_behind(zone.condition_variables | sources, maps)


def _lacks(variable: str, logged_fields: Set[str]) -> bool:
    if built_in(variable).is_in_every_log or variable in logged_fields:
        return False
    return not (header_behind(variable) and EVERY_HEADER in logged_fields)
