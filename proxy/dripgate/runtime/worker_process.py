"""A worker's process. It ends on SIGTERM, or when its supervisor does."""

import asyncio
import signal
import socket
import threading
import time
from contextlib import suppress
from typing import Any

import uvloop

from dripgate.errors import OperatorError
from dripgate.runtime.channel import Channel
from dripgate.runtime.collector import collect_when_quiet
from dripgate.runtime.messages import Applied, Leaving, Plan
from dripgate.runtime.watchdog import CHECK_EVERY_MS
from dripgate.runtime.worker import Worker
from dripgate.stores.local.lock import waits
from dripgate.telemetry.error_log import ErrorLog

# Where the supervisor puts the two sockets of the channel.
CHANNEL_DESCRIPTORS = (3, 4)


async def work() -> None:
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    loop.add_signal_handler(signal.SIGTERM, stopping.set)
    channel = Channel(*(socket.socket(fileno=each) for each in CHANNEL_DESCRIPTORS))
    threading.Thread(target=report_lock_waits, args=[channel], daemon=True).start()
    plan, sockets = await channel.receive()
    assert isinstance(plan, Plan)
    worker = Worker(plan.clock)

    def note_loop_error(_: object, context: dict[str, Any]) -> None:
        worker.state.errors.note_exception(context.get("exception") or RuntimeError())

    async def apply(plan: Plan, sockets: list[socket.socket]) -> None:
        error = None
        try:
            # The kernel drops those that it has no descriptors for.
            if len(sockets) < len(plan.config.listen):
                raise OperatorError("it has too many open files")
            if not stopping.is_set():
                await worker.apply(plan, sockets)
        except (OperatorError, OSError) as failure:
            error = str(failure)
        finally:
            for each in sockets:
                each.close()
        channel.send(Applied(error))

    async def handle_messages() -> None:
        with suppress(EOFError):
            while True:
                message, sockets = await channel.receive()
                if isinstance(message, Plan):
                    await apply(message, sockets)
                else:
                    channel.send(worker.report())

    loop.set_exception_handler(note_loop_error)
    await apply(plan, sockets)
    collecting = asyncio.create_task(collect_when_quiet(lambda: worker.server.connections))
    handling = asyncio.create_task(handle_messages())
    handling.add_done_callback(lambda _: stopping.set())
    await stopping.wait()
    channel.send(Leaving())
    await worker.stop()
    collecting.cancel()
    if handling.done():
        handling.result()
    handling.cancel()
    channel.send(worker.report())
    await channel.close()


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
