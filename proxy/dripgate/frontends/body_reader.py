"""Reads a request's body before it is forwarded, for limits that need it or for `buffer`."""

from collections.abc import Callable
from functools import partial

from dripgate.config.routes import Route
from dripgate.config.settings import Config
from dripgate.engine.address import IPV6_PREFIX
from dripgate.engine.request import Request
from dripgate.frontends.exchange import Exchange
from dripgate.frontends.held_body import HeldBody
from dripgate.frontends.parse_queue import ParseQueue
from dripgate.frontends.worker_state import WorkerState
from dripgate.http.connection import FOREVER_MS
from dripgate.payloads.body import UnreadableBodyError, too_large_to_read

# A worker's budget holds this many of the largest bodies that a route may read, or else this much.
MIN_BODIES_IN_BUDGET = 8
MIN_BUDGET_BYTES = 64 * 1024 * 1024
# Dry runs have a budget of their own, since they may neither refuse a request nor displace one.
DRY_RUN_BUDGET_DIVISOR = 4
NO_ROOM = "there is no room for the body now"

OnRead = Callable[[bytes | UnreadableBodyError], None]


def budget_bytes_of(config: Config) -> int:
    sizes = [route.max_inspected_bytes or config.max_inspected_bytes for route in config.routes]
    sizes += [upstream.buffer_bytes for upstream in config.upstreams.values()]
    return max(MIN_BUDGET_BYTES, MIN_BODIES_IN_BUDGET * max(sizes, default=0))


def holder_of(request: Request) -> str:
    """Whose share of the worker's memory and time a body takes."""
    return request.address.grouped(IPV6_PREFIX)


class BodyReader:
    """What the requests of one route have in common."""

    def __init__(
        self,
        config: Config,
        route: Route,
        budget_bytes: int,
        parse_queue: ParseQueue,
        state: WorkerState,
    ) -> None:
        self._state = state
        self._parse_queue = parse_queue
        self._timeout_ms = config.timeouts_of(route).body_ms
        inspected_bytes = route.max_inspected_bytes or config.max_inspected_bytes
        self._max_bytes = min(inspected_bytes, config.max_body_bytes_of(route) or inspected_bytes)
        self._budget_bytes = budget_bytes

    def read(
        self, exchange: Exchange, is_dry_run: bool, on_read: OnRead, on_no_room: Callable[[], None]
    ) -> None:
        """Calls `on_read`, unless the request ends first. What was read stays in `held_body`.

        `on_no_room` must end the request. It may be called until the body has been sent.
        """
        head, request = exchange.head, exchange.request
        assert request is not None
        if head.body_bytes > self._max_bytes:
            on_read(too_large_to_read(self._max_bytes))
            return
        if head.body_bytes <= 0 and not head.is_chunked:
            on_read(b"")
            return
        holder = holder_of(request)
        if is_dry_run:
            # With one holder for all, none is ever displaced.
            blocks, budget_bytes = self._state.dry_run_body_blocks, self._budget_bytes
            held = HeldBody(blocks, budget_bytes // DRY_RUN_BUDGET_DIVISOR, None, on_no_room)
            on_full = partial(self._skip, on_read)
        else:
            held = self._new_held_body(exchange, holder, on_no_room)
            on_full = partial(self._give_way, "full", holder, on_no_room)
        on_done = partial(self._parse, exchange, holder, held, on_read)
        BodyReading(exchange, held, self._max_bytes, self._timeout_ms, on_done, on_full).start()

    def buffer(
        self,
        exchange: Exchange,
        max_bytes: int,
        on_done: Callable[[], None],
        on_no_room: Callable[[], None],
    ) -> None:
        """Like `read`, but for a backend: it calls `on_done` at the body's end, or at that size."""
        assert exchange.request is not None
        holder = holder_of(exchange.request)
        held = self._new_held_body(exchange, holder, on_no_room)
        on_full = partial(self._give_way, "full", holder, on_no_room)
        BodyReading(exchange, held, max_bytes, self._timeout_ms, on_done, on_full).start()

    def _new_held_body(
        self, exchange: Exchange, holder: str, on_no_room: Callable[[], None]
    ) -> HeldBody:
        give_way = partial(self._give_way, "displaced", holder, on_no_room)
        on_displaced = partial(exchange.client.run, give_way)
        return HeldBody(self._state.body_blocks, self._budget_bytes, holder, on_displaced)

    def _parse(self, exchange: Exchange, holder: str, held: HeldBody, on_read: OnRead) -> None:
        if held.size_bytes > self._max_bytes:
            on_read(too_large_to_read(self._max_bytes))
        elif self._parse_queue.is_paused(holder):
            hand_over = partial(exchange.client.run, partial(_hand_over, exchange, held, on_read))
            exchange.timer = self._parse_queue.add(holder, hand_over)
        else:
            _hand_over(exchange, held, on_read)

    def _give_way(self, reason: str, holder: str, on_no_room: Callable[[], None]) -> None:
        self._state.counters.events[f"bodies_{reason}", ""] += 1
        self._state.errors.note("the memory for bodies refused", holder)
        on_no_room()

    def _skip(self, on_read: OnRead) -> None:
        self._state.counters.events["bodies_dry_run", ""] += 1
        on_read(UnreadableBodyError(503, NO_ROOM))


def _hand_over(exchange: Exchange, held: HeldBody, on_read: OnRead) -> None:
    exchange.timer = None
    on_read(held.whole())


class BodyReading:
    """The exchange's responder, until the body has been read or is above `max_bytes`."""

    __slots__ = ("_exchange", "_held", "_max_bytes", "_on_done", "_on_full", "_timeout_ms")

    def __init__(
        self,
        exchange: Exchange,
        held: HeldBody,
        max_bytes: int,
        timeout_ms: int,
        on_done: Callable[[], None],
        on_full: Callable[[], None],
    ) -> None:
        self._exchange = exchange
        self._held = held
        self._max_bytes = max_bytes
        self._timeout_ms = timeout_ms
        self._on_done = on_done
        self._on_full = on_full

    def start(self) -> None:
        client = self._exchange.client
        earlier, client.held_body = client.held_body, self._held
        if earlier is not None:
            # A dry run has read a part, and given up. The next `add` finds out if there is room.
            self._held.add(earlier.take(earlier.size_bytes))
        elif not client.has_whole_request():
            client.ask_for_body(self._exchange.head)
        self._exchange.responder = self
        self.on_request_body()

    def on_request_body(self) -> None:
        client, held = self._exchange.client, self._held
        has_room = held.add(client.take_body())
        if has_room and held.size_bytes <= self._max_bytes and not client.has_whole_request():
            client.read_left_ms = self._timeout_ms
            return
        self._exchange.responder, client.read_left_ms = None, FOREVER_MS
        if has_room or held.size_bytes > self._max_bytes:
            self._on_done()
        else:
            self._on_full()

    def on_client_writable(self) -> None:
        pass

    def cancel(self) -> None:
        """The connection discards the body when its request ends."""
