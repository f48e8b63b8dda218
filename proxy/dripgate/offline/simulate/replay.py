"""Plays a log's requests through the limiter, with the log's times for a clock."""

from collections.abc import Collection
from contextlib import closing
from dataclasses import replace
from heapq import heappop, heappush
from itertools import count
from typing import Final

from multidict import CIMultiDict, CIMultiDictProxy

from dripgate.config.settings import Config
from dripgate.engine.limiter import Limiter
from dripgate.engine.policy import Policy
from dripgate.engine.request import BadRequestError, Request, host_of, split_absolute
from dripgate.engine.ticket import Ticket
from dripgate.limits.rule import Lifetime
from dripgate.offline.simulate.lines import Entry
from dripgate.stores.local.folder import ZoneFolder
from dripgate.stores.local.store import LocalStore
from dripgate.stores.store import ZoneSpec

# The results of requests that get no outcome: 400 and the like, 404, and 503 from `max_delayed`.
MALFORMED: Final = "MALFORMED"
UNROUTED: Final = "UNROUTED"
OVER_MAX_DELAYED: Final = "OVER_MAX_DELAYED"
_BY_REFUSAL = {"no_route": UNROUTED, "delay_queue_full": OVER_MAX_DELAYED}

NO_HEADERS: CIMultiDictProxy[str] = CIMultiDictProxy(CIMultiDict())


class Result:
    __slots__ = ("entry", "is_for_backend", "outcome", "ticket")

    def __init__(
        self, entry: Entry, outcome: str, ticket: Ticket | None = None, is_for_backend: bool = False
    ) -> None:
        self.entry = entry
        # The ticket's outcome, or why there is none.
        self.outcome = outcome
        self.ticket = ticket
        self.is_for_backend = is_for_backend


def private_store(zones: Collection[ZoneSpec]) -> LocalStore:
    # Mapped tables outlive their files, so nothing is left behind however the replay ends.
    with closing(ZoneFolder.temporary(zones)) as folder:
        folder.prepare(zones, now_ms=0)
        return LocalStore(folder.path, zones, is_shared=False)


class Schedule:
    """Ends each ticket's wait, and settles it, when the log's time gets there."""

    def __init__(self, zones: Collection[ZoneSpec]) -> None:
        self._holds_slots = any(zone.rule.lifetime is Lifetime.HELD for zone in zones)
        # A heap of when, a tie-breaker, whether the request or only its wait ends, and its ticket.
        self._events: list[tuple[int, int, bool, Ticket]] = []
        self._order = count()
        # Requests that were played as delayed, and later lost their place in the delay queue.
        self.displaced = 0

    def advance_to(self, now_ms: int) -> None:
        while self._events and self._events[0][0] <= now_ms:
            at_ms, _, is_end, ticket = heappop(self._events)
            if is_end:
                ticket.settle(at_ms)
            else:
                ticket.end_wait()

    def add(self, ticket: Ticket, now_ms: int, service_ms: int) -> None:
        # Without slots to hold, nothing depends on how long the backend took.
        service_ms = service_ms if self._holds_slots else 0
        if ticket.refusal or not (ticket.wait_ms or service_ms):
            ticket.settle(now_ms)
            return
        due_ms, ticket.on_decided = now_ms + ticket.wait_ms, self._count_displaced
        if ticket.wait_ms and service_ms:
            heappush(self._events, (due_ms, next(self._order), False, ticket))
        heappush(self._events, (due_ms + service_ms, next(self._order), True, ticket))

    def _count_displaced(self) -> None:
        self.displaced += 1


class Replay:
    """Plays entries, which must come in time order, against the named zones."""

    def __init__(
        self, config: Config, policy: Policy, zones: Collection[str], host: str, scheme: str
    ) -> None:
        policy = _with_only(policy, zones, config.max_delayed * (config.workers or 1))
        self.store = private_store(policy.zone_specs)
        self._limiter = Limiter(policy, self.store)
        self.schedule = Schedule(policy.zone_specs)
        self._forwards = [route.respond is None for route in config.routes]
        self._host = host
        self._scheme = scheme

    def play(self, entry: Entry) -> Result:
        self.schedule.advance_to(entry.time_ms)
        try:
            ticket = self._limiter.check(self.request_of(entry), entry.time_ms)
        except (BadRequestError, UnicodeError):
            return Result(entry, MALFORMED)
        self.schedule.add(ticket, entry.time_ms, entry.service_ms)
        outcome = ticket.outcome or _BY_REFUSAL.get(ticket.refusal or "", MALFORMED)
        if ticket.route is None or outcome == MALFORMED:
            return Result(entry, outcome)
        return Result(entry, outcome, ticket, self._forwards[ticket.route.index])

    def request_of(self, entry: Entry) -> Request:
        authority, target = entry.authority, entry.target
        if target[:1] != "/":
            authority, target = split_absolute(target)
        host = host_of(authority) if authority else self._host
        headers = CIMultiDict(entry.headers) if entry.headers else NO_HEADERS
        return Request(entry.address, entry.method, self._scheme, host, target, headers)


def _with_only(policy: Policy, zones: Collection[str], max_delayed: int) -> Policy:
    routes = tuple(
        replace(route, uses=tuple(use for use in route.uses if use.name in zones))
        for route in policy.routes
    )
    kept = {name: policy.zones[name] for name in zones}
    return replace(policy, routes=routes, zones=kept, max_delayed=max_delayed)
