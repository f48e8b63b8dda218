"""The one source of time. Tests inject another."""

import asyncio
from collections.abc import Callable
from time import monotonic_ns, time_ns
from typing import Any, Protocol


class Cancellable(Protocol):
    def cancel(self) -> object: ...


class Clock:
    """Unix time that never steps: the wall clock read once, plus monotonic time since."""

    def __init__(self, anchor_ns: int | None = None) -> None:
        self._anchor_ns = time_ns() - monotonic_ns() if anchor_ns is None else anchor_ns

    def __reduce__(self) -> tuple[Any, ...]:
        return Clock, (self._anchor_ns,)

    def now_ms(self) -> int:
        elapsed_ns = monotonic_ns()
        return (self._anchor_ns + elapsed_ns) // 1_000_000

    def now_us(self) -> int:
        elapsed_ns = monotonic_ns()
        return (self._anchor_ns + elapsed_ns) // 1000

    def call_later(self, delay_ms: int, callback: Callable[[], None]) -> Cancellable:
        return Timer(delay_ms, callback)


class Stopwatch:
    def __init__(self) -> None:
        self._start_ns = monotonic_ns()

    def elapsed_ms(self) -> int:
        return (monotonic_ns() - self._start_ns) // 1_000_000


class Timer:
    """Never fires early, though uvloop's timers do, by up to a millisecond or so."""

    __slots__ = ("_callback", "_due_ns", "_handle")

    def __init__(self, delay_ms: int, callback: Callable[[], None]) -> None:
        self._due_ns = monotonic_ns() + delay_ms * 1_000_000
        self._callback = callback
        self._handle: asyncio.TimerHandle | None = None
        self._wait(delay_ms / 1000)

    def cancel(self) -> None:
        if self._handle is not None:
            self._handle.cancel()
            self._handle = None

    def _wait(self, delay_s: float) -> None:
        self._handle = asyncio.get_running_loop().call_later(delay_s, self._fire)

    def _fire(self) -> None:
        self._handle = None
        if (left_ns := self._due_ns - monotonic_ns()) > 0:
            self._wait(max(left_ns / 1e9, 0.001))
        else:
            self._callback()
