"""How far a backend may run ahead of a client that reads slowly.

The bytes themselves lie in the client's transport, or in its pacer. A worker's responses share a
budget for them.
"""

from dripgate.frontends.client import ClientConnection
from dripgate.frontends.held_body import BLOCK_BYTES
from dripgate.frontends.worker_state import WorkerState

# When the budget is used up, an address with more than this part of it has a response cut off.
# Anybody else's is only read no faster than its client takes it.
GREEDY_DIVISOR = 4


class ResponseBuffer:
    def __init__(
        self,
        client: ClientConnection,
        holder: str,
        max_bytes: int,
        budget_bytes: int,
        state: WorkerState,
    ) -> None:
        self._client = client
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
            if len(blocks) < self._max_blocks:
                blocks.add(self._holder, (self, self._block_count))
                self._block_count += 1
            elif blocks.most > self._max_blocks // GREEDY_DIVISOR:
                largest, _ = next(blocks.of_largest())
                largest.displace()
            else:
                self._state.counters.events["responses_unbuffered", ""] += 1
                return False
        return self._held_bytes < self._max_bytes

    def empty(self) -> None:
        """The client has caught up, or is gone."""
        for block in range(self._block_count):
            self._state.response_blocks.discard((self, block))
        self._held_bytes = self._block_count = 0

    def displace(self) -> None:
        self.empty()
        self._state.counters.events["responses_displaced", ""] += 1
        self._state.errors.note("the memory for responses cut off", self._holder)
        self._client.reset()
