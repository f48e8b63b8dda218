"""The zones and deny rules that a log cannot judge. They are left out of the replay."""

from collections.abc import Iterable, Sequence, Set

from dripgate.engine.policy import DenyRule, Policy, RoutePolicy, reads_llm_usage, variables_behind
from dripgate.engine.templates import Variable
from dripgate.engine.variables import (
    BODY_FIELDS,
    CLAIMS,
    LLM_ESTIMATE,
    LLM_USAGE,
    Phase,
    built_in,
    header_behind,
)
from dripgate.limits.rule import Lifetime
from dripgate.offline.simulate.answers import RESPONSE_HEADER, costs_field
from dripgate.offline.simulate.entry import (
    DURATION,
    EVERY_HEADER,
    NO_QUERY,
    OWN_FORMAT,
    header_variable,
    redacted_field,
)
from dripgate.telemetry.masking import masks_every_argument, secret_variables

OPTIONS = {"host": "--host", "scheme": "--scheme"}
QUERY_VARIABLES = ("request_uri", "args", "arg_")


def variables_of(policy: Policy, name: str) -> set[str]:
    """Returns the built-in variables that a zone reads, on any of its routes."""
    zone = policy.zones[name]
    names = zone.key_variables | zone.condition_variables | _cost_variables(policy, name)
    return variables_behind(names | zone.plans.variables, policy.maps)


def variables_of_rule(policy: Policy, rule: DenyRule) -> set[str]:
    return variables_behind(rule.variables, policy.maps)


def headers_behind(variables: Iterable[str]) -> set[str]:
    """Returns the names of the request headers that these built-in variables read."""
    return set(filter(None, map(header_behind, variables)))


def headers_read_by(policy: Policy) -> set[str]:
    read = [variables_of(policy, name) for name in policy.zones]
    read += [variables_of_rule(policy, rule) for rule in policy.deny_rules]
    return headers_behind(set().union(*read))


def unjudged_zones(policy: Policy, logged_fields: Set[str]) -> dict[str, str]:
    """Returns each zone that cannot be replayed from this log, with the reason."""
    return {
        name: reason
        for name in policy.zones
        if (reason := _why_unjudged(policy, name, logged_fields))
    }


def zones_unseen_by_gateways(policy: Policy) -> dict[str, str]:
    """Likewise for the zones that no check is charged in."""
    seen = {use.name for route in policy.routes for use in route.for_gateway(policy.maps).uses}
    return {
        name: "a gateway's check cannot report what it needs"
        for name in policy.zones
        if name not in seen and policy.uses_of(name)
    }


def unjudged_rules(policy: Policy, logged_fields: Set[str]) -> dict[str, str]:
    """Returns each deny rule that cannot be replayed from this log, with the reason."""
    reasons = {}
    for rule in policy.deny_rules:
        routes = [] if rule in policy.deny else [r for r in policy.routes if rule in r.deny]
        variables = variables_of_rule(policy, rule)
        lacking = {each for each in variables if _lacks(each, logged_fields)}
        if reason := _why_unread(policy, routes, variables, lacking, logged_fields):
            reasons[rule.name] = reason
    return reasons


def settles_as_logged(policy: Policy, name: str, logged_fields: Set[str]) -> bool:
    """Returns whether the log has the zone's costs, and not all that they were worked out from."""
    return costs_field(name) in logged_fields and any(
        built_in(each).phase == Phase.RESPONSE and _lacks(each, logged_fields)
        for each in variables_of(policy, name)
    )


def _why_unjudged(policy: Policy, name: str, logged_fields: Set[str]) -> str | None:
    zone = policy.zones[name]
    routes = [route for route in policy.routes if any(use.name == name for use in route.uses)]
    if not routes:
        return "no route uses it"
    if zone.spec.rule.lifetime is Lifetime.METERED:
        return "it paces response bodies, and a log does not say when their bytes were sent"
    if zone.spec.rule.lifetime is Lifetime.HELD and DURATION not in logged_fields:
        return "the log does not say how long requests took, as $request_time or duration_ms does"
    lacking = {each for each in variables_of(policy, name) if _lacks(each, logged_fields)}
    if costs_field(name) in logged_fields:
        lacking = {each for each in lacking if built_in(each).phase != Phase.RESPONSE}
    if _only_reserves_the_estimate(policy, name):
        lacking.discard(LLM_ESTIMATE.name)
    return _why_unread(policy, routes, matched_by(policy, name), lacking, logged_fields)


def _why_unread(
    policy: Policy,
    routes: Sequence[RoutePolicy],
    matched: set[str],
    lacking: set[str],
    logged_fields: Set[str],
) -> str | None:
    if in_body := sorted(each for each in lacking if built_in(each) is BODY_FIELDS):
        return f"it reads {_listed(in_body)} from the request's body, which a log does not have"
    if routes and "host" not in logged_fields and all(route.hosts for route in routes):
        return "its routes are chosen by host, which the log lacks; give --host"
    if OWN_FORMAT in logged_fields and (hidden := _hashed(policy, matched)):
        return f"it matches on ${min(hidden)}, which dripgate's log hides behind a hash"
    if not lacking:
        return None
    for header in sorted(headers_behind(lacking)):
        if redacted_field(header) in logged_fields:
            return f"it reads the header {header}, whose value the log has redacted"
    names = sorted(lacking)
    reason = f"the log lacks {', '.join(map(_with_its_source, names))}"
    if options := [OPTIONS[each] for each in names if each in OPTIONS]:
        reason += f"; give {' and '.join(options)}"
    if fields := list(filter(_has_own_field, names)):
        reason += f"; add {' and '.join(fields)} to a JSON log"
    return reason


def _has_own_field(variable: str) -> bool:
    return built_in(variable).phase != Phase.HEAD or built_in(variable) is CLAIMS


def _listed(variables: Iterable[str]) -> str:
    return ", ".join(f"${each}" for each in variables)


def _with_its_source(variable: str) -> str:
    if variable.startswith(RESPONSE_HEADER):
        return f"${variable} (a header of the response)"
    if built_in(variable) in LLM_USAGE:
        return f"${variable} (the usage that an answer reports)"
    if built_in(variable) is CLAIMS:
        return f"${variable} (a claim of the token)"
    if variable == LLM_ESTIMATE.name:
        return f"${variable} (an estimate from the request's body)"
    return f"${variable}"


def _cost_variables(policy: Policy, name: str) -> set[str]:
    return {variable for use in policy.uses_of(name) for variable in use.cost_variables}


def _only_reserves_the_estimate(policy: Policy, name: str) -> bool:
    """Returns whether `$llm_estimate` only holds the place of the usage, which can stand in."""
    zone = policy.zones[name]
    others = {*zone.key_variables, *zone.condition_variables, *zone.count_when, *zone.count_unless}
    for use in policy.uses_of(name):
        cost = [use.cost.name] if isinstance(use.cost, Variable) else []
        others.update(cost if reads_llm_usage(cost, policy.maps) else use.cost_variables)
    return LLM_ESTIMATE.name not in variables_behind(others, policy.maps)


def _hashed(policy: Policy, matched: set[str]) -> set[str]:
    """Returns the arguments among these variables that dripgate's log hashes.

    A hash still works as a key, but matches none of the patterns and is no cost.
    """
    if not masks_every_argument(policy):
        matched = matched & (secret_variables(policy) - {"args"})
    return {name for name in matched if name.startswith("arg")}


def may_miss_a_hashed_query(policy: Policy, matched: set[str], logged_fields: Set[str]) -> bool:
    """Returns whether `matched` has a `$request_uri` whose query is hashed in the log.

    Such patterns are mostly about the path, so the zone or rule is still replayed.
    """
    is_hashed = OWN_FORMAT in logged_fields and masks_every_argument(policy)
    return is_hashed and "request_uri" in matched


def matched_by(policy: Policy, name: str) -> set[str]:
    """Returns the variables whose real text a zone needs: for conditions, maps, costs, plans."""
    zone = policy.zones[name]
    maps, pending = policy.maps, zone.key_variables
    used: set[str] = set()
    while pending := pending & maps.keys() - used:
        used |= pending
        pending = {variable for each in pending for variable in maps[each].variables}
    sources = {variable for each in used for variable in maps[each].source.variables}
    names = zone.condition_variables | sources | _cost_variables(policy, name)
    return variables_behind(names | zone.plans.variables, maps)


def _lacks(variable: str, logged_fields: Set[str]) -> bool:
    found = built_in(variable)
    if found.phase != Phase.HEAD:
        return found is BODY_FIELDS or variable not in logged_fields
    if header := header_behind(variable):
        sources = (variable, header_variable(header), EVERY_HEADER)
        return redacted_field(header) in logged_fields or logged_fields.isdisjoint(sources)
    if NO_QUERY in logged_fields and found.name in QUERY_VARIABLES:
        return True
    return not found.is_in_every_log and variable not in logged_fields
