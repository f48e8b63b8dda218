"""The tables of a zone that reports usage, one for each entry of its list of keys.

A state is a key's ledger, then its name.
"""

import struct
from collections.abc import Iterator

from dripgate.limits.ledger import LEDGER_LENGTH, is_kept
from dripgate.limits.rule import State
from dripgate.stores.local.eviction import NeverEvicted
from dripgate.stores.local.table_file import WORD_BYTES
from dripgate.stores.usage import MAX_NAME_BYTES, UsageEntry

# Two bytes of length and the name, seven bytes a word, which keeps every word below 2**56.
NAME_STARTS = range(0, 2 + 1 + MAX_NAME_BYTES, 7)
STATE_LENGTH = LEDGER_LENGTH + len(NAME_STARTS)
STATE = struct.Struct(f"={STATE_LENGTH}q")


class KeptLedgers(NeverEvicted):
    def __reduce__(self) -> str:
        return "KEPT_LEDGERS"

    def owed(self, state: State, now_ms: int) -> int:
        return int(is_kept(state, now_ms))


KEPT_LEDGERS = KeptLedgers()


def role_of(entry: int) -> str:
    return f"usage{entry or ''}"


def holds_usage(role: str) -> bool:
    return role.startswith("usage")


def name_words(name: bytes) -> State:
    data = len(name).to_bytes(2) + name
    return tuple(int.from_bytes(data[start : start + 7], "little") for start in NAME_STARTS)


def entries_in(fingerprints: bytes, states: bytes) -> Iterator[UsageEntry]:
    """Reads a copy of some slots."""
    for slot, word in enumerate(memoryview(fingerprints).cast("q")):
        if word:
            state = STATE.unpack_from(states, slot * STATE.size)
            fingerprint = fingerprints[slot * WORD_BYTES : (slot + 1) * WORD_BYTES]
            yield UsageEntry(fingerprint, state[:LEDGER_LENGTH], _name_in(state[LEDGER_LENGTH:]))


def _name_in(words: State) -> bytes:
    end = 2 + int.from_bytes(words[0].to_bytes(7, "little")[:2])
    return b"".join([word.to_bytes(7, "little") for word in words[: end // 7 + 1]])[2:end]
