"""A request's body, kept from when limits begin to read it until the backend has it.

A worker's bodies share a budget, which is counted in whole blocks. So a body of less than a block,
such as a login's, always has room.
"""

from collections.abc import Callable, Hashable

from dripgate.holdings import Holdings

BLOCK_BYTES = 8 * 1024


class HeldBody:
    __slots__ = ("_block_count", "_blocks", "_data", "_holder", "_max_blocks", "_on_displaced")

    def __init__(
        self,
        blocks: Holdings,
        budget_bytes: int,
        holder: Hashable,
        on_displaced: Callable[[], None],
    ) -> None:
        """`blocks` has those of all the bodies that share the budget."""
        self._blocks = blocks
        self._max_blocks = budget_bytes // BLOCK_BYTES
        self._holder = holder
        self._on_displaced = on_displaced
        self._data = bytearray()
        self._block_count = 0

    @property
    def size_bytes(self) -> int:
        return len(self._data)

    def add(self, data: bytes) -> bool:
        """Keeps `data`, at the cost of whoever holds the most. False if that is its own holder."""
        self._data += data
        blocks = self._blocks
        while self._block_count < len(self._data) // BLOCK_BYTES:
            if len(blocks) < self._max_blocks:
                blocks.add(self._holder, (self, self._block_count))
                self._block_count += 1
            elif block := blocks.to_displace_for(self._holder):
                block[0].displace()
            else:
                return False
        return True

    def whole(self) -> bytes:
        return bytes(self._data)

    def take(self, max_bytes: int) -> bytes:
        """Removes and returns its first bytes."""
        piece = bytes(self._data[:max_bytes])
        del self._data[:max_bytes]
        self._free_blocks()
        return piece

    def displace(self) -> None:
        self.discard()
        self._on_displaced()

    def discard(self) -> None:
        self._data.clear()
        self._free_blocks()

    def _free_blocks(self) -> None:
        while self._block_count > len(self._data) // BLOCK_BYTES:
            self._block_count -= 1
            self._blocks.discard((self, self._block_count))
