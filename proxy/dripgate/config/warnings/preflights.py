"""Zones that charge for a browser's CORS preflights, and deny rules that refuse them all."""

from collections.abc import Iterable, Iterator, Set

from multidict import CIMultiDict

from dripgate.config.settings import Config
from dripgate.config.warnings.zones import COMMON_METHODS
from dripgate.engine.address import parse_address
from dripgate.engine.conditions import Condition
from dripgate.engine.policy import (
    DenyRule,
    Policy,
    ZonePolicy,
    ZoneUse,
    phase_of_amount,
    variables_behind,
)
from dripgate.engine.readers import Readers
from dripgate.engine.request import Request
from dripgate.engine.variables import BODY_FIELDS, CLAIMS, Phase, built_in, header_behind
from dripgate.limits.rule import Lifetime

# A preflight has no cookies, credentials or headers of the script's. It may have those that start
# like this, with any value.
_FROM_BROWSERS = ("accept", "host", "origin", "referer", "sec-", "user-agent")
_FROM_PROXIES = ("forwarded", "x-forwarded-", "x-real-ip")


def about_preflights(config: Config, policy: Policy) -> Iterator[str]:
    if not (config.cors and config.cors.origins):
        return
    uses = (use for route in policy.routes for use in route.uses)
    used = {use.name: use.zone for use in uses if _charges_for_good(use, policy)}
    for name, zone in used.items():
        if _may_count_preflights(zone, policy) and not _is_only_for_preflights(zone, policy):
            yield (
                f"zone {name}: cors is set and the zone counts preflights, so a call from a "
                f"browser can cost two requests. {_advice(zone)}, and limit OPTIONS in a zone of "
                "its own."
            )
    for rule in policy.deny_rules:
        if _denies_every_preflight(rule, policy):
            yield (
                f"{rule.name}: cors is set, and a preflight never has the header that this rule "
                f"asks for, so no call from a browser gets through. {_advice(rule)}."
            )


def _charges_for_good(use: ZoneUse, policy: Policy) -> bool:
    """A preflight frees its slot before the call is sent, and its response costs little."""
    is_settled = use.zone.count_when or phase_of_amount(use.cost, policy.maps) == Phase.RESPONSE
    return use.rule.lifetime is Lifetime.CHARGED_ONCE and not is_settled


def _denies_every_preflight(rule: DenyRule, policy: Policy) -> bool:
    behind = _read_from_request(rule.variables, policy)
    if rule.dry_run or not (all(map(_is_known, behind)) and any(map(header_behind, behind))):
        return False
    return _conditions_hold(rule, rule.variables, _preflight(), Readers(policy.maps))


def _advice(zone: ZonePolicy | DenyRule) -> str:
    if "request_method" in zone.unless:
        return "Add OPTIONS to the list of $request_method in its unless"
    if zone.unless:
        return "Add $request_method: OPTIONS to its unless"
    return "Add unless: {$request_method: OPTIONS}"


def _may_count_preflights(zone: ZonePolicy, policy: Policy) -> bool:
    preflight = _preflight()
    names = zone.key_variables | zone.condition_variables
    known = {name for name in names if all(map(_is_known, _read_from_request([name], policy)))}
    readers = Readers(policy.maps)
    return _conditions_hold(zone, known, preflight, readers) and any(
        not key.variables <= known or readers.template(key)(preflight) for key in zone.key
    )


def _is_only_for_preflights(zone: ZonePolicy, policy: Policy) -> bool:
    readers = Readers(policy.maps)
    known = {"request_method", "http_access_control_request_method"}
    others = (_request(method, {}) for method in COMMON_METHODS if method != "OPTIONS")
    return not any(_conditions_hold(zone, known, request, readers) for request in others)


def _read_from_request(names: Iterable[str], policy: Policy) -> set[str]:
    """Returns the built-in variables behind these names. A claim stands for its token's source."""
    behind = variables_behind(names, policy.maps)
    if policy.jwt and (claims := {name for name in behind if built_in(name) is CLAIMS}):
        return behind - claims | variables_behind(policy.jwt.source.variables, policy.maps)
    return behind


def _is_known(variable: str) -> bool:
    """Returns whether a built-in variable has the same value in every preflight."""
    if header := header_behind(variable):
        return not header.startswith(_FROM_BROWSERS + _FROM_PROXIES)
    return variable == "request_method" or built_in(variable) is BODY_FIELDS


def _conditions_hold(
    zone: ZonePolicy | DenyRule, known: Set[str], request: Request, readers: Readers
) -> bool:
    """Tries the conditions on the known variables. Any other could hold."""
    return all(
        Condition(name, patterns, exempts, readers).holds(request)
        for exempts, conditions in ((False, zone.when), (True, zone.unless))
        for name, patterns in conditions.items()
        if name in known
    )


def _preflight() -> Request:
    request = _request("OPTIONS", {"access-control-request-method": "POST"})
    request.body = {}
    return request


def _request(method: str, headers: dict[str, str]) -> Request:
    address = parse_address("192.0.2.1")
    assert address is not None
    return Request(address, method, "https", "example.com", "/", CIMultiDict(headers))
