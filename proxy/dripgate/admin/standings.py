"""How a key stands in each distinct use of a zone, for a look-up."""

import asyncio
from typing import Any, NamedTuple

from dripgate.admin.found_keys import FoundKey
from dripgate.admin.keys import shown_override
from dripgate.admin.readings import id_of
from dripgate.admin.runtime import Runtime
from dripgate.engine.allowances import Standing, is_on_record, standing_of
from dripgate.engine.overrides import ZoneOverrides, decode
from dripgate.engine.plans import plan_in_force, terms_of
from dripgate.engine.policy import ZonePolicy, ZoneUse
from dripgate.errors import OperatorError
from dripgate.stores.records.table import VERSIONS_PER_MS
from dripgate.stores.store import KeyState, Store
from dripgate.telemetry.refusal_log import RecordedRefusal

MAX_NAMED_ROUTES = 5
MAX_READS_AT_ONCE = 16
# After a failure that took this long, Redis is not asked again in the same look-up.
SLOW_FAILURE_MS = 1000

UNKNOWN = Standing("unknown", 0, None, None, None, 0)


class Inspection(NamedTuple):
    # None if the key is not being counted, or cannot be read.
    state: KeyState | None
    # Whether Redis has failed, so that `on_failure` holds.
    is_fallback: bool = False


class Standings:
    """For one look-up."""

    def __init__(self, runtime: Runtime, store: Store) -> None:
        self._runtime = runtime
        self._store = store
        self._turns = asyncio.Semaphore(MAX_READS_AT_ONCE)
        self._is_redis_silent = False
        self.redis_failure: str | None = None
        self.local_failures: set[str] = set()
        # By zone and use, the names of its routes.
        self._routes: dict[str, dict[ZoneUse, list[str]]] = {}
        for route in runtime.policy.routes:
            for use in route.uses:
                self._routes.setdefault(use.name, {}).setdefault(use, []).append(route.name)

    async def of(self, zone: ZonePolicy, key: FoundKey) -> dict[str, Any] | None:
        """None if there is no record of the key."""
        async with self._turns:
            state, is_fallback = inspection = await self._inspect(zone, key)
        now_ms, name = self._runtime.clock.now_ms(), zone.spec.name
        overrides = ZoneOverrides(zone.spec, self._runtime.records.table, self._store)
        record = overrides.find(key.key, now_ms)
        if not (key.refusals or record or (state and is_on_record(state))):
            return None
        plan = zone.plans.name_of(state.plan_number) if state else ""
        override, uses = record and decode(record.value), []
        granted_ms = record.version // VERSIONS_PER_MS if record else 0
        for use, routes in self._routes.get(name, {}).items():
            terms = terms_of(use, plan, override)
            standing = UNKNOWN
            if state:
                rule = terms.rule
                if is_fallback:
                    rule = rule.share(self._nodes, use.least_needed)
                standing = standing_of(use, rule, terms.is_counted, state)
            refusals = [each for each in key.refusals if each.route in routes]
            shown = _with_evidence(use, standing, inspection, refusals, granted_ms, now_ms)
            uses.append(_shown_use(use, routes) | shown)
        return {
            "id": id_of(key.fingerprints[0]),
            "label": key.label or (override.label if override else ""),
            "plan": plan_in_force(zone.plans, plan, override) or None,
            "override": record and shown_override(name, record, now_ms),
            "banned_for_ms": max(0, state.banned_until_ms - state.now_ms) if state else 0,
            "fallback": is_fallback,
            "uses": uses,
        }

    @property
    def _nodes(self) -> int:
        return max((report.nodes or 1 for report in self._runtime.workers.reports), default=1)

    async def _inspect(self, zone: ZonePolicy, key: FoundKey) -> Inspection:
        runtime, spec = self._runtime, zone.spec
        now_ms = runtime.clock.now_ms()
        if spec.is_fleet_wide:
            if not self._is_redis_silent:
                try:
                    return Inspection(await self._store.inspect(spec, key.key, now_ms))
                except OperatorError as error:
                    self.redis_failure = str(error).removeprefix("redis failed: ")
                    self._is_redis_silent |= runtime.clock.now_ms() - now_ms > SLOW_FAILURE_MS
            assert runtime.config.fleet
            if runtime.config.fleet.on_failure != "local":
                return Inspection(None, is_fallback=True)
        local_key = key.in_stores[-1] if spec.is_fleet_wide else key.key
        try:
            state = await runtime.local_store.inspect(spec, local_key, runtime.clock.now_ms())
        except OperatorError as error:
            self.local_failures.add(str(error))
            return Inspection(None)
        return Inspection(state, spec.is_fleet_wide)


def _with_evidence(
    use: ZoneUse,
    standing: Standing,
    inspection: Inspection,
    refusals: list[RecordedRefusal],
    granted_ms: int,
    now_ms: int,
) -> dict[str, Any]:
    """A refusal whose wait is not over may show what this node's store cannot.

    `granted_ms` is when the key got its override, or 0.
    """
    state = "would_be_refused" if use.dry_run else "refused"
    waiting = [each for each in refusals if each.until_ms > now_ms]
    if inspection.is_fallback and not inspection.state:
        # What Redis refused before it failed no longer holds.
        waiting = [each for each in waiting if each.reason == "unavailable"]
    latest = max(waiting, key=lambda each: each.last_ms, default=None)
    if not latest or standing.state == state:
        return standing._asdict() | {"node": None}
    left_ms, is_by_limit = latest.until_ms - now_ms, latest.reason == "limit"
    is_outdated = is_by_limit and latest.last_ms < granted_ms
    if (latest.node and not use.zone.spec.is_fleet_wide) or not inspection.state:
        shown = UNKNOWN._asdict() | {"node": latest.node or None}
        return shown if is_outdated else shown | {"state": state, "wait_ms": left_ms}
    is_costly = is_by_limit and not isinstance(use.reserve or use.cost, int)
    if is_costly and standing.used and not (is_outdated or use.dry_run):
        standing = standing._replace(state="refused_if_costly", wait_ms=left_ms)
    return standing._asdict() | {"node": None}


def _shown_use(use: ZoneUse, routes: list[str]) -> dict[str, Any]:
    return {
        "routes": routes[:MAX_NAMED_ROUTES],
        "total_routes": len(routes),
        "cost": use.cost if isinstance(use.cost, int) else f"${use.cost.name}",
        "dry_run": use.dry_run,
    }
