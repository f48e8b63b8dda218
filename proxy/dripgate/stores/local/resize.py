"""Copies a table into one of another size, beside traffic.

The old table stays in force while its slots are copied, a few milliseconds' worth at a time under
the zone's lock. Whoever writes to a slot that has been copied repeats the write in the successor.
The last step renames the successor into place. So whichever process is killed, and whenever, the
file at the table's path has every charge.

The copying has a process of its own. A thread would wait for the supervisor's GIL with the zone's
lock in hand, and would take the supervisor with it if a mapped file were cut short. If that process
falls silent it is killed, since it may have been stopped with the lock in hand.
"""

import os
import pickle
import select
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from time import sleep  # noqa: TID251 (it reads no time)
from typing import IO

from dripgate.errors import OperatorError
from dripgate.stores.local import table_file
from dripgate.stores.local.locking import open_lock
from dripgate.stores.local.specs import TableSpec
from dripgate.stores.local.table import MONOTONIC, HashTable

STEP_MS = 3
# The lock is not fair: without a pause, those who wait for it might never get it.
PAUSE_S = 0.003
SLOTS_BETWEEN_CLOCK_READS = 32
HEARTBEAT_EVERY_S = 0.5
# Counted, not timed, so that a pause of the supervisor is one missed heartbeat.
MAX_MISSED_HEARTBEATS = 20


@dataclass(frozen=True)
class Resize:
    """The successor is an empty table at the spec's `draft_path`, with the old one's secret."""

    spec: TableSpec
    # The zone's time, less that of `MONOTONIC`.
    clock_offset_ms: int
    is_in_use: bool

    def run(self, pause: Callable[[], None]) -> int:
        """Returns how many live entries did not fit. `pause` is called between the steps."""
        spec = self.spec
        lock = open_lock(spec.path.parent, spec.zone)
        with closing(HashTable(spec.path, spec.ranking)) as table:
            with lock:
                table.begin_resize(self.clock_offset_ms)
            copied = 0
            while copied < table.slots:
                with lock:
                    end_ms = MONOTONIC.now_ms() + STEP_MS
                    while True:
                        self._require_unbroken(table, copied)
                        copied = table.copy_to_successor(SLOTS_BETWEEN_CLOCK_READS)
                        if copied == table.slots or MONOTONIC.now_ms() >= end_ms:
                            break
                pause()
            # Some file systems would do this within the rename, under the lock.
            table_file.flush(table_file.draft_path(spec.path))
            pause()
            with lock:
                self._require_unbroken(table, copied)
                return table.finish_resize()

    def _require_unbroken(self, table: HashTable, copied: int) -> None:
        if table.copied_slots() != copied:
            reason = "a worker could not open its new table"
            if self.spec.is_in_flight:
                reason = "its requests in flight need a larger size"
            elif self.spec.may_be_too_small:
                reason = "the usage that it keeps needs a larger size"
            raise OperatorError(f"zone {self.spec.zone}: {reason}")


class Resizer:
    """Runs one resize after another in a process, which lasts from the first until `finish`."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._is_stopped = False
        self._guard = threading.Lock()

    def run(self, resize: Resize) -> int:
        """Blocks until it is over, and returns how many live entries did not fit."""
        process, zone = self._started(), resize.spec.zone
        assert process.stdin
        assert process.stdout
        try:
            process.stdin.write(pickle.dumps(resize))
            result = _read_result(process.stdout)
        except (BrokenPipeError, EOFError):
            result = OperatorError(f"zone {zone}: its resize was interrupted")
        except TimeoutError:
            self.finish()
            result = OperatorError(f"zone {zone}: its resize was stuck, and has been killed")
        if isinstance(result, int):
            return result
        table_file.forget_resize(resize.spec.path)
        raise result

    def finish(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
        with self._guard:
            self._process = None

    def stop(self) -> None:
        """Makes the resize that is under way fail, and any later one. Any thread may call it."""
        with self._guard:
            self._is_stopped = True
            if self._process:
                self._process.kill()

    def _started(self) -> "subprocess.Popen[bytes]":
        with self._guard:
            if self._is_stopped:
                raise OperatorError("dripgate is stopping")
            self._process = self._process or subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import main; main()"],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                # A terminal's signals are for the supervisor.
                process_group=0,
            )
            return self._process


def _read_result(output: IO[bytes]) -> int | OperatorError:
    """Skips heartbeats, and raises TimeoutError if they stop."""
    poll = select.poll()
    poll.register(output, select.POLLIN)
    while any(poll.poll(HEARTBEAT_EVERY_S * 1000) for _ in range(MAX_MISSED_HEARTBEATS)):
        result: int | OperatorError | None = pickle.load(output)
        if result is not None:
            return result
    raise TimeoutError


def main() -> None:
    threading.Thread(target=_send_heartbeats, daemon=True).start()
    with suppress(BrokenPipeError, EOFError):
        while True:
            _send(_attempt(pickle.load(sys.stdin.buffer)))


def _send_heartbeats() -> None:
    """Goes on during a wait for the lock or the disk, which is no fault of this process."""
    with suppress(BrokenPipeError):
        while True:
            _send(None)
            sleep(HEARTBEAT_EVERY_S)


def _send(message: int | OperatorError | None) -> None:
    # One short write, which a pipe does not mix with another thread's.
    os.write(sys.stdout.fileno(), pickle.dumps(message))


def _attempt(resize: Resize) -> int | OperatorError:
    def pause() -> None:
        # The input ends when the supervisor does, and then the folder may get another owner.
        if select.select([sys.stdin], [], [], PAUSE_S if resize.is_in_use else 0)[0]:
            sys.exit()

    try:
        return resize.run(pause)
    except OperatorError as error:
        return error
    except OSError as error:
        return OperatorError(f"zone {resize.spec.zone}: its resize failed: {error}")
