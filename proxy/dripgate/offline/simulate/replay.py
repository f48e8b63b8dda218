"""Plays a log's requests through the limiter, with the log's times for a clock."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Set
from contextlib import closing
from dataclasses import replace
from functools import partial
from heapq import heappop, heappush
from itertools import count
from typing import Final

from multidict import CIMultiDict, CIMultiDictProxy

from dripgate.config.settings import Config
from dripgate.engine.delay_queue import DelayQueue
from dripgate.engine.limiter import Limiter
from dripgate.engine.patterns import LiteralPattern
from dripgate.engine.policy import DenyRule, Policy
from dripgate.engine.request import BadRequestError, Request, host_of, split_absolute
from dripgate.engine.slot_lines import SlotLines
from dripgate.engine.ticket import DELAYED, Ticket
from dripgate.limits.rule import Lifetime
from dripgate.offline.simulate.costs import Costs
from dripgate.offline.simulate.entry import DENIED_BY, Entry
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
# While it waits for a concurrency slot.
UNDECIDED: Final = "UNDECIDED"
MAX_HELD_RESULTS = 200_000
_BY_REFUSAL = {
    "no_route": UNROUTED,
    "delay_queue_full": OVER_MAX_DELAYED,
    "denied": DENIED,
    "cost_too_high": COST_TOO_HIGH,
}

NO_HEADERS: CIMultiDictProxy[str] = CIMultiDictProxy(CIMultiDict())


class Result:
    __slots__ = ("charges", "costs", "entry", "is_for_backend", "outcome", "ticket")

    def __init__(self, entry: Entry, outcome: str, ticket: Ticket | None = None) -> None:
        self.entry = entry
        # The ticket's outcome, or why there is none.
        self.outcome = outcome
        self.ticket = ticket
        self.is_for_backend = False
        # One for each zone that applies to it, even if a ban refused it before any was asked.
        self.charges: list[Charge] | None = None
        # By zone, what it costs if it is admitted, where that is not a constant.
        self.costs: dict[str, int] | None = None


def private_store(zones: Collection[ZoneSpec]) -> LocalStore:
    # Mapped tables outlive their files, so nothing is left behind however the replay ends.
    with closing(ZoneFolder.temporary(zones)) as folder:
        folder.prepare(zones, now_ms=0)
        return LocalStore(folder.path, zones, is_shared=False)


class LogTimer:
    __slots__ = ("callback",)

    def __init__(self, callback: Callable[[], None]) -> None:
        self.callback: Callable[[], None] | None = callback

    def cancel(self) -> None:
        self.callback = None


class Schedule:
    """The log's time. It ends each ticket's wait, and settles it, when it gets there."""

    def __init__(self, zones: Collection[ZoneSpec]) -> None:
        self._holds_slots = any(zone.rule.lifetime is Lifetime.HELD for zone in zones)
        self._now_ms = 0
        # A heap of when, a tie-breaker, and what happens.
        self._events: list[tuple[int, int, LogTimer]] = []
        self._order = count()
        # Requests that were played as delayed, and later lost their place in the delay queue.
        self.displaced = 0

    def now_ms(self) -> int:
        return self._now_ms

    def call_later(self, delay_ms: int, callback: Callable[[], None]) -> LogTimer:
        timer = LogTimer(callback)
        heappush(self._events, (self._now_ms + delay_ms, next(self._order), timer))
        return timer

    def advance_to(self, now_ms: int) -> None:
        while self._events and self._events[0][0] <= now_ms:
            self.run_next()
        self._now_ms = now_ms

    def run_to_end(self) -> None:
        while self._events:
            self.run_next()

    def run_next(self) -> None:
        self._now_ms, _, timer = heappop(self._events)
        if timer.callback is not None:
            timer.callback()

    def add(self, ticket: Ticket, service_ms: int, costs: dict[str, int] | None) -> None:
        """Takes a ticket that has just been decided."""
        # Without slots or a reservation to hold, nothing depends on how long the backend took.
        service_ms = service_ms if self._holds_slots or ticket.awaits_response else 0
        if ticket.refusal or not (ticket.wait_ms or service_ms):
            self._end(ticket, costs)
            return
        ticket.on_decided = self._count_displaced
        if ticket.wait_ms and service_ms:
            self.call_later(ticket.wait_ms, partial(_end_wait, ticket))
        self.call_later(ticket.wait_ms + service_ms, partial(self._end, ticket, costs))

    def _end(self, ticket: Ticket, costs: dict[str, int] | None) -> None:
        if costs:
            _settle_costs(ticket, costs, self._now_ms)
        ticket.settle(self._now_ms)

    def _count_displaced(self) -> None:
        self.displaced += 1


def _end_wait(ticket: Ticket) -> None:
    """For the bound method as a callback, Cython writes C that GCC 14 refuses."""
    ticket.end_wait()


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
        self.schedule = Schedule(policy.zone_specs)
        delay_queue = DelayQueue(SlotLines(self.schedule, is_polling=False))
        self._limiter = Limiter(policy, self.store, delay_queue)
        self._without_state = Limiter(policy, EmptyStore())
        self._forwards = [route.respond is None for route in config.routes]
        self._are_checks = not config.proxies_anything
        self._host = host
        self._scheme = scheme
        self.waits_cut_short = 0

    def play_all(self, entries: Iterable[Entry]) -> Iterator[Result]:
        """In the log's order, so results are held back behind a request that waits for a slot."""
        held: deque[Result] = deque()
        for entry in entries:
            result = self.play(entry)
            if not held and result.outcome != UNDECIDED:
                yield result
                continue
            held.append(result)
            if len(held) > MAX_HELD_RESULTS and held[0].outcome == UNDECIDED:
                self._cut_short(held[0])
            while held and held[0].outcome != UNDECIDED:
                yield held.popleft()
        for result in held:
            while result.outcome == UNDECIDED:
                self.schedule.run_next()
            yield result

    def _cut_short(self, result: Result) -> None:
        """Ends its wait as if its client had left."""
        assert result.ticket is not None
        result.ticket.settle(self.schedule.now_ms())
        result.outcome = DELAYED
        self.waits_cut_short += 1

    def play(self, entry: Entry) -> Result:
        self.schedule.advance_to(entry.time_ms)
        try:
            request = self.request_of(entry)
            if self._needs_estimates:
                self.costs.add_estimate(request, entry.answer)
            ticket = self._limiter.check(request, entry.time_ms)
        except (BadRequestError, UnicodeError):
            return Result(entry, MALFORMED)
        result = Result(entry, UNDECIDED, ticket)
        if ticket.is_pending:
            ticket.on_decided = partial(self._conclude, result, request, ticket)
        else:
            self._conclude(result, request, ticket)
        return result

    def _conclude(self, result: Result, request: Request, ticket: Ticket) -> None:
        entry, route, unbanned, costs = result.entry, ticket.route, ticket, None
        if ticket.ban is not None:
            unbanned = self._without_state.check(request, entry.time_ms)
            unbanned.settle(entry.time_ms)
        if route is not None and route.has_variable_costs:
            costs = self.costs.of(unbanned, request, entry.answer)
        self.schedule.add(ticket, entry.service_ms, costs)
        result.outcome = ticket.outcome or _BY_REFUSAL.get(ticket.refusal or "", MALFORMED)
        if route is not None and result.outcome != MALFORMED:
            result.is_for_backend = self._forwards[route.index]
            result.charges, result.costs = unbanned.charges, costs

    def request_of(self, entry: Entry) -> Request:
        authority, target = entry.authority, entry.target
        if target[:1] != "/":
            authority, target = split_absolute(target)
        host = host_of(authority) if authority else self._host
        headers = CIMultiDict(entry.headers) if entry.headers else NO_HEADERS
        scheme = entry.scheme or self._scheme
        request = Request(entry.address, entry.method, scheme, host, target, headers)
        request.claims, request.is_check = entry.claims, self._are_checks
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
