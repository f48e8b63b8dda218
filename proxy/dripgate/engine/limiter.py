"""The one sequence by which every request is decided, whoever asks."""

from typing import NamedTuple

from dripgate.engine.address import parse_address
from dripgate.engine.delay_queue import DelayQueue
from dripgate.engine.policy import Policy, ZonePolicy
from dripgate.engine.readers import Readers
from dripgate.engine.request import BadRequestError, Request
from dripgate.engine.route import ActiveRoute
from dripgate.engine.routing import Router
from dripgate.engine.selectors import ActiveUse, Selector
from dripgate.engine.ticket import Ticket
from dripgate.limits.ban import enforce_ban
from dripgate.limits.rule import Lifetime, Rule
from dripgate.stores.store import (
    BannedKey,
    Charge,
    KeyOrFingerprint,
    KeyState,
    Store,
    stored_key,
)


class Allowance(NamedTuple):
    """How a key stands in a zone."""

    fingerprint: bytes
    # None for a zone that refuses nothing.
    limit: int | None
    remaining: int
    retry_after_ms: int
    reset_ms: int
    banned_for_ms: int


class Limiter:
    __slots__ = ("_delay_queue", "_max_delayed", "_router", "policy", "readers", "store")

    def __init__(self, policy: Policy, store: Store, delay_queue: DelayQueue | None = None) -> None:
        self.policy = policy
        self.store = store
        self.readers = readers = Readers(policy.maps)
        self._delay_queue = delay_queue or DelayQueue()
        self._max_delayed = policy.max_delayed
        selectors = {zone: Selector(zone, readers) for zone in policy.zones.values()}

        # Routes with equal uses share them, so that a thousand routes fit the processor's cache.
        active = {
            uses: tuple([ActiveUse(use, selectors[use.zone]) for use in uses])
            for uses in dict.fromkeys([route.uses for route in policy.routes])
        }
        self._router = Router(
            (route.hosts, route.path, ActiveRoute(index, route, active[route.uses]))
            for index, route in enumerate(policy.routes)
        )

    def check(self, request: Request, now_ms: int) -> Ticket:
        """Finds the request's route and zones, and charges all of them or none."""
        route = self._router.find(request.host, request.uri)
        ticket = Ticket(route, now_ms, self.store, self._delay_queue, self._max_delayed)
        if route is None:
            ticket.refuse("no_route", 404)
        elif route.stripped_prefix and route.splits_a_segment(request.uri):
            ticket.refuse("split_segment", 404)
        elif 0 < route.max_body_bytes < request.declared_bytes:
            ticket.refuse("too_large", 413)
        else:
            request.server_name = route.server_name
            try:
                charges = _charges_for(request, route, ticket)
            except BadRequestError as error:
                ticket.refuse("ambiguous", 400, str(error))
            else:
                ticket.decide(charges)
        return ticket

    def check_charges(self, charges: list[Charge], now_ms: int) -> Ticket:
        """Like `check`, for a caller that has the charges already."""
        ticket = Ticket(None, now_ms, self.store, self._delay_queue, self._max_delayed)
        ticket.decide(charges)
        return ticket

    async def look_up(self, zone_name: str, key: KeyOrFingerprint, now_ms: int) -> Allowance:
        """Charges nothing. Of the stored keys that `key` may be, returns the most restricted.

        It judges by the first route that uses the zone.
        """
        zone = self.policy.zones[zone_name]
        default_cost = 0 if zone.spec.rule.lifetime is Lifetime.METERED else 1
        uses = self.policy.uses_of(zone_name)
        rule, cost = (uses[0].rule, uses[0].cost) if uses else (zone.spec.rule, default_cost)
        found = [
            _allowance(await self.store.inspect(zone.spec, each, now_ms), rule, cost)
            for each in _stored_keys(zone, key)
        ]
        return min(found, key=lambda each: (-each.retry_after_ms, each.remaining))

    async def reset(self, zone_name: str, key: KeyOrFingerprint) -> list[bytes]:
        """Also lifts the key's ban. Returns the fingerprints that it may have had."""
        zone = self.policy.zones[zone_name]
        return await self.store.reset(zone.spec, _stored_keys(zone, key))

    async def list_bans(self, now_ms: int) -> list[BannedKey]:
        zones = [zone for zone in self.policy.zone_specs if zone.ban]
        return await self.store.list_bans(zones, now_ms)


def _charges_for(request: Request, route: ActiveRoute, ticket: Ticket) -> list[Charge]:
    charges = []
    for each in route.uses:
        try:
            key = each.selector.key(request)
        except BadRequestError:
            if each.use.dry_run:
                continue
            raise
        if key:
            charges.append(each.charge(key))
        elif key is not None:
            ticket.empty_keys += (each.use.name,)
    return charges


def _stored_keys(zone: ZonePolicy, key: KeyOrFingerprint) -> list[KeyOrFingerprint]:
    """Text may be the key under any entry of the zone's list."""
    if isinstance(key, bytes):
        return [key]
    texts = [key]
    # An operator has the client's address, and the key holds its prefix.
    if address := parse_address(key):
        texts.insert(0, address.grouped(zone.ipv6_prefix))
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
