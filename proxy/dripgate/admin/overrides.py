"""The JSON responses about overrides."""

from heapq import nlargest
from typing import Any

from dripgate.admin import keys
from dripgate.admin.override_keys import check_unseen_key, choices_of, label_for
from dripgate.admin.reach import (
    TooManyRecordsError,
    fleet_state,
    warnings_on_reach,
    warnings_on_restart,
)
from dripgate.admin.runtime import Runtime
from dripgate.admin.terms import BadTermsError, RecordTerms, quoted
from dripgate.config.override_amounts import read_amounts
from dripgate.config.problems import ConfigError, one_of
from dripgate.engine.allowances import likely_key
from dripgate.engine.overrides import Override, ZoneOverrides, decode, encode, group_of, name_of
from dripgate.engine.plan_moves import warning_on_move
from dripgate.engine.plans import terms_of
from dripgate.engine.policy import ZonePolicy
from dripgate.limits.rule import MAX_RULE_NUMBER
from dripgate.stores.records import table as record_table
from dripgate.stores.records.record import Record
from dripgate.stores.store import KeyOrFingerprint

EXAMPLE = '{"limit": 5000, "for": "7d"} or {"plan": "pro", "for": "7d"}'
MAX_LISTED = 1000


async def grant(
    runtime: Runtime, zone_name: str, text: str, terms: RecordTerms, looked_up: str = ""
) -> dict[str, Any]:
    """Replaces any override that the key has. If `text` is an id, `looked_up` may have its key."""
    zone, records = runtime.policy.zones[zone_name], runtime.records
    override = _read_override(runtime, zone, terms)
    # First, so that this override follows whatever another node has just done.
    failure = await records.exchange()
    await records.refresh()
    now_ms = runtime.clock.now_ms()
    async with runtime.open_limiter() as limiter:
        overrides = ZoneOverrides(zone.spec, records.table, limiter.store)
        choices = choices_of(runtime, limiter.store, zone, text, looked_up)
        key, is_known = await likely_key(zone, limiter.store, overrides, choices, now_ms)
        if key is None:
            raise BadTermsError(f"the keys of zone {zone_name} are addresses, and this is not one")
        earlier = overrides.all_of(key)
        if isinstance(key, str):
            if not (is_known or earlier):
                check_unseen_key(runtime, zone, key)
            name, label = name_of(key), label_for(runtime, zone, key, is_known)
            fingerprints = [each.hex() for each in limiter.store.fingerprints(zone.spec, key)]
        elif earlier:
            name, (*_, label, fingerprints) = earlier[0].name, decode(earlier[0].value)
        else:
            name, label, fingerprints = name_of(key), "", [key.hex()]
    if not records.table.has_room_for(overrides.group, name):
        raise TooManyRecordsError(
            f"zone {zone_name} has {record_table.MAX_RECORDS:,} overrides, which is the most. "
            "End some, or give these keys a plan."
        )
    value = encode(override._replace(label=label, fingerprints=fingerprints))
    record = records.table.next_version(overrides.group, name, value, now_ms + terms.for_ms, now_ms)
    replaced = [each for each in earlier if each.name != name]
    await records.write([record, *_removals(runtime, replaced, now_ms)])
    failure = failure or await records.exchange()

    # Without Redis, nobody can tell whether the key is in use.
    may_be_known = is_known or bool(failure and zone.spec.is_fleet_wide)
    warnings = _warnings_on_key(runtime, zone, key, may_be_known)
    warnings += _warnings_on_uses(runtime, zone, override)
    warnings += _warnings_on_end(runtime, zone, override)
    warnings += warnings_on_reach(runtime, failure) + warnings_on_restart(runtime, "override")
    answer = keys.shown_override(zone_name, record, now_ms)
    return answer | {"fleet": fleet_state(runtime, failure), "warnings": warnings}


async def end(runtime: Runtime, zone_name: str, text: str, looked_up: str = "") -> dict[str, Any]:
    zone, records = runtime.policy.zones[zone_name], runtime.records
    failure = await records.exchange()
    await records.refresh()
    async with runtime.open_limiter() as limiter:
        overrides = ZoneOverrides(zone.spec, records.table, limiter.store)
        choices = choices_of(runtime, limiter.store, zone, text, looked_up)
        found = [each for key in choices for each in overrides.all_of(key)]
    now_ms, found = runtime.clock.now_ms(), list(dict.fromkeys(found))
    await records.write(_removals(runtime, found, now_ms))
    failure = failure or await records.exchange()
    ended = [
        keys.shown_override(zone_name, each, now_ms) for each in found if each.until_ms > now_ms
    ]
    warnings = warnings_on_reach(runtime, failure) if ended else []
    if failure and not ended:
        warnings.append(f"Redis failed ({failure}), so another node may have a newer override.")
    return {"ended": ended, "fleet": fleet_state(runtime, failure), "warnings": warnings}


async def list_overrides(runtime: Runtime) -> dict[str, Any]:
    """The newest come first."""
    await runtime.records.refresh()
    now_ms, table = runtime.clock.now_ms(), runtime.records.table
    zones = {group_of(zone.spec): zone for zone in runtime.policy.zones.values()}
    found = [
        each for group in zones for each in table.in_force(group).values() if each.until_ms > now_ms
    ]
    newest = nlargest(MAX_LISTED, reversed(found), key=lambda each: each.version)
    listed = [_listed(zones[each.group], each, now_ms) for each in newest]
    return {"total": len(found), "overrides": listed}


def _listed(zone: ZonePolicy, record: Record, now_ms: int) -> dict[str, Any]:
    plan, warnings = decode(record.value).plan, []
    if plan and plan not in zone.plans.amounts:
        warnings.append(f"The zone no longer has the plan {plan}, so the key is on its own plan.")
    return keys.shown_override(zone.spec.name, record, now_ms) | {"warnings": warnings}


def _read_override(runtime: Runtime, zone: ZonePolicy, terms: RecordTerms) -> Override:
    fields, plans = dict(terms.others), zone.plans
    if not fields:
        raise BadTermsError(f"the override needs an amount or a plan, as in {EXAMPLE}")
    plan = fields.pop("plan", "")
    if "plan" in terms.others and not (isinstance(plan, str) and plan in plans.amounts):
        known = f"use {one_of(plans.amounts)}" if plans.amounts else "it has none"
        given = quoted(plan) if isinstance(plan, str) else '"plan" is not text, so it'
        raise BadTermsError(f"{given} is not a plan of zone {zone.spec.name}; {known}")
    try:
        amounts = read_amounts(runtime.config.zones[zone.spec.name], fields)
    except ConfigError as error:
        raise BadTermsError(str(error)) from None
    for each in ("", *plans.amounts):
        rule = zone.spec.rule.with_amounts({**plans.amounts_on(each), **amounts})
        if rule.largest_number > MAX_RULE_NUMBER:
            raise BadTermsError("the limit is too large to count exactly")
    return Override(plan, amounts, terms.others, terms.note, "", [])


def _removals(runtime: Runtime, ended: list[Record], now_ms: int) -> list[Record]:
    return [runtime.records.table.next_version(*each.id, "", 0, now_ms) for each in ended]


def _warnings_on_key(
    runtime: Runtime, zone: ZonePolicy, key: KeyOrFingerprint, is_known: bool
) -> list[str]:
    warnings = []
    if not is_known:
        keyed_by = one_of(template.text for template in zone.key)
        warnings.append(f"No use by this key was found. Check that it is a value of {keyed_by}.")
    if isinstance(key, bytes) and runtime.config.fleet and keys.is_local_id(key):
        warnings.append("This id is known on this node alone. For all nodes, give the key itself.")
    return warnings


def _warnings_on_uses(runtime: Runtime, zone: ZonePolicy, override: Override) -> list[str]:
    changed = {*override.amounts, *(zone.plans.amounts.get(override.plan) or ())}
    routes = [
        route.name
        for route in runtime.policy.routes
        for use in route.uses
        if use.zone is zone and changed & dict(use.amounts).keys()
    ]
    if not routes:
        return []
    more = f" and {len(routes) - 1} more" * (len(routes) > 1)
    return [f"The amounts that a route sets for itself still hold, on {routes[0]}{more}."]


def _warnings_on_end(runtime: Runtime, zone: ZonePolicy, override: Override) -> list[str]:
    for use in runtime.policy.uses_of(zone.spec.name):
        if warning := warning_on_move(terms_of(use, "", override).rule, use.rule):
            return [f"When this ends, {warning}"]
    return []
