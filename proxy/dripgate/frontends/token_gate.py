"""Verifies a token that is not cached, before its request is decided.

Anybody can send junk that takes a signature's check to refuse. So the time of a failure is charged
to the sender's address, as that of parsing a body is, and the address's next new tokens wait.
"""

from collections.abc import Callable
from functools import partial

from dripgate.engine.request import Request
from dripgate.engine.token_reader import TokenReader
from dripgate.frontends.body_reader import holder_of
from dripgate.frontends.exchange import Exchange
from dripgate.frontends.key_wait import KEY_FAULTS, KeyStatus
from dripgate.frontends.limit_headers import retry_after
from dripgate.frontends.parse_queue import ParseQueue
from dripgate.frontends.worker_state import WorkerState
from dripgate.http.errors import HttpError
from dripgate.tokens.terms import TokenFault, TokenKey

TURNED_AWAY_RETRY_MS = 1000


class TokenGate:
    """What the requests under one configuration have in common."""

    def __init__(self, tokens: TokenReader, jwks_url: str | None, state: WorkerState) -> None:
        tokens.defers = True
        self.tokens, self.jwks_url, self.state = tokens, jwks_url, state
        self.queue = ParseQueue(state.clock)
        if state.key_wait.status:
            self.use_keys(state.key_wait.status)

    def use_keys(self, status: KeyStatus) -> None:
        if status.url == self.jwks_url:
            self.tokens.use_keys(status.keys)

    def verify(
        self,
        exchange: Exchange,
        may_wait: bool,
        on_claims: Callable[[], None],
        on_refused: Callable[[], None],
    ) -> None:
        """Calls `on_claims` once the request has its claims, unless it ends first.

        Only if it `may_wait` is it held for keys, which a dry run must not cause. If it cannot
        be held, `on_refused` is called before it gets 503.
        """
        Verification(self, exchange, may_wait, on_claims, on_refused).take_turn()

    def verify_now(self, request: Request) -> None:
        """For a caller that admits a request which waits. Newer keys help only the next one."""
        if (fault := self.tokens.verify(request, self.state.clock.now_ms())) is None:
            self.state.counters.events["jwt_verified", ""] += 1
            return
        if self.jwks_url is not None and fault in KEY_FAULTS:
            self.state.key_wait.want_keys()
        self.note_fault(fault, request.address.text)

    def note_fault(self, fault: TokenFault, client: str) -> None:
        self.state.counters.events[f"jwt_{fault}", ""] += 1
        self.state.errors.note(f"jwt: no claims ({fault}) for", client)


class Verification:
    __slots__ = (
        "_exchange",
        "_fault",
        "_gate",
        "_holder",
        "_may_wait",
        "_on_claims",
        "_on_refused",
        "_request",
        "_tried",
    )

    def __init__(
        self,
        gate: TokenGate,
        exchange: Exchange,
        may_wait: bool,
        on_claims: Callable[[], None],
        on_refused: Callable[[], None],
    ) -> None:
        assert exchange.request is not None
        self._gate, self._exchange, self._on_claims = gate, exchange, on_claims
        self._request, self._holder = exchange.request, holder_of(exchange.request)
        self._may_wait, self._on_refused = may_wait, on_refused
        # What is wrong with the token, and the keys with which that was found.
        self._fault: TokenFault | None = None
        self._tried: tuple[TokenKey, ...] | None = None

    def take_turn(self) -> None:
        gate, exchange = self._gate, self._exchange
        if self._tried is gate.tokens.verifier.keys:
            self._conclude()
        elif gate.queue.is_paused(self._holder):
            exchange.timer = gate.queue.add(self._holder, self._later(self._verify))
        else:
            self._verify()

    def _verify(self) -> None:
        gate, clock = self._gate, self._gate.state.clock
        now_ms, is_first_try = clock.now_ms(), self._tried is None
        self._fault, self._tried = None, gate.tokens.verifier.keys
        # Another request may have brought the same token while this one waited.
        if not gate.tokens.recall(self._request, now_ms):
            self._fault = gate.tokens.verify(self._request, now_ms)
            gate.state.counters.events["jwt_verified", ""] += self._fault is None
        # New keys end many waits at once, so even the successes among those take turns.
        if self._fault is not None or not is_first_try:
            gate.queue.charge(self._holder, clock.now_ms() - now_ms)
        self._conclude()

    def _conclude(self) -> None:
        state, exchange, fault = self._gate.state, self._exchange, self._fault
        exchange.timer = None
        if fault is not None:
            if self._may_keys_help(fault):
                if self._may_wait:
                    self._wait_for_keys()
                    return
                state.key_wait.want_keys()
            self._gate.note_fault(fault, exchange.client_text())
        self._on_claims()

    def _may_keys_help(self, fault: TokenFault) -> bool:
        url, wait = self._gate.jwks_url, self._gate.state.key_wait
        if url is None or fault not in KEY_FAULTS:
            return False
        return wait.is_worth_waiting(url, self._holder, fault, self._exchange.arrived_ms)

    def _wait_for_keys(self) -> None:
        exchange, wait = self._exchange, self._gate.state.key_wait
        on_keys, on_turned_away = self._later(self.take_turn), self._later(self._turn_away)
        exchange.timer = wait.add(self._holder, exchange.arrived_ms, on_keys, on_turned_away)
        if exchange.timer is None:
            self._turn_away()

    def _turn_away(self) -> None:
        """The token may be good. A client retries after 503, but may sign out after 401."""
        state = self._gate.state
        state.counters.events["jwt_turned_away", ""] += 1
        state.errors.note("jwt: the wait for keys refused", self._exchange.client_text())
        self._on_refused()
        self._exchange.fail(HttpError(503, lines=retry_after(TURNED_AWAY_RETRY_MS)))

    def _later(self, step: Callable[[], None]) -> Callable[[], None]:
        return partial(self._exchange.client.run, step)
