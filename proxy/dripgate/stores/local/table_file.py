"""The file behind a table: its layout, how one is made, and how to tell a sound one.

Users keep these files across upgrades. A change of layout, or of what a rule's state means, needs
a new `FORMAT_VERSION` and a migration. Everything is in words, signed integers of 64 bits:

    header        `HEADER_BYTES`: `MAGIC`, the words named below, the hash secret, the journal
    fingerprints  one word a slot; zero is vacant
    last uses     one word a slot: the table's tick when the key was last read
    states        `state_length` words a slot, each below 2**56
"""

import os
import struct
import sys
from pathlib import Path
from zlib import crc32

WORD_BYTES = 8
SET_SLOTS = 16
SET_BYTES = SET_SLOTS * WORD_BYTES
HEADER_BYTES = 512
MAGIC = b"dripgate"
FORMAT_VERSION = 1

# Positions in the header, in words. The checksum covers those before it, and the secret.
VERSION, SETS, STATE_LENGTH, CHECKSUM, STATUS, TICK, EVICTIONS = range(1, 8)
SECRET = slice(64, 96)
# A slot's number, its fingerprint and its state.
JOURNAL_AT = 128

READY, WRITING, SUPERSEDED = range(3)

IMPOSSIBLE_NUMBERS = "it holds numbers that no limit could have written"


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
        file.writelines(bytes(_bytes_per_set(state_length)) for _ in range(sets))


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
        words = memoryview(header.ljust(HEADER_BYTES)).cast("q")
        slots = words[SETS] * SET_SLOTS
        if words[CHECKSUM] != _checksum(header) or words[STATE_LENGTH] != state_length:
            return "its header is not as it was written"
        if path.stat().st_size != file_bytes(words[SETS], state_length):
            return "it is not as long as its header says"
        slot, _, *state = words[JOURNAL_AT // WORD_BYTES :][: 2 + state_length]
        if words[STATUS] not in (READY, WRITING) or not 0 <= slot < slots:
            return "its journal is garbled"
        if not all(0 <= word < 1 << 56 for word in (words[TICK], words[EVICTIONS], *state)):
            return IMPOSSIBLE_NUMBERS
        file.seek(HEADER_BYTES + slots * WORD_BYTES)
        top_byte = WORD_BYTES - 1 if sys.byteorder == "little" else 0
        while block := file.read(1 << 20):
            if block[top_byte::WORD_BYTES].strip(b"\0"):
                return IMPOSSIBLE_NUMBERS
    return None


def _bytes_per_set(state_length: int) -> int:
    return (2 + state_length) * SET_BYTES


def _checksum(header: bytes | bytearray) -> int:
    return crc32(header[: CHECKSUM * WORD_BYTES] + header[SECRET])
