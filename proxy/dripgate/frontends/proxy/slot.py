"""A request's claim on a slot of `max_in_flight`: taken at once, waited for, or refused."""

from collections.abc import Callable

from dripgate.clock import Cancellable
from dripgate.config.overload import PRIORITIES, Queue
from dripgate.engine.address import IPV6_PREFIX
from dripgate.engine.key_shape import KeyShape
from dripgate.engine.readers import Readers
from dripgate.engine.request import Request
from dripgate.frontends.body_reader import holder_of
from dripgate.frontends.exchange import Exchange
from dripgate.frontends.refusals import Refusals
from dripgate.frontends.worker_state import WorkerState
from dripgate.upstream.balancer import Target
from dripgate.upstream.queue import UpstreamQueue

DEFAULT_PRIORITY = 5
MIN_RETRY_MS = 1000


class QueueRules:
    """What the slots of one forwarder have in common."""

    def __init__(
        self, name: str, settings: Queue, readers: Readers, refusals: Refusals, state: WorkerState
    ) -> None:
        self.upstream_name = name
        self.queue: UpstreamQueue = state.queues[name]
        self.max_wait_ms = settings.max_wait_ms
        self.refusals = refusals
        self.state = state
        self._read_key = readers.template(settings.fair_by, KeyShape(ipv6_prefix=IPV6_PREFIX))
        self._read_priority = readers.template(settings.priority) if settings.priority else None

    def key_of(self, request: Request) -> int:
        """Requests without a key do not share one, or any of them could crowd out the others."""
        key = self._read_key(request) or "\0" + holder_of(request)
        return self.queue.hash_of(key)

    def priority_of(self, request: Request) -> int:
        if self._read_priority is None:
            return DEFAULT_PRIORITY
        return PRIORITIES.get(self._read_priority(request), DEFAULT_PRIORITY)


class Slot:
    """A request gives its slot back after each attempt, and `max_wait` is for all of them."""

    __slots__ = (
        "_exchange",
        "_key",
        "_on_granted",
        "_priority",
        "_request",
        "_rules",
        "_timer",
        "_waiting_since_ms",
    )

    def __init__(self, rules: QueueRules, exchange: Exchange) -> None:
        """Raises BadRequestError if the request has two keys, or two priorities."""
        assert exchange.request is not None
        self._rules = rules
        self._exchange = exchange
        self._key = self._rules.key_of(exchange.request)
        self._priority = self._rules.priority_of(exchange.request)
        # Its row in the queue, while it waits or has a slot.
        self._request = 0
        # While it waits.
        self._on_granted: Callable[[], None] | None = None
        self._timer: Cancellable | None = None
        self._waiting_since_ms = 0

    def acquire(self, candidates: list[Target], now_ms: int) -> Target | None:
        """The one of these servers at which the request now has a slot. If None, call `wait`."""
        queue = self._rules.queue
        if self._request:
            granted = queue.target_of(self._request)
            if granted is None or granted not in candidates:
                return None
            self._end_wait()
            return queue.balancer.choose([granted], now_ms)
        if not (free := queue.with_room(candidates)):
            return None
        target = queue.balancer.choose(free, now_ms)
        self._request = queue.take(self._key, self._priority, target)
        return target if self._request else None

    def is_granted(self) -> bool:
        """Between attempts, whether its wait has ended with a slot that it has yet to `acquire`."""
        return self._request != 0

    def wait(self, only: Target | None, on_granted: Callable[[], None]) -> None:
        """Calls `on_granted`, which is to `acquire` again, or else refuses the request.

        A request whose client is signed in to one server waits for that one `only`.
        """
        queue, ticket = self._rules.queue, self._exchange.ticket
        assert ticket is not None
        if self._request and only is None:
            queue.put_back(self._request, self)
            self._on_granted = on_granted
            return
        self.release(False)
        self._request = queue.enqueue(self._key, self._priority, only, self)
        clock = self._rules.state.clock
        self._on_granted, self._waiting_since_ms = on_granted, clock.now_ms()
        left_ms = max(0, self._rules.max_wait_ms - ticket.queued_ms)
        self._timer = clock.call_later(left_ms, self._on_timeout)
        if not self._request:
            self._shed("full")

    def observe(self, outcome: int, latency_s: float) -> None:
        """Tells an adaptive limit how the attempt has ended."""
        ticket = self._exchange.ticket
        assert ticket is not None
        assert ticket.route is not None
        if self._request:
            latency_us = int(latency_s * 1_000_000)
            self._rules.queue.observe(self._request, ticket.route.index, outcome, latency_us)

    def release(self, is_lost: bool) -> None:
        """`is_lost` if the wait was in vain, from which the queue learns that it stands."""
        if self._timer is not None:
            if not self._exchange.client.is_open:
                self._rules.state.counters.events["queue_left", self._rules.upstream_name] += 1
            self._end_wait()
        if self._request:
            request, self._request = self._request, 0
            self._rules.queue.finish(request, is_lost)

    def on_granted(self) -> None:
        client, on_granted, self._on_granted = self._exchange.client, self._on_granted, None
        assert on_granted is not None
        if client.has_hung_up():
            client.reset()
        else:
            client.run(on_granted)

    def on_displaced(self) -> None:
        self._exchange.client.run(lambda: self._shed("full"))

    def _on_timeout(self) -> None:
        self._exchange.client.run(lambda: self._shed("timeout"))

    def _end_wait(self) -> None:
        timer, ticket, state = self._timer, self._exchange.ticket, self._rules.state
        assert timer is not None
        assert ticket is not None
        timer.cancel()
        self._timer = self._on_granted = None
        waited_ms = state.clock.now_ms() - self._waiting_since_ms
        ticket.queued_ms += waited_ms
        state.counters.queue_waits[self._rules.upstream_name].observe(waited_ms / 1000)

    def _shed(self, reason: str) -> None:
        rules, exchange, ticket = self._rules, self._exchange, self._exchange.ticket
        assert ticket is not None
        self.release(reason == "timeout")
        name = rules.upstream_name
        rules.state.counters.events[f"shed_{reason}", name] += 1
        rules.state.errors.note(f"the queue of upstream {name} refused", exchange.client_text())
        ticket.shed(rules.state.clock.now_ms(), max(MIN_RETRY_MS, ticket.queued_ms))
        exchange.client.was_refused, exchange.limit_lines = True, b""
        rules.refusals.send(exchange, ticket)
