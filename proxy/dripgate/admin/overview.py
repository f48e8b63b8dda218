"""The proxy's state at one moment. The metrics and the JSON routes are two views of this."""

from importlib.metadata import version
from itertools import accumulate
from typing import Any, get_args

from dripgate.admin.readings import id_of
from dripgate.admin.runtime import Runtime
from dripgate.config.upstreams import Upstream
from dripgate.engine.address_bans import BY_HAND
from dripgate.engine.everywhere import everywhere_uses
from dripgate.engine.ticket import Outcome
from dripgate.telemetry.counters import BUCKETS_S
from dripgate.telemetry.server_states import state_of

MOST_REFUSED = 20
VERSION = version("dripgate")


async def take_overview(runtime: Runtime) -> "Overview":
    """Returns the current state. It refreshes the reports, so every answered request is counted."""
    await runtime.workers.refresh_reports()
    await runtime.records.refresh()
    return Overview(runtime)


class Overview:
    def __init__(self, runtime: Runtime) -> None:
        self.config = runtime.config
        self.policy = runtime.policy
        self.totals = runtime.totals
        self.now_ms = runtime.clock.now_ms
        self._runtime = runtime
        self._queue_states = runtime.queues.states()

    def zones(self) -> list[dict[str, Any]]:
        counters, now_ms = self.totals.counters, self._runtime.clock.now_ms()
        found = []
        for name, zone in self.config.zones.items():
            local, spec = self._runtime.local_store.zones[name], self.policy.zones[name].spec
            usage = local.usage(spec.ranking, now_ms)
            refused = self.totals.most_refused(name, MOST_REFUSED)
            refused_at_ms = self.totals.refused_at_ms.get(name)
            found.append(
                {
                    "name": name,
                    "algorithm": zone.algorithm,
                    "key": [template.text for template in zone.key],
                    "store": "redis" if spec.is_fleet_wide else "local",
                    "dry_run": zone.dry_run,
                    "decisions": {
                        each: counters.decisions[name, each] for each in get_args(Outcome)
                    },
                    "empty_keys": counters.events["empty_keys", name],
                    "bans": counters.events["bans", name],
                    "slots": usage.slots,
                    "fill": usage.fill_ratio,
                    "evictions": usage.losses.keys,
                    "lost_ban_counts": usage.losses.ban_counts,
                    "lost_bans": usage.losses.bans,
                    "resets": self._runtime.zone_resets[name],
                    "refused_ago_ms": refused_at_ms and now_ms - refused_at_ms,
                    "most_refused": [
                        {"id": id_of(fingerprint), "label": label, "refusals": count}
                        for fingerprint, label, count in refused
                    ],
                }
            )
        return found

    def address_bans(self) -> dict[str, int]:
        """How many are in force, by zone. Those by hand have an empty one."""
        zones = {group: use.name for group, use in everywhere_uses(self.policy).items()}
        table = self._runtime.records.table
        return {zone: len(table.in_force(group)) for group, zone in ({BY_HAND: ""} | zones).items()}

    def status(self) -> dict[str, Any]:
        workers, events = self._runtime.workers, self.totals.counters.events
        reports = workers.reports
        return {
            "version": VERSION,
            "ready": self._runtime.is_ready,
            "workers": workers.serving_count,
            "connections": sum(report.connections for report in reports),
            "in_flight": sum(report.in_flight for report in reports),
            "waiting": sum(report.waiting for report in reports),
            "loaded_at": self.totals.loaded_at_ms / 1000,
            "reload_error": self.totals.reload_error,
            "servers": [
                self._server(name, str(server.url))
                for name, upstream in self.config.upstreams_in_use.items()
                for server in upstream.servers
            ],
            "queues": [self._queue(*each) for each in self.config.queued_upstreams.items()],
            "redis": self.config.fleet
            and {
                "up": workers.is_redis_up,
                "nodes": max((report.nodes or 1 for report in reports), default=1),
                "on_failure": self.config.fleet.on_failure,
                "fallbacks": events["redis_fallbacks", ""],
            },
        }

    def _server(self, upstream: str, url: str) -> dict[str, Any]:
        reports = self._runtime.workers.reports
        views = [view for report in reports if (view := report.servers.get((upstream, url)))]
        queue = self._queue_states.get(upstream)
        load = queue.servers.get(url) if queue else None
        return {
            "upstream": upstream,
            "url": url,
            "up": all(view.is_in_use for view in views),
            "failures": self.totals.counters.events["upstream_failures", url],
            **state_of(views, self._runtime.clock.now_ms())._asdict(),
            **(load._asdict() if load else {}),
        }

    def _queue(self, name: str, upstream: Upstream) -> dict[str, Any]:
        events, waits = self.totals.counters.events, self.totals.counters.queue_waits[name]
        # In the middle of a reload, the queue may be gone before its configuration is.
        state = self._queue_states.get(name)
        bounds_ms = [f"{bound_s * 1000:g}" for bound_s in BUCKETS_S]
        return {
            "upstream": name,
            "adaptive": upstream.max_in_flight == "adaptive",
            "fair_by": upstream.queue.fair_by.text,
            "max_wait_ms": upstream.queue.max_wait_ms,
            "size": upstream.queue.size,
            "length": state.length if state else 0,
            "waits": {
                "count": sum(waits.counts),
                "sum_ms": round(waits.sum_s * 1000),
                "up_to_ms": dict(zip(bounds_ms, accumulate(waits.counts), strict=False)),
            },
            "shed": {reason: events[f"shed_{reason}", name] for reason in ("full", "timeout")},
            "abandoned": events["queue_left", name],
        }
