"""What an operator asks of a zone: how a key stands, and its reset."""

from contextlib import suppress
from operator import itemgetter
from typing import Literal, NamedTuple

from dripgate.engine.address import parse_address
from dripgate.engine.everywhere import range_of
from dripgate.engine.key_shape import folded
from dripgate.engine.overrides import ZoneOverrides, decode
from dripgate.engine.plans import Terms, terms_of
from dripgate.engine.policy import Policy, ZonePolicy, ZoneUse
from dripgate.engine.templates import Variable
from dripgate.errors import OperatorError
from dripgate.limits.ban import enforce_ban
from dripgate.limits.rule import Lifetime, Rule
from dripgate.limits.unlimited import Unlimited
from dripgate.stores.records.record import Record
from dripgate.stores.records.table import RecordTable
from dripgate.stores.store import KeyOrFingerprint, KeyState, Store, split_key, stored_key


class Allowance(NamedTuple):
    """How a key stands in a zone."""

    fingerprint: bytes
    # None for a zone that refuses nothing.
    limit: int | None
    remaining: int
    retry_after_ms: int
    reset_ms: int
    banned_for_ms: int
    # None for the zone's own amounts.
    plan: str | None
    override: Record | None


class Standing(NamedTuple):
    """What one use of a zone would do with a key's next request."""

    state: Literal[
        "refused",
        "would_be_refused",
        "refused_if_costly",
        "over_quota",
        "waiting",
        "would_wait",
        "paced",
        "would_be_paced",
        "within_limit",
        "unlimited",
        "unknown",
    ]
    # Until it would be admitted, or how long it would be held.
    wait_ms: int
    # None where the rule has no such figure.
    limit: int | None
    used: int | None
    remaining: int | None
    reset_ms: int


def standing_of(use: ZoneUse, rule: Rule, is_counted: bool, found: KeyState) -> Standing:
    """`rule` is the use's, with the key's plan and override."""
    state, now_ms, is_dry = found.state, found.now_ms, use.dry_run
    is_metered = rule.lifetime is Lifetime.METERED
    cost = 1 if is_metered else use.least_needed
    as_is, verdict = rule.decide(state, now_ms, 0), rule.decide(state, now_ms, cost)
    verdict = enforce_ban(verdict, found.banned_until_ms, now_ms) or verdict
    reset_ms = as_is.reset_ms if rule.owed(state, now_ms) else 0
    standing = Standing("within_limit", verdict.wait_ms, None, None, None, reset_ms)
    if rule.quota:
        size, remaining = rule.quota.size, as_is.remaining
        standing = standing._replace(limit=size, used=max(0, size - remaining), remaining=remaining)
        if cost > size and not is_dry:
            return standing._replace(state="over_quota", wait_ms=0)
    if not verdict.admitted:
        is_banned = found.banned_until_ms > now_ms
        if rule.lifetime is Lifetime.HELD and rule.longest_wait_ms and not (is_dry or is_banned):
            return standing._replace(state="waiting", wait_ms=rule.longest_wait_ms)
        return standing._replace(state="would_be_refused" if is_dry else "refused")
    if isinstance(rule, Unlimited):
        used = rule.owed(state, now_ms) // rule.counting.owed_per_cost if is_counted else None
        return standing._replace(state="unlimited", used=used)
    if not verdict.wait_ms:
        return standing
    if is_metered:
        return standing._replace(state="would_be_paced" if is_dry else "paced")
    return standing._replace(state="would_wait" if is_dry else "waiting")


async def look_up(
    policy: Policy,
    store: Store,
    records: RecordTable,
    zone_name: str,
    key: KeyOrFingerprint,
    now_ms: int,
) -> Allowance:
    """Charges nothing. Of the stored keys that `key` may be, returns the most restricted.

    It judges by the first route that uses the zone, and by the plan of the key's last request.
    """
    zone = policy.zones[zone_name]
    default_cost = 0 if zone.spec.rule.lifetime is Lifetime.METERED else 1
    unused = ZoneUse(zone, zone.spec.rule, default_cost, dry_run=False, status=429)
    use = next(iter(policy.uses_of(zone_name)), unused)
    overrides = ZoneOverrides(zone.spec, records, store)
    found = []
    for each in stored_keys(zone, key):
        state, record = await store.inspect(zone.spec, each, now_ms), overrides.find(each, now_ms)
        plan = zone.plans.name_of(state.plan_number)
        terms = terms_of(use, plan, record and decode(record.value))
        is_known = is_on_record(state) or record is not None
        allowance = _allowance(state, terms, use.least_needed, record)
        found.append(((-allowance.retry_after_ms, not is_known, allowance.remaining), allowance))
    return min(found, key=itemgetter(0))[1]


async def likely_key(
    zone: ZonePolicy,
    store: Store,
    overrides: ZoneOverrides,
    choices: list[KeyOrFingerprint],
    now_ms: int,
) -> tuple[KeyOrFingerprint | None, bool]:
    """The one that an operator means, and whether the store has seen it.

    That is the first that it has seen or that has an override, or else the first that a request
    could have. None if no request could have any.
    """
    possible = [each for each in choices if _is_possible(zone, each)]
    with suppress(OperatorError):
        for each in possible:
            if is_on_record(await store.inspect(zone.spec, each, now_ms)):
                return each, True
    overridden = [each for each in possible if overrides.find(each, now_ms)]
    of_addresses = [each for each in possible if isinstance(each, str) and _is_address(zone, each)]
    return next(iter(overridden + of_addresses + possible), None), False


def _is_address(zone: ZonePolicy, key: str) -> bool:
    """Whether its entry of the zone's list is the client's address."""
    return zone.key[split_key(key)[0]].parts == (Variable("remote_addr"),)


def _is_possible(zone: ZonePolicy, key: KeyOrFingerprint) -> bool:
    if isinstance(key, bytes) or not _is_address(zone, key):
        return True
    text = split_key(key)[1]
    address = parse_address(text.partition("/")[0])
    return address is not None and text == range_of(zone, address)


def is_on_record(found: KeyState) -> bool:
    return any(found.state) or found.plan_number > 0 or found.banned_until_ms > found.now_ms


def stored_keys(zone: ZonePolicy, key: KeyOrFingerprint) -> list[KeyOrFingerprint]:
    """Text may be the key under any entry of the zone's list."""
    if isinstance(key, bytes):
        return [key]
    texts = [folded(key), key] if zone.key_shape.ignore_case else [key]
    # An operator has the client's address, and the key holds its prefix.
    if address := parse_address(key):
        texts.insert(0, range_of(zone, address))
    return [stored_key(at, text) for at in range(len(zone.key)) for text in dict.fromkeys(texts)]


def _allowance(found: KeyState, terms: Terms, cost: int, override: Record | None) -> Allowance:
    (fingerprint, state, banned_until_ms, now_ms, _), rule = found, terms.rule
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
        plan=terms.plan or None,
        override=override,
    )
