"""One worker process, as its supervisor sees it."""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

from dripgate.frontends.key_wait import KeyStatus
from dripgate.runtime.channel import Channel
from dripgate.runtime.messages import (
    Applied,
    KeysWanted,
    Leaving,
    NewSetup,
    PackedSetup,
    ReportRequest,
)
from dripgate.runtime.watchdog import Watchdog
from dripgate.telemetry.report import WorkerReport

log = logging.getLogger(__name__)

REPORT_TIMEOUT_S = 0.75


class WorkerEvents(Protocol):
    def on_report(self, report: WorkerReport) -> None: ...

    def on_keys_wanted(self) -> None: ...

    def on_worker_lost(self, pid: int, how: str) -> None:
        """The worker is ending without having been asked to."""

    def on_worker_stuck(self, pid: int, silent_ms: int) -> None:
        """The worker has been killed for its silence."""


class WorkerHandle:
    def __init__(self, pid: int, channel: Channel, events: WorkerEvents) -> None:
        self.pid = pid
        self.report: WorkerReport | None = None
        self.watchdog = Watchdog()
        self.has_started = False
        self.is_leaving = False
        self.exit_code: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._channel = channel
        self._events = events
        self._is_killed = False
        self._has_logged_lock_wait = False
        self._applied: asyncio.Queue[Applied] = asyncio.Queue()
        self._has_reported = asyncio.Event()
        self._has_reported.set()
        # Ends when the process has, and its last message is read.
        self.finished = asyncio.create_task(self._read_messages())

    async def apply(self, setup: PackedSetup, sockets: Sequence[socket.socket]) -> str | None:
        """Sends a setup to the worker. Returns why it could not be applied, or None."""
        queues = setup.queue_descriptors
        descriptors = [setup.packed.descriptor, *queues, *(each.fileno() for each in sockets)]
        self._channel.send(NewSetup(len(descriptors), len(queues), setup.nodes), descriptors)
        return (await self._applied.get()).error

    def send_keys(self, status: KeyStatus) -> None:
        self._channel.send(status)

    async def refresh_report(self) -> None:
        """Returns with a report that was made after the call, unless the worker is slow to."""
        await self._wait_for_report()
        self._request_report()
        await self._wait_for_report()

    def check(self, elapsed_ms: int) -> None:
        """Asks for a report, or kills the worker if it has been silent for too long."""
        if self._is_killed or self.exit_code.done():
            return
        self.watchdog.age(elapsed_ms)
        if self._channel.take_lock_notices():
            self.watchdog.note_lock_wait()
        if self.watchdog.is_stuck:
            self.terminate(signal.SIGKILL)
            # One that waits for a disk may not die soon.
            self._applied.put_nowait(Applied("it did not answer"))
            self._events.on_worker_stuck(self.pid, self.watchdog.silent_ms)
            return
        is_locked_out = self.watchdog.is_stalled and self.watchdog.waits_for_lock
        if is_locked_out and not self._has_logged_lock_wait:
            log.warning("worker %d is held up by a zone's lock", self.pid)
        self._has_logged_lock_wait = is_locked_out
        self._request_report()

    def terminate(self, number: signal.Signals = signal.SIGTERM) -> None:
        self.is_leaving = True
        self._is_killed |= number == signal.SIGKILL
        # Until it is reaped, its id cannot have gone to another process.
        if not self.exit_code.done():
            os.kill(self.pid, number)
            # A stopped process would not act on SIGTERM.
            os.kill(self.pid, signal.SIGCONT)

    def _request_report(self) -> None:
        # One request at a time, or they would pile up in front of a worker that is stuck.
        if self._has_reported.is_set() and not self.finished.done():
            self._has_reported.clear()
            self._channel.send(ReportRequest())

    async def _wait_for_report(self) -> None:
        if not self.watchdog.is_stalled:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_reported.wait(), REPORT_TIMEOUT_S)

    async def _read_messages(self) -> None:
        with suppress(EOFError):
            while True:
                message, _ = await self._channel.receive()
                self.watchdog.note_message()
                if isinstance(message, Applied):
                    self._applied.put_nowait(message)
                elif isinstance(message, Leaving):
                    self._mark_leaving("was told to stop")
                elif isinstance(message, KeysWanted):
                    self._events.on_keys_wanted()
                elif isinstance(message, WorkerReport):
                    self.report = message
                    self._events.on_report(message)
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
            self._events.on_worker_lost(self.pid, how)
