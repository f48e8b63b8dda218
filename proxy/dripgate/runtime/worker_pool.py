"""The worker processes, as their supervisor sees them: started, reconfigured and watched."""

import asyncio
import fcntl
import os
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Protocol

from dripgate.clock import Clock
from dripgate.errors import OperatorError
from dripgate.frontends.key_wait import KeyStatus
from dripgate.runtime.channel import Channel
from dripgate.runtime.messages import PackedSetup
from dripgate.runtime.watchdog import CHECK_EVERY_MS, Ticker
from dripgate.runtime.worker_handle import WorkerEvents, WorkerHandle
from dripgate.telemetry.report import WorkerReport

# How long a worker gets to exit, after the `drain` timeout or after SIGKILL.
EXIT_GRACE_S = 5


class PoolEvents(WorkerEvents, Protocol):
    def on_worker_exit(self, pid: int) -> None:
        """The process is gone, and its last report has been read."""


class WorkerPool:
    """Runs the worker processes. Only one of `apply`, `fill` and `stop` may run at a time."""

    def __init__(self, events: PoolEvents, signal_descriptor: int) -> None:
        """Each worker inherits the descriptor of the records' `ChangeSignal`."""
        self.handles: dict[int, WorkerHandle] = {}
        self._events = events
        self._key_status: KeyStatus | None = None
        self._signal_descriptor = signal_descriptor
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._reap)

    @property
    def serving(self) -> list[WorkerHandle]:
        return [each for each in self.handles.values() if each.has_started and not each.is_leaving]

    @property
    def serving_count(self) -> int:
        """How many take requests, which one that is stalled does not."""
        return sum(not each.watchdog.is_stalled for each in self.serving)

    @property
    def trouble(self) -> str | None:
        """Why requests hang, if they do."""
        watchdogs = [each.watchdog for each in self.handles.values()]
        if not watchdogs:
            return "no worker is running"
        # Any other worker will stall too, at its next request for that zone.
        if any(each.is_stalled and each.waits_for_lock for each in watchdogs):
            return "workers are waiting for a zone's lock"
        if all(each.is_stalled for each in watchdogs):
            return "no worker answers"
        return None

    @property
    def reports(self) -> list[WorkerReport]:
        return [handle.report for handle in self.handles.values() if handle.report]

    @property
    def is_redis_up(self) -> bool:
        """Whether no worker reports Redis as down. One that is starting or ending is ignored."""
        return all(report.is_redis_up is not False for report in self.reports)

    async def apply(self, setup: PackedSetup, sockets: Sequence[socket.socket], size: int) -> None:
        """Applies the setup to `size` workers. After an error, only some may have applied it."""
        handles = self.serving
        errors = await asyncio.gather(*(handle.apply(setup, sockets) for handle in handles))
        for handle, error in zip(handles, errors, strict=True):
            # One that has gone is no failure: its replacement gets the setup.
            if error and not handle.is_leaving:
                raise OperatorError(
                    f"worker {handle.pid} could not apply the configuration: {error}"
                )
        await self.fill(setup, sockets, size)
        for handle in self.serving[size:]:
            handle.terminate()

    async def fill(self, setup: PackedSetup, sockets: Sequence[socket.socket], size: int) -> None:
        async def start_one() -> None:
            handle = self._spawn()
            if error := await handle.apply(setup, sockets):
                handle.terminate()
                raise OperatorError(error)
            handle.has_started = True
            if self._key_status:
                handle.send_keys(self._key_status)

        starts = (start_one() for _ in range(size - len(self.serving)))
        for failure in await asyncio.gather(*starts, return_exceptions=True):
            if isinstance(failure, OperatorError | OSError):
                raise OperatorError(f"a worker could not start: {failure}")
            if failure:
                raise failure

    def share_keys(self, status: KeyStatus) -> None:
        """Tells every worker, and each one that starts later."""
        self._key_status = status
        for handle in self.handles.values():
            if handle.has_started:
                handle.send_keys(status)

    async def refresh_reports(self) -> None:
        await asyncio.gather(*(handle.refresh_report() for handle in self.handles.values()))

    async def watch(self, clock: Clock) -> None:
        """Keeps asking the workers for reports, and kills any that stay silent."""
        ticker = Ticker(clock.now_ms())
        while True:
            await asyncio.sleep(CHECK_EVERY_MS / 1000)
            elapsed_ms = ticker.tick(clock.now_ms())
            for handle in self.handles.values():
                handle.check(elapsed_ms)

    async def stop(self, drain_s: float) -> None:
        """Stops the workers, and returns once they are gone.

        If a container's first process exited sooner, they would be killed.
        """
        for number, wait_s in (signal.SIGTERM, drain_s), (signal.SIGKILL, 0):
            self.signal_all(number)
            if self.handles:
                finished = [each.finished for each in self.handles.values()]
                await asyncio.wait(finished, timeout=wait_s + EXIT_GRACE_S)

    def signal_all(self, number: signal.Signals) -> None:
        for handle in self.handles.values():
            handle.terminate(number)

    def _spawn(self) -> WorkerHandle:
        with ExitStack() as ours, ExitStack() as theirs:
            ends, inherited = [], []
            for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
                near, far = socket.socketpair(type=kind)
                ends.append(ours.enter_context(near))
                inherited.append(theirs.enter_context(far).fileno())
            descriptors = []
            for each in (*inherited, self._signal_descriptor):
                # Numbered 6 or higher, since the child gets them as 3, 4 and 5.
                descriptors.append(fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, 6))
                theirs.callback(os.close, descriptors[-1])
            pid = _start_worker_process(descriptors)
            ours.pop_all()
        handle = self.handles[pid] = WorkerHandle(pid, Channel(*ends), self._events)
        handle.finished.add_done_callback(
            lambda _: self._events.on_worker_exit(self.handles.pop(pid).pid)
        )
        return handle

    def _reap(self) -> None:
        """Reaps every child: as a container's first process, we inherit its orphans."""
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if handle := self.handles.get(child[0]):
                    handle.exit_code.set_result(os.waitstatus_to_exitcode(child[1]))


def _start_worker_process(descriptors: Sequence[int]) -> int:
    return os.posix_spawn(
        sys.executable,
        [sys.executable, "-P", "-m", "dripgate.runtime.worker_process"],
        os.environ,
        file_actions=[(os.POSIX_SPAWN_DUP2, old, new) for new, old in enumerate(descriptors, 3)],
        # A terminal sends these to the whole group. Only the supervisor handles them.
        setsigmask=[signal.SIGINT, signal.SIGHUP],
    )
