"""The tables of a zone that reports usage, one for each entry of its list of keys.

A state is a key's ledger, then its name.
"""

import struct
from collections.abc import Iterator

from dripgate.limits.ledger import LEDGER_LENGTH, is_kept
from dripgate.limits.rule import State
from dripgate.stores.local.eviction import NeverEvicted
from dripgate.stores.local.table_file import WORD_BYTES
from dripgate.stores.local.text_words import as_words, bytes_in, words_for
from dripgate.stores.usage import MAX_NAME_BYTES, UsageEntry

# Two bytes of length, and the name.
NAME_WORDS = words_for(2 + 1 + MAX_NAME_BYTES)
STATE_LENGTH = LEDGER_LENGTH + NAME_WORDS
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
    return as_words(len(name).to_bytes(2) + name, NAME_WORDS)


def entries_in(fingerprints: bytes, states: bytes) -> Iterator[UsageEntry]:
    """Reads a copy of some slots."""
    for slot, word in enumerate(memoryview(fingerprints).cast("q")):
        if word:
            state = STATE.unpack_from(states, slot * STATE.size)
            fingerprint = fingerprints[slot * WORD_BYTES : (slot + 1) * WORD_BYTES]
            yield UsageEntry(fingerprint, state[:LEDGER_LENGTH], _name_in(state[LEDGER_LENGTH:]))


def _name_in(words: State) -> bytes:
    end = 2 + int.from_bytes(bytes_in(words[:1])[:2])
    return bytes_in(words[: words_for(end)])[2:end]
