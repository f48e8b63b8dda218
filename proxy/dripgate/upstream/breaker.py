"""A circuit breaker for one server. It takes the time as an argument."""

from dripgate.config.upstreams import Breaker

# Without `open_for`, probes are this far apart, and sooner where they cost a request little.
DEFAULT_OPEN_FOR_MS = 10_000
QUICK_PROBE_MS = 250


class CircuitBreaker:
    """Closed until `failures` come in a row. Then open, but for one probe now and then.

    Nothing waits for a probe to end, so one whose client leaves cannot keep it open.
    """

    __slots__ = (
        "_failures",
        "_quick_ms",
        "_settings",
        "_slow_ms",
        "_was_refused",
        "failure",
        "last_resort_at_ms",
        "open_until_ms",
        "seen_ms",
        "tried_ms",
    )

    def __init__(self, settings: Breaker | None) -> None:
        self._settings = settings
        open_for_ms = settings.open_for_ms if settings else None
        self._slow_ms = open_for_ms or DEFAULT_OPEN_FOR_MS
        self._quick_ms = open_for_ms or QUICK_PROBE_MS
        self._failures = 0
        # After a refused connection the request moves on at once, so such a probe is cheap.
        self._was_refused = False
        # When the next probe may go, and when it may if no other server is left. Zero while closed.
        self.open_until_ms = self.last_resort_at_ms = 0
        # For operators: when a request last went to the server, when one last showed how it is,
        # and why that one failed.
        self.tried_ms = self.seen_ms = 0
        self.failure = ""

    def on_probe(self, now_ms: int) -> None:
        self._stay_open(now_ms)
        self.last_resort_at_ms = now_ms + self._quick_ms

    def on_connected(self, now_ms: int) -> None:
        """It may yet hang, so further probes are no longer cheap."""
        self._was_refused = False
        self._stay_open(now_ms)

    def on_success(self) -> None:
        self.seen_ms, self.failure = self.tried_ms, ""
        self.close()

    def close(self) -> None:
        self._failures = self.open_until_ms = self.last_resort_at_ms = 0

    def on_failure(self, now_ms: int, was_refused: bool) -> None:
        self._failures += 1
        self._was_refused = was_refused
        if self._settings and self._failures >= self._settings.failures:
            self._stay_open(now_ms)
            # Earlier probes that time out one after another must not put off the next.
            self.last_resort_at_ms = self.last_resort_at_ms or now_ms + self._quick_ms

    def _stay_open(self, now_ms: int) -> None:
        self.open_until_ms = now_ms + (self._quick_ms if self._was_refused else self._slow_ms)
