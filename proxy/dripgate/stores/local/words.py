"""The 64-bit words of a table. A compiled build has `words.pyx` in this module's place."""

import sys


def word_of(data: bytes) -> int:
    """Eight bytes as the word that they are in memory."""
    return int.from_bytes(data, sys.byteorder, signed=True)


def order_stores() -> None:
    """Keeps a C compiler from moving or dropping a store to memory across this point."""
