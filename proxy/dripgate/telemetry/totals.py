"""What the workers have reported, added up. It outlives workers and reloads."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import filterfalse
from typing import Any, TypeVar

from dripgate.config.settings import Config
from dripgate.engine.policy import Policy
from dripgate.telemetry.counters import Counters, TopKeys
from dripgate.telemetry.error_log import ErrorSummary
from dripgate.telemetry.refusal_log import RefusalLog
from dripgate.telemetry.report import WorkerReport

K = TypeVar("K")

# The most-refused keys are those of this period and the one before it.
KEYS_PERIOD_MS = 5 * 60_000

_REFUSAL_TOPICS = {"REJECTED": "refused", "REJECTED_DRY_RUN": "(dry run) would have refused"}


@dataclass
class JwksHealth:
    keys: int = 0
    # When the keys in use were fetched.
    fetched_ms: int | None = None
    has_failed: bool = False


class Totals:
    def __init__(self) -> None:
        self.counters = Counters()
        self.errors = ErrorSummary()
        self.refusals = RefusalLog()
        # By zone, when a report last had a refusal that was no dry run.
        self.refused_at_ms: dict[str, int] = {}
        self.loaded_at_ms = 0
        self.reload_error: str | None = None
        # None unless keys are fetched from a URL.
        self.jwks: JwksHealth | None = None
        # By period and zone.
        self._refused_keys: defaultdict[tuple[int, str], TopKeys] = defaultdict(TopKeys)

    def add(self, report: WorkerReport, now_ms: int) -> None:
        self.errors.add(report.errors)
        self.counters.add(report.counters)
        for outcome, clients in report.counters.latest_clients.items():
            for zone, client in clients.items():
                count = report.counters.decisions[zone, outcome]
                self.errors.note(f"zone {zone} {_REFUSAL_TOPICS[outcome]}", client, count)
        self.refused_at_ms |= dict.fromkeys(report.counters.latest_clients["REJECTED"], now_ms)
        if client := report.counters.latest_banned:
            count = report.counters.events["address_ban_refusals", ""]
            self.errors.note("bans by hand refused", client, count)

        period = now_ms // KEYS_PERIOD_MS
        self.refusals.add(report.refusals)
        for (_, _, zone, _, reason, _), entry in report.refusals.entries.items():
            count, _, _, _, _, label, fingerprint, _ = entry
            if reason in ("limit", "ban") and zone:
                self._refused_keys[period, zone].enter(fingerprint, label, count)
        _keep(self._refused_keys, lambda labels: labels[0] >= period - 1)

    def most_refused(self, zone: str, how_many: int) -> list[tuple[bytes, str, int]]:
        """Each key's fingerprint, label and count."""
        merged = TopKeys()
        for (_, name), keys in self._refused_keys.items():
            if name == zone:
                merged.add(keys)
        return [(each, merged.labels[each], count) for each, count in merged.most(how_many)]

    def forget_key(self, fingerprint: bytes, zone: str, now_ms: int) -> None:
        """For a key that has been reset. Its refusals stay on record, and their waits end."""
        for refusal in self.refusals.of_key(zone, [fingerprint]):
            refusal.until_ms = min(refusal.until_ms, now_ms)
        for (_, name), keys in self._refused_keys.items():
            if name == zone:
                keys.counts.pop(fingerprint, None)
                keys.labels.pop(fingerprint, None)

    def note_load(self, config: Config, policy: Policy, now_ms: int) -> None:
        self.loaded_at_ms, self.reload_error = now_ms, None
        # Drop the counts of whatever is gone, or a file that keeps changing would pile them up.
        upstreams = config.upstreams_in_use
        servers = {str(server.url) for each in upstreams.values() for server in each.servers}
        routes = {route.name for route in config.routes}
        rules = {rule.name for rule in policy.deny_rules}
        known = {"", *config.zones, *routes, *rules, *upstreams, *servers}
        counters = self.counters
        counters.decisions.keep_only(known)
        counters.requests.keep_only(known)
        _keep(counters.events, lambda labels: labels[1] in known)
        _keep(self.refused_at_ms, known.__contains__)
        _keep(counters.delays, known.__contains__)
        _keep(counters.latencies, known.__contains__)
        _keep(counters.queue_waits, known.__contains__)


def _keep(table: dict[K, Any], is_wanted: Callable[[K], bool]) -> None:
    for labels in list(filterfalse(is_wanted, table)):
        del table[labels]
