"""Holds a response's body to the rate of its bandwidth zones."""

from asyncio import CancelledError
from collections.abc import Iterator

from dripgate.clock import Clock
from dripgate.engine.ticket import Ticket


class Pacer:
    def __init__(self, ticket: Ticket, clock: Clock) -> None:
        self._ticket = ticket
        self._piece_bytes = min(charge.rule.piece_bytes for charge in ticket.metered_charges())
        self._clock = clock

    def split(self, data: bytes) -> Iterator[bytes]:
        size = self._piece_bytes
        return (data[start : start + size] for start in range(0, len(data), size))

    async def wait_for(self, piece: bytes) -> None:
        """Returns when the piece may be sent. One that is never sent costs nothing."""
        receipts = self._ticket.meter(len(piece), self._clock.now_ms())
        if wait_ms := max(receipt.verdict.wait_ms for receipt in receipts):
            try:
                await self._clock.sleep(wait_ms)
            except CancelledError:
                for receipt in receipts:
                    receipt.refunded(self._clock.now_ms())
                raise
