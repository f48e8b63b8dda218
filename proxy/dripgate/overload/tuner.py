"""Applies the controller to one server. It runs in the supervisor, and takes no lock."""

from dripgate.overload import controller
from dripgate.overload.controller import Bounds
from dripgate.overload.samples import outcomes_between
from dripgate.overload.scheduler import Scheduler


class LimitTuner:
    def __init__(self, scheduler: Scheduler, server: int, least: int, most: int) -> None:
        self._servers, self._samples = scheduler.servers, scheduler.samples
        self._queue_length = scheduler.length
        self._server = server
        self._bounds = Bounds(least, most)
        self._state = controller.start(self._bounds)
        self._words = self._samples.read(server, None)
        self._stepped_us: int | None = None
        self._servers.set_limit(server, self._state.limit)

    def set_bounds(self, least: int, most: int) -> None:
        """The limit stays, if it is within them."""
        if self._bounds != (least, most):
            self._bounds = Bounds(least, most)
            self._state = controller.restart(self._state, self._bounds)
            self._servers.set_limit(self._server, self._state.limit)

    def step(self, now_us: int) -> None:
        """Call it about every 100 ms."""
        before, self._words = self._words, self._samples.read(self._server, self._words)
        since_us, self._stepped_us = self._stepped_us, now_us
        in_flight = self._servers.in_flight[self._server]
        if self._queue_length[0] and in_flight == self._state.limit - 1:
            # A worker is passing the slot on.
            in_flight += 1
        if in_flight < self._state.limit and controller.is_waiting_for_load(self._state):
            return
        window = outcomes_between(before, self._words, 0 if since_us is None else now_us - since_us)
        self._state = controller.advance(self._state, window, in_flight, self._bounds)
        self._servers.set_limit(self._server, self._state.limit)
