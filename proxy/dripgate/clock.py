"""The one source of time. Tests inject another."""

import asyncio
import time

NS_PER_MS = 1_000_000


class Clock:
    """Unix time that never steps: the wall clock read once, plus monotonic time since."""

    def __init__(self) -> None:
        self._anchor_ns = time.time_ns() - time.monotonic_ns()

    def now_ms(self) -> int:
        return (self._anchor_ns + time.monotonic_ns()) // NS_PER_MS

    async def sleep(self, duration_ms: int) -> None:
        """Sleeps for at least this long. uvloop's own timers may fire about a millisecond early."""
        due_ns = time.monotonic_ns() + duration_ms * NS_PER_MS
        while (left_ns := due_ns - time.monotonic_ns()) > 0:
            await asyncio.sleep(max(left_ns, NS_PER_MS) / 1e9)
