"""The worker processes, as their supervisor sees them: started, reconfigured and replaced."""

import asyncio
import fcntl
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

from dripgate.errors import OperatorError
from dripgate.runtime.channel import Channel
from dripgate.runtime.messages import Applied, Leaving, Plan, ReportRequest
from dripgate.telemetry.report import WorkerReport

log = logging.getLogger(__name__)

APPLY_TIMEOUT_S = 60
REPORT_TIMEOUT_S = 0.75


class WorkerHandle:
    """One worker process."""

    def __init__(
        self,
        pid: int,
        channel: Channel,
        on_report: Callable[[WorkerReport], None],
        on_leaving: Callable[[int, str], None],
    ) -> None:
        self.pid = pid
        self.report: WorkerReport | None = None
        self.has_started = False
        self.is_leaving = False
        self.exit_code: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._channel = channel
        self._on_report = on_report
        self._on_leaving = on_leaving
        self._applied: asyncio.Queue[Applied] = asyncio.Queue()
        self._has_reported = asyncio.Event()
        self._has_reported.set()
        # Ends when the process has, and its last message is read.
        self.finished = asyncio.create_task(self._read_messages())

    async def apply(self, plan: Plan, sockets: Sequence[socket.socket]) -> str | None:
        """Sends a plan to the worker. Returns why it could not be applied, or None."""
        self._channel.send(plan, sockets)
        try:
            return (await asyncio.wait_for(self._applied.get(), APPLY_TIMEOUT_S)).error
        except TimeoutError:
            log.warning("worker %d does not answer, and is killed", self.pid)
            self.terminate(signal.SIGKILL)
            return "it did not answer"

    async def refresh_report(self) -> None:
        """Returns with a report that was made after the call, unless the worker is stuck."""
        await self._wait_for_report()
        # One request at a time, or they would pile up in front of a worker that is stuck.
        if self._has_reported.is_set() and not self.finished.done():
            self._has_reported.clear()
            self._channel.send(ReportRequest())
        await self._wait_for_report()

    async def _wait_for_report(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._has_reported.wait(), REPORT_TIMEOUT_S)

    def terminate(self, number: signal.Signals = signal.SIGTERM) -> None:
        self.is_leaving = True
        # Until it is reaped, its id cannot have gone to another process.
        if not self.exit_code.done():
            os.kill(self.pid, number)

    async def _read_messages(self) -> None:
        with suppress(EOFError):
            while True:
                message, _ = await self._channel.receive()
                if isinstance(message, Applied):
                    self._applied.put_nowait(message)
                elif isinstance(message, Leaving):
                    self._mark_leaving("was told to stop")
                elif isinstance(message, WorkerReport):
                    self.report = message
                    self._on_report(message)
                    self._has_reported.set()
        await self._channel.close()
        code = await self.exit_code
        self._mark_leaving(
            f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        )
        self._applied.put_nowait(Applied("it ended"))
        self._has_reported.set()

    def _mark_leaving(self, how: str) -> None:
        if not self.is_leaving:
            self.is_leaving = True
            self._on_leaving(self.pid, how)


class WorkerPool:
    """Runs the worker processes. Only one of `apply`, `fill` and `stop` may run at a time."""

    def __init__(
        self,
        on_report: Callable[[WorkerReport], None],
        on_leaving: Callable[[int, str], None],
        on_exit: Callable[[int], None],
    ) -> None:
        """`on_leaving` is called for a worker that ends without being asked to, with the cause."""
        self.handles: dict[int, WorkerHandle] = {}
        self._on_report = on_report
        self._on_leaving = on_leaving
        self._on_exit = on_exit
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._reap)

    @property
    def serving(self) -> list[WorkerHandle]:
        return [each for each in self.handles.values() if each.has_started and not each.is_leaving]

    @property
    def serving_count(self) -> int:
        return len(self.serving)

    @property
    def is_any_running(self) -> bool:
        return bool(self.handles)

    @property
    def reports(self) -> list[WorkerReport]:
        return [handle.report for handle in self.handles.values() if handle.report]

    @property
    def is_redis_up(self) -> bool:
        """Whether no worker reports Redis as down. One that is starting or ending is ignored."""
        return all(report.is_redis_up is not False for report in self.reports)

    async def apply(self, plan: Plan, sockets: Sequence[socket.socket], size: int) -> None:
        """Applies the plan to `size` workers. After an error, only some may have applied it."""
        handles = self.serving
        errors = await asyncio.gather(*(handle.apply(plan, sockets) for handle in handles))
        for handle, error in zip(handles, errors, strict=True):
            # One that has gone is no failure: its replacement gets the plan.
            if error and not handle.is_leaving:
                raise OperatorError(
                    f"worker {handle.pid} could not apply the configuration: {error}"
                )
        await self.fill(plan, sockets, size)
        for handle in self.serving[size:]:
            handle.terminate()

    async def fill(self, plan: Plan, sockets: Sequence[socket.socket], size: int) -> None:
        async def start_one() -> None:
            handle = await self._spawn()
            if error := await handle.apply(plan, sockets):
                handle.terminate()
                raise OperatorError(error)
            handle.has_started = True

        starts = (start_one() for _ in range(size - len(self.serving)))
        for failure in await asyncio.gather(*starts, return_exceptions=True):
            if isinstance(failure, OperatorError | OSError):
                raise OperatorError(f"a worker could not start: {failure}")
            if failure:
                raise failure

    async def refresh_reports(self) -> None:
        await asyncio.gather(*(handle.refresh_report() for handle in self.handles.values()))

    async def stop(self, timeout_s: float) -> None:
        """Stops the workers, and returns once they are gone.

        If a container's first process exited sooner, they would be killed.
        """
        for number in (signal.SIGTERM, signal.SIGKILL):
            self.signal_all(number)
            if self.handles:
                await asyncio.wait(
                    [each.finished for each in self.handles.values()], timeout=timeout_s
                )

    def signal_all(self, number: signal.Signals) -> None:
        for handle in self.handles.values():
            handle.terminate(number)

    async def _spawn(self) -> WorkerHandle:
        with ExitStack() as ours, ExitStack() as theirs:
            ends, descriptors = [], []
            for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
                near, far = socket.socketpair(type=kind)
                ends.append(ours.enter_context(near))
                # Numbered 5 or higher, since the child gets them as 3 and 4.
                descriptors.append(fcntl.fcntl(theirs.enter_context(far), fcntl.F_DUPFD_CLOEXEC, 5))
                theirs.callback(os.close, descriptors[-1])
            channel = await Channel.over(*ends)
            ours.pop_all()
            try:
                pid = _start_worker_process(descriptors)
            except OSError:
                await channel.close()
                raise
        # Nothing is awaited after the spawn, so `_reap` cannot run before this.
        handle = self.handles[pid] = WorkerHandle(pid, channel, self._on_report, self._on_leaving)
        handle.finished.add_done_callback(lambda _: self._on_exit(self.handles.pop(pid).pid))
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
