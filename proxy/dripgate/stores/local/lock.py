"""A zone's lock, which holds across processes and is freed when its holder is killed."""

import os
from fcntl import LOCK_EX, LOCK_NB, LOCK_UN, flock
from pathlib import Path


class Lock:
    """The base class excludes nobody. It serves for tables that only one process opens."""

    __slots__ = ()

    def acquire(self) -> None:
        pass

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

    __slots__ = ("_descriptor",)

    def __init__(self, path: Path) -> None:
        self._descriptor = -1
        # Each process opens its own: an inherited descriptor would exclude nobody.
        self._descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)

    def __del__(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)

    def acquire(self) -> None:
        flock(self._descriptor, LOCK_EX)

    def try_acquire(self) -> bool:
        try:
            flock(self._descriptor, LOCK_EX | LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def release(self) -> None:
        flock(self._descriptor, LOCK_UN)
