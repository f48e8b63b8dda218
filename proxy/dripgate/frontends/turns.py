"""The order in which connections are served.

A request is normally served as soon as it is read. One that is pipelined, or that follows a refusal
on its connection, waits here instead, and only some of those are served in each turn of the event
loop. So the turns stay short during a flood, and other clients are hardly slowed.
"""

import asyncio
from collections import deque
from typing import Protocol

MIN_PER_TURN = 16
# However long the queue, about this many turns serve a request that has just joined it.
MAX_TURNS = 8


class TurnTaker(Protocol):
    def take_turn(self) -> None:
        """It must not raise."""


class TurnQueue:
    """Bounded by the connections, of which each is in it at most once."""

    __slots__ = ("_call_soon", "_is_scheduled", "_waiting")

    def __init__(self) -> None:
        self._waiting: deque[TurnTaker] = deque()
        self._is_scheduled = False
        self._call_soon = asyncio.get_running_loop().call_soon

    def add(self, connection: TurnTaker) -> None:
        self._waiting.append(connection)
        if not self._is_scheduled:
            self._is_scheduled = True
            self._call_soon(self._serve_some)

    def _serve_some(self) -> None:
        waiting = self._waiting
        for _ in range(min(len(waiting), max(MIN_PER_TURN, len(waiting) // MAX_TURNS))):
            waiting.popleft().take_turn()
        self._is_scheduled = bool(waiting)
        if waiting:
            self._call_soon(self._serve_some)
