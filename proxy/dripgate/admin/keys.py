"""The JSON responses about keys and bans."""

import re
from typing import Any

from dripgate.admin.runtime import Runtime
from dripgate.stores.store import KeyOrFingerprint

# A fingerprint has eight bytes in a local table, and twelve in Redis.
KEY_ID = re.compile(r"id-([0-9a-f]{16}|[0-9a-f]{24})")
MAX_LISTED_BANS = 1000


def id_of(fingerprint: bytes) -> str:
    return f"id-{fingerprint.hex()}"


def _parse_key(text: str) -> KeyOrFingerprint:
    return bytes.fromhex(found[1]) if (found := KEY_ID.fullmatch(text)) else text


async def look_up(runtime: Runtime, zone: str, key: str) -> dict[str, Any]:
    async with runtime.open_limiter() as limiter:
        allowance = await limiter.look_up(zone, _parse_key(key), runtime.clock.now_ms())
    fields = allowance._asdict()
    return {"zone": zone, "id": id_of(fields.pop("fingerprint")), **fields}


async def reset(runtime: Runtime, zone: str, key: str) -> None:
    # First, or refusals that a worker has yet to report would list the key again.
    await runtime.workers.refresh_reports()
    async with runtime.open_limiter() as limiter:
        for fingerprint in await limiter.reset(zone, _parse_key(key)):
            runtime.totals.forget_key(fingerprint, zone)


async def list_bans(runtime: Runtime) -> dict[str, Any]:
    now_ms = runtime.clock.now_ms()
    async with runtime.open_limiter() as limiter:
        found = await limiter.list_bans(now_ms)
    if not runtime.workers.is_redis_up:
        fleet_wide = [zone for zone in runtime.policy.zone_specs if zone.is_fleet_wide]
        found += await runtime.local_store.list_bans(fleet_wide, now_ms)
    found.sort(key=lambda ban: ban.until_ms, reverse=True)
    listed = [
        {"zone": zone, "id": id_of(fingerprint), "label": label, "left_ms": until_ms - now_ms}
        for zone, fingerprint, label, until_ms in found[:MAX_LISTED_BANS]
    ]
    return {"total": len(found), "bans": listed}
