"""The upstreams' queues, as the supervisor keeps them. It never waits for their locks."""

import asyncio
import os
import secrets
from collections.abc import Iterable

from dripgate.clock import Clock
from dripgate.config.settings import Config
from dripgate.config.upstreams import Upstream
from dripgate.errors import OperatorError
from dripgate.overload.servers import SERVER_ROWS
from dripgate.overload.tuner import LimitTuner
from dripgate.telemetry.queue_states import QueueState, ServerLoad
from dripgate.upstream.queue_memory import QueueSetup, WakeSocket, create_memory, open_scheduler

MAINTAIN_EVERY_S = 0.1


class SharedQueue:
    """One upstream's. It lasts over reloads, so that what is in flight goes on counting."""

    def __init__(self, upstream: Upstream) -> None:
        self.descriptor = create_memory()
        self._scheduler = open_scheduler(self.descriptor)
        self._secret = secrets.token_bytes(16)
        # By a server's URL.
        self._rows: dict[str, int] = {}
        # By row, with `adaptive`.
        self._tuners: dict[int, LimitTuner] = {}
        self._dead_pids: set[int] = set()
        self._scheduler.size[0] = upstream.queue.size

    @property
    def is_empty(self) -> bool:
        return not (self._scheduler.length[0] or any(self._scheduler.servers.in_flight))

    def prepare(self, upstream: Upstream) -> QueueSetup:
        """Gives each new server its slots. The others stay as they are until `switch_to`."""
        urls = _urls_of(upstream)
        in_flight, taken = self._scheduler.servers.in_flight, set(self._rows.values())
        unused = (row for row in range(1, SERVER_ROWS) if not (row in taken or in_flight[row]))
        for url in urls:
            if url not in self._rows and (row := next(unused, 0)):
                self._rows[url] = row
            elif url not in self._rows:
                raise OperatorError("too many removed servers still have requests in flight")
            if not self._scheduler.servers.limit[self._rows[url]]:
                self._set_limit(self._rows[url], upstream)
        return QueueSetup(self._secret, tuple(self._rows[url] for url in urls))

    def switch_to(self, upstream: Upstream) -> None:
        servers, urls = self._scheduler.servers, set(_urls_of(upstream))
        self._scheduler.size[0] = upstream.queue.size
        for url, row in list(self._rows.items()):
            if url in urls:
                self._set_limit(row, upstream)
                continue
            servers.set_limit(row, 0)
            self._tuners.pop(row, None)
            # A later reload may bring the server back before its requests have ended.
            if not servers.in_flight[row]:
                del self._rows[url]

    def note_exit(self, pid: int) -> None:
        self._dead_pids.add(pid)

    def tune(self, now_us: int) -> None:
        """Workers that have requests waiting soon notice a higher limit."""
        for tuner in self._tuners.values():
            tuner.step(now_us)

    def free_slots_of_the_dead(self, now_us: int, wake_socket: WakeSocket) -> None:
        scheduler = self._scheduler
        if self._dead_pids and scheduler.try_lock(now_us):
            try:
                while self._dead_pids:
                    scheduler.remove_process(self._dead_pids.pop(), now_us)
            finally:
                scheduler.unlock()
            while scheduler.to_wake:
                wake_socket.wake(scheduler.address[scheduler.to_wake.pop()])

    def state(self) -> QueueState:
        servers = self._scheduler.servers
        loads = {
            url: ServerLoad(servers.limit[row], servers.in_flight[row])
            for url, row in self._rows.items()
            if servers.limit[row]
        }
        return QueueState(self._scheduler.length[0], loads)

    def _set_limit(self, row: int, upstream: Upstream) -> None:
        if isinstance(upstream.max_in_flight, int):
            self._scheduler.servers.set_limit(row, upstream.max_in_flight)
            self._tuners.pop(row, None)
        elif row in self._tuners:
            self._tuners[row].set_bounds(*upstream.adaptive.bounds)
        else:
            self._tuners[row] = LimitTuner(self._scheduler, row, *upstream.adaptive.bounds)


class Queues:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._current: dict[str, SharedQueue] = {}
        # Those that a reload has removed, while they have requests.
        self._retired: list[SharedQueue] = []
        self._wake_socket: WakeSocket | None = None

    def prepare(self, config: Config) -> dict[str, QueueSetup]:
        """Readies the queues for workers that take this configuration. Then `switch_to` one."""
        setups = {}
        for name, upstream in config.queued_upstreams.items():
            self._wake_socket = self._wake_socket or WakeSocket()
            if name not in self._current:
                self._current[name] = SharedQueue(upstream)
            setups[name] = self._current[name].prepare(upstream)
        return setups

    def descriptors_of(self, config: Config) -> tuple[int, ...]:
        """In the order of the setups that `prepare` has returned."""
        return tuple(self._current[name].descriptor for name in config.queued_upstreams)

    def switch_to(self, config: Config) -> None:
        """For the configuration that every worker has: the new one or, after a failure, the old."""
        upstreams = config.queued_upstreams
        for name, queue in list(self._current.items()):
            if name in upstreams:
                queue.switch_to(upstreams[name])
            else:
                os.close(self._current.pop(name).descriptor)
                self._retired.append(queue)

    def states(self) -> dict[str, QueueState]:
        return {name: queue.state() for name, queue in self._current.items()}

    def note_exit(self, pid: int) -> None:
        for queue in self._all():
            queue.note_exit(pid)

    def maintain(self) -> None:
        for queue in self._all():
            assert self._wake_socket is not None
            queue.free_slots_of_the_dead(self._clock.now_us(), self._wake_socket)
            queue.tune(self._clock.now_us())
        self._retired = [queue for queue in self._retired if not queue.is_empty]

    async def keep_maintained(self) -> None:
        while True:
            await asyncio.sleep(MAINTAIN_EVERY_S)
            self.maintain()

    def close(self) -> None:
        while self._current:
            os.close(self._current.popitem()[1].descriptor)
        if self._wake_socket:
            self._wake_socket.close()

    def _all(self) -> Iterable[SharedQueue]:
        return [*self._current.values(), *self._retired]


def _urls_of(upstream: Upstream) -> list[str]:
    return [str(server.url) for server in upstream.servers]
