"""The shared memory of an upstream's queue, and how one process wakes another for it.

The memory is in no folder, so nothing can truncate it, and it ends with its last user.
"""

import mmap
import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dripgate.overload.columns import MEMORY_BYTES, Columns
from dripgate.overload.scheduler import Scheduler
from dripgate.stores.local.locking import open_lock_at

# The lock comes first.
LOCK_BYTES = mmap.ALLOCATIONGRANULARITY


class QueueSetup(NamedTuple):
    """What a worker needs of a queue, besides its descriptor."""

    # Keys the hashes of `fair_by`, and tells this queue from an earlier one of the same name.
    secret: bytes
    # The scheduler's row for each server, in the order of `servers`.
    rows: tuple[int, ...]


def create_memory() -> int:
    """Returns its descriptor."""
    descriptor = os.memfd_create("dripgate-queue")
    os.ftruncate(descriptor, LOCK_BYTES + MEMORY_BYTES)
    return descriptor


def open_scheduler(descriptor: int) -> Scheduler:
    """The caller keeps the descriptor, and may close it."""
    columns = Columns(mmap.mmap(descriptor, MEMORY_BYTES, offset=LOCK_BYTES))
    return Scheduler(columns, open_lock_at(Path(f"/proc/self/fd/{descriptor}")))


class WakeSocket:
    """An empty datagram to it tells a worker to look in its mailbox, which holds the news."""

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        # Linux then chooses an abstract name of five hexadecimal digits.
        self._socket.bind(b"")
        self.address = int(self._socket.getsockname()[1:], 16)

    def fileno(self) -> int:
        return self._socket.fileno()

    def wake(self, address: int) -> None:
        # A worker that takes no more has been woken already, or is gone.
        with suppress(OSError):
            self._socket.sendto(b"", b"\0%05x" % address)

    def take_wake(self) -> None:
        with suppress(BlockingIOError):
            self._socket.recv(1)

    def close(self) -> None:
        self._socket.close()
