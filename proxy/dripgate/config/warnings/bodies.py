"""Settings for reading request bodies that do not do what they seem to."""

from collections.abc import Iterator

from dripgate.config.settings import Config
from dripgate.engine.policy import Policy, RoutePolicy, variables_behind
from dripgate.engine.variables import Phase, built_in

_NO_EFFECT = (
    "a body is read only for $body_NAME or $llm_estimate. To cap uploads, use max_body_size."
)


def body_variables_of(route: RoutePolicy, policy: Policy) -> list[str]:
    behind = variables_behind(route.variables, policy.maps)
    return sorted(name for name in behind if built_in(name).phase == Phase.BODY)


def about_bodies(config: Config, policy: Policy) -> Iterator[str]:
    for route, limited in zip(config.routes, policy.routes, strict=True):
        if route.max_inspected_bytes and not body_variables_of(limited, policy):
            yield f"route {route.name}: max_inspected_body has no effect here, as {_NO_EFFECT}"
    if "max_inspected_bytes" in config.model_fields_set and not any(
        body_variables_of(route, policy) for route in policy.routes
    ):
        yield f"max_inspected_body: it has no effect, as {_NO_EFFECT}"
