"""The one sequence by which every request is decided, whoever asks."""

from dripgate.engine.allowances import Allowance, look_up, stored_keys
from dripgate.engine.ban_check import BanCheck
from dripgate.engine.body_variables import are_dry_runs, kept_of, read_body_variables
from dripgate.engine.costs import CostTooHighError
from dripgate.engine.delay_queue import DelayQueue
from dripgate.engine.hits import HitUse, route_for_descriptors
from dripgate.engine.overrides import ZoneOverrides
from dripgate.engine.policy import Policy, ZoneUse, claims_behind
from dripgate.engine.readers import Readers
from dripgate.engine.request import BadRequestError, NotYetKnownError, Request
from dripgate.engine.route import CATCH_ALL_SERVER, ActiveRoute
from dripgate.engine.routing import Router
from dripgate.engine.selectors import ActiveDenyRule, ActiveUse, Selector
from dripgate.engine.ticket import Ticket
from dripgate.engine.token_reader import TokenReader
from dripgate.engine.variables import LLM_ESTIMATE
from dripgate.engine.worker_records import WorkerRecords
from dripgate.payloads.body import UnreadableBodyError, too_large_to_read
from dripgate.stores.records.table import RecordTable
from dripgate.stores.store import BannedKey, Charge, KeyOrFingerprint, Store


class Limiter:
    __slots__ = (
        "_bans",
        "_delay_queue",
        "_for_descriptors",
        "_max_delayed",
        "_overrides",
        "_router",
        "_unrouted_reads_claims",
        "deny",
        "policy",
        "readers",
        "store",
        "tokens",
    )

    def __init__(
        self,
        policy: Policy,
        store: Store,
        delay_queue: DelayQueue | None = None,
        records: WorkerRecords | None = None,
    ) -> None:
        """Without `records`, it knows only the address bans that its own zones begin."""
        self.policy = policy
        self.store = store
        self.readers = readers = Readers(policy.maps)
        self._delay_queue = delay_queue or DelayQueue()
        self._max_delayed = policy.max_delayed
        records = records or WorkerRecords()
        self._bans = BanCheck(policy, readers, records)
        selectors = {zone: Selector(zone, readers) for zone in policy.zones.values()}
        table = records.replica.table
        overrides = {zone.name: ZoneOverrides(zone, table, store) for zone in policy.zone_specs}
        self._overrides = overrides
        # By index, each route as it judges descriptors, from the first of them.
        self._for_descriptors: dict[int, ActiveRoute] = {}

        def activate(use: ZoneUse) -> ActiveUse:
            return ActiveUse(use, selectors[use.zone], readers, overrides[use.name])

        rules = {rule: ActiveDenyRule(rule, readers) for rule in policy.deny_rules}
        self.deny = tuple([rules[rule] for rule in policy.deny])
        self.tokens = TokenReader(policy, readers) if policy.jwt else None
        in_deny = [name for rule in policy.deny for name in rule.variables]
        self._unrouted_reads_claims = bool(
            claims_behind(policy.log_variables.union(in_deny), policy.maps)
        )

        # Routes with equal uses share them, so that a thousand routes fit the processor's cache.
        active = {
            uses: tuple(map(activate, uses))
            for uses in dict.fromkeys([route.uses for route in policy.routes])
        }
        entries = []
        for index, route in enumerate(policy.routes):
            deny = tuple([rules[rule] for rule in route.deny])
            ready = ActiveRoute(index, route, deny, active[route.uses], policy.maps)
            entries.append((route.hosts, route.path, ready))
        self._router = Router(entries)

    def check(self, request: Request, now_ms: int) -> Ticket:
        """Finds the request's route, applies deny rules and bans, and charges all zones or none."""
        route = self._router.find(request.host, request.uri)
        if request.is_check and route is not None:
            route = route.for_gateway or self._narrow_for_gateway(route)
        ticket = self._screen(request, route, now_ms)
        if ticket.needs_claims or ticket.refusal is not None:
            return ticket
        if route is None and request.is_check:
            ticket.decide([])
        elif route is None:
            ticket.refuse("no_route", 404)
        elif route.stripped_prefix and route.splits_a_segment(request.uri):
            ticket.refuse("split_segment", 404)
        elif 0 < route.max_body_bytes < request.declared_bytes:
            ticket.refuse("too_large", 413)
        elif (charges := _charges_for(request, route.uses, ticket)) is not None:
            ticket.decide(charges)
        return ticket

    def prepare(self, request: Request, now_ms: int) -> tuple[Ticket, list[Charge]]:
        """`check`, up to the store, for a request that is made from a descriptor.

        The charges are returned even if a rule or a ban refuses: a stream that has ended has cost.
        """
        route = self._router.find(request.host, request.uri)
        if route is not None:
            route = self._for_descriptors.get(route.index) or self._narrow_for_descriptors(route)
        ticket = self._screen(request, route, now_ms)
        if route is None or ticket.needs_claims:
            return ticket, []
        noted_in = ticket if ticket.refusal is None else self.check_charges([], now_ms)
        return ticket, _charges_for(request, route.uses, noted_in) or []

    def decide(self, ticket: Ticket, charges: list[Charge]) -> None:
        """The rest of `check`, for a ticket from `prepare` that is not refused."""
        ticket.decide(charges)

    def _screen(self, request: Request, route: ActiveRoute | None, now_ms: int) -> Ticket:
        """What comes before any zone: the token, the deny rules and the address bans."""
        ticket = Ticket(route, now_ms, self.store, self._delay_queue, self._max_delayed)
        request.server_name = CATCH_ALL_SERVER if route is None else route.server_name
        reads_claims = self._unrouted_reads_claims if route is None else route.reads_claims
        if reads_claims and request.claims is None and self.tokens is not None:
            ticket.needs_claims = not self.tokens.attach_claims(request, now_ms)
            if ticket.needs_claims:
                return ticket
        deny = self.deny if route is None else route.deny
        if deny and _is_denied(request, deny, ticket):
            return ticket
        if self._bans.is_banned(request, ticket):
            return ticket
        if self._bans.has_zones:
            ticket.on_ban = self._bans.extend_zone_bans
        return ticket

    def _narrow_for_descriptors(self, route: ActiveRoute) -> ActiveRoute:
        maps = self.policy.maps
        policy = route_for_descriptors(self.policy.routes[route.index], maps)
        kept = route.narrowed_to(policy, maps)
        uses = [
            HitUse(each.use, each.selector, self.readers, self._overrides[each.use.name])
            for each in kept.uses
        ]
        narrowed = ActiveRoute(route.index, policy, kept.deny, tuple(uses), maps)
        self._for_descriptors[route.index] = narrowed
        return narrowed

    def _narrow_for_gateway(self, route: ActiveRoute) -> ActiveRoute:
        maps = self.policy.maps
        policy = self.policy.routes[route.index].for_gateway(maps)
        route.for_gateway = narrowed = route.narrowed_to(policy, maps)
        return narrowed

    def check_body(
        self, request: Request, ticket: Ticket, body: bytes | UnreadableBodyError, now_ms: int
    ) -> None:
        """Judges what `check` left for the body. The ticket then reads as it does after `check`."""
        route, unjudged = ticket.route, ticket.unjudged
        assert route is not None
        deny = tuple([each for each in unjudged if isinstance(each, ActiveDenyRule)])
        uses = tuple([each for each in unjudged if isinstance(each, ActiveUse)])
        ticket.reopen(now_ms)
        charges = None
        if error := _read_body(request, route, body):
            if are_dry_runs(unjudged):
                return
            ticket.refuse("unreadable_body", error.status, str(error))
        elif not _is_denied(request, deny, ticket):
            charges = _charges_for(request, uses, ticket)
        if request.body:
            if request.prompt_tokens is not None:
                ticket.llm_estimate = int(request.body[LLM_ESTIMATE.name][0])
            request.body = kept_of(request.body, route.cost_variables, route.logged_body_variables)
        if charges is None:
            ticket.withdraw(now_ms)
        else:
            ticket.decide(charges)

    def check_charges(self, charges: list[Charge], now_ms: int) -> Ticket:
        """Like `check`, for a caller that has the charges already."""
        ticket = Ticket(None, now_ms, self.store, self._delay_queue, self._max_delayed)
        ticket.decide(charges)
        return ticket

    async def look_up(
        self, zone_name: str, key: KeyOrFingerprint, now_ms: int, records: RecordTable | None = None
    ) -> Allowance:
        """`records` has the overrides."""
        table = RecordTable() if records is None else records
        return await look_up(self.policy, self.store, table, zone_name, key, now_ms)

    async def reset(self, zone_name: str, key: KeyOrFingerprint) -> list[bytes]:
        """Also lifts the zone's own ban. Returns the fingerprints that it may have had."""
        zone = self.policy.zones[zone_name]
        return await self.store.reset(zone.spec, stored_keys(zone, key))

    async def list_bans(self, now_ms: int) -> list[BannedKey]:
        zones = [zone for zone in self.policy.zone_specs if zone.ban]
        return await self.store.list_bans(zones, now_ms)


def _is_denied(request: Request, rules: tuple[ActiveDenyRule, ...], ticket: Ticket) -> bool:
    """If so, it refuses the request."""
    for each in rules:
        try:
            if not each.matches(request):
                continue
        except NotYetKnownError:
            ticket.unjudged += (each,)
        except BadRequestError as error:
            if not each.rule.dry_run:
                ticket.refuse("ambiguous", 400, str(error))
                return True
        else:
            ticket.denials += (each.rule,)
            if not each.rule.dry_run:
                ticket.refuse("denied", each.rule.status)
                return True
    return False


def _charges_for(
    request: Request, uses: tuple[ActiveUse, ...], ticket: Ticket
) -> list[Charge] | None:
    """None if the request cannot be charged, and is refused for that."""
    charges = []
    for each in uses:
        try:
            key = each.selector.key(request)
            if key:
                charges.append(each.charge(key, request, ticket.now_ms))
            elif key is not None:
                ticket.empty_keys += (each.use.name,)
        except NotYetKnownError:
            ticket.unjudged += (each,)
        except BadRequestError as error:
            if not each.use.dry_run:
                ticket.refuse("ambiguous", 400, str(error))
                return None
        except CostTooHighError as error:
            if not each.use.dry_run:
                ticket.refuse("cost_too_high", each.status, str(error))
                return None
    return charges


def _read_body(
    request: Request, route: ActiveRoute, body: bytes | UnreadableBodyError
) -> UnreadableBodyError | None:
    if isinstance(body, UnreadableBodyError):
        return body
    if len(body) > route.max_inspected_bytes:
        return too_large_to_read(route.max_inspected_bytes)
    try:
        read_body_variables(request, route.body_variables, body)
    except UnreadableBodyError as error:
        # Its traceback would hold the body until a collection.
        return UnreadableBodyError(error.status, str(error))
    return None
