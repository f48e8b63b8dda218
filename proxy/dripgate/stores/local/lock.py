"""A zone's lock, which holds across processes and threads, and is freed if its holder dies."""

import os
import threading
from fcntl import LOCK_EX, LOCK_NB, LOCK_UN, flock
from pathlib import Path

from dripgate.clock import Stopwatch


class Waits:
    """Shows another thread whether this process is waiting for a lock. Entered for each wait."""

    def __init__(self) -> None:
        self._count = 0
        # The number of the wait that is under way, or 0.
        self.current = 0

    def __enter__(self) -> None:
        self.current = self._count = self._count + 1

    def __exit__(self, *exception: object) -> None:
        self.current = 0


waits = Waits()


class Lock:
    """The base class excludes nobody. It serves for tables that only one process opens."""

    __slots__ = ()

    def acquire(self) -> int:
        """Returns how many milliseconds it had to wait."""
        return 0

    def try_acquire(self) -> bool:
        """False, at once, if somebody holds it."""
        return True

    def release(self) -> None:
        pass

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *exception: object) -> None:
        self.release()


class FileLock(Lock):
    """Stays open while anything refers to it: after a reload, a request in flight may."""

    __slots__ = ("_among_threads", "_descriptor")

    def __init__(self, path: Path) -> None:
        self._descriptor = -1
        # To `flock`, the threads that share a descriptor are one holder.
        self._among_threads = threading.Lock()
        # Each process opens its own: an inherited descriptor would exclude nobody.
        self._descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)

    def __del__(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)

    def acquire(self) -> int:
        if self.try_acquire():
            return 0
        stopwatch = Stopwatch()
        with waits:
            self._among_threads.acquire()
            flock(self._descriptor, LOCK_EX)
        return stopwatch.elapsed_ms()

    def try_acquire(self) -> bool:
        if not self._among_threads.acquire(False):
            return False
        try:
            flock(self._descriptor, LOCK_EX | LOCK_NB)
        except BlockingIOError:
            self._among_threads.release()
            return False
        return True

    def release(self) -> None:
        flock(self._descriptor, LOCK_UN)
        self._among_threads.release()
