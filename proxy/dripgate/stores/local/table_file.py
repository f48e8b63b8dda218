"""The file behind a table: its layout, how one is made, and how to tell a sound one.

Users keep these files across upgrades. A change of layout, or of what a rule's state means, needs
a new `FORMAT_VERSION` and a migration. Everything is in words, signed integers of 64 bits:

    header        `HEADER_BYTES`: `MAGIC`, the words named below, the hash secret, the journal
    fingerprints  one word a slot; zero is vacant
    last uses     one word a slot: the low `TICK_BITS` of the table's tick when the key was last
                  read and, above them, the mark of the key's plan
    states        `state_length` words a slot, each below 2**56
"""

import errno
import os
import struct
import sys
from contextlib import suppress
from pathlib import Path
from zlib import crc32

WORD_BYTES = 8
SET_SLOTS = 16
SET_BYTES = SET_SLOTS * WORD_BYTES
HEADER_BYTES = 512
MAGIC = b"dripgate"
FORMAT_VERSION = 1
# Years of traffic. When they run over, some keys merely look fresher than they are.
TICK_BITS = 44

# Positions in the header, in words. The checksum covers those before it, and the secret.
VERSION, SETS, STATE_LENGTH, CHECKSUM, STATUS, TICK, EVICTIONS = range(1, 8)
SECRET = slice(64, 96)
# Zero in a file that has had no use for them. During a resize: how many slots have been copied,
# which resize of this file it is, and by how much the zone's time is ahead of the monotonic clock.
COPIED, RESIZES, CLOCK_OFFSET_MS, LOST_BANS = range(12, 16)
# A slot's number, its fingerprint and its state.
JOURNAL_AT = 128

READY, WRITING, SUPERSEDED = range(3)

DRAFT = ".draft"
BLOCK_BYTES = 1 << 20

ALTERED_HEADER = "its header is not as it was written"
IMPOSSIBLE_NUMBERS = "it holds numbers that no limit could have written"


def draft_path(path: Path) -> Path:
    """Where a table is built, before it is renamed to `path`."""
    return path.with_suffix(DRAFT)


def sets_in(size_bytes: int, state_length: int) -> int:
    return max(1, (size_bytes - HEADER_BYTES) // _bytes_per_set(state_length))


def file_bytes(sets: int, state_length: int) -> int:
    return HEADER_BYTES + sets * _bytes_per_set(state_length)


def create(path: Path, size_bytes: int, state_length: int, secret: bytes | None = None) -> None:
    sets = sets_in(size_bytes, state_length)
    header = bytearray(HEADER_BYTES)
    struct.pack_into("=8s3q", header, 0, MAGIC, FORMAT_VERSION, sets, state_length)
    header[SECRET] = secret or os.urandom(SECRET.stop - SECRET.start)
    struct.pack_into("=q", header, CHECKSUM * WORD_BYTES, _checksum(header))
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(header)
        # Real blocks, not a hole: touching a sparse mapping on a full disk raises SIGBUS.
        blocks, rest_bytes = divmod(sets * _bytes_per_set(state_length), BLOCK_BYTES)
        file.writelines([bytes(BLOCK_BYTES)] * blocks + [bytes(rest_bytes)])


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def forget_resize(path: Path) -> None:
    """After a resize that did not finish, stops writes from being repeated in its draft."""
    with suppress(FileNotFoundError), path.open("r+b") as file:
        os.pwrite(file.fileno(), bytes(WORD_BYTES), COPIED * WORD_BYTES)


def secret_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEADER_BYTES)[SECRET]


def check_shape(header: bytes, length_bytes: int, path: Path) -> None:
    """Raises `OSError` unless the header is sound, and the file as long as it says."""
    if damage := _damage_to_shape(header, length_bytes):
        raise OSError(errno.EIO, f"{path} is damaged: {damage}")


def version_of(path: Path) -> int | None:
    """None if the file is not one of ours."""
    with path.open("rb") as file:
        start = file.read(2 * WORD_BYTES)
    if len(start) < 2 * WORD_BYTES or not start.startswith(MAGIC):
        return None
    version = int.from_bytes(start[WORD_BYTES:], sys.byteorder)
    return version if 0 < version < 1 << 16 else None


def damage_in(path: Path, state_length: int) -> str | None:
    """What is wrong with the file, if anything is."""
    with path.open("rb") as file:
        header = file.read(HEADER_BYTES)
        if damage := _damage_to_shape(header, path.stat().st_size):
            return damage
        words = memoryview(header).cast("q")
        slots = words[SETS] * SET_SLOTS
        if words[STATE_LENGTH] != state_length:
            return ALTERED_HEADER
        slot, _, *state = words[JOURNAL_AT // WORD_BYTES :][: 2 + state_length]
        if words[STATUS] not in (READY, WRITING, SUPERSEDED) or not 0 <= slot < slots:
            return "its journal is garbled"
        counts = (words[each] for each in (TICK, EVICTIONS, RESIZES, LOST_BANS))
        if not all(0 <= word < 1 << 56 for word in (*counts, *state)):
            return IMPOSSIBLE_NUMBERS
        file.seek(HEADER_BYTES + slots * WORD_BYTES)
        top_byte = WORD_BYTES - 1 if sys.byteorder == "little" else 0
        while block := file.read(BLOCK_BYTES):
            if block[top_byte::WORD_BYTES].strip(b"\0"):
                return IMPOSSIBLE_NUMBERS
    return None


def _damage_to_shape(header: bytes, length_bytes: int) -> str | None:
    words = memoryview(header.ljust(HEADER_BYTES)).cast("q")
    if words[CHECKSUM] != _checksum(header):
        return ALTERED_HEADER
    if length_bytes != file_bytes(words[SETS], words[STATE_LENGTH]):
        return "it is not as long as its header says"
    return None


def _bytes_per_set(state_length: int) -> int:
    return (2 + state_length) * SET_BYTES


def _checksum(header: bytes | bytearray) -> int:
    return crc32(header[: CHECKSUM * WORD_BYTES] + header[SECRET])
