"""`dripgate check`: what a valid configuration really does, in plain words.

The output ends up in CI logs, so nothing that a credential is compared with is shown.
"""

from dripgate.config.policy import policy_of
from dripgate.config.routes import Route
from dripgate.config.settings import Config
from dripgate.engine.patterns import LiteralPattern, Pattern, RangePattern
from dripgate.engine.policy import Conditions, Policy, ZonePolicy, ZoneUse, variables_behind
from dripgate.engine.variables import built_in, header_behind


def describe(config: Config) -> str:
    addresses = ", ".join(str(listener.address) for listener in config.listen)
    policy = policy_of(config)
    lines = [f"Listens on {addresses}.", _describe_clients(config)]
    lines += _describe_underscores(config, policy)
    for route, limited in zip(config.routes, policy.routes, strict=True):
        lines += ["", f"{route.name} -> {describe_destination(config, route)}"]
        uses = limited.uses
        for use in uses:
            lines += describe_use(config, use)
        if not uses:
            lines.append("  No limit.")
    return "\n".join(lines)


def _describe_clients(config: Config) -> str:
    if not config.trusted_proxies:
        return "No proxy is trusted: a client's address is that of its connection."
    proxies = ", ".join(map(str, config.trusted_proxies))
    if not config.client_ip_header:
        return f"Behind {proxies}, only the PROXY protocol names a client. No header is believed."
    return f"Behind {proxies}, a client's address comes from {config.client_ip_header}."


def _describe_underscores(config: Config, policy: Policy) -> list[str]:
    """Nothing shows whether `$http_api_key` is meant to read `api-key` or `api_key`."""
    names = (name for zone in policy.zones.values() for name in zone.key_variables)
    headers = {header_behind(name) or "" for name in variables_behind(names, policy.maps)}
    if config.allow_underscores or not (dashed := sorted(each for each in headers if "-" in each)):
        return []
    return [
        f"Keys read {', '.join(dashed)}. Spelt {dashed[0].replace('-', '_')}, a header is not "
        "limited or forwarded: see allow_underscores."
    ]


def describe_destination(config: Config, route: Route) -> str:
    if route.respond:
        return f"answered here with {route.respond.status}"
    return ", ".join(str(server.url) for server in config.upstream_of(route).servers)


def describe_use(config: Config, use: ZoneUse) -> list[str]:
    zone = use.zone
    sentences = use.rule.describe()
    if isinstance(use.cost, int) and use.cost > 1:
        sentences.append(f"Each request here counts as {use.cost}.")
    if use.dry_run and not use.rule.quota:
        sentences.append("Dry run: nothing is paced, and there is nothing to record.")
    elif use.dry_run:
        sentences.append("Dry run: this is only recorded, and nothing waits or is refused.")
    elif use.rule.quota:
        closed = "have their connection closed, with no reply (444)"
        sentences.append(f"The rest {closed if use.status == 444 else f'get {use.status}'}.")
        if zone.spec.ban:
            sentences.append(zone.spec.ban.describe())
    if zone.when:
        sentences.append(f"Applies only when {describe_conditions(config, zone.when, ' and ')}.")
    if zone.unless:
        exemptions = describe_conditions(config, zone.unless, ", or when ")
        sentences.append(f"Does not apply when {exemptions}.")
    if all(_may_be_empty(config, key.variables) for key in zone.key):
        sentences.append("A request whose key is empty is not limited.")
    return [f"  {use.name}, {_describe_key(zone)}:", *(f"    {sentence}" for sentence in sentences)]


def _describe_key(zone: ZonePolicy) -> str:
    if not zone.key[0].variables:
        return "for all requests together"
    return "for each " + ", or else ".join(key.text for key in zone.key)


def _may_be_empty(config: Config, variables: set[str]) -> bool:
    return bool(variables) and all(
        name in config.maps or built_in(name).may_be_empty for name in variables
    )


def describe_conditions(config: Config, conditions: Conditions, separator: str) -> str:
    descriptions = []
    for name, patterns in conditions.items():
        is_hidden = _is_hidden(config, name)
        words = dict.fromkeys(_describe_pattern(pattern, is_hidden) for pattern in patterns)
        descriptions.append(f"${name} {' or '.join(words)}")
    return separator.join(descriptions)


def _is_hidden(config: Config, variable: str) -> bool:
    """Returns whether a variable may be a credential, itself or as a map passes it on."""
    seen: set[str] = set()
    pending = {variable}
    while pending := pending - seen:
        seen |= pending
        maps = (config.maps[name].policy for name in pending if name in config.maps)
        pending = {name for each in maps for name in each.passed_on}
    return any(built_in(name).is_hidden(name) for name in seen - config.maps.keys())


def _describe_pattern(pattern: Pattern, is_hidden: bool) -> str:
    if isinstance(pattern, RangePattern):
        return f"is in {pattern.network}"
    if not pattern.text:
        return "is empty"
    if is_hidden:
        return "matches a pattern that is not shown"
    return (
        f"is {pattern.text}" if isinstance(pattern, LiteralPattern) else f"matches {pattern.text}"
    )
