"""The order in which one worker's requests wait for concurrency slots."""

from bisect import bisect_left, insort
from collections.abc import Callable, Hashable
from itertools import count
from operator import attrgetter
from typing import Protocol

from dripgate.clock import Cancellable
from dripgate.stores.store import Charge

LineKey = tuple[str, str]
_ARRIVAL = attrgetter("arrival")

# The first of a line polls at an eighth of the time that it has been the first, within these.
MIN_POLL_MS = 5
MAX_POLL_MS = 50
POLL_SHARE = 8


class Timers(Protocol):
    def now_ms(self) -> int: ...

    def call_later(self, delay_ms: int, callback: Callable[[], None]) -> Cancellable: ...


class SlotWaiter(Protocol):
    # Its number in the order of arrival.
    arrival: int

    def wake(self, free_slots: int = 0) -> int:
        """Makes it try soon: out of turn, if its cost is within `free_slots`. Returns that cost."""


class WaitingLines(dict[Hashable, list[SlotWaiter]]):
    """Each has the oldest first, and none is empty."""

    def is_next(self, key: Hashable, waiter: SlotWaiter) -> bool:
        return key not in self or self[key][0].arrival >= waiter.arrival

    def join(self, key: Hashable, waiter: SlotWaiter) -> None:
        insort(self.setdefault(key, []), waiter, key=_ARRIVAL)

    def leave(self, key: Hashable, waiter: SlotWaiter, free_slots: int) -> None:
        """All that fit in `free_slots` try together, or a long line would move one at a time."""
        line = self[key]
        place = bisect_left(line, waiter.arrival, key=_ARRIVAL)
        del line[place]
        if not line:
            del self[key]
        elif place == 0:
            for each in line:
                free_slots -= each.wake(free_slots)
                if free_slots <= 0:
                    break


class SlotLines:
    """One worker's lines. The delay queue bounds them."""

    __slots__ = ("arrivals", "clock", "is_polling", "lines", "peers")

    def __init__(self, clock: Timers, is_polling: bool = True) -> None:
        """Where no other process frees slots, as in a replay, nobody need poll."""
        self.clock = clock
        self.is_polling = is_polling
        # By zone and key.
        self.lines = WaitingLines()
        # Those that may wait for the same several zones and keys. Only the first is in `lines`, or
        # all would follow it to and fro, with a try each, as one zone or the other is full.
        self.peers = WaitingLines()
        self.arrivals = count()

    def poll_interval_ms(self, first_for_ms: int) -> int:
        """A millisecond for each line keeps a worker to about a thousand polls a second."""
        return max(MIN_POLL_MS, min(MAX_POLL_MS, first_for_ms // POLL_SHARE), len(self.lines))

    def on_release(self, charge: Charge) -> None:
        if line := self.lines.get(line_key(charge)):
            line[0].wake()


def line_key(charge: Charge) -> LineKey:
    return charge.zone.name, charge.key
