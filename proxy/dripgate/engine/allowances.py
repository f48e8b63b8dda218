"""What an operator asks of a zone: how a key stands, and its reset."""

from typing import NamedTuple

from dripgate.engine.address import parse_address
from dripgate.engine.key_shape import folded
from dripgate.engine.policy import Policy, ZonePolicy
from dripgate.limits.ban import enforce_ban
from dripgate.limits.rule import Lifetime, Rule
from dripgate.stores.store import KeyOrFingerprint, KeyState, Store, stored_key


class Allowance(NamedTuple):
    """How a key stands in a zone."""

    fingerprint: bytes
    # None for a zone that refuses nothing.
    limit: int | None
    remaining: int
    retry_after_ms: int
    reset_ms: int
    banned_for_ms: int


async def look_up(
    policy: Policy, store: Store, zone_name: str, key: KeyOrFingerprint, now_ms: int
) -> Allowance:
    """Charges nothing. Of the stored keys that `key` may be, returns the most restricted.

    It judges by the first route that uses the zone.
    """
    zone = policy.zones[zone_name]
    default_cost = 0 if zone.spec.rule.lifetime is Lifetime.METERED else 1
    uses = policy.uses_of(zone_name)
    rule, cost = (uses[0].rule, uses[0].least_needed) if uses else (zone.spec.rule, default_cost)
    found = [
        _allowance(await store.inspect(zone.spec, each, now_ms), rule, cost)
        for each in stored_keys(zone, key)
    ]
    return min(found, key=lambda each: (-each.retry_after_ms, each.remaining))


def stored_keys(zone: ZonePolicy, key: KeyOrFingerprint) -> list[KeyOrFingerprint]:
    """Text may be the key under any entry of the zone's list."""
    if isinstance(key, bytes):
        return [key]
    shape = zone.key_shape
    texts = [folded(key), key] if shape.ignore_case else [key]
    # An operator has the client's address, and the key holds its prefix.
    if address := parse_address(key):
        texts.insert(0, address.grouped(shape.ipv6_prefix, shape.ipv4_prefix))
    return [stored_key(at, text) for at in range(len(zone.key)) for text in dict.fromkeys(texts)]


def _allowance(found: KeyState, rule: Rule, cost: int) -> Allowance:
    fingerprint, state, banned_until_ms, now_ms = found
    as_is, next_request = (
        enforce_ban(verdict, banned_until_ms, now_ms) or verdict
        for verdict in (rule.decide(state, now_ms, 0), rule.decide(state, now_ms, cost))
    )
    ban_ms = max(0, banned_until_ms - now_ms)
    return Allowance(
        fingerprint,
        limit=rule.quota.size if rule.quota else None,
        remaining=as_is.remaining,
        retry_after_ms=0 if next_request.admitted else next_request.wait_ms,
        reset_ms=as_is.reset_ms if ban_ms or rule.owed(state, now_ms) else 0,
        banned_for_ms=ban_ms,
    )
