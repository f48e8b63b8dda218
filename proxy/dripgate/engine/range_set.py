"""Large sets of numbers, such as addresses, in a few flat arrays.

Arrays pickle as plain bytes, and the garbage collector has nothing in them to visit. So a set of a
million ranges moves between processes, and is freed, without a pause.

This module is not compiled. Sets are built in a thread, and a compiled loop would keep the
interpreter's lock until it ended.
"""

import heapq
import struct
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator

# A sort keeps the interpreter's lock, so ranges are sorted this many at a time and then merged.
RUN_LENGTH = 16_384
# Of IPv6 edges, every so many are searched first.
BLOCK_LENGTH = 64
_LOW_64_BITS = (1 << 64) - 1


class SortedRanges:
    """Gathers ranges of `bits`-bit numbers, in any order and with any overlap."""

    def __init__(self, bits: int) -> None:
        self._bits = bits
        self._pending: list[int] = []
        self._runs: list[bytes] = []

    def add(self, first: int, last: int) -> None:
        self._pending.append(first << self._bits | last)
        if len(self._pending) == RUN_LENGTH:
            self._end_run()

    def edges(self) -> Iterator[int]:
        """Yields, in order, the first number of each merged range and the first one after it."""
        self._end_run()
        record = struct.Struct(f"{self._bits // 8}s" * 2)
        end = -1
        for packed_first, packed_last in heapq.merge(*map(record.iter_unpack, self._runs)):
            first, after = int.from_bytes(packed_first), int.from_bytes(packed_last) + 1
            if first > end:
                if end > 0:
                    yield end
                yield first
            if after > end:
                end = after
        # A range that includes the largest number has none after it.
        if 0 < end < 1 << self._bits:
            yield end

    def _end_run(self) -> None:
        size_bytes = self._bits // 4
        self._runs.append(b"".join([each.to_bytes(size_bytes) for each in sorted(self._pending)]))
        self._pending = []


class RangeSet32:
    """A number is in the set if an odd number of edges are at or below it."""

    __slots__ = ("_edges", "_shift", "_starts")

    def __init__(self, edges: Iterable[int]) -> None:
        self._edges = array("I", edges)
        # An index by leading bits leaves a few neighbouring edges to search, which saves most of
        # the cache misses of a search through them all.
        self._shift = 32 - (len(self._edges) // 16).bit_length()
        bounds = range(0, (1 << 32) + 1, 1 << self._shift)
        self._starts = array("I", (bisect_left(self._edges, bound) for bound in bounds))

    def __bool__(self) -> bool:
        return bool(self._edges)

    def has(self, number: int) -> bool:
        starts, slot = self._starts, number >> self._shift
        return bisect_right(self._edges, number, starts[slot], starts[slot + 1]) % 2 == 1


class RangeSet128:
    """Like `RangeSet32`, with each edge in two halves."""

    __slots__ = ("_block_highs", "_highs", "_lows")

    def __init__(self, edges: Iterable[int]) -> None:
        self._highs, self._lows = array("Q"), array("Q")
        for edge in edges:
            self._highs.append(edge >> 64)
            self._lows.append(edge & _LOW_64_BITS)
        # Networks share their leading bits, so this index is by place. It stays in the cache.
        self._block_highs = self._highs[BLOCK_LENGTH::BLOCK_LENGTH]

    def __bool__(self) -> bool:
        return bool(self._highs)

    def has(self, number: int) -> bool:
        highs, high = self._highs, number >> 64
        start = bisect_right(self._block_highs, high) * BLOCK_LENGTH
        count = bisect_right(highs, high, start, min(start + BLOCK_LENGTH, len(highs)))
        if count and highs[count - 1] == high:
            start = bisect_left(highs, high, 0 if highs[start] == high else start, count)
            count = bisect_right(self._lows, number & _LOW_64_BITS, start, count)
        return count % 2 == 1
