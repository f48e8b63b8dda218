"""Tells a worker that is stuck from one that is busy, starting, or waiting for a stuck one."""

CHECK_EVERY_MS = 500
# A worker whose loop is silent for this long does not count as taking requests.
STALLED_AFTER_MS = 3_000
STUCK_AFTER_MS = 10_000
# Until its first message, a worker is importing its modules.
START_TIMEOUT_MS = 60_000


class Ticker:
    """Measures only time in which the supervisor ran.

    While it was paused or starved it asked nothing and read nothing, so that is nobody's silence.
    """

    def __init__(self, now_ms: int) -> None:
        self._last_ms = now_ms

    def tick(self, now_ms: int) -> int:
        """Returns how many milliseconds count since the last tick."""
        elapsed_ms, self._last_ms = now_ms - self._last_ms, now_ms
        return min(elapsed_ms, 2 * CHECK_EVERY_MS)


class Watchdog:
    """One worker's silence."""

    def __init__(self) -> None:
        # Whether its last sign of life was a wait for a zone's lock.
        self.waits_for_lock = False
        # Since its last sign of life.
        self.silent_ms = 0
        self._since_message_ms = 0
        self._has_started = False

    def age(self, elapsed_ms: int) -> None:
        self.silent_ms += elapsed_ms
        self._since_message_ms += elapsed_ms

    def note_message(self) -> None:
        self.silent_ms = self._since_message_ms = 0
        self._has_started, self.waits_for_lock = True, False

    def note_lock_wait(self) -> None:
        """The fault is the holder's, and killing a waiter would free nothing."""
        self.silent_ms = 0
        self._has_started = self.waits_for_lock = True

    @property
    def is_stalled(self) -> bool:
        return self._has_started and self._since_message_ms >= STALLED_AFTER_MS

    @property
    def is_stuck(self) -> bool:
        return self.silent_ms >= (STUCK_AFTER_MS if self._has_started else START_TIMEOUT_MS)
