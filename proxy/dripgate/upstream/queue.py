"""An upstream's slots and queue, as one worker uses them.

It takes the scheduler's lock, tells it the time, wakes other workers, and passes each grant to the
request that waits for it.
"""

import asyncio
import os
from typing import Protocol

from dripgate.clock import Cancellable, Clock
from dripgate.errors import OperatorError
from dripgate.stores.fingerprints import Fingerprints
from dripgate.stores.local.table_file import WORD_BYTES
from dripgate.stores.local.words import word_of
from dripgate.upstream.balancer import Balancer, Target
from dripgate.upstream.queue_memory import QueueSetup, WakeSocket, open_scheduler

MAINTAIN_EVERY_MS = 50


class QueuedRequest(Protocol):
    def on_granted(self) -> None: ...

    def on_displaced(self) -> None:
        """It has lost its place in the queue."""


class UpstreamQueue:
    """A request is known by its row in the scheduler, until `finish`."""

    __slots__ = (
        "_clock",
        "_fingerprints",
        "_rows",
        "_scheduler",
        "_targets",
        "_timer",
        "_waiting",
        "_wake_socket",
        "_worker",
        "balancer",
    )

    balancer: Balancer

    def __init__(self, descriptor: int, secret: bytes, clock: Clock) -> None:
        self._clock = clock
        self._fingerprints = Fingerprints(secret, WORD_BYTES)
        self._scheduler = open_scheduler(descriptor)
        self._rows: dict[Target, int] = {}
        self._targets: dict[int, Target] = {}
        self._waiting: dict[int, QueuedRequest] = {}
        self._timer: Cancellable | None = None
        self._wake_socket = WakeSocket()
        self._lock()
        self._worker = self._scheduler.add_worker(os.getpid(), self._wake_socket.address)
        self._unlock()
        if not self._worker:
            self._wake_socket.close()
            raise OperatorError("too many workers share an upstream's queue")
        asyncio.get_running_loop().add_reader(self._wake_socket, self._on_wake)

    def configure(self, balancer: Balancer, setup: QueueSetup) -> None:
        """Requests that wait over a reload go to the new servers."""
        self.balancer = balancer
        self._rows = dict(zip(balancer.targets, setup.rows, strict=True))
        self._targets = dict(zip(setup.rows, balancer.targets, strict=True))

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._wake_socket)
        self._wake_socket.close()
        if self._timer is not None:
            self._timer.cancel()

    def hash_of(self, key: str) -> int:
        return word_of(self._fingerprints.of(key))

    def with_room(self, targets: list[Target]) -> list[Target]:
        """Those that a newcomer may use now. It takes no lock, so `take` can still fail."""
        free: list[Target] = []
        if not self._scheduler.length[0]:
            for target in targets:
                if self._scheduler.servers.has_room(self._rows[target]):
                    free.append(target)
        return free

    def take(self, key: int, priority: int, target: Target) -> int:
        """Returns a request that has one of the server's slots, or 0."""
        server, now_us = self._rows[target], self._lock()
        try:
            return self._scheduler.take(self._worker, key, priority, server, now_us)
        finally:
            self._unlock()

    def enqueue(self, key: int, priority: int, only: Target | None, waiter: QueuedRequest) -> int:
        """Returns a request of which `waiter` will be told, or 0 if there can be no more."""
        server, now_us = 0 if only is None else self._rows[only], self._lock()
        try:
            request = self._scheduler.enqueue(self._worker, key, priority, server, now_us)
        finally:
            self._unlock()
        if request:
            self._wait(request, waiter)
        return request

    def target_of(self, request: int) -> Target | None:
        """Where it has been granted a slot. None for a server that this worker does not know."""
        return self._targets.get(self._scheduler.server_of(request))

    def put_back(self, request: int, waiter: QueuedRequest) -> None:
        now_us = self._lock()
        try:
            self._scheduler.put_back(request, now_us)
        finally:
            self._unlock()
        self._wait(request, waiter)

    def observe(self, request: int, route: int, outcome: int, latency_us: int) -> None:
        now_us = self._lock()
        try:
            self._scheduler.observe(request, route, outcome, latency_us, now_us)
        finally:
            self._unlock()

    def finish(self, request: int, is_lost: bool) -> None:
        """`is_lost` if its client has left, or it has waited for as long as it may."""
        if self._waiting:
            self._waiting.pop(request, None)
        now_us = self._lock()
        try:
            if is_lost:
                self._scheduler.note_loss(request, now_us)
            self._scheduler.finish(request, now_us)
        finally:
            self._unlock()

    def _lock(self) -> int:
        """Returns the time."""
        now_us = self._clock.now_us()
        self._scheduler.lock(now_us)
        return now_us

    def _unlock(self) -> None:
        scheduler = self._scheduler
        scheduler.unlock()
        while scheduler.to_wake:
            worker = scheduler.to_wake.pop()
            if worker == self._worker:
                # Not at once, since the caller is in the middle of another request.
                asyncio.get_running_loop().call_soon(self._collect)
            else:
                self._wake_socket.wake(scheduler.address[worker])

    def _wait(self, request: int, waiter: QueuedRequest) -> None:
        self._waiting[request] = waiter
        if self._timer is None:
            self._timer = self._clock.call_later(MAINTAIN_EVERY_MS, self._maintain)

    def _on_wake(self) -> None:
        self._wake_socket.take_wake()
        self._collect()

    def _collect(self) -> None:
        while self._waiting:
            now_us = self._lock()
            try:
                request = self._scheduler.collect(self._worker, now_us)
            finally:
                self._unlock()
            if not request:
                return
            waiter = self._waiting.pop(request)
            if self._scheduler.server_of(request):
                waiter.on_granted()
            else:
                waiter.on_displaced()

    def _maintain(self) -> None:
        """Also collects the mail of a worker that died before it could wake this one."""
        self._timer = None
        if not self._waiting:
            return
        self._timer = self._clock.call_later(MAINTAIN_EVERY_MS, self._maintain)
        now_us = self._lock()
        try:
            self._scheduler.maintain(now_us)
        finally:
            self._unlock()
        self._collect()
