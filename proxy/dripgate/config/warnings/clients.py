"""Settings that put too much trust in what a client sends."""

import re
from collections.abc import Callable, Collection, Iterator
from functools import cache, partial

from dripgate.config.settings import Config
from dripgate.engine.patterns import LiteralPattern, RegexPattern
from dripgate.engine.policy import (
    DenyRule,
    Policy,
    RoutePolicy,
    ZonePolicy,
    variables_behind,
    variables_shown_in,
)
from dripgate.engine.templates import Template
from dripgate.engine.variables import built_in, header_behind

# The headers in which proxies and CDNs pass on a client's address.
_ADDRESS_HEADER = re.compile(
    r"(.*-)?(forwarded(-for)?|(real|client|connecting|originating|remote|user)-?ip(v6)?"
    r"|(remote|external|viewer)-addr(ess)?)"
)
# Other forwarding headers, and the variable that dripgate works out for itself.
_REPLACEMENTS = {"x-forwarded-host": "$host", "x-forwarded-proto": "$scheme"}


def about_forwarding_headers(config: Config, policy: Policy) -> Iterator[str]:
    for owner, place, names in _readings(config, policy):
        for variable in sorted(variables_behind(names, policy.maps)):
            header = header_behind(variable)
            if header and (advice := _forwarding_advice(config, header)):
                how = "" if variable in names else " through a map"
                yield (
                    f"{owner}: its {place} reads ${variable}{how}, a forwarding header "
                    f"that any client can forge. {advice}"
                )


def _readings(config: Config, policy: Policy) -> Iterator[tuple[str, str, Collection[str]]]:
    """Yields each zone, deny rule and queue with one of its settings, and the names that reads."""
    for name, zone in policy.zones.items():
        yield f"zone {name}", "key", zone.key_variables
        for setting in ("when", "unless", "count_when", "count_unless"):
            yield f"zone {name}", setting, getattr(zone, setting)
    for rule in policy.deny_rules:
        yield rule.name, "when", rule.when
        yield rule.name, "unless", rule.unless
    for name, upstream in config.queued_upstreams.items():
        yield f"upstream {name}", "queue", upstream.queue.variables


def _forwarding_advice(config: Config, header: str) -> str | None:
    """Returns what to read in place of a forwarding header, and None for any other header."""
    if header in _REPLACEMENTS:
        return f"Use {_REPLACEMENTS[header]}; trusted_proxies does not guard this header."
    is_believed = header == (config.client_ip_header or "").lower()
    if not (is_believed or _ADDRESS_HEADER.fullmatch(header)):
        return None
    setting = "" if is_believed else f", with client_ip_header: {header}"
    return f"Use $remote_addr, and list your own proxies in trusted_proxies{setting}."


def about_proxies(config: Config) -> Iterator[str]:
    header = config.client_ip_header
    for network in config.trusted_proxies:
        if network.prefixlen == 0:
            yield (
                f"trusted_proxies: {network} trusts everyone, so any client can choose its address "
                f"with {header or 'a PROXY header'}. List only your own proxies."
            )
    if header and "client_ip_header" in config.model_fields_set and not config.trusted_proxies:
        yield f"client_ip_header: {header} is ignored until trusted_proxies lists who may send it."


def _checkers_by_route(policy: Policy) -> Iterator[tuple[RoutePolicy, "_ClientControlledKeys"]]:
    checker_for = cache(partial(_ClientControlledKeys, policy))
    for route in policy.routes:
        vetted = {name for rule in route.deny for name in _vetted_by(rule, policy)}
        checker = checker_for(
            frozenset(vetted | ({"host"} if _has_only_exact_hosts(route) else set()))
        )
        yield route, checker


def zones_with_invented_keys(policy: Policy) -> set[str]:
    by_route = _checkers_by_route(policy)
    return {use.name for route, each in by_route for use in route.uses if each.can_evade(use.zone)}


def upstreams_with_invented_keys(config: Config, policy: Policy) -> set[str]:
    """Those for whose `fair_by` a client can choose any number of values, on some route."""
    queued = config.queued_upstreams
    return {
        route.upstream
        for route, (_, checker) in zip(config.routes, _checkers_by_route(policy), strict=True)
        if route.upstream in queued
        and checker.controls_any(queued[route.upstream].queue.fair_by.variables)
    }


def chosen_by_client(config: Config, policy: Policy, template: Template) -> Iterator[str]:
    """Yields the variables through which a client's own text becomes the template's value."""
    for name in sorted(variables_shown_in(template.variables, policy.maps)):
        # A proxy in front may well set a header.
        may_be_vouched = name.startswith("http_") and config.trusted_proxies
        if built_in(name).is_client_text and not may_be_vouched:
            yield name


def about_client_controlled_keys(policy: Policy) -> Iterator[str]:
    for route, checker in _checkers_by_route(policy):
        enforced = [use for use in route.uses if use.rule.quota and not use.dry_run]
        if enforced and all(checker.can_evade(use.zone) for use in enforced):
            keys = ", ".join(dict.fromkeys(key.text for use in enforced for key in use.zone.key))
            yield (
                f"route {route.name}: it is limited only by keys that a client can invent "
                f"({keys}), and each new value gets a fresh allowance. Add a zone on $remote_addr."
            )


def _has_only_exact_hosts(route: RoutePolicy) -> bool:
    return bool(route.hosts) and not any(host.startswith("*") for host in route.hosts)


def _vetted_by(rule: DenyRule, policy: Policy) -> set[str]:
    """Returns the variable, if any, of which the rule lets only listed values pass."""
    conditions = [*rule.when.items(), *rule.unless.items()]
    if rule.dry_run or len(conditions) != 1:
        return set()
    [(name, patterns)] = conditions
    if name not in policy.maps:
        is_list = rule.unless and not any(isinstance(each, RegexPattern) for each in patterns)
        return {name} if is_list else set()
    lookup = policy.maps[name]
    names_default = LiteralPattern(lookup.default.text) in patterns
    denies_unknown = not lookup.default.variables and names_default == bool(rule.when)
    return {name, *lookup.source.variables} if denies_unknown else set()


class _ClientControlledKeys:
    """Finds keys for which a client can choose any number of values.

    A map with fixed results prevents that. So does a route that takes only listed values of a
    variable, which is then `vetted`.
    """

    def __init__(self, policy: Policy, vetted: frozenset[str]) -> None:
        self._maps = policy.maps
        self._vetted = vetted
        self._is_controlled: Callable[[str], bool] = cache(self._find_if_controlled)

    def can_evade(self, zone: ZonePolicy) -> bool:
        return any(self.controls_any(key.variables) for key in zone.key)

    def controls_any(self, variables: set[str]) -> bool:
        return any(map(self._is_controlled, variables))

    def _find_if_controlled(self, variable: str) -> bool:
        if variable in self._vetted:
            return False
        if variable not in self._maps:
            return built_in(variable).is_client_text
        return self.controls_any(self._maps[variable].passed_on)
