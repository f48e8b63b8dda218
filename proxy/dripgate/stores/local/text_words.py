"""Text in a table's states. Seven bytes a word keep every word below 2**56."""

from dripgate.limits.rule import State

BYTES_PER_WORD = 7


def words_for(size_bytes: int) -> int:
    return -(-size_bytes // BYTES_PER_WORD)


def as_words(data: bytes, count: int) -> State:
    """Zeros fill the rest."""
    starts = range(0, count * BYTES_PER_WORD, BYTES_PER_WORD)
    return tuple(int.from_bytes(data[at : at + BYTES_PER_WORD], "little") for at in starts)


def bytes_in(words: State) -> bytes:
    return b"".join([word.to_bytes(8, "little")[:BYTES_PER_WORD] for word in words])
