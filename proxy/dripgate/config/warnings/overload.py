"""A `max_in_flight` that can be bypassed or clogged, and a queue that does not do what it seems."""

from collections.abc import Iterator

from dripgate.config.overload import PRIORITIES, Queue
from dripgate.config.problems import did_you_mean
from dripgate.config.settings import Config
from dripgate.config.upstreams import Upstream
from dripgate.config.warnings.clients import chosen_by_client, upstreams_with_invented_keys
from dripgate.config.warnings.zones import fixed_results, variable_meant_by
from dripgate.engine.policy import Policy, RoutePolicy, reads_llm_usage
from dripgate.engine.templates import Template, Variable
from dripgate.limits.rule import Lifetime
from dripgate.limits.units import describe_duration

# About when clients and balancers stop waiting for an answer.
USUAL_PATIENCE_MS = 60_000
# Variables whose value is never a single digit.
_NO_PRIORITIES = ("remote_addr", "binary_remote_addr", "scheme", "request_method")

# Each route that leads to an upstream, with its `read` timeout.
RoutesWithReadMs = list[tuple[RoutePolicy, int]]


def about_queues(config: Config, policy: Policy) -> Iterator[str]:
    if not (upstreams := config.queued_upstreams):
        return
    routes: dict[str, RoutesWithReadMs] = {name: [] for name in upstreams}
    for route, limited in zip(config.routes, policy.routes, strict=True):
        if route.upstream in upstreams:
            routes[route.upstream].append((limited, config.timeouts_of(route).read_ms))
    with_invented_keys = upstreams_with_invented_keys(config, policy)
    for name, upstream in upstreams.items():
        queue = upstream.queue
        found = [
            *_about_fairness(config, queue, name in with_invented_keys),
            *_about_priority(config, policy, queue.priority),
            *_about_waiting(config, queue),
            *_about_streams(policy, upstream, routes[name]),
            *_about_fleet(config, upstream),
        ]
        yield from (f"upstream {name}: {warning}" for warning in found)
    yield from _about_shared_servers(config)


def _about_fairness(config: Config, queue: Queue, can_be_invented: bool) -> Iterator[str]:
    if can_be_invented and queue.has_places:
        yield (
            f"a client can invent values of fair_by ({queue.fair_by.text}), and each gets a share "
            "of the backend. Use $remote_addr, a verified claim, or a map from the client's key."
        )
    if meant := variable_meant_by(config, queue.fair_by):
        hint = did_you_mean(meant)
        yield f"fair_by {queue.fair_by.text} is text, one share for everybody. {hint}"


def _about_priority(config: Config, policy: Policy, priority: Template | None) -> Iterator[str]:
    if not priority:
        return
    for name in chosen_by_client(config, policy, priority):
        yield (
            f"its priority comes from ${name}, so any client can put itself first. "
            "Use a verified claim, or a map from the client's key."
        )
    match priority.parts:
        case (Variable(name),) if name in config.maps:
            # The results are not quoted, as the wrong map may hold secrets.
            if (fixed_results(config.maps[name]) or set()) - {"", *PRIORITIES}:
                yield f"the map {name} yields a priority that is not 0 to 9, which counts as 5."
        case (Variable(name),) if name in _NO_PRIORITIES:
            yield f"${name} is never 0 to 9, so every priority is 5. Use a map from it."


def _about_waiting(config: Config, queue: Queue) -> Iterator[str]:
    wait, drain_ms = describe_duration(queue.max_wait_ms), config.timeouts.drain_ms
    if not queue.has_places:
        for setting in sorted(queue.model_fields_set & {"fair_by", "priority"}):
            yield f"{setting} has no effect, as nothing waits with a size or a max_wait of 0."
        return
    if queue.max_wait_ms > USUAL_PATIENCE_MS:
        yield (
            f"a request may wait {wait} in its queue. Many clients and balancers give up after "
            "a minute, and then see a timeout in place of 503 and Retry-After."
        )
    if queue.max_wait_ms > drain_ms:
        yield (
            f"max_wait ({wait}) is above the drain timeout ({describe_duration(drain_ms)}), "
            "so a shutdown may reset requests that still wait."
        )


def _about_streams(policy: Policy, upstream: Upstream, routes: RoutesWithReadMs) -> Iterator[str]:
    if upstream.max_in_flight == "adaptive":
        if any(reads_llm_usage(route.variables, policy.maps) for route, _ in routes):
            yield (
                "an adaptive limit frees a slot when the answer begins, so it does not limit "
                "a model's streams. Give max_in_flight a number."
            )
        return
    shortest_ms = min(read_ms for _, read_ms in routes)
    for route, read_ms in routes:
        lifetimes = {use.rule.lifetime for use in route.uses if not use.dry_run}
        if Lifetime.HELD in lifetimes:
            continue
        if read_ms > max(shortest_ms, USUAL_PATIENCE_MS):
            yield (
                f"route {route.name} has a long read timeout, and its responses can hold every "
                "slot. Cap them with a concurrency zone, or give them an upstream of their own."
            )
        if not upstream.buffer_bytes and Lifetime.METERED in lifetimes:
            yield (
                f"route {route.name} paces its responses, and each holds a slot until it is sent. "
                "Set buffer, or cap them with a concurrency zone."
            )


def _about_fleet(config: Config, upstream: Upstream) -> Iterator[str]:
    has_max = "most" in upstream.adaptive.model_fields_set
    if config.fleet and upstream.max_in_flight == "adaptive" and not has_max:
        yield (
            "Redis does not share an adaptive limit, and with more than two machines before "
            "a server their limits climb past its capacity. Set adaptive.max to one machine's part."
        )


def _about_shared_servers(config: Config) -> Iterator[str]:
    """Slots belong to an upstream, so another way to the same server is not counted in them."""
    users: dict[str, list[str]] = {}
    for name, upstream in config.upstreams_in_use.items():
        for server in upstream.servers:
            users.setdefault(str(server.url), []).append(name)
    queued = config.queued_upstreams
    # One warning for each pair of upstreams, however many servers they share.
    shared: dict[tuple[str, str], str] = {}
    for url, names in users.items():
        # Two limits on one server are a way to divide it.
        bypasses = [name for name in names if name not in queued]
        for name in names:
            if bypasses and name in queued:
                shared.setdefault((name, bypasses[0]), url)
    for (name, bypass), url in shared.items():
        yield (
            f"upstream {name}: routes also reach {url} as upstream {bypass}, "
            "and max_in_flight does not count those requests."
        )
