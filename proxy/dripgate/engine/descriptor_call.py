"""The decision on all the descriptors of one call: they are charged all or none.

A store takes one key of a zone at a time, and a ticket has one route. So charges share a ticket
where they can, which is nearly always. If a call needs several and one refuses, the others are
refunded.
"""

from collections.abc import Callable, Sequence

from dripgate.engine.descriptor import Descriptor, HitKind
from dripgate.engine.limiter import Limiter
from dripgate.engine.request import Request
from dripgate.engine.ticket import Ticket
from dripgate.stores.store import Charge, Receipt

# A zone's name, a key, and whether the charge takes anything.
ChargeId = tuple[str, str, bool]


class JudgedDescriptor:
    __slots__ = ("charge_ids", "charges", "request", "ticket")

    def __init__(self, request: Request, ticket: Ticket, charge_ids: list[ChargeId]) -> None:
        self.request = request
        self.ticket = ticket
        # What it asks, on whichever ticket.
        self.charge_ids = charge_ids
        # What its own ticket carries, by zone.
        self.charges: dict[str, Charge] = {}


class DescriptorCall:
    """The caller calls `decide`, reads the decision once it is not pending, and then `settle`."""

    def __init__(self, limiter: Limiter, verify_token: Callable[[Request], None]) -> None:
        self._limiter = limiter
        self._verify_token = verify_token
        # One for each descriptor. None for a refund or a stream's cost, which are not judged.
        self.descriptors: list[JudgedDescriptor | None] = []
        # Those whose tickets make the decision.
        self.deciding: list[JudgedDescriptor] = []
        # What the streams that are done have cost.
        self.spent: list[Charge] = []
        # Called once it is no longer pending, or when it loses its place in the delay queue.
        self.on_decided: Callable[[], None] | None = None
        self.is_pending = False
        self._refunds: list[Charge] = []
        self._seen: set[tuple[HitKind, ChargeId]] = set()

    def decide(self, requests: Sequence[Request], now_ms: int) -> None:
        self.descriptors = [self._add(request, now_ms) for request in requests]
        for charge in self.spent:
            self._limiter.store.amend(charge, is_refund=False, now_ms=now_ms)
        judged = [each for each in self.descriptors if each is not None]
        self.deciding = [each for each in judged if each.ticket.refusal is not None][:1]
        if not self.deciding:
            self.deciding = [each for each in judged if each.charges] or judged[:1]
            for each in self.deciding:
                self._limiter.decide(each.ticket, list(each.charges.values()))
        self._on_ticket_decided()

    @property
    def leading(self) -> JudgedDescriptor | None:
        """The one that the answer is about: any that is refused, then the longest wait."""
        return max(self.deciding, key=_severity, default=None)

    @property
    def is_refused(self) -> bool:
        return any(each.ticket.refusal is not None for each in self.deciding)

    def receipts(self) -> dict[ChargeId, tuple[Charge, Receipt]]:
        """Each with the charge as it was asked, which has the whole quota while Redis is down."""
        return {
            _id_of(charge): (charge, receipt)
            for each in self.deciding
            for charge, receipt in zip(each.ticket.charges, each.ticket.receipts, strict=True)
        }

    def settle(self, now_ms: int) -> None:
        """Call it before the caller is answered, so that its next call meets the result."""
        is_refused = self.is_refused
        for each in self.deciding:
            if is_refused and each.ticket.refusal is None:
                each.ticket.withdraw(now_ms)
            each.ticket.settle(now_ms)
        if not is_refused:
            for charge in self._refunds:
                self._limiter.store.amend(charge, is_refund=True, now_ms=now_ms)

    def _add(self, request: Request, now_ms: int) -> JudgedDescriptor | None:
        ticket, charges = self._limiter.prepare(request, now_ms)
        if ticket.needs_claims:
            self._verify_token(request)
            ticket, charges = self._limiter.prepare(request, now_ms)
        assert isinstance(request.headers, Descriptor)
        kind, charge_ids = request.headers.kind, [_id_of(charge) for charge in charges]
        new = [each for each in charges if (kind, _id_of(each)) not in self._seen]
        self._seen.update([(kind, each) for each in charge_ids])
        if kind is not HitKind.ASKED:
            amendments = self.spent if kind is HitKind.SPENT else self._refunds
            amendments += [charge for charge in new if charge.cost]
            return None
        added = JudgedDescriptor(request, ticket, charge_ids)
        alike = [
            each
            for each in self.deciding
            if each.ticket.route is ticket.route and each.request.address == request.address
        ]
        for charge in new:
            zone = charge.zone.name
            next((each for each in alike if zone not in each.charges), added).charges[zone] = charge
        self.deciding.append(added)
        return added

    def _on_ticket_decided(self) -> None:
        for each in self.deciding:
            # A ticket tells only once, and one that waits may yet be displaced.
            each.ticket.on_decided = self._on_ticket_decided
        self.is_pending = any(each.ticket.is_pending for each in self.deciding)
        if not self.is_pending and (on_decided := self.on_decided):
            self.on_decided = None
            on_decided()


def _id_of(charge: Charge) -> ChargeId:
    return charge.zone.name, charge.key, charge.cost > 0


def _severity(descriptor: JudgedDescriptor) -> tuple[bool, int]:
    return descriptor.ticket.refusal is not None, descriptor.ticket.wait_ms
