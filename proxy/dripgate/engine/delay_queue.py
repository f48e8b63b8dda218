"""The requests that a limit is delaying."""

from collections.abc import Hashable
from typing import Protocol

from dripgate.clock import Clock
from dripgate.engine.slot_lines import SlotLines
from dripgate.holdings import Holdings


class Waiter(Protocol):
    def displace(self, now_ms: int) -> None:
        """It has lost its place to another key's request."""


class DelayQueue:
    """Counts them for one worker, over all the configurations that they began under."""

    __slots__ = ("_places", "slot_lines")

    def __init__(self, slot_lines: SlotLines | None = None) -> None:
        # Those among them that wait for a concurrency slot.
        self.slot_lines = slot_lines or SlotLines(Clock())
        self._places = Holdings()

    @property
    def length(self) -> int:
        return len(self._places)

    def enter(self, key: Hashable, waiter: Waiter, capacity: int, now_ms: int) -> bool:
        """When it is full, the key with the most waiting gives way. False if that is this one."""
        if self.length >= capacity:
            if (displaced := self._places.to_displace_for(key)) is None:
                return False
            self.leave(displaced)
            displaced.displace(now_ms)
        self._places.add(key, waiter)
        return True

    def leave(self, waiter: Waiter) -> None:
        self._places.discard(waiter)
