"""All that forwarding knows of a route. Routes whose settings are equal share a forwarder."""

from dataclasses import dataclass

from dripgate.config.routes import Route
from dripgate.config.settings import Config, Timeouts
from dripgate.config.upstreams import Upstream
from dripgate.engine.templates import Template


@dataclass(frozen=True)
class ForwardSettings:
    upstream_name: str
    upstream: Upstream
    timeouts: Timeouts
    max_body_bytes: int | None
    client_ip_header: str | None
    allows_underscores: bool
    stripped_prefix: str
    added_headers: tuple[tuple[str, Template], ...]
    removed_headers: tuple[str, ...]
    upgrades: tuple[str, ...]

    @classmethod
    def of(cls, config: Config, route: Route) -> "ForwardSettings":
        changes = route.request_headers
        return cls(
            route.upstream or "",
            config.upstream_of(route),
            config.timeouts_of(route),
            config.max_body_bytes_of(route),
            config.client_ip_header,
            config.allow_underscores,
            route.stripped_prefix,
            tuple(changes.set.items()) if changes else (),
            changes.remove if changes else (),
            route.upgrades,
        )
