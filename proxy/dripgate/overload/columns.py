"""Arrays of 64-bit words in the memory that a machine's workers share."""

from mmap import mmap

WORD_BYTES = 8
# More than the columns take. Pages that nobody writes cost nothing.
MEMORY_BYTES = 32 << 20


class Columns:
    """Cuts the memory into arrays. Every process takes the same ones in the same order.

    Zeroed memory is an empty queue, so rows count from 1, and 0 stands for none.
    """

    def __init__(self, memory: mmap | memoryview | bytearray) -> None:
        self._rest = memoryview(memory).cast("q")

    def take(self, length: int = 1) -> memoryview:
        column, self._rest = self._rest[:length], self._rest[length:]
        assert len(column) == length, "MEMORY_BYTES is too small"
        return column


def clear(*columns: memoryview) -> None:
    for column in columns:
        memoryview(column).cast("B")[:] = bytes(len(column) * WORD_BYTES)
