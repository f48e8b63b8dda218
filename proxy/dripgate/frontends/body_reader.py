"""Reads a request's body before it is forwarded, for the limits that need it."""

from collections.abc import Callable
from functools import partial

from dripgate.config.routes import Route
from dripgate.config.settings import Config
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
IPV6_PREFIX = 64
NO_ROOM = "there is no room for the body now"

OnRead = Callable[[bytes | UnreadableBodyError], None]


def budget_bytes_of(config: Config) -> int:
    sizes = [route.max_inspected_bytes or config.max_inspected_bytes for route in config.routes]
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
        self.state = state
        self.parse_queue = parse_queue
        self.timeout_ms = config.timeouts_of(route).body_ms
        inspected_bytes = route.max_inspected_bytes or config.max_inspected_bytes
        self.max_bytes = min(inspected_bytes, config.max_body_bytes_of(route) or inspected_bytes)
        self._budget_bytes = budget_bytes

    def read(
        self, exchange: Exchange, is_dry_run: bool, on_read: OnRead, on_no_room: Callable[[], None]
    ) -> None:
        """Calls `on_read`, unless the request ends first. What was read stays in `held_body`.

        `on_no_room` must end the request. It may be called until the body has been sent.
        """
        client, head, request = exchange.client, exchange.head, exchange.request
        assert request is not None
        if head.body_bytes > self.max_bytes:
            on_read(too_large_to_read(self.max_bytes))
            return
        if head.body_bytes <= 0 and not head.is_chunked:
            on_read(b"")
            return
        holder = holder_of(request)
        on_displaced = partial(client.run, partial(self._give_way, "displaced", holder, on_no_room))
        if is_dry_run:
            # With one holder for all, none is ever displaced.
            blocks, budget_bytes = self.state.dry_run_body_blocks, self._budget_bytes
            held = HeldBody(blocks, budget_bytes // DRY_RUN_BUDGET_DIVISOR, None, on_displaced)
            on_full = partial(self._skip, on_read)
        else:
            held = HeldBody(self.state.body_blocks, self._budget_bytes, holder, on_displaced)
            on_full = partial(self._give_way, "full", holder, on_no_room)
        client.held_body = held
        if not client.has_whole_request():
            client.ask_for_body(head)
        reading = exchange.responder = BodyReading(self, exchange, holder, held, on_read, on_full)
        reading.on_request_body()

    def _give_way(self, reason: str, holder: str, on_no_room: Callable[[], None]) -> None:
        self.state.counters.events[f"bodies_{reason}", ""] += 1
        self.state.errors.note("the memory for bodies refused", holder)
        on_no_room()

    def _skip(self, on_read: OnRead) -> None:
        self.state.counters.events["bodies_dry_run", ""] += 1
        on_read(UnreadableBodyError(503, NO_ROOM))


class BodyReading:
    """The exchange's responder, until the body has been read."""

    __slots__ = ("_exchange", "_held", "_holder", "_on_full", "_on_read", "_reader")

    def __init__(
        self,
        reader: BodyReader,
        exchange: Exchange,
        holder: str,
        held: HeldBody,
        on_read: OnRead,
        on_full: Callable[[], None],
    ) -> None:
        self._reader = reader
        self._exchange = exchange
        self._holder = holder
        self._held = held
        self._on_read = on_read
        self._on_full = on_full

    def on_request_body(self) -> None:
        client, held, max_bytes = self._exchange.client, self._held, self._reader.max_bytes
        has_room = held.add(client.take_body())
        if has_room and held.size_bytes <= max_bytes and not client.has_whole_request():
            client.read_left_ms = self._reader.timeout_ms
            return
        self._exchange.responder, client.read_left_ms = None, FOREVER_MS
        if held.size_bytes > max_bytes:
            self._on_read(too_large_to_read(max_bytes))
        elif not has_room:
            self._on_full()
        elif (queue := self._reader.parse_queue).is_paused(self._holder):
            self._exchange.timer = queue.add(self._holder, partial(client.run, self._hand_over))
        else:
            self._hand_over()

    def _hand_over(self) -> None:
        self._exchange.timer = None
        self._on_read(self._held.whole())

    def on_client_writable(self) -> None:
        pass

    def cancel(self) -> None:
        """The connection discards the body when its request ends."""
