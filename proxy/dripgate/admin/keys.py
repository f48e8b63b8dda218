"""The JSON responses about keys and bans."""

from typing import Any

from dripgate.admin.readings import fingerprint_in, id_of
from dripgate.admin.runtime import Runtime
from dripgate.engine.allowances import is_on_record, stored_keys
from dripgate.engine.everywhere import everywhere_uses
from dripgate.engine.overrides import decode
from dripgate.engine.policy import ZonePolicy
from dripgate.errors import OperatorError
from dripgate.stores.local.table_file import WORD_BYTES
from dripgate.stores.records.record import Record
from dripgate.stores.store import KeyOrFingerprint, Store

MAX_LISTED_BANS = 1000


def is_local_id(fingerprint: bytes) -> bool:
    return len(fingerprint) == WORD_BYTES


def readings_of(zone: ZonePolicy, text: str) -> list[KeyOrFingerprint]:
    """All that an operator's text may stand for. An id comes first."""
    return [
        key
        for each in dict.fromkeys([fingerprint_in(text) or text, text])
        for key in stored_keys(zone, each)
    ]


def shown_override(zone: str, record: Record, now_ms: int) -> dict[str, Any]:
    override = decode(record.value)
    key_id = f"id-{override.fingerprints[0]}" if override.fingerprints else None
    about = {"zone": zone, "id": key_id, "label": override.label, **override.written}
    return about | {"note": override.note, "left_ms": record.until_ms - now_ms}


async def look_up(runtime: Runtime, zone: str, key: str) -> dict[str, Any]:
    await runtime.records.refresh()
    now_ms = runtime.clock.now_ms()
    async with runtime.open_limiter() as limiter:
        meant = await _id_or_text(limiter.store, runtime.policy.zones[zone], key, now_ms)
        allowance = await limiter.look_up(zone, meant, now_ms, runtime.records.table)
    fields = allowance._asdict()
    fields["override"] = allowance.override and shown_override(zone, allowance.override, now_ms)
    return {"zone": zone, "id": id_of(fields.pop("fingerprint")), **fields}


async def _id_or_text(store: Store, zone: ZonePolicy, text: str, now_ms: int) -> KeyOrFingerprint:
    """A client's key may read like an id. It is taken for a key only if no such id is on record."""
    if not (fingerprint := fingerprint_in(text)):
        return text
    for key in readings_of(zone, text):
        if is_on_record(await store.inspect(zone.spec, key, now_ms)):
            return fingerprint if isinstance(key, bytes) else text
    return fingerprint


async def list_bans(runtime: Runtime) -> dict[str, Any]:
    """If Redis fails, it has an `error`, and the bans in this node's own tables."""
    now_ms, failure = runtime.clock.now_ms(), {}
    zones = [zone for zone in runtime.policy.zone_specs if zone.ban]
    fleet_wide = [zone for zone in zones if zone.is_fleet_wide]
    try:
        async with runtime.open_limiter() as limiter:
            found = await limiter.list_bans(now_ms)
    except OperatorError as error:
        found, failure = await runtime.local_store.list_bans(zones, now_ms), {"error": str(error)}
    if not (failure or runtime.workers.is_redis_up):
        found += await runtime.local_store.list_bans(fleet_wide, now_ms)
    found.sort(key=lambda ban: ban.until_ms, reverse=True)
    await runtime.records.refresh()
    table, uses = runtime.records.table, everywhere_uses(runtime.policy)
    address_bans = {use.name: table.in_force(group) for group, use in uses.items()}
    # An address is short enough to be its own label.
    are_everywhere = [ban.label in address_bans.get(ban.zone, ()) for ban in found]
    listed = [
        {
            "zone": ban.zone,
            "id": id_of(ban.fingerprint),
            "label": ban.label,
            "left_ms": ban.until_ms - now_ms,
            "everywhere": is_everywhere,
        }
        for ban, is_everywhere in zip(found[:MAX_LISTED_BANS], are_everywhere, strict=False)
    ]
    return {"total": len(found), "total_everywhere": sum(are_everywhere), "bans": listed} | failure
