import asyncio

from dripgate.clock import Clock

# Midnight UTC, so that every window starts here.
START_MS = 1_800_057_600_000


class FakeTimer:
    def __init__(self, clock, callback):
        self._clock, self._callback, self.is_due = clock, callback, False

    def cancel(self):
        self._clock.sleepers.pop(self, None)

    def fire_soon(self):
        self.is_due = True
        asyncio.get_running_loop().call_soon(self._fire)

    def _fire(self):
        if self._clock.sleepers.pop(self, None) is not None:
            self._callback()


class FakeClock(Clock):
    """Stands still until told to move. Its timers fire when their time is reached."""

    def __init__(self):
        self.elapsed_ms = 0
        self.sleepers = {}

    def now_ms(self):
        return START_MS + self.elapsed_ms

    def now_us(self):
        return self.now_ms() * 1000

    def call_later(self, delay_ms, callback):
        """As on the real clock, a timer that is cancelled never calls back."""
        timer = FakeTimer(self, callback)
        self.sleepers[timer] = self.elapsed_ms + delay_ms
        return timer

    def advance(self, duration_ms):
        self.elapsed_ms += duration_ms
        for timer, due_ms in self.sleepers.items():
            if due_ms <= self.elapsed_ms:
                timer.fire_soon()
