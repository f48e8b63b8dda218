"""Configurations that are valid, but probably not what was meant."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain

from dripgate.config.maps import Map
from dripgate.config.policy import policy_of
from dripgate.config.problems import closest, did_you_mean
from dripgate.config.settings import Config
from dripgate.engine.patterns import LiteralPattern, Pattern
from dripgate.engine.policy import Policy, RoutePolicy, ZonePolicy
from dripgate.engine.templates import Template
from dripgate.engine.variables import built_in, find_built_in

_COMMON_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


def warnings_for(config: Config) -> list[str]:
    policy = policy_of(config)
    found = [
        *_about_rules(policy),
        *_about_keys(config),
        *_about_conditions(config),
        *_about_client_controlled_keys(policy),
        *_about_regexes(config),
        *_about_hosts(config),
        *_about_proxies(config),
        *_about_unused(config, policy),
    ]
    return list(dict.fromkeys(found))


def _about_rules(policy: Policy) -> Iterator[str]:
    uses = (use for route in policy.routes for use in route.uses)
    for name, rule in dict.fromkeys((use.name, use.rule) for use in uses):
        for warning in rule.warnings():
            yield f"zone {name}: {warning}"


def _about_keys(config: Config) -> Iterator[str]:
    for name, zone in config.zones.items():
        for key in zone.key:
            word = key.text.strip("{}%").lower()
            if not key.variables and (find_built_in(word) or word in config.maps):
                hint = did_you_mean(f"${word}")
                yield f"zone {name}: the key {key.text} is text, one bucket for everybody. {hint}"
        if all(_is_always_empty(config, key) for key in zone.key):
            yield f"zone {name}: its key is always empty, so it limits nothing."
    for name, each in config.maps.items():
        if any(pattern == LiteralPattern("default") for pattern, _ in each.entries):
            yield (
                f'map {name}: "default" among its values matches only that word. '
                "The result for everything else is a setting beside values."
            )


def _is_always_empty(config: Config, key: Template) -> bool:
    return not any(isinstance(part, str) for part in key.parts) and all(
        name in config.maps and _fixed_results(config.maps[name]) == {""} for name in key.variables
    )


def _fixed_results(each: Map) -> set[str] | None:
    """Returns every result that a map can give, or None if one depends on a variable."""
    results = {each.default, *(result for _, result in each.entries)}
    if any(result.variables for result in results):
        return None
    return {"".join(map(str, result.parts)) for result in results}


def _about_conditions(config: Config) -> Iterator[str]:
    for name, zone in config.zones.items():
        for variable, patterns in [*zone.when.items(), *zone.unless.items()]:
            for warning in _about_literals(config, variable, patterns):
                yield f"zone {name}: {warning}".rstrip()


def _about_literals(config: Config, variable: str, patterns: tuple[Pattern, ...]) -> Iterator[str]:
    results = _fixed_results(config.maps[variable]) if variable in config.maps else None
    for text in (pattern.text for pattern in patterns if isinstance(pattern, LiteralPattern)):
        if results is not None and text not in results:
            hint = did_you_mean(closest(text, results))
            yield f'the map {variable} never yields "{text}". {hint}'
        elif variable == "request_method" and text not in _COMMON_METHODS:
            if meant := closest(text, _COMMON_METHODS):
                yield f"{text} is not a common method. {did_you_mean(meant)}"
        elif variable == "uri" and (not text.startswith("/") or "*" in text or "?" in text):
            yield f'"{text}" must equal the whole of $uri. For a prefix, write a regex: ~^/api/'


def _about_client_controlled_keys(policy: Policy) -> Iterator[str]:
    for_any_host = _ClientControlledKeys(policy, any_host=True)
    for_named_hosts = _ClientControlledKeys(policy, any_host=False)
    for route in policy.routes:
        checker = for_named_hosts if _has_only_exact_hosts(route) else for_any_host
        enforced = [use for use in route.uses if use.rule.quota and not use.dry_run]
        if enforced and all(checker.can_evade(use.zone) for use in enforced):
            keys = ", ".join(dict.fromkeys(key.text for use in enforced for key in use.zone.key))
            yield (
                f"route {route.name}: it is limited only by keys that a client can invent "
                f"({keys}), and each new value gets a fresh allowance. Add a zone on $remote_addr."
            )


def _has_only_exact_hosts(route: RoutePolicy) -> bool:
    return bool(route.hosts) and not any(host.startswith("*") for host in route.hosts)


class _ClientControlledKeys:
    """Finds keys for which a client can choose any number of values.

    A map with fixed results prevents that.
    """

    def __init__(self, policy: Policy, *, any_host: bool) -> None:
        self._maps = policy.maps
        self._any_host = any_host
        self._is_controlled: Callable[[str], bool] = cache(self._find_if_controlled)

    def can_evade(self, zone: ZonePolicy) -> bool:
        return any(self._any_controlled(key.variables) for key in zone.key)

    def _any_controlled(self, variables: set[str]) -> bool:
        return any(map(self._is_controlled, variables))

    def _find_if_controlled(self, variable: str) -> bool:
        if variable not in self._maps:
            return built_in(variable).is_client_text and (self._any_host or variable != "host")
        each = self._maps[variable]
        passed_on = each.default.variables
        for result, captures in each.results:
            passed_on |= result.variables - captures
            if result.variables & captures:
                passed_on |= each.source.variables
        return self._any_controlled(passed_on)


def _about_regexes(config: Config) -> Iterator[str]:
    places: dict[str, Iterable[object]] = {
        f"route {each.name}": [each.path] for each in config.routes
    }
    for name, zone in config.zones.items():
        places[f"zone {name}"] = chain(*zone.when.values(), *zone.unless.values())
    for name, each in config.maps.items():
        places[f"map {name}"] = (pattern for pattern, _ in each.entries)
    for place, patterns in places.items():
        regexes = (getattr(pattern, "regex", None) for pattern in patterns)
        if any(regex and not regex.is_linear for regex in regexes):
            yield (
                f"{place}: a regex has to backtrack, so text made for the purpose could stall a "
                "worker. Write it without lookarounds, backreferences or possessive repeats."
            )


def _about_hosts(config: Config) -> Iterator[str]:
    served: dict[str, set[str]] = {}
    for route in config.routes:
        for host in route.host:
            served.setdefault(host, set()).add(route.path.text)
    for route in config.routes:
        missed = [host for host, paths in served.items() if route.path.text not in paths]
        if missed and not route.host:
            yield (
                f"route {route.name}: it has no host, so it does not serve {', '.join(missed)}. "
                "A host that any route names is served only by the routes that name it."
            )


def _about_proxies(config: Config) -> Iterator[str]:
    header = config.client_ip_header
    for network in config.trusted_proxies:
        if network.prefixlen == 0:
            yield (
                f"trusted_proxies: {network} trusts everyone, so any client can choose its address "
                f"with {header}. List only your own proxies."
            )
    if "client_ip_header" in config.model_fields_set and not config.trusted_proxies:
        yield f"client_ip_header: {header} is ignored until trusted_proxies lists who may send it."


def _about_unused(config: Config, policy: Policy) -> Iterator[str]:
    if not config.routes:
        yield "routes: there are none, so every request gets 404."
    used = {use.name for route in policy.routes for use in route.uses}
    for name in config.zones:
        if name not in used:
            yield f"zone {name}: no route uses it, so it limits nothing. Name it under limits."
    forwarded_to = {route.upstream for route in config.routes}
    for name in config.upstreams:
        if name not in forwarded_to:
            yield f"upstream {name}: no route uses it."
