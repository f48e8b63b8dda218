"""The JSON responses about address bans, which hold on every route."""

import asyncio
from heapq import nlargest
from ipaddress import ip_network
from operator import attrgetter
from typing import Any

from dripgate.admin import keys, resets
from dripgate.admin.reach import (
    TooManyRecordsError,
    fleet_state,
    warnings_on_reach,
    warnings_on_restart,
)
from dripgate.admin.runtime import Runtime
from dripgate.admin.terms import BadTermsError
from dripgate.engine.address import Address, Network
from dripgate.engine.address_bans import BY_HAND, parse_range
from dripgate.engine.everywhere import everywhere_uses, range_of
from dripgate.errors import OperatorError
from dripgate.limits.units import describe_duration
from dripgate.stores.records import table as record_table
from dripgate.stores.records.record import Record


async def ban(runtime: Runtime, network: Network, for_ms: int, note: str) -> dict[str, Any]:
    """Replaces any ban by hand of the same range."""
    name, records = name_of(network), runtime.records
    if not network.prefixlen:
        raise BadTermsError(
            f"{name} is every IPv{network.version} address. If that is meant, use a deny rule."
        )
    # First, so that this ban follows whatever another node has just done.
    failure = await records.exchange()
    await records.refresh()
    if not records.table.has_room_for(BY_HAND, name):
        raise TooManyRecordsError(
            f"there are {record_table.MAX_RECORDS:,} bans by hand, which is the most. "
            "Lift some, or move them to a deny rule's file."
        )
    now_ms = runtime.clock.now_ms()
    record = records.table.next_version(BY_HAND, name, note, now_ms + for_ms, now_ms)
    await records.write([record])
    failure = failure or await records.exchange()
    warnings = _warnings_on_range(runtime, network) + warnings_on_reach(runtime, failure)
    warnings += warnings_on_restart(runtime, "ban")
    answer = _shown(runtime, [record], now_ms)[0]
    return answer | {"fleet": fleet_state(runtime, failure), "warnings": warnings}


async def lift(runtime: Runtime, network: Network) -> dict[str, Any]:
    """Lifts the ban by hand of this very range, and the bans of zones that hold it."""
    name, records = name_of(network), runtime.records
    failure = await records.exchange()
    await records.refresh()
    now_ms = runtime.clock.now_ms()
    covering = _covering(runtime, network, now_ms)
    lifted = [each for each in covering if each.group != BY_HAND or each.name == name]
    if any(each.group == BY_HAND for each in lifted):
        await records.write([records.table.next_version(BY_HAND, name, "", 0, now_ms)])
    warnings = await _lift_in_zones(runtime, network, {each.group for each in lifted})
    failure = failure or await records.exchange()
    if lifted:
        warnings += warnings_on_reach(runtime, failure)
    elif failure:
        warnings.append(f"Redis failed ({failure}), so another node may have a newer ban.")
    remaining = _shown(runtime, _covering(runtime, network, now_ms), now_ms)
    for each in remaining:
        left = describe_duration(_rounded(each["left_ms"]))
        warnings.append(f"{name} is still banned, as part of {each['address']}, for {left}.")
    if inside := await _inside(runtime, network, now_ms):
        more = f" and {len(inside) - 1:,} more" if inside[1:] else ""
        warnings.append(f"Narrower bans stay until each is lifted: {inside[0]}{more}.")
    return {
        "address": name,
        "lifted": _shown(runtime, lifted, now_ms),
        "bans": remaining,
        "fleet": fleet_state(runtime, failure),
        "warnings": warnings,
    }


async def look_up(runtime: Runtime, network: Network) -> dict[str, Any]:
    await runtime.records.refresh()
    now_ms = runtime.clock.now_ms()
    covering = _covering(runtime, network, now_ms)
    return {"address": name_of(network), "bans": _shown(runtime, covering, now_ms)}


async def list_bans(runtime: Runtime) -> dict[str, Any]:
    """Those by hand come first, so that no flood of others hides them."""
    await runtime.records.refresh()
    now_ms, table = runtime.clock.now_ms(), runtime.records.table
    by_hand = [*table.in_force(BY_HAND).values()]
    by_zones = [
        each for group in everywhere_uses(runtime.policy) for each in table.in_force(group).values()
    ]
    listed: list[Record] = []
    for bans in by_hand, by_zones:
        # They are nearly in order, so starting from the newest spares the heap most of its work.
        latest = nlargest(keys.MAX_LISTED_BANS, reversed(bans), key=attrgetter("version"))
        listed += [each for each in latest if each.until_ms > now_ms]
    return {
        "total_addresses": len(by_hand) + len(by_zones),
        "addresses": _shown(runtime, listed, now_ms),
    }


def name_of(network: Network) -> str:
    return _range_around(network, network.prefixlen)


def _first_address(network: Network) -> Address:
    first = network.network_address
    return Address(str(first), int(first), network.max_prefixlen)


def _range_around(network: Network, prefix: int) -> str:
    return _first_address(network).grouped(prefix, prefix)


def _covering(runtime: Runtime, network: Network, now_ms: int) -> list[Record]:
    """The bans in force that hold all of this range, the narrowest first."""
    groups = [BY_HAND, *everywhere_uses(runtime.policy)]
    names = [_range_around(network, prefix) for prefix in range(network.prefixlen, -1, -1)]
    found = (runtime.records.table.get(group, name) for name in names for group in groups)
    return [each for each in found if each and each.until_ms > now_ms]


async def _inside(runtime: Runtime, network: Network, now_ms: int) -> list[str]:
    """The narrower ranges within this one that are banned."""
    first = _first_address(network)
    if not (host_bits := first.bits - network.prefixlen):
        return []

    def is_inside(ban: Record) -> bool:
        if ban.until_ms <= now_ms or not (found := parse_range(ban.name)):
            return False
        address, prefix = found
        is_narrower = address.bits == first.bits and prefix > network.prefixlen
        return is_narrower and address.number >> host_bits == first.number >> host_bits

    table, groups = runtime.records.table, [BY_HAND, *everywhere_uses(runtime.policy)]
    bans = [each for group in groups for each in table.in_force(group).values()]
    return await asyncio.to_thread(lambda: [each.name for each in bans if is_inside(each)])


async def _lift_in_zones(runtime: Runtime, network: Network, banning: set[str]) -> list[str]:
    """Resets the range's key in each such zone that bans it. Returns what went wrong."""

    async def lift_in(zone: str, key: str, is_known: bool) -> str | None:
        failure = None
        try:
            if is_known or (await keys.look_up(runtime, zone, key))["banned_for_ms"]:
                failure = (await resets.reset(runtime, zone, key)).error
        except OperatorError as error:
            failure = str(error)
        if not failure:
            return None
        return f"Zone {zone} may still ban it on its own routes, so try again: {failure}"

    lifts = [
        lift_in(use.name, key, group in banning)
        for group, use in everywhere_uses(runtime.policy).items()
        if ip_network(key := range_of(use.zone, _first_address(network))).prefixlen
        <= network.prefixlen
    ]
    return list(filter(None, await asyncio.gather(*lifts)))


def _shown(runtime: Runtime, bans: list[Record], now_ms: int) -> list[dict[str, Any]]:
    zones = {group: use.name for group, use in everywhere_uses(runtime.policy).items()}
    return [
        {
            "address": each.name,
            "zone": zones.get(each.group),
            "note": each.value if each.group == BY_HAND else "",
            "left_ms": each.until_ms - now_ms,
        }
        for each in bans
    ]


def _warnings_on_range(runtime: Runtime, network: Network) -> list[str]:
    warnings = []
    if proxy := next(filter(network.overlaps, runtime.config.trusted_proxies), None):
        warnings.append(
            f"This covers a trusted proxy, in {name_of(proxy)}. The clients that it names are not "
            "banned, but its own requests are, such as health checks."
        )
    if network.prefixlen == 128:
        warnings.append(
            "An IPv6 client can usually change its address. "
            f"To stop that too, ban {_range_around(network, 64)}."
        )
    return warnings


def _rounded(duration_ms: int) -> int:
    """Up, to a whole number of the unit that suits it."""
    units_ms = (86_400_000, 3_600_000, 60_000)
    unit_ms = next((each for each in units_ms if duration_ms >= 2 * each), 1000)
    return -(-duration_ms // unit_ms) * unit_ms
