"""Entries in the order of their arrival, though a line is written when its request ends.

The window is counted in lines and not in time, so that it bounds memory however busy the site.
"""

import heapq
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from operator import attrgetter

from dripgate.offline.simulate.entry import Entry

WINDOW_LINES = 50_000
# How many entries of one second are spread. Any more go to its last millisecond.
MOST_SPREAD = 200_000

_time_of = attrgetter("time_ms")


class Ordering:
    def __init__(self, window_lines: int = WINDOW_LINES) -> None:
        self._window_lines = window_lines
        # Entries that came after their time had been replayed. They are left out: at any other
        # time they would be a burst that never happened.
        self.late = 0

    def sort(self, logs: Sequence[Iterator[Entry]]) -> Iterator[Entry]:
        """Yields the entries of all logs in time order. Equal times keep their order.

        Logs may follow each other or overlap, in any order.
        """
        entries = logs[0] if len(logs) == 1 else heapq.merge(*logs, key=_time_of)
        step_lines = max(1, self._window_lines // 5)
        held = sorted(islice(entries, self._window_lines), key=_time_of)
        reached_ms = 0
        while fresh := list(islice(entries, step_lines)):
            # Lines are mostly in order, so few of those that are held need sorting again.
            start = bisect_right(held, min(map(_time_of, fresh)), key=_time_of)
            held[start:] = sorted(held[start:] + fresh, key=_time_of)
            late = bisect_left(held, reached_ms, key=_time_of)
            self.late += late
            due = held[late : len(fresh)]
            del held[: len(fresh)]
            if due:
                reached_ms = due[-1].time_ms
                yield from due
        yield from held


def spread_over_seconds(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Spaces the entries that share a one-second timestamp evenly across it, in their order."""
    for _, same_second in groupby(entries, lambda entry: entry.time_ms // 1000):
        group = list(islice(same_second, MOST_SPREAD))
        coarse = [entry for entry in group if entry.is_whole_second]
        for place, entry in enumerate(coarse):
            entry.time_ms += place * 1000 // len(coarse)
        yield from sorted(group, key=_time_of)
        for entry in same_second:  # noqa: B031 - what `islice` left
            entry.time_ms += 999 - entry.time_ms % 1000
            yield entry
