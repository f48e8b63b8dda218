"""A worker's process. It ends on SIGTERM, or when its supervisor does."""

import asyncio
import gc
import os
import signal
import socket
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import uvloop

from dripgate.errors import OperatorError
from dripgate.frontends.key_wait import KeyStatus
from dripgate.runtime.channel import Channel
from dripgate.runtime.collector import collect_when_quiet
from dripgate.runtime.messages import Applied, KeysWanted, Leaving, NewSetup, WorkerSetup
from dripgate.runtime.packing import Packed
from dripgate.runtime.threads import use_daemon_threads
from dripgate.runtime.watchdog import CHECK_EVERY_MS
from dripgate.runtime.worker import Worker
from dripgate.stores.local.lock import waits
from dripgate.stores.records.journal import ChangeSignal
from dripgate.telemetry.error_log import ErrorLog

# Where the supervisor puts the two sockets of the channel, and the records' signal.
CHANNEL_DESCRIPTORS = (3, 4)
SIGNAL_DESCRIPTOR = 5


class WorkerProcess:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._signal = ChangeSignal(SIGNAL_DESCRIPTOR)
        self._stopping = asyncio.Event()
        self._worker: Worker | None = None
        # The supervisor sends one, and waits for its answer.
        self._setups: asyncio.Queue[tuple[NewSetup, list[int]]] = asyncio.Queue()

    async def run(self) -> None:
        loop, channel = asyncio.get_running_loop(), self._channel
        loop.add_signal_handler(signal.SIGTERM, self._stopping.set)
        message, descriptors = await channel.receive()
        assert isinstance(message, NewSetup)
        await self._apply(message, descriptors)
        if not (worker := self._worker):
            return
        loop.set_exception_handler(partial(_note_loop_error, worker))
        worker.state.key_wait.ask = partial(channel.send, KeysWanted())
        jobs = [
            self._read_messages(worker),
            self._follow_setups(),
            collect_when_quiet(lambda: worker.server.connections),
        ]
        tasks = [asyncio.create_task(job) for job in jobs]
        for task in tasks:
            task.add_done_callback(lambda _: self._stopping.set())
        await self._stopping.wait()
        channel.send(Leaving())
        await worker.stop()
        channel.send(worker.report())
        for task in tasks:
            if not task.cancel():
                task.result()

    async def _read_messages(self, worker: Worker) -> None:
        """Goes on while a setup is applied, so that a long reload is not taken for silence."""
        with suppress(EOFError):
            while True:
                message, descriptors = await self._channel.receive()
                if isinstance(message, NewSetup):
                    self._setups.put_nowait((message, descriptors))
                elif isinstance(message, KeyStatus):
                    worker.use_keys(message)
                else:
                    self._channel.send(worker.report())

    async def _follow_setups(self) -> None:
        while True:
            await self._apply(*await self._setups.get())

    async def _apply(self, message: NewSetup, descriptors: list[int]) -> None:
        try:
            # The kernel drops those that it has no descriptors for.
            if len(descriptors) < message.descriptors:
                for descriptor in descriptors:
                    os.close(descriptor)
                raise OperatorError("it has too many open files")
            with ExitStack() as stack:
                queues, bound = (
                    descriptors[1 : 1 + message.queues],
                    descriptors[1 + message.queues :],
                )
                for descriptor in queues:
                    stack.callback(os.close, descriptor)
                sockets = [stack.enter_context(socket.socket(fileno=each)) for each in bound]
                setup = await asyncio.to_thread(Packed(descriptors[0]).unpack)
                assert isinstance(setup, WorkerSetup)
                self._worker = self._worker or Worker(setup.clock, self._signal)
                if not self._stopping.is_set():
                    await self._worker.apply(replace(setup, nodes=message.nodes), sockets, queues)
        except (OperatorError, OSError) as failure:
            self._channel.send(Applied(str(failure)))
        else:
            self._channel.send(Applied(None))


async def work() -> None:
    # What exists by now lives as long as the process, and would only lengthen every collection.
    gc.freeze()
    use_daemon_threads()
    channel = Channel(*(socket.socket(fileno=each) for each in CHANNEL_DESCRIPTORS))
    threading.Thread(target=report_lock_waits, args=[channel], daemon=True).start()
    await WorkerProcess(channel).run()
    await channel.close()


def _note_loop_error(worker: Worker, _: object, context: dict[str, Any]) -> None:
    worker.state.errors.note_exception(context.get("exception") or RuntimeError())


def report_lock_waits(channel: Channel) -> None:
    """Runs in a thread. It tells the supervisor when the loop is silent only for want of a lock."""
    while True:
        wait = waits.current
        time.sleep(CHECK_EVERY_MS / 1000)
        if wait and wait == waits.current:
            channel.send_lock_notice()


if __name__ == "__main__":
    ErrorLog.install()
    with suppress(EOFError):
        uvloop.run(work())
