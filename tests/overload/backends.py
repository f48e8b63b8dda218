"""Virtual time, and servers that work in it. Times are in seconds."""

from collections import deque
from heapq import heappop, heappush
from itertools import count


class Timeline:
    def __init__(self):
        self.now = 0.0
        self._events = []
        self._order = count()

    def at(self, time, action, *arguments):
        heappush(self._events, (time, next(self._order), action, arguments))

    def run_until(self, end):
        events = self._events
        while events and events[0][0] <= end:
            self.now, _, action, arguments = heappop(events)
            action(*arguments)
        self.now = end


class Backend:
    """Works on `slots` requests at full speed. It never learns that a client has left."""

    def __init__(self, timeline, slots):
        self.timeline, self.slots = timeline, slots
        self.in_flight = self.most_in_flight = 0

    def submit(self, work_s, on_done, request):
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        self._accept((work_s, on_done, request))

    def _complete(self, job):
        self.in_flight -= 1
        job[1](job[2])


class Pool(Backend):
    """Workers behind a first-in, first-out queue, like gunicorn."""

    def __init__(self, timeline, slots):
        super().__init__(timeline, slots)
        self._waiting, self._busy = deque(), 0

    def resize(self, slots):
        self.slots = slots
        self._start_waiting()

    def _accept(self, job):
        self._waiting.append(job)
        self._start_waiting()

    def _start_waiting(self):
        while self._waiting and self._busy < self.slots:
            self._busy += 1
            job = self._waiting.popleft()
            self.timeline.at(self.timeline.now + job[0], self._end, job)

    def _end(self, job):
        self._busy -= 1
        self._complete(job)
        self._start_waiting()


class Sharing(Backend):
    """Shares its slots among all requests, like threads on a few cores."""

    LOSS = 0.0

    def __init__(self, timeline, slots):
        super().__init__(timeline, slots)
        # Every request advances at one speed, so each ends at a known total of progress.
        self._jobs, self._order = [], count()
        self._progress_s = self._updated = 0.0
        self._speed, self._plan = 1.0, 0

    def resize(self, slots):
        self._advance()
        self.slots = slots
        self._plan_next_end()

    def _accept(self, job):
        self._advance()
        heappush(self._jobs, (self._progress_s + job[0], next(self._order), job))
        self._plan_next_end()

    def _advance(self):
        self._progress_s += (self.timeline.now - self._updated) * self._speed
        self._updated = self.timeline.now

    def _plan_next_end(self):
        crowding = max(1.0, len(self._jobs) / self.slots)
        self._speed = 1 / crowding / (1 + self.LOSS * (crowding - 1))
        self._plan += 1
        if self._jobs:
            left_s = max(0.0, self._jobs[0][0] - self._progress_s) / self._speed
            self.timeline.at(self.timeline.now + left_s, self._end, self._plan)

    def _end(self, plan):
        if plan == self._plan:
            self._advance()
            job = heappop(self._jobs)[2]
            self._plan_next_end()
            self._complete(job)


class Thrashing(Sharing):
    """At twice its slots it has lost 20% of its throughput."""

    LOSS = 0.25
