"""`dripgate check`: what a valid configuration really does, in plain words.

The output ends up in CI logs, so nothing that a credential is compared with is shown.
"""

from collections.abc import Iterable, Iterator

from dripgate.config.policy import policy_of
from dripgate.config.routes import Route
from dripgate.config.settings import Config
from dripgate.config.warnings.bodies import body_variables_of
from dripgate.config.warnings.gateways import left_out_by_gateways
from dripgate.engine.policy import (
    DenyRule,
    Policy,
    RoutePolicy,
    ZonePolicy,
    ZoneUse,
    variables_behind,
)
from dripgate.engine.variables import built_in, header_behind
from dripgate.limits.units import format_size
from dripgate.offline.condition_wording import describe_conditions, describe_deny_rule, passed_on_by
from dripgate.offline.cost_wording import describe_cost, describe_limit
from dripgate.offline.jwt_wording import describe_jwt
from dripgate.offline.overload_wording import describe_upstreams
from dripgate.offline.plan_wording import describe_plans
from dripgate.stores.usage import keys_held_by

# A file may list thousands.
MAX_PROXIES_SHOWN = 100


def describe(config: Config) -> str:
    policy, queued = policy_of(config), config.queued_upstreams
    lines = [*_describe_listeners(config)]
    lines += _describe_underscores(config, policy)
    lines += describe_jwt(config.jwt)
    if policy.deny:
        lines += ["", "Before any zone, on every route and where none matches:"]
        lines += _describe_deny_rules(config, policy.deny)
    for route, limited in zip(config.routes, policy.routes, strict=True):
        lines += ["", f"{route.name} -> {describe_destination(config, route)}"]
        lines += _describe_body_reading(policy, limited)
        lines += _describe_deny_rules(config, limited.deny[len(policy.deny) :])
        uses = limited.uses
        for use in uses:
            lines += describe_use(config, use)
        if not uses:
            is_queued = route.upstream in queued
            lines.append("  No limit but its upstream's." if is_queued else "  No limit.")
        if config.deciding_listeners and (names := left_out_by_gateways(limited, policy, config)):
            lines.append(f"  A gateway's check cannot report what these need: {', '.join(names)}.")
    lines += describe_upstreams(config)
    return "\n".join(lines)


def _describe_listeners(config: Config) -> Iterator[str]:
    if addresses := [str(each.address) for each in config.listen if not each.decide_for]:
        yield f"Listens on {', '.join(addresses)}."
        yield _describe_clients(config)
    for each in config.deciding_listeners:
        yield f"Decides for {each.decide_for} on {each.address}, and forwards nothing there."
    if config.deciding_listeners:
        askers = "on loopback or in trusted_proxies" if config.trusted_proxies else "on loopback"
        yield f"A gateway {askers} may ask. A request that matches no route is admitted."


def _describe_clients(config: Config) -> str:
    if not config.trusted_proxies:
        return "No proxy is trusted: a client's address is that of its connection."
    proxies = ", ".join(map(str, config.trusted_proxies[:MAX_PROXIES_SHOWN]))
    if (more := len(config.trusted_proxies) - MAX_PROXIES_SHOWN) > 0:
        proxies += f" and {more:,} more"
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


def _describe_deny_rules(config: Config, rules: Iterable[DenyRule]) -> Iterator[str]:
    for rule in rules:
        yield f"  {rule.name}:"
        yield from (f"    {sentence}" for sentence in describe_deny_rule(config, rule))


def _describe_body_reading(policy: Policy, route: RoutePolicy) -> Iterator[str]:
    if not (names := [f"${name}" for name in body_variables_of(route, policy)]):
        return
    most = format_size(
        min(route.max_inspected_bytes, route.max_body_bytes or route.max_inspected_bytes)
    )
    yield f"  The body is read, up to {most}, when a rule or a zone needs {' or '.join(names)}."
    if body_variables_of(route.without_dry_runs(), policy):
        yield "  One that is larger, compressed or malformed is then refused."


def describe_destination(config: Config, route: Route) -> str:
    if route.respond:
        return f"answered here with {route.respond.status}"
    if route.upstream is None:
        return "the gateway's backend"
    return ", ".join(str(server.url) for server in config.upstream_of(route).servers)


def describe_use(config: Config, use: ZoneUse, lists_plans: bool = True) -> list[str]:
    zone = use.zone
    plans = describe_plans(config, use) if lists_plans else ()
    sentences = [*describe_limit(config, use), *plans, *describe_cost(config, use)]
    if use.dry_run and not use.rule.quota:
        sentences.append("Dry run: nothing is paced, and there is nothing to record.")
    elif use.dry_run:
        sentences.append("Dry run: this is only recorded, and nothing waits or is refused.")
    elif use.rule.quota:
        closed = "have their connection closed, with no reply (444)"
        rest = "The rest" if use.has_fixed_cost else "Requests over the limit"
        sentences.append(f"{rest} {closed if use.status == 444 else f'get {use.status}'}.")
        if zone.spec.ban:
            sentences.append(zone.spec.ban.describe())
    if zone.spec.reports_usage:
        most = keys_held_by(zone.spec.size_bytes)
        each = " for each entry of its key" * (len(zone.key) > 1)
        sentences.append(
            f"Usage is reported. Its size holds {most:,} keys{each}; more may get 503."
        )
    if zone.when:
        sentences.append(f"Applies only when {describe_conditions(config, zone.when, ' and ')}.")
    if zone.unless:
        exemptions = describe_conditions(config, zone.unless, ", or when ")
        sentences.append(f"Does not apply when {exemptions}.")
    if zone.key_shape.ignore_case:
        sentences.append("Keys are trimmed, and their case is ignored.")
    if zone.key_shape.ipv4_prefix < 32 and "remote_addr" in passed_on_by(
        config, zone.key_variables
    ):
        sentences.append(f"IPv4 addresses in the same /{zone.key_shape.ipv4_prefix} count as one.")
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
