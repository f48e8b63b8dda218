"""The file through which a node's processes pass records to each other, and to their next run.

It has a header, a snapshot, and then a line for each change. Any process appends to it. None takes
a lock, so one that is frozen holds up no other. Only the supervisor creates and replaces the file.
"""

import logging
import mmap
import os
import re
import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dripgate.errors import OperatorError
from dripgate.stores.records.record import FORMAT_VERSION, Record, decode, encode

log = logging.getLogger(__name__)

FILE_NAME = "records.journal"
VERSION = re.compile(rb"dripgate-records (\d{1,9}) ")
HEADER = re.compile(rb"dripgate-records %d (\w{16}) (\w{16}) (\d{1,15})\n" % FORMAT_VERSION)
MAX_HEADER_BYTES = 128
NO_FILE = b"0" * 16
WORD_BYTES = 8


class ChangeSignal:
    """A word of shared memory that gets a new value after each change of the journal.

    It is in no folder, where truncating it would kill whoever reads it.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.word = memoryview(mmap.mmap(descriptor, WORD_BYTES)).cast("q")

    @classmethod
    def create(cls) -> "ChangeSignal":
        descriptor = os.memfd_create("dripgate-records")
        os.ftruncate(descriptor, WORD_BYTES)
        return cls(descriptor)

    def send(self) -> None:
        # Not a count, which two processes could raise to the same value.
        self.word[0] = secrets.randbits(63)


class JournalHeader(NamedTuple):
    file_id: bytes
    # Whoever has read all of this file knows the snapshot already.
    previous_id: bytes
    snapshot_start: int
    snapshot_end: int


class Journal:
    """One process's place in the file. Its methods block, and may raise OSError."""

    def __init__(self, folder: Path, signal: ChangeSignal) -> None:
        self.path = folder / FILE_NAME
        self.signal = signal
        self.damaged_lines = 0
        # How many lines of the file it has read or, as a snapshot, written.
        self.lines = 0
        self._descriptor = -1
        self._file_id = NO_FILE
        self._position = 0
        # Whether this process made the file, and so follows no other.
        self._is_owner = False
        self._unread: list[Record] = []

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1

    def read(self) -> list[Record]:
        """The records that have been added since the last call, with this process's own."""
        self._follow()
        self._read_to_end()
        records, self._unread = self._unread, []
        return records

    def append(self, records: Iterable[Record]) -> None:
        # The first line end closes a line that a crash or a full disk has cut short.
        data = b"\n" + _lines(records)
        self._follow()
        while True:
            _write_whole(self._descriptor, data)
            # A file that was replaced meanwhile may have been copied without this.
            if not self._follow():
                break
        self.signal.send()

    @property
    def is_intact(self) -> bool:
        """False if the file has been deleted, replaced, truncated or overwritten."""
        if not self._is_current() or os.fstat(self._descriptor).st_size < self._position:
            return False
        header = _header_of(self._descriptor)
        return header is not None and header.file_id == self._file_id

    def take_over(self) -> list[Record]:
        """What an earlier run has left. A file that is no journal is set aside."""
        if not self.path.exists():
            return []
        with self.path.open("rb") as file:
            start = file.read(MAX_HEADER_BYTES)
        if (found := VERSION.match(start)) and int(found[1]) > FORMAT_VERSION:
            raise OperatorError(
                f"{self.path} was written by a newer dripgate, and is left untouched. "
                "Upgrade, or choose another state_dir."
            )
        if not HEADER.match(start):
            aside = self.path.replace(self.path.with_suffix(".damaged"))
            log.warning("%s is damaged. It is set aside as %s", self.path, aside.name)
            return []
        records = self.read()
        if self.damaged_lines:
            log.warning("%s has %d damaged lines, which are skipped", self.path, self.damaged_lines)
        return records

    def replace(self, records: list[Record], holds_news: bool) -> None:
        """Starts a new file with this snapshot, which must include all that `read` has returned.

        Unless it `holds_news`, which the old file lacks, the other processes skip the snapshot.
        """
        file_id, snapshot = secrets.token_hex(8).encode(), _lines(records)
        previous_id = NO_FILE if holds_news else self._file_id
        fields = FORMAT_VERSION, file_id, previous_id, len(snapshot)
        data = b"dripgate-records %d %b %b %d\n" % fields + snapshot
        draft = self.path.with_suffix(".new")
        descriptor = os.open(draft, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC, 0o600)
        try:
            _write_whole(descriptor, data)
            os.fsync(descriptor)
            draft.replace(self.path)
        except OSError:
            os.close(descriptor)
            draft.unlink(missing_ok=True)
            raise
        with suppress(OSError):
            self._read_to_end()
        self.close()
        self._descriptor, self._file_id, self._position = descriptor, file_id, len(data)
        self.lines, self._is_owner = len(records), True
        # With what the others have added to the old file since the snapshot.
        self.append(self._unread)

    def _is_current(self) -> bool:
        try:
            ours = self._descriptor
            return ours >= 0 and os.path.samestat(os.fstat(ours), self.path.stat())
        except FileNotFoundError:
            return False

    def _follow(self) -> bool:
        """Moves on to the file that has replaced ours. Returns whether there was one."""
        if self._is_owner or self._is_current():
            return False
        if self._descriptor >= 0 and not self.path.exists():
            return False
        self._read_to_end()
        # First, so that a process which has used up its descriptors can still open the next.
        self.close()
        self._descriptor = os.open(self.path, os.O_RDWR | os.O_APPEND)
        header = _header_of(self._descriptor) or JournalHeader(NO_FILE, NO_FILE, 0, 0)
        knows_snapshot = NO_FILE != header.previous_id == self._file_id
        self._position = header.snapshot_end if knows_snapshot else header.snapshot_start
        self._file_id = header.file_id
        return True

    def _read_to_end(self) -> None:
        if self._descriptor < 0:
            return
        size_bytes = max(0, os.fstat(self._descriptor).st_size - self._position)
        # The last line may still be being written.
        data, line_end, _ = os.pread(self._descriptor, size_bytes, self._position).rpartition(b"\n")
        self._position += len(data) + len(line_end)
        for line in filter(None, data.split(b"\n")):
            self.lines += 1
            if record := decode(line):
                self._unread.append(record)
            else:
                self.damaged_lines += 1


def _header_of(descriptor: int) -> JournalHeader | None:
    found = HEADER.match(os.pread(descriptor, MAX_HEADER_BYTES, 0))
    if not found:
        return None
    return JournalHeader(found[1], found[2], found.end(), found.end() + int(found[3]))


def _lines(records: Iterable[Record]) -> bytes:
    return b"".join([encode(record) + b"\n" for record in records])


def _write_whole(descriptor: int, data: bytes) -> None:
    """One call, so that no other process's lines come between. A short write is tried again."""
    while os.write(descriptor, data) < len(data):
        # The next call raises the reason, such as a full disk.
        os.write(descriptor, b"\n")
