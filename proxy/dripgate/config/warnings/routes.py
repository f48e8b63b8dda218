"""Routes that miss requests, and settings that no route uses."""

from collections.abc import Iterator

from dripgate.config.settings import Config
from dripgate.engine.policy import Policy


def about_hosts(config: Config) -> Iterator[str]:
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


def about_unused(config: Config, policy: Policy) -> Iterator[str]:
    if not config.routes:
        fate = "gets 404" if config.proxies_anything else "is admitted"
        yield f"routes: there are none, so every request {fate}."
    used = {use.name for route in policy.routes for use in route.uses}
    for name in config.zones:
        if name not in used:
            yield f"zone {name}: no route uses it, so it limits nothing. Name it under limits."
    forwarded_to = {route.upstream for route in config.routes}
    for name in config.upstreams:
        if name not in forwarded_to:
            yield f"upstream {name}: no route uses it."
