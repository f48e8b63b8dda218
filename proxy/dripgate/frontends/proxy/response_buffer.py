"""How far a backend may run ahead of a client that reads slowly.

The bytes themselves lie in the client's transport, or in its pacer. A worker's responses share a
budget for them, of which an address may hold as much as is still free. So those who hold the most
are the first to be slowed, and there is room left for a newcomer.
"""

from dripgate.frontends.held_body import BLOCK_BYTES
from dripgate.frontends.worker_state import WorkerState


class ResponseBuffer:
    def __init__(self, holder: str, max_bytes: int, budget_bytes: int, state: WorkerState) -> None:
        self._holder = holder
        self._max_bytes = max_bytes
        self._max_blocks = budget_bytes // BLOCK_BYTES
        self._state = state
        self._held_bytes = self._block_count = 0

    def hold(self, size_bytes: int) -> bool:
        """Counts bytes that the client has yet to take. Returns whether more may be read."""
        self._held_bytes += size_bytes
        blocks = self._state.response_blocks
        while self._block_count < self._held_bytes // BLOCK_BYTES:
            if blocks.count(self._holder) >= self._max_blocks - len(blocks):
                self._state.counters.events["responses_unbuffered", ""] += 1
                return False
            blocks.add(self._holder, (self, self._block_count))
            self._block_count += 1
        return self._held_bytes < self._max_bytes

    def empty(self) -> None:
        """The client has caught up, or is gone."""
        for block in range(self._block_count):
            self._state.response_blocks.discard((self, block))
        self._held_bytes = self._block_count = 0
