"""The JSON responses about keys and bans."""

import re
from typing import Any

from dripgate.admin.runtime import Runtime
from dripgate.engine.address import parse_address
from dripgate.engine.allowances import stored_keys
from dripgate.engine.everywhere import everywhere_uses, range_of
from dripgate.engine.overrides import decode
from dripgate.engine.policy import ZonePolicy
from dripgate.stores.local.table_file import WORD_BYTES
from dripgate.stores.records.record import Record
from dripgate.stores.store import KeyOrFingerprint

# A fingerprint has eight bytes in a local table, and twelve in Redis.
KEY_ID = re.compile(r"id-([0-9a-f]{16}|[0-9a-f]{24})")
MAX_LISTED_BANS = 1000


def id_of(fingerprint: bytes) -> str:
    return f"id-{fingerprint.hex()}"


def _parse_key(text: str) -> KeyOrFingerprint:
    return bytes.fromhex(found[1]) if (found := KEY_ID.fullmatch(text)) else text


def is_local_id(fingerprint: bytes) -> bool:
    return len(fingerprint) == WORD_BYTES


def readings_of(zone: ZonePolicy, text: str) -> list[KeyOrFingerprint]:
    """All that an operator's text may stand for. An id comes first."""
    return [
        key for each in dict.fromkeys([_parse_key(text), text]) for key in stored_keys(zone, each)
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
        allowance = await limiter.look_up(zone, _parse_key(key), now_ms, runtime.records.table)
    fields = allowance._asdict()
    fields["override"] = allowance.override and shown_override(zone, allowance.override, now_ms)
    return {"zone": zone, "id": id_of(fields.pop("fingerprint")), **fields}


async def reset(runtime: Runtime, zone: str, key: str) -> None:
    given = _parse_key(key)
    # Before the zone's own reset, which fails while Redis is down.
    ranges = await _lift_everywhere(runtime, zone, given)
    # First, or refusals that a worker has yet to report would list the key again.
    await runtime.workers.refresh_reports()
    async with runtime.open_limiter() as limiter:
        for each in dict.fromkeys([given, *ranges]):
            for fingerprint in await limiter.reset(zone, each):
                runtime.totals.forget_key(fingerprint, zone)


async def _lift_everywhere(runtime: Runtime, zone: str, key: KeyOrFingerprint) -> list[str]:
    """Lifts the address ban that the zone has made of this key, if any. Returns its range."""
    groups = {use.name: group for group, use in everywhere_uses(runtime.policy).items()}
    if not (group := groups.get(zone)):
        return []
    address = parse_address(key) if isinstance(key, str) else None
    name = range_of(runtime.policy.zones[zone], address) if address else key
    records = runtime.records
    # The ban may have begun on another node a moment ago.
    await records.exchange()
    await records.refresh()
    table, now_ms = records.table, runtime.clock.now_ms()
    bans = table.in_force(group)
    if isinstance(name, bytes):
        digits = name.hex()
        found = [ban for ban in bans.values() if ban.value == digits]
    else:
        found = [bans[name]] if name in bans else []
    if found:
        await records.write([table.next_version(group, ban.name, "", 0, now_ms) for ban in found])
    return [ban.name for ban in found]


async def list_bans(runtime: Runtime) -> dict[str, Any]:
    now_ms = runtime.clock.now_ms()
    async with runtime.open_limiter() as limiter:
        found = await limiter.list_bans(now_ms)
    if not runtime.workers.is_redis_up:
        fleet_wide = [zone for zone in runtime.policy.zone_specs if zone.is_fleet_wide]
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
    return {"total": len(found), "total_everywhere": sum(are_everywhere), "bans": listed}
