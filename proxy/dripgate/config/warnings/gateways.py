"""Limits that do not work behind the gateway for which a listener decides."""

from collections.abc import Iterator

from dripgate.config.settings import ENVOY_GRPC_TIMEOUT_MS, Config
from dripgate.engine.hits import route_for_descriptors
from dripgate.engine.plans import terms_of
from dripgate.engine.policy import Policy, RoutePolicy, ZoneUse
from dripgate.limits.units import describe_duration

# How long each HTTP gateway waits for an answer, with its file in `config/gateways/`.
WAIT_MS = 30_000

MOST_GRPC_DELAY_MS = ENVOY_GRPC_TIMEOUT_MS // 2


def about_gateways(config: Config, policy: Policy) -> Iterator[str]:
    if not config.deciding_listeners:
        return
    yield from _about_peers(config)
    yield from _about_redis(config)
    gateways = [each.decide_for for each in config.deciding_listeners if not each.is_grpc]
    for route in policy.routes:
        for use in route.for_gateway(policy.maps).uses:
            if _delay_ms(use) >= WAIT_MS:
                yield from (_too_long(use, name) for name in gateways if name)
        if _has_grpc(config):
            uses = route_for_descriptors(route, policy.maps).uses
            yield from (_cut_short(use) for use in uses if _delay_ms(use) > MOST_GRPC_DELAY_MS)
        if not config.proxies_anything:
            for name in left_out_by_gateways(route, policy, config):
                yield f"{name}: it does nothing, as a gateway's check cannot report what it needs."


def left_out_by_gateways(route: RoutePolicy, policy: Policy, config: Config) -> list[str]:
    kept = route.for_gateway(policy.maps)
    if _has_grpc(config):
        kept = route_for_descriptors(route, policy.maps)
    return [
        *(rule.name for rule in route.deny if rule not in kept.deny),
        *(f"zone {use.name}" for use in route.uses if use not in kept.uses),
        *(["max_body_size"] if route.max_body_bytes else []),
    ]


def _has_grpc(config: Config) -> bool:
    return any(each.is_grpc for each in config.listen)


def _about_peers(config: Config) -> Iterator[str]:
    for listener in config.deciding_listeners:
        host = listener.address.host
        if not (config.trusted_proxies or host in ("localhost", "::1") or host.startswith("127.")):
            yield (
                f"listen {listener.address}: only a gateway on loopback may ask. "
                "List any other in trusted_proxies."
            )


def _about_redis(config: Config) -> Iterator[str]:
    """Only for `closed`: under the other policies, an outage is meant to admit requests."""
    if not (_has_grpc(config) and (fleet := config.fleet)):
        return
    if fleet.on_failure == "closed" and fleet.timeout_ms >= ENVOY_GRPC_TIMEOUT_MS:
        yield (
            f"redis: on_failure: closed refuses after {describe_duration(fleet.timeout_ms)}, but "
            f"by default Envoy admits a request after {describe_duration(ENVOY_GRPC_TIMEOUT_MS)}. "
            "Keep redis.timeout below Envoy's, or set Envoy's failure_mode_deny."
        )


def _delay_ms(use: ZoneUse) -> int:
    """The longest, on any plan."""
    rules = [use.rule, *(terms_of(use, plan).rule for plan in use.zone.plans.amounts)]
    return 0 if use.dry_run else max(rule.longest_wait_ms for rule in rules)


def _cut_short(use: ZoneUse) -> str:
    return (
        f"zone {use.name}: a request may wait up to {describe_duration(_delay_ms(use))}, but "
        "envoy_grpc admits it after half of Envoy's timeout, so by default after "
        f"{describe_duration(MOST_GRPC_DELAY_MS)}. Raise that timeout, or do without the delay."
    )


def _too_long(use: ZoneUse, gateway: str) -> str:
    return (
        f"zone {use.name}: a request may wait up to {describe_duration(_delay_ms(use))}, and "
        f"{gateway} gives up on a check after {describe_duration(WAIT_MS)}, as if "
        "dripgate were down. Refuse such requests, or shorten their wait."
    )
