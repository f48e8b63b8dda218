"""Shares out the time that a worker spends parsing bodies.

A body is parsed in one go, and its sender chooses how long that takes. So an address then has a
pause, in proportion to that time, and its next bodies wait. Those of other addresses do not.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import partial

from dripgate.clock import Clock

# For each address that is paused. One alone gets a third of the time, and all together under half.
PAUSE_FACTOR = 2
# The time may also have been a stall that the body did not cause.
MAX_PAUSE_MS = 10_000


class WaitingBody:
    __slots__ = ("_line", "parse")

    def __init__(self, line: "Line", parse: Callable[[], None]) -> None:
        self._line, self.parse = line, parse
        line[self] = None

    def cancel(self) -> None:
        self._line.pop(self, None)


# A set, oldest first.
Line = OrderedDict[WaitingBody, None]


class ParseQueue:
    """Bounded by the connections, and by the pauses that can begin within the longest one."""

    __slots__ = ("_clock", "_lines", "_paused")

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._paused: set[Hashable] = set()
        self._lines: dict[Hashable, Line] = {}

    def is_paused(self, holder: Hashable) -> bool:
        return holder in self._paused

    def add(self, holder: Hashable, parse: Callable[[], None]) -> WaitingBody:
        """For a holder that is paused. `parse` is called in its turn, and must not raise."""
        return WaitingBody(self._lines.setdefault(holder, OrderedDict()), parse)

    def charge(self, holder: Hashable, elapsed_ms: int) -> None:
        """Whole milliseconds are right on average: a tenth of one sees a tick one time in ten."""
        if elapsed_ms and holder not in self._paused:
            self._paused.add(holder)
            pause_ms = min(elapsed_ms * PAUSE_FACTOR * len(self._paused), MAX_PAUSE_MS)
            self._clock.call_later(pause_ms, partial(self._resume, holder))

    def _resume(self, holder: Hashable) -> None:
        self._paused.remove(holder)
        line = self._lines.get(holder)
        while line and holder not in self._paused:
            line.popitem(last=False)[0].parse()
        if not line:
            self._lines.pop(holder, None)
