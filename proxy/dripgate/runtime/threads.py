"""Threads for work that is long or may block, such as loading a map or waiting for a lock."""

import asyncio
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

SWITCH_INTERVAL_S = 0.001


def use_daemon_threads() -> None:
    """Gives each `asyncio.to_thread` of this loop a thread of its own, which no exit waits for.

    With Python's pool, calls that hang would hold up other calls, and then the exit.
    """
    # The loop waits this long for the interpreter's lock each time, while a thread computes.
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    asyncio.get_running_loop().set_default_executor(_DaemonThreads())


# asyncio accepts no other base class.
class _DaemonThreads(ThreadPoolExecutor):
    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()

        def run() -> None:
            try:
                future.set_result(function(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return future
