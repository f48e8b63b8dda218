"""A timeout that does not count the time for which our own event loop was late."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")

SLICES = 4
# Even under overload, a call that has been through this many turns of the loop is not coming back.
MAX_LATE_SLICES = 100


async def within(timeout_ms: int, call: Awaitable[T]) -> T:
    """Raises TimeoutError once `call` has had `timeout_ms` in which the loop kept up.

    An overloaded loop may leave a prompt reply unread for longer than any timeout. Taking that for
    an outage would switch the fleet's limits off just when a flood needs them.
    """
    loop = asyncio.get_running_loop()
    slice_s = timeout_ms / SLICES / 1000
    tolerance_s = max(slice_s / 2, 0.005)
    timer: asyncio.TimerHandle

    def tick(due_s: float, left: int, late_left: int) -> None:
        nonlocal timer
        now_s = loop.time()
        if now_s - due_s > tolerance_s and late_left:
            late_left -= 1
        else:
            left -= 1
        if left:
            timer = loop.call_later(slice_s, tick, now_s + slice_s, left, late_left)
        else:
            deadline.reschedule(now_s)

    async with asyncio.timeout(None) as deadline:
        timer = loop.call_later(slice_s, tick, loop.time() + slice_s, SLICES, MAX_LATE_SLICES)
        try:
            return await call
        finally:
            timer.cancel()
