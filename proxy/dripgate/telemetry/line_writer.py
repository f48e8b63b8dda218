"""Writes a log's lines from a thread, so that a stuck output cannot block the event loop."""

import fcntl
import os
import select
import sys
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Literal

from dripgate.errors import OperatorError

FLUSH_EVERY_S = 0.1
MAX_PENDING_BYTES = 8 * 1024 * 1024
CLOSE_TIMEOUT_S = 2


Destination = Path | Literal["stdout"]


def _open(destination: Destination) -> int:
    try:
        if not isinstance(destination, Path):
            return os.dup(sys.stdout.fileno())
        # Without O_NONBLOCK, opening a FIFO that nobody reads would hang.
        return os.open(destination, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o640)
    except OSError as error:
        raise OperatorError(f"cannot open the log {destination}: {error.strerror}") from None


def check_writable(destination: Destination) -> None:
    os.close(_open(destination))


class LineWriter:
    """Buffers lines for a thread to write. While the output is stuck or full, lines are dropped."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._pending: deque[bytes] = deque()
        # Each counter has one thread that writes it, so none needs a lock.
        self._queued_bytes = self._taken_bytes = 0
        self._overflowed_lines = self._failed_lines = self._reported_lines = 0
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="log writer", daemon=True)
        self._thread.start()

    @classmethod
    def open(cls, destination: Destination) -> "LineWriter":
        return cls(_open(destination))

    def reopen(self, destination: Destination) -> None:
        """Writes there from now on. If it is the same path, that follows a log's rotation."""
        # Closing any descriptor of a file would drop the lock that a write under way holds.
        if not self._writes_to(destination):
            descriptor = _open(destination)
            os.dup2(descriptor, self._descriptor, inheritable=False)
            os.close(descriptor)

    def _writes_to(self, destination: Destination) -> bool:
        with suppress(OSError):
            found = destination.stat() if destination != "stdout" else os.fstat(sys.stdout.fileno())
            return os.path.samestat(found, os.fstat(self._descriptor))
        return False

    @property
    def dropped_lines(self) -> int:
        return self._overflowed_lines + self._failed_lines

    def take_dropped_lines(self) -> int:
        """How many since the last call."""
        before, self._reported_lines = self._reported_lines, self.dropped_lines
        return self._reported_lines - before

    def write(self, line: bytes) -> None:
        if self._queued_bytes - self._taken_bytes > MAX_PENDING_BYTES:
            self._overflowed_lines += 1
            return
        self._queued_bytes += len(line)
        self._pending.append(line)

    def close(self) -> None:
        self._closing.set()
        self._thread.join(CLOSE_TIMEOUT_S)

    def _run(self) -> None:
        while not self._closing.wait(FLUSH_EVERY_S):
            self._flush()
        self._flush()
        os.close(self._descriptor)

    def _flush(self) -> None:
        lines = [self._pending.popleft() for _ in range(len(self._pending))]
        if not lines:
            return
        data = b"".join(lines)
        # Processes share the output, and a pipe would interleave their longer writes.
        with suppress(OSError):
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
        written_bytes = self._write(memoryview(data))
        if written_bytes < len(data):
            self._failed_lines += data.count(b"\n", written_bytes)
            self._truncate(len(data[:written_bytes].rpartition(b"\n")[2]))
        with suppress(OSError):
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN)
        self._taken_bytes += len(data)

    def _write(self, data: memoryview) -> int:
        """How many bytes went: all, unless the output failed."""
        written_bytes = 0
        with suppress(OSError):
            while written_bytes < len(data):
                try:
                    written_bytes += os.write(self._descriptor, data[written_bytes:])
                except BlockingIOError:
                    # Not `select`, which takes no descriptor above 1,023.
                    poll = select.poll()
                    poll.register(self._descriptor, select.POLLOUT)
                    poll.poll()
        return written_bytes

    def _truncate(self, size_bytes: int) -> None:
        """Half a line left on a full disk would spoil the next one too."""
        if size_bytes:
            with suppress(OSError):
                os.ftruncate(self._descriptor, os.lseek(self._descriptor, -size_bytes, os.SEEK_CUR))
