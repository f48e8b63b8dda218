"""The requests that wait for the issuer's keys, which the supervisor fetches."""

from collections.abc import Callable
from dataclasses import dataclass, field

from dripgate.clock import Clock
from dripgate.holdings import Holdings
from dripgate.tokens.terms import TokenFault, TokenKey

# Tokens cause at most one fetch in this time, on the whole node.
FETCH_INTERVAL_MS = 10_000
FETCH_TIMEOUT_MS = 5_000
MAX_WAIT_MS = FETCH_INTERVAL_MS + FETCH_TIMEOUT_MS + 1_000
MAX_WAITING = 4096
# How long an address is remembered for a token that a fetch did not help.
DISTRUST_MS = 60_000
# The faults that newer keys may mend. An issuer may reuse a `kid`, or have none.
KEY_FAULTS = (
    TokenFault.NO_KEYS,
    TokenFault.WITHDRAWN_KEY,
    TokenFault.UNKNOWN_KEY,
    TokenFault.SIGNATURE,
)


@dataclass(frozen=True)
class KeyStatus:
    """What the supervisor tells its workers when a fetch begins, and when it ends."""

    url: str = field(repr=False)
    keys: tuple[TokenKey, ...] = ()
    is_fetching: bool = True
    # When the last fetch that has ended began, and whether it failed.
    asked_ms: int = 0
    has_failed: bool = False
    # When a token may next cause a fetch.
    next_fetch_ms: int = 0


class WaitingToken:
    __slots__ = ("_places", "_timer", "on_keys", "on_turned_away")

    def __init__(
        self,
        places: Holdings,
        clock: Clock,
        left_ms: int,
        on_keys: Callable[[], None],
        on_turned_away: Callable[[], None],
    ) -> None:
        self._places = places
        self.on_keys, self.on_turned_away = on_keys, on_turned_away
        self._timer = clock.call_later(left_ms, on_turned_away)

    def cancel(self) -> None:
        self._timer.cancel()
        self._places.discard(self)


class KeyWait:
    """One for a worker, over all its configurations."""

    def __init__(self, clock: Clock) -> None:
        self.status: KeyStatus | None = None
        # Asks the supervisor for a fetch, as soon as one is allowed.
        self.ask: Callable[[], None] = lambda: None
        self._clock = clock
        self._has_asked = False
        self._places = Holdings()
        # By address, until when. The oldest is first.
        self._distrusted: dict[str, int] = {}

    def update(self, status: KeyStatus) -> None:
        """Call it once every gateway has the keys."""
        self.status, self._has_asked = status, False
        for waiting in self._places.units():
            waiting.cancel()
            waiting.on_keys()

    def is_worth_waiting(self, url: str, holder: str, fault: TokenFault, arrived_ms: int) -> bool:
        """Whether a fetch may yet mend this fault, soon enough."""
        status, now_ms = self.status, self._clock.now_ms()
        if status is None or status.url != url:
            return True
        # An issuer that hangs would otherwise hold requests through every retry.
        if status.has_failed:
            return False
        if status.asked_ms > arrived_ms:
            self._distrust(holder, now_ms)
            return False
        if status.is_fetching or now_ms >= status.next_fetch_ms:
            return True
        # Junk may have caused the last fetch just before a rotation. So a new `kid` waits for the
        # next, unless its sender is the source of junk.
        is_distrusted = now_ms < self._distrusted.get(holder, 0)
        return fault is TokenFault.UNKNOWN_KEY and not is_distrusted

    def add(
        self,
        holder: str,
        arrived_ms: int,
        on_keys: Callable[[], None],
        on_turned_away: Callable[[], None],
    ) -> WaitingToken | None:
        """When it is full, the address with the most gives way. None if that is this one."""
        if len(self._places) >= MAX_WAITING:
            if (displaced := self._places.to_displace_for(holder)) is None:
                return None
            displaced.cancel()
            displaced.on_turned_away()
        left_ms = max(0, arrived_ms + MAX_WAIT_MS - self._clock.now_ms())
        waiting = WaitingToken(self._places, self._clock, left_ms, on_keys, on_turned_away)
        self._places.add(holder, waiting)
        self.want_keys()
        return waiting

    def want_keys(self) -> None:
        if self.status and not (self.status.is_fetching or self._has_asked):
            self._has_asked = True
            self.ask()

    def _distrust(self, holder: str, now_ms: int) -> None:
        self._distrusted.pop(holder, None)
        self._distrusted[holder] = now_ms + DISTRUST_MS
        if len(self._distrusted) > MAX_WAITING:
            del self._distrusted[next(iter(self._distrusted))]
