"""Requests over time: what became of them, when most came, and from which clients.

Times must come in order. Memory does not grow with the number of requests.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from typing import Final

from dripgate.offline.simulate.measures import MAX_STEPS, Series, step_for
from dripgate.offline.simulate.summary import Busiest, Moment, Sender, Timeline

# The columns of a `Timeline`, in the order of its fields.
PASSED_COLUMN: Final = 0
DELAYED_COLUMN: Final = 1
REFUSED_COLUMN: Final = 2
DENIED_COLUMN: Final = 3
OTHER_COLUMN: Final = 4

MOMENTS_LISTED = 5
SENDERS_LISTED = 5
COUNT_EVERY = 8192
# In one moment. Beyond it the quieter half is forgotten, so a later count may be too low.
MAX_SENDERS = 100_000

_requests_of = attrgetter("requests")


class Moments:
    """For each step of a timeline, its busiest second or minute, and who sent the most in it."""

    __slots__ = (
        "_counted",
        "_end_s",
        "_first_s",
        "_hit",
        "_kept",
        "_kept_until_s",
        "_length_s",
        "_most",
        "_requests",
        "_step_s",
        "_uncounted",
    )

    def __init__(self, first_s: int, length_s: int) -> None:
        self._first_s = self._end_s = self._kept_until_s = first_s
        self._length_s = self._step_s = length_s
        # Of the moment that lasts until `_end_s`. Most moments are not kept, so their clients are
        # only listed, which is much cheaper than to count them.
        self._requests = self._hit = 0
        self._uncounted: list[str] = []
        self._counted: Counter[str] = Counter()
        # By the start of each step. The latest lasts until `_kept_until_s`, and has `_most`.
        self._kept: dict[int, Moment] = {}
        self._most = 0

    def add(self, now_s: int, client: str, is_hit: bool) -> None:
        if now_s >= self._end_s:
            self._end_moment()
            self._end_s = now_s - now_s % self._length_s + self._length_s
        self._requests += 1
        self._hit += is_hit
        self._uncounted.append(client)
        if len(self._uncounted) >= COUNT_EVERY:
            self._count()

    def _count(self) -> None:
        if len(self._counted) > MAX_SENDERS:
            self._counted = Counter(dict(self._counted.most_common(MAX_SENDERS // 2)))
        self._counted.update(self._uncounted)
        self._uncounted = []

    def _end_moment(self) -> None:
        if not self._requests:
            return
        start_s = self._end_s - self._length_s
        if start_s >= self._kept_until_s or self._requests > self._most:
            self._widen_to(start_s)
            step_start_s = start_s - start_s % self._step_s
            rival = self._kept.get(step_start_s)
            if rival is None or self._requests > rival.requests:
                self._kept[step_start_s] = self._moment(start_s)
            self._kept_until_s = step_start_s + self._step_s
            self._most = self._kept[step_start_s].requests
        self._requests = self._hit = 0
        self._uncounted = []
        if self._counted:
            self._counted.clear()

    def _moment(self, start_s: int) -> Moment:
        self._count()
        senders = [Sender(*each) for each in self._counted.most_common(SENDERS_LISTED)]
        return Moment(start_s, self._length_s, self._requests, self._hit, senders)

    def _widen_to(self, last_s: int) -> None:
        if last_s - self._first_s < self._step_s * MAX_STEPS:
            return
        narrow, self._kept = self._kept, {}
        self._step_s = step_for(last_s - self._first_s)
        for start_s, moment in narrow.items():
            step_start_s = start_s - start_s % self._step_s
            rival = self._kept.get(step_start_s, moment)
            self._kept[step_start_s] = max(rival, moment, key=_requests_of)

    def finish(self, last_s: int, label_of: Callable[[str], str]) -> list[Moment]:
        """Returns the moments in time order, with each client under its label."""
        self._end_moment()
        self._widen_to(last_s)
        moments = []
        for moment in self._kept.values():
            senders = [Sender(label_of(each.key), each.requests) for each in moment.senders]
            moments.append(replace(moment, senders=senders))
        return moments


class Traffic:
    __slots__ = ("_minutes", "_outcomes", "_seconds")

    def __init__(self, first_s: int) -> None:
        self._outcomes = Series(first_s, OTHER_COLUMN + 1)
        self._seconds, self._minutes = Moments(first_s, 1), Moments(first_s, 60)

    def add(self, now_s: int, client: str, column: int) -> None:
        is_hit = PASSED_COLUMN < column < OTHER_COLUMN
        self._outcomes.add(now_s, column)
        self._seconds.add(now_s, client, is_hit)
        self._minutes.add(now_s, client, is_hit)

    def finish(self, last_s: int, label_of: Callable[[str], str]) -> tuple[Timeline, Busiest]:
        starts_s, (passed, delayed, refused, denied, other) = self._outcomes.finish(last_s)
        step_s = starts_s.step
        seconds = self._seconds.finish(last_s, label_of)
        minutes = self._minutes.finish(last_s, label_of)
        moments = seconds if step_s == 1 else minutes
        timeline = Timeline(
            starts_s.start, step_s, passed, delayed, refused, denied, other, moments
        )
        return timeline, Busiest(_highest(minutes, max(step_s, 60)), _highest(seconds, step_s))


def _highest(moments: list[Moment], step_s: int) -> list[Moment]:
    """Returns the busiest, highest first.

    Adjacent steps that one client leads give one moment, so a long flood hides no other spike.
    """
    peaks: list[Moment] = []
    continuation = None
    for moment in moments:
        step, leader = moment.start // step_s, moment.senders[0].key
        if (step, leader) == continuation:
            peaks[-1] = max(peaks[-1], moment, key=_requests_of)
        else:
            peaks.append(moment)
        continuation = step + 1, leader
    return sorted(peaks, key=_requests_of, reverse=True)[:MOMENTS_LISTED]
