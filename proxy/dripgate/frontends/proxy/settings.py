"""All that forwarding knows of a route. Routes whose settings are equal share a forwarder."""

from dataclasses import dataclass

from dripgate.config.policy import limits_of
from dripgate.config.routes import Route
from dripgate.config.settings import Config, Timeouts
from dripgate.config.upstreams import Upstream
from dripgate.engine.policy import reads_llm_usage
from dripgate.engine.templates import Template, Variable

UNCOMPRESSED = ("Accept-Encoding", Template("identity", ("identity",)))


@dataclass(frozen=True)
class ForwardSettings:
    upstream_name: str
    upstream: Upstream
    timeouts: Timeouts
    max_body_bytes: int | None
    client_ip_header: str | None
    request_id_header: str | None
    allows_underscores: bool
    stripped_prefix: str
    added_headers: tuple[tuple[str, Template], ...]
    removed_headers: tuple[str, ...]
    upgrades: tuple[str, ...]

    @classmethod
    def of(cls, config: Config, route: Route) -> "ForwardSettings":
        changes = route.request_headers
        added = tuple(changes.set.items()) if changes else ()
        sets_encoding = "accept-encoding" in [name.lower() for name, _ in added]
        if _reads_usage(config, route) and not sets_encoding:
            added += (UNCOMPRESSED,)
        return cls(
            route.upstream or "",
            config.upstream_of(route),
            config.timeouts_of(route),
            config.max_body_bytes_of(route),
            config.client_ip_header,
            config.request_id,
            config.allow_underscores,
            route.stripped_prefix,
            added,
            changes.remove if changes else (),
            route.upgrades,
        )


def _reads_usage(config: Config, route: Route) -> bool:
    """Whether some cost on the route depends on the tokens that the answer reports."""
    names: list[str] = []
    for name, limit in limits_of(config, route).items():
        counting = config.zones[name].counting()
        cost = limit.overrides().get("cost", counting.cost)
        names += [*counting.when, *counting.unless]
        if isinstance(cost, Variable):
            names.append(cost.name)
    if not names:
        return False
    return reads_llm_usage(names, {name: each.policy for name, each in config.maps.items()})
