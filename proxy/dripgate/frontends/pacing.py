"""Holds a response's body to the rate of its bandwidth zones."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

from dripgate.clock import Cancellable, Clock
from dripgate.engine.ticket import Ticket
from dripgate.frontends.client import ClientConnection
from dripgate.stores.store import Receipt


class PacedResponse(Protocol):
    @property
    def client(self) -> ClientConnection: ...

    def write_body(self, data: bytes) -> None: ...

    def on_client_writable(self) -> None: ...


class Pacer:
    def __init__(self, ticket: Ticket, clock: Clock, response: PacedResponse) -> None:
        self._ticket = ticket
        self._clock = clock
        self._response = response
        self._piece_bytes = min(charge.rule.piece_bytes for charge in ticket.metered_charges())
        self._backlog = bytearray()
        # While a piece waits: its timer, and what it has been charged.
        self._timer: Cancellable | None = None
        self._receipts: list[Receipt] = []

    @property
    def is_busy(self) -> bool:
        return self._timer is not None or bool(self._backlog)

    def add(self, data: bytes) -> None:
        self._backlog += data
        self.send_due()

    def send_due(self) -> None:
        """Sends pieces until one has to wait, or the client is congested."""
        while self._backlog and self._timer is None and not self._response.client.congested:
            piece = bytes(self._backlog[: self._piece_bytes])
            del self._backlog[: self._piece_bytes]
            self.when_due(len(piece), partial(self._response.write_body, piece))

    def when_due(self, size_bytes: int, send: Callable[[], None]) -> None:
        """Charges so many bytes, and calls `send` when they may go: at once, or later."""
        receipts = self._ticket.meter(size_bytes, self._clock.now_ms())
        if wait_ms := max(receipt.verdict.wait_ms for receipt in receipts):
            step = partial(self._response.client.run, partial(self._end_wait, send))
            self._receipts, self._timer = receipts, self._clock.call_later(wait_ms, step)
        else:
            send()

    def cancel(self) -> None:
        """A piece that is never sent costs nothing."""
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
            for receipt in self._receipts:
                receipt.refunded(self._clock.now_ms())

    def _end_wait(self, send: Callable[[], None]) -> None:
        self._timer = None
        send()
        self._response.on_client_writable()
