"""The Prometheus metrics. Their names and labels are public. No label comes from a client."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from dripgate.admin.overview import Overview
from dripgate.config.settings import Config
from dripgate.engine.policy import Policy
from dripgate.telemetry.counters import BUCKETS_S, Histogram
from dripgate.tokens.terms import TokenFault

# The route of a request that matched none.
NO_ROUTE = "none"

# Each row holds the label values, then the sample's value.
Rows = Iterable[Sequence[Any]]


class Metrics(Collector):
    def __init__(self, overview: Overview) -> None:
        self._overview = overview
        self._counters = overview.totals.counters
        self._status = overview.status()

    def collect(self) -> Iterator[Metric]:
        yield from self._of_zones()
        yield from self._of_deny_rules()
        yield from self._of_address_bans()
        yield from self._of_requests()
        yield from self._of_upstreams()
        yield from self._of_queues()
        yield from self._of_buffers()
        yield from self._of_redis()
        yield from self._of_tokens()
        yield from self._of_process()

    def _of_zones(self) -> Iterator[Metric]:
        zones = self._overview.zones()

        def by_zone(field: str) -> Rows:
            return [(zone["name"], zone[field]) for zone in zones]

        decisions = [(zone["name"], *each) for zone in zones for each in zone["decisions"].items()]
        yield _counter("decisions", "Requests, by zone and outcome.", decisions, "zone", "status")
        yield _counter(
            "empty_keys", "Requests with no key to limit.", by_zone("empty_keys"), "zone"
        )
        yield _counter("bans", "Bans that began.", by_zone("bans"), "zone")
        costs = [(name, self._counters.events["settled_cost", name]) for name in self._priced()]
        yield _counter("settled_cost", "What requests cost, where that varies.", costs, "zone")
        yield _gauge("zone_fill_ratio", "The share of table slots in use.", by_zone("fill"), "zone")
        yield _counter(
            "zone_evictions", "Keys evicted before they expired.", by_zone("evictions"), "zone"
        )
        yield _counter(
            "zone_lost_ban_counts",
            "Counts towards a ban that there was no room for.",
            by_zone("lost_ban_counts"),
            "zone",
        )
        yield _counter(
            "zone_lost_bans", "Bans that there was no room for.", by_zone("lost_bans"), "zone"
        )
        full = [
            (name, self._counters.events["usage_full", name])
            for name in self._overview.policy.zones
        ]
        yield _counter("zone_usage_full", "New keys' requests refused for room.", full, "zone")
        yield _counter(
            "zone_resets", "Losses of state to a damaged file.", by_zone("resets"), "zone"
        )
        delays = {zone["name"]: self._counters.delays[zone["name"]] for zone in zones}
        yield _histogram("delay_seconds", "Delays, by the zone that set them.", delays, "zone")

    def _priced(self) -> list[str]:
        uses = (use for route in self._overview.policy.routes for use in route.uses)
        return sorted({use.name for use in uses if not use.has_fixed_cost})

    def _of_deny_rules(self) -> Iterator[Metric]:
        events = self._counters.events
        rows = [
            (rule.name, "DENIED_DRY_RUN", events["dry_run_denials", rule.name])
            if rule.dry_run
            else (rule.name, "DENIED", events["denials", rule.name])
            for rule in self._overview.policy.deny_rules
        ]
        yield _counter("denials", "Requests that a deny rule matched.", rows, "rule", "status")

    def _of_address_bans(self) -> Iterator[Metric]:
        in_force, events = self._overview.address_bans(), self._counters.events
        refusals = [(zone, events["address_ban_refusals", zone]) for zone in in_force]
        lost = [(zone, events["lost_address_bans", zone]) for zone in in_force if zone]
        yield _gauge("address_bans", "Bans that hold on every route.", in_force.items(), "zone")
        yield _counter("address_ban_refusals", "Requests that those refused.", refusals, "zone")
        yield _counter("lost_address_bans", "Bans that had no room to hold so.", lost, "zone")

    def _of_requests(self) -> Iterator[Metric]:
        config = self._overview.config
        counts = (
            dict.fromkeys(_initial_series(config, self._overview.policy), 0)
            | self._counters.requests.as_dict()
        )
        # A route that a reload removed is still reported, until its last request has ended.
        names = {"": NO_ROUTE} | {route.name: route.name for route in config.routes}
        rows = [
            (names[route], str(code), count)
            for (route, code), count in counts.items()
            if route in names
        ]
        yield _counter("requests", "Requests that have ended.", rows, "route", "code")
        status = self._status
        yield _gauge("waiting_requests", "Requests that a limit delays.", [[status["waiting"]]])
        yield _gauge("in_flight_requests", "Requests not yet ended.", [[status["in_flight"]]])
        yield _gauge("connections", "Open client connections.", [[status["connections"]]])
        dropped = [
            (reason, self._counters.events[f"connections_{reason}", ""])
            for reason in ("displaced", "full", "per_address")
        ]
        yield _counter("dropped_connections", "Closed for want of room.", dropped, "reason")
        bodies = [
            (reason, self._counters.events[f"bodies_{reason}", ""])
            for reason in ("displaced", "full", "dry_run")
        ]
        yield _counter("dropped_bodies", "Bodies that there was no memory for.", bodies, "reason")

    def _of_upstreams(self) -> Iterator[Metric]:
        servers = self._status["servers"]
        up = [(each["upstream"], each["url"], each["up"]) for each in servers]
        failures = {each["url"]: each["failures"] for each in servers}.items()
        latencies = {
            each["upstream"]: self._counters.latencies[each["upstream"]] for each in servers
        }
        yield _gauge("upstream_up", "0 if any worker has it out of use.", up, "upstream", "server")
        yield _counter("upstream_failures", "Attempts that a server failed.", failures, "server")
        yield _histogram(
            "upstream_latency_seconds", "Time to the response's head.", latencies, "upstream"
        )

    def _of_queues(self) -> Iterator[Metric]:
        if not (queues := {each["upstream"]: each for each in self._status["queues"]}):
            return
        servers = [each for each in self._status["servers"] if "limit" in each]
        limits = [(each["upstream"], each["url"], each["limit"]) for each in servers]
        taken = [(each["upstream"], each["url"], each["in_flight"]) for each in servers]
        yield _gauge("upstream_limit", "A server's slots.", limits, "upstream", "server")
        yield _gauge("upstream_in_flight", "Slots that are taken.", taken, "upstream", "server")
        lengths = [(name, queue["length"]) for name, queue in queues.items()]
        waits = {name: self._counters.queue_waits[name] for name in queues}
        shed = [(name, *each) for name, queue in queues.items() for each in queue["shed"].items()]
        left = [(name, queue["abandoned"]) for name, queue in queues.items()]
        yield _gauge("queue_length", "Requests that wait for a slot.", lengths, "upstream")
        yield _histogram("queue_wait_seconds", "Waits for a slot.", waits, "upstream")
        yield _counter("queue_shed", "Requests that got no slot.", shed, "upstream", "reason")
        yield _counter("queue_abandoned", "Waits that the client gave up.", left, "upstream")

    def _of_buffers(self) -> Iterator[Metric]:
        if any(each.buffer_bytes for each in self._overview.config.upstreams_in_use.values()):
            count = self._counters.events["responses_unbuffered", ""]
            yield _counter("buffer_shortages", "Times that a response had no room.", [[count]])

    def _of_redis(self) -> Iterator[Metric]:
        if redis := self._status["redis"]:
            yield _gauge("redis_up", "0 if any worker cannot use Redis.", [[redis["up"]]])
            yield _gauge("redis_nodes", "Nodes last seen in the fleet.", [[redis["nodes"]]])
            yield _counter(
                "redis_fallbacks", "Decisions left to on_failure.", [[redis["fallbacks"]]]
            )

    def _of_tokens(self) -> Iterator[Metric]:
        if not self._overview.config.jwt:
            return
        events = self._counters.events
        faults = [(fault.value, events[f"jwt_{fault}", ""]) for fault in TokenFault]
        verified, turned_away = events["jwt_verified", ""], events["jwt_turned_away", ""]
        yield _counter("jwt_verified", "Good tokens that were not yet cached.", [[verified]])
        yield _counter("jwt_failures", "Requests whose token gave no claims.", faults, "reason")
        if not (jwks := self._overview.totals.jwks):
            return
        fetches = [(result, events[f"jwks_{result}", ""]) for result in ("success", "failure")]
        yield _counter("jwks_fetches", "Fetches of the issuer's keys.", fetches, "result")
        yield _counter("jwks_turned_away", "Requests that could not wait.", [[turned_away]])
        yield _gauge("jwks_up", "0 if the last fetch failed.", [[not jwks.has_failed]])
        yield _gauge("jwks_keys", "The issuer's keys in use.", [[jwks.keys]])
        if jwks.fetched_ms is not None:
            age_s = max(0, self._overview.now_ms() - jwks.fetched_ms) / 1000
            yield _gauge("jwks_age_seconds", "Time since those were fetched.", [[age_s]])

    def _of_process(self) -> Iterator[Metric]:
        status, events = self._status, self._counters.events
        succeeded = status["reload_error"] is None
        yield _gauge("last_reload_success", "0 if the last reload failed.", [[succeeded]])
        yield _gauge(
            "last_reload_timestamp_seconds",
            "When the configuration in use was loaded.",
            [[status["loaded_at"]]],
        )
        yield _gauge("workers", "Worker processes.", [[status["workers"]]])
        stuck = events["stuck_workers", ""]
        yield _counter("stuck_workers", "Workers that were killed for their silence.", [[stuck]])
        dropped = events["access_log_dropped", ""]
        yield _counter("access_log_dropped_lines", "Lines that could not be written.", [[dropped]])


def _initial_series(config: Config, policy: Policy) -> Iterator[tuple[str, int]]:
    """Yields the route and status of each series that is exported from zero.

    That shows a route that never matches, and makes the first refusal count as an increase.
    """
    for route, limited in zip(config.routes, policy.routes, strict=True):
        yield route.name, route.respond.status if route.respond else 200
        yield from ((route.name, use.status) for use in limited.uses if not use.dry_run)
        yield from ((route.name, rule.status) for rule in limited.deny if not rule.dry_run)


def _counter(name: str, help_text: str, rows: Rows, *labels: str) -> Metric:
    return _filled(CounterMetricFamily(f"dripgate_{name}", help_text, labels=labels), rows)


def _gauge(name: str, help_text: str, rows: Rows, *labels: str) -> Metric:
    return _filled(GaugeMetricFamily(f"dripgate_{name}", help_text, labels=labels), rows)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, rows: Rows) -> Metric:
    for *label_values, value in rows:
        family.add_metric(label_values, value)
    return family


def _histogram(name: str, help_text: str, each: Mapping[str, Histogram], label: str) -> Metric:
    family = HistogramMetricFamily(f"dripgate_{name}", help_text, labels=[label])
    bounds = [*(str(float(bound_s)) for bound_s in BUCKETS_S), "+Inf"]
    for label_value, histogram in each.items():
        buckets = list(zip(bounds, accumulate(histogram.counts), strict=True))
        family.add_metric([label_value], buckets, histogram.sum_s)
    return family
