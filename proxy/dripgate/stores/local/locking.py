"""Opens a zone's lock, and takes it without blocking an event loop."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.util import find_spec
from pathlib import Path
from time import sleep  # noqa: TID251 (it reads no time)

from dripgate.errors import OperatorError
from dripgate.stores.local.lock import FileLock, Lock

LOCK_TIMEOUT_S = 1
RETRY_EVERY_S = 0.001


def open_lock(folder: Path, zone: str) -> Lock:
    return open_lock_at(lock_path(folder, zone))


def open_lock_at(path: Path) -> Lock:
    if _has_mutexes():
        from dripgate.stores.local.mutex import Mutex

        return Mutex(path)
    return FileLock(path)


def lock_path(folder: Path, zone: str) -> Path:
    return folder / f"{zone}.{'mutex' if _has_mutexes() else 'lock'}"


def _has_mutexes() -> bool:
    """All processes of one installation choose the same kind of lock."""
    if not find_spec("dripgate.stores.local.mutex"):
        return False
    from dripgate.stores.local import mutex

    return mutex.is_supported()


def acquire_while(lock: Lock, is_wanted: Callable[[], bool]) -> bool:
    """Blocks until it has the lock, or returns False. `is_wanted` is asked before each attempt."""
    while is_wanted():
        if lock.try_acquire():
            return True
        sleep(RETRY_EVERY_S)
    return False


@asynccontextmanager
async def locked_soon(lock: Lock, zone: str, check: Callable[[], None]) -> AsyncIterator[None]:
    """Holds the lock, or raises OperatorError if it stays taken. The block must not await.

    `check` is called before each attempt, and may raise.
    """
    loop = asyncio.get_running_loop()
    deadline_s = loop.time() + LOCK_TIMEOUT_S
    check()
    while not lock.try_acquire():
        if loop.time() > deadline_s:
            raise OperatorError(
                f"zone {zone} stayed locked for {LOCK_TIMEOUT_S} s, as when a worker is stuck. "
                "Try again shortly."
            )
        await asyncio.sleep(RETRY_EVERY_S)
        check()
    try:
        yield
    finally:
        lock.release()
