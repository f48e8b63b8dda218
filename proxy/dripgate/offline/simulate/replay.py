"""Plays a log's requests through the limiter, with the log's times for a clock."""

from collections.abc import Collection, Set
from contextlib import closing
from dataclasses import replace
from heapq import heappop, heappush
from itertools import count
from typing import Final

from multidict import CIMultiDict, CIMultiDictProxy

from dripgate.config.settings import Config
from dripgate.engine.limiter import Limiter
from dripgate.engine.patterns import LiteralPattern
from dripgate.engine.policy import DenyRule, Policy
from dripgate.engine.request import BadRequestError, Request, host_of, split_absolute
from dripgate.engine.ticket import Ticket
from dripgate.limits.rule import Lifetime
from dripgate.offline.simulate.costs import Costs
from dripgate.offline.simulate.lines import DENIED_BY, Entry
from dripgate.stores.empty import EmptyStore
from dripgate.stores.local.folder import ZoneFolder
from dripgate.stores.local.store import LocalStore
from dripgate.stores.store import Charge, ZoneSpec

# The results of requests that get no outcome: 400 and the like, 404, 503 from `max_delayed`,
# a deny rule's refusal, and that of a cost above a zone's whole limit.
MALFORMED: Final = "MALFORMED"
UNROUTED: Final = "UNROUTED"
OVER_MAX_DELAYED: Final = "OVER_MAX_DELAYED"
DENIED: Final = "DENIED"
COST_TOO_HIGH: Final = "COST_TOO_HIGH"
_BY_REFUSAL = {
    "no_route": UNROUTED,
    "delay_queue_full": OVER_MAX_DELAYED,
    "denied": DENIED,
    "cost_too_high": COST_TOO_HIGH,
}

NO_HEADERS: CIMultiDictProxy[str] = CIMultiDictProxy(CIMultiDict())


class Result:
    __slots__ = ("charges", "costs", "entry", "is_for_backend", "outcome", "ticket")

    def __init__(
        self,
        entry: Entry,
        outcome: str,
        ticket: Ticket | None = None,
        is_for_backend: bool = False,
        charges: list[Charge] | None = None,
        costs: dict[str, int] | None = None,
    ) -> None:
        self.entry = entry
        # The ticket's outcome, or why there is none.
        self.outcome = outcome
        self.ticket = ticket
        self.is_for_backend = is_for_backend
        # One for each zone that applies to it, even if a ban refused it before any was asked.
        self.charges = charges
        # By zone, what it costs if it is admitted, where that is not a constant.
        self.costs = costs


def private_store(zones: Collection[ZoneSpec]) -> LocalStore:
    # Mapped tables outlive their files, so nothing is left behind however the replay ends.
    with closing(ZoneFolder.temporary(zones)) as folder:
        folder.prepare(zones, now_ms=0)
        return LocalStore(folder.path, zones, is_shared=False)


class Schedule:
    """Ends each ticket's wait, and settles it, when the log's time gets there."""

    def __init__(self, zones: Collection[ZoneSpec]) -> None:
        self._holds_slots = any(zone.rule.lifetime is Lifetime.HELD for zone in zones)
        # A heap of when, a tie-breaker, whether the request or only its wait ends, its ticket and
        # its costs.
        self._events: list[tuple[int, int, bool, Ticket, dict[str, int] | None]] = []
        self._order = count()
        # Requests that were played as delayed, and later lost their place in the delay queue.
        self.displaced = 0

    def advance_to(self, now_ms: int) -> None:
        while self._events and self._events[0][0] <= now_ms:
            at_ms, _, is_end, ticket, costs = heappop(self._events)
            if is_end:
                if costs:
                    _settle_costs(ticket, costs, at_ms)
                ticket.settle(at_ms)
            else:
                ticket.end_wait()

    def add(
        self, ticket: Ticket, now_ms: int, service_ms: int, costs: dict[str, int] | None
    ) -> None:
        # Without slots or a reservation to hold, nothing depends on how long the backend took.
        service_ms = service_ms if self._holds_slots or ticket.awaits_response else 0
        if ticket.refusal or not (ticket.wait_ms or service_ms):
            if costs:
                _settle_costs(ticket, costs, now_ms)
            ticket.settle(now_ms)
            return
        due_ms, ticket.on_decided = now_ms + ticket.wait_ms, self._count_displaced
        if ticket.wait_ms and service_ms:
            heappush(self._events, (due_ms, next(self._order), False, ticket, None))
        heappush(self._events, (due_ms + service_ms, next(self._order), True, ticket, costs))

    def _count_displaced(self) -> None:
        self.displaced += 1


def _settle_costs(ticket: Ticket, costs: dict[str, int], now_ms: int) -> None:
    for receipt in ticket.receipts:
        if receipt.charge.is_reservation:
            receipt.settle(costs[receipt.charge.zone.name], now_ms)


class Replay:
    """Plays entries, which must come in time order, against the named zones and the deny rules."""

    def __init__(
        self,
        config: Config,
        policy: Policy,
        zones: Collection[str],
        host: str,
        scheme: str,
        unjudged_rules: Collection[str] = (),
        logged_fields: Set[str] = frozenset(),
    ) -> None:
        max_delayed = config.max_delayed * (config.workers or 1)
        left_out = {name for name in policy.zones if name not in zones and policy.uses_of(name)}
        policy = _with_only(policy, zones, unjudged_rules, max_delayed)
        self.costs = Costs(policy, logged_fields, left_out)
        self._needs_estimates = bool(self.costs.reading_estimates)
        self.store = private_store(policy.zone_specs)
        self._limiter = Limiter(policy, self.store)
        self._without_state = Limiter(policy, EmptyStore())
        self.schedule = Schedule(policy.zone_specs)
        self._forwards = [route.respond is None for route in config.routes]
        self._host = host
        self._scheme = scheme

    def play(self, entry: Entry) -> Result:
        self.schedule.advance_to(entry.time_ms)
        try:
            request = self.request_of(entry)
            if self._needs_estimates:
                self.costs.add_estimate(request, entry.answer)
            ticket = self._limiter.check(request, entry.time_ms)
        except (BadRequestError, UnicodeError):
            return Result(entry, MALFORMED)
        route, unbanned, costs = ticket.route, ticket, None
        if ticket.ban is not None:
            unbanned = self._without_state.check(request, entry.time_ms)
            unbanned.settle(entry.time_ms)
        if route is not None and route.has_variable_costs:
            costs = self.costs.of(unbanned, request, entry.answer)
        self.schedule.add(ticket, entry.time_ms, entry.service_ms, costs)
        outcome = ticket.outcome or _BY_REFUSAL.get(ticket.refusal or "", MALFORMED)
        if route is None or outcome == MALFORMED:
            return Result(entry, outcome, ticket)
        return Result(entry, outcome, ticket, self._forwards[route.index], unbanned.charges, costs)

    def request_of(self, entry: Entry) -> Request:
        authority, target = entry.authority, entry.target
        if target[:1] != "/":
            authority, target = split_absolute(target)
        host = host_of(authority) if authority else self._host
        headers = CIMultiDict(entry.headers) if entry.headers else NO_HEADERS
        request = Request(entry.address, entry.method, self._scheme, host, target, headers)
        request.claims = entry.claims
        return request


def _with_only(
    policy: Policy, zones: Collection[str], unjudged_rules: Collection[str], max_delayed: int
) -> Policy:
    rules = {
        rule: _as_logged(rule) if rule.name in unjudged_rules else rule
        for rule in policy.deny_rules
    }
    routes = tuple(
        replace(
            route,
            uses=tuple(use for use in route.uses if use.name in zones),
            deny=tuple(rules[rule] for rule in route.deny),
        )
        for route in policy.routes
    )
    kept = {name: policy.zones[name] for name in zones}
    deny = tuple(rules[rule] for rule in policy.deny)
    return replace(policy, routes=routes, zones=kept, deny=deny, max_delayed=max_delayed)


def _as_logged(rule: DenyRule) -> DenyRule:
    """Returns a rule that matches just the requests which the log says that this one denied."""
    return replace(rule, when={f"http_{DENIED_BY}": (LiteralPattern(rule.name),)}, unless={})
