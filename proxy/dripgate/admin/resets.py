"""Resets a key, and finds out what that has cleared."""

from dataclasses import dataclass, field

from dripgate.admin.found_keys import KeyFinder
from dripgate.admin.runtime import Runtime
from dripgate.engine.allowances import stored_keys
from dripgate.engine.everywhere import everywhere_uses
from dripgate.engine.policy import ZonePolicy
from dripgate.errors import OperatorError
from dripgate.limits.rule import Lifetime
from dripgate.stores.store import KeyOrFingerprint, KeyState, Store, split_key, stored_key


@dataclass
class ResetResult:
    # Of "count" and "ban".
    cleared: set[str] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)
    # Why some of it is not done.
    error: str | None = None


async def reset(runtime: Runtime, zone_name: str, given: str, text: str = "") -> ResetResult:
    """`given` is a key or an id. `text` is what a look-up found that id by."""
    zone, result = runtime.policy.zones[zone_name], ResetResult()
    # First, or refusals that a worker has yet to report would list the key again.
    await runtime.workers.refresh_reports()
    async with runtime.open_limiter() as limiter:
        found = KeyFinder(runtime, limiter.store).behind_id(zone, given, text)
        keys = [*(found.in_stores if found else []), *stored_keys(zone, given)]
        # Before the zone's own reset, which fails while Redis is down.
        if ranges := await _lift_everywhere(runtime, zone, keys):
            result.cleared.add("ban")
        keys = list(dict.fromkeys([*keys, *(stored_key(0, each) for each in ranges)]))
        await _clear(runtime, runtime.local_store, zone, keys, result)
        if zone.spec.is_fleet_wide:
            try:
                await _clear(runtime, limiter.store, zone, keys, result)
            except OperatorError as error:
                result.error = str(error)
                result.warnings.append(
                    "Redis is down, so only this node's own count and ban could be reset. "
                    "Repeat it on the other nodes, and when Redis is back."
                )
        elif runtime.config.fleet:
            result.warnings.append(f"Each node counts zone {zone_name} by itself.")
    result.warnings = list(dict.fromkeys(result.warnings))
    return result


async def _clear(
    runtime: Runtime,
    store: Store,
    zone: ZonePolicy,
    keys: list[KeyOrFingerprint],
    result: ResetResult,
) -> None:
    spec, now_ms = zone.spec, runtime.clock.now_ms()
    states = [await store.inspect(spec, key, now_ms) for key in keys]
    fingerprints = await store.reset(spec, keys)
    for state in states:
        _note(zone, state, result)
    # A key that is still at its limit stays among the refused.
    if spec.rule.lifetime is not Lifetime.HELD or "ban" in result.cleared:
        for fingerprint in set(fingerprints):
            runtime.totals.forget_key(fingerprint, spec.name, now_ms)


def _note(zone: ZonePolicy, found: KeyState, result: ResetResult) -> None:
    if found.banned_until_ms > found.now_ms:
        result.cleared.add("ban")
    owed = zone.spec.ranking.owed_under(found.plan_number, found.state, found.now_ms)
    if owed and zone.spec.rule.lifetime is Lifetime.HELD:
        result.warnings.append(f"Requests in flight keep their slots until they end: {owed:,} now.")
    elif owed:
        result.cleared.add("count")


async def _lift_everywhere(
    runtime: Runtime, zone: ZonePolicy, keys: list[KeyOrFingerprint]
) -> list[str]:
    """Lifts the address bans that the zone has made of these keys. Returns their ranges."""
    groups = {use.name: group for group, use in everywhere_uses(runtime.policy).items()}
    if not (group := groups.get(zone.spec.name)):
        return []
    names = {split_key(key)[1] for key in keys if isinstance(key, str)}
    digits = {key.hex() for key in keys if isinstance(key, bytes)}
    records = runtime.records
    # The ban may have begun on another node a moment ago.
    await records.exchange()
    await records.refresh()
    table, now_ms = records.table, runtime.clock.now_ms()
    bans = table.in_force(group)
    found = [bans[name] for name in names if name in bans]
    if digits:
        found += [ban for ban in bans.values() if ban.value in digits and ban.name not in names]
    if found:
        await records.write([table.next_version(group, ban.name, "", 0, now_ms) for ban in found])
    return [ban.name for ban in found]
