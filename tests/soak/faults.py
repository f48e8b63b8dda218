"""What is done to the proxy and its neighbours. A fault lasts until the proxy has recovered."""

import asyncio
import os
import re
import signal
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from math import inf
from time import monotonic

from redis.exceptions import ResponseError

from tests.soak.clients import hog
from tests.soak.processes import is_stopped, peer_ports_of
from tests.soak.setting import (
    BACKENDS,
    LEASE_S,
    MAX_CONNECTIONS,
    READ_TIMEOUT_S,
    REDIS_TIMEOUT_S,
    WORKERS,
)
from tests.support.proxies import frozen, is_running
from tests.support.redis import is_ready_to_fail_over, master_port_of
from tests.support.wire import PATIENCE_S, until

RELOAD, HOG = "reload", "connection hog"
WORKER_KILLED, WORKER_FROZEN = "worker killed", "worker frozen"
BACKEND_KILLED, BACKEND_FROZEN = "backend killed", "backend frozen"
REDIS_KILLED, REDIS_FROZEN = "Redis killed", "Redis frozen"
CLOCK_STEPPED, FAILOVER = "Redis's clock stepped", "planned failover"
REDIS_KINDS = (REDIS_KILLED, REDIS_FROZEN, CLOCK_STEPPED, FAILOVER)
KINDS = (RELOAD, HOG, WORKER_KILLED, WORKER_FROZEN, BACKEND_KILLED, BACKEND_FROZEN, *REDIS_KINDS)

# What the manual promises: a silent worker is killed, a new master is followed, a lease is renewed.
KILLED_AFTER_S, FOLLOWED_WITHIN_S, RENEWED_WITHIN_S = 10, 1, LEASE_S / 3
# A shorter run resumes a frozen worker, having no time to see it killed.
LONG_RUN_S = 30
# For what starts processes, as a resize does for each table. On a busy machine that is slow.
START_PATIENCE_S = 3 * PATIENCE_S
RELOAD_END = b"reloaded|reload failed"
LOCK_WAIT = b"is held up by"
SERIES = ("reloads", "hogs", "workers", "backends", "redis")


@dataclass
class Fault:
    kind: str
    began_s: float
    ended_s: float = inf
    backend: str | None = None
    # When a killed backend was surely gone.
    dead_s: float = inf
    # The clients of a killed worker.
    ports: set[int] = field(default_factory=set)
    # Whether a frozen worker held a zone's lock, and so stopped the other too.
    held_lock: bool = False
    # The scripts that an old master ran after the proxy should have left it.
    late_calls: int = 0


class Saboteur:
    def __init__(self, stage, records, random):
        self.faults = []
        # Faults that the proxy did not recover from. The first one ends the run.
        self.setbacks = []
        self._stage, self._records, self._random = stage, records, random
        # Each series holds its own while one of its faults lasts.
        self._turns = {name: asyncio.Lock() for name in SERIES}

    async def run_for(self, duration_s):
        """Five series run side by side, so faults overlap. Each fault happens at least once."""
        deadline_s = monotonic() + duration_s

        async def series(name, *faults, calm_s):
            nonlocal deadline_s
            while True:
                for fault in faults:
                    await asyncio.sleep(calm_s * self._random.uniform(0.5, 1.5))
                    try:
                        async with self._turns[name]:
                            await fault()
                    except (AssertionError, TimeoutError) as error:
                        self.setbacks.append(f"{fault.__name__}: {error!r:.2000}")
                        deadline_s = 0
                        return
                if monotonic() > deadline_s - calm_s:
                    return

        # A long run can afford calm stretches, in which the checks excuse nothing.
        calm_s = min(duration_s / 10, 5)
        freeze = self.freeze_worker_for_good if duration_s >= LONG_RUN_S else self.freeze_worker
        workers = self.kill_worker, freeze
        backends = self.kill_backend, self.freeze_backend
        redis = self.step_redis_clock, self.fail_over, self.kill_redis, self.freeze_redis
        async with asyncio.TaskGroup() as group:
            group.create_task(series("reloads", self.reload, calm_s=calm_s / 2))
            group.create_task(series("hogs", self.hog_connections, calm_s=calm_s * 4))
            group.create_task(series("workers", *workers, calm_s=calm_s * 2))
            group.create_task(series("backends", *backends, calm_s=calm_s * 1.5))
            group.create_task(series("redis", *redis, calm_s=calm_s * 0.75))

    async def reload(self):
        with self._fault(RELOAD):
            self._stage.write_next_edition()
            proxy = self._stage.proxy
            logged_bytes = len(proxy.stderr)
            proxy.process.send_signal(signal.SIGHUP)
            async with asyncio.timeout(START_PATIENCE_S):
                while not (end := re.search(RELOAD_END, proxy.stderr[logged_bytes:])):
                    await asyncio.sleep(0.05)
            assert end[0] == b"reloaded", "a reload failed"

    async def hog_connections(self):
        with self._fault(HOG):
            async with hog(self._stage.proxy.port, WORKERS * MAX_CONNECTIONS) as was_refused:
                await until(was_refused.is_set)
                await asyncio.sleep(self._random.uniform(1, 2))
                await self._is_admitted()

    async def kill_worker(self):
        victim = self._younger_worker()
        with self._fault(WORKER_KILLED) as fault:
            # Stopped first, to learn exactly whose connections die with it.
            os.kill(victim, signal.SIGSTOP)
            try:
                await until(lambda: is_stopped(victim))
                fault.ports = await asyncio.to_thread(peer_ports_of, victim)
            finally:
                os.kill(victim, signal.SIGKILL)
            await self._stage.proxy.logs(f"worker {victim} was killed")
        await self._worker_is_back()

    async def freeze_worker(self):
        with self._fault(WORKER_FROZEN), frozen([self._younger_worker()]):
            await asyncio.sleep(0.5)

    async def freeze_worker_for_good(self):
        """No other fault runs meanwhile, since its recovery would have to wait for this one's."""
        proxy = self._stage.proxy
        async with AsyncExitStack() as stack:
            for name in SERIES:
                if name != "workers":
                    await stack.enter_async_context(self._turns[name])
            victim, logged_bytes = self._younger_worker(), len(proxy.stderr)
            with self._fault(WORKER_FROZEN) as fault, frozen([victim]):
                await until(lambda: is_stopped(victim))
                fault.ports = await asyncio.to_thread(peer_ports_of, victim)
                # Its silence began with its last report, up to a second ago.
                await asyncio.sleep(fault.began_s + KILLED_AFTER_S - 2 - monotonic())
                assert is_running(victim), "a frozen worker was killed early"
                await asyncio.wait_for(proxy.logs(f"worker {victim} has been silent"), 5)
                await until(lambda: not is_running(victim))
                fault.held_lock = LOCK_WAIT in proxy.stderr[logged_bytes:]
            await self._worker_is_back()

    async def kill_backend(self):
        name = self._random.choice(BACKENDS)
        backend = self._stage.backends[name]
        with self._fault(BACKEND_KILLED, backend=name) as fault:
            backend.kill()
            fault.dead_s = monotonic()
            await asyncio.sleep(self._random.uniform(0.2, 1))
            backend.start()
            await until(backend.is_listening)
            await self._backends_are_back()

    async def freeze_backend(self):
        name = self._random.choice(BACKENDS)
        with self._fault(BACKEND_FROZEN, backend=name):
            with frozen([self._stage.backends[name].process.pid]):
                await asyncio.sleep(READ_TIMEOUT_S + 0.5)
            await self._backends_are_back()

    async def kill_redis(self):
        with self._fault(REDIS_KILLED):
            self._stage.redis.stop()
            await asyncio.sleep(self._random.uniform(0.5, 1.5))
            await asyncio.to_thread(self._stage.redis.start)
            await self._redis_is_back()

    async def freeze_redis(self):
        with self._fault(REDIS_FROZEN):
            with self._stage.redis.frozen():
                await asyncio.sleep(REDIS_TIMEOUT_S * self._random.uniform(1.5, 4))
            await self._redis_is_back()

    async def step_redis_clock(self):
        """Forward or back, and then to the right time again."""
        with self._fault(CLOCK_STEPPED):
            for offset_s in (self._random.choice([-3600, -60, 60, 3600]), 0):
                self._stage.redis_clock.set_ahead(offset_s)
                await asyncio.sleep(0.1)
                await asyncio.gather(
                    self._is_admitted("rate_redis"),
                    self._is_admitted("slots_redis"),
                    asyncio.sleep(RENEWED_WITHIN_S),
                )

    async def fail_over(self):
        """The old master goes on taking writes until the end."""
        stage = self._stage
        old, new, sentinel = stage.redis, stage.replica, stage.sentinel
        # The sentinel may take ten seconds to learn what the last fault did.
        async with asyncio.timeout(2 * PATIENCE_S):
            while not (is_ready_to_fail_over(sentinel, new) and _begins_failover(sentinel)):
                await asyncio.sleep(0.1)
        with self._fault(FAILOVER) as fault:
            await until(lambda: master_port_of(sentinel) == new.port)
            stage.redis, stage.replica = new, old
            await asyncio.sleep(FOLLOWED_WITHIN_S)
            calls = _scripts_run_by(old)
            await asyncio.sleep(RENEWED_WITHIN_S)
            fault.late_calls = _scripts_run_by(old) - calls
            old.client.replicaof("127.0.0.1", new.port)
            calls = _scripts_run_by(new)
            await until(lambda: _scripts_run_by(new) > calls)

    def _younger_worker(self):
        (pid,) = set(self._stage.proxy.workers) - {self._stage.elder}
        return pid

    async def _worker_is_back(self):
        await self._stage.reaches(
            "a new worker", lambda status: status["workers"] == WORKERS, START_PATIENCE_S
        )

    async def _is_admitted(self, route=None):
        """Waits until a request that is sent from now on has reached a backend."""
        since_s, first = monotonic(), len(self._records)
        while not any(
            each.held_s and each.sent_s > since_s and route in (None, each.route)
            for each in self._records[first:]
        ):
            assert monotonic() < since_s + PATIENCE_S, f"{route or 'the proxy'} admits nobody"
            await asyncio.sleep(0.1)

    async def _backends_are_back(self):
        await self._stage.reaches(
            "every backend in use", lambda status: all(each["up"] for each in status["servers"])
        )

    async def _redis_is_back(self):
        seen = []

        def is_steady(status):
            seen.append(status["redis"])
            return seen[-1]["up"] and seen[-3:] == seen[-1:] * 3

        await self._stage.reaches("Redis deciding again", is_steady)

    @contextmanager
    def _fault(self, kind, **details):
        self.faults.append(fault := Fault(kind, monotonic(), **details))
        yield fault
        fault.ended_s = monotonic()


def _begins_failover(sentinel):
    with suppress(ResponseError):
        return sentinel.client.execute_command("SENTINEL", "FAILOVER", "main")
    return False


def _scripts_run_by(server):
    counts = server.client.info("commandstats")
    return sum(counts.get(f"cmdstat_{name}", {"calls": 0})["calls"] for name in ("eval", "evalsha"))
