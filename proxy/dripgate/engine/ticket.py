"""The limiter's answer to one request, from the decision until the request ends."""

from collections.abc import Callable
from typing import Final, Literal

from dripgate.engine.delay_queue import DelayQueue
from dripgate.engine.policy import DenyRule
from dripgate.engine.request import NotYetKnownError, Request
from dripgate.engine.route import ActiveRoute
from dripgate.engine.selectors import ActiveDenyRule, ActiveUse
from dripgate.engine.slot_wait import SlotWait, may_wait_for_slot
from dripgate.limits.rule import Lifetime
from dripgate.stores.records.record import Record
from dripgate.stores.store import (
    ALL,
    Charge,
    PendingDecision,
    Receipt,
    Store,
    narrowed,
    never_called,
)

# nginx's names, as in its `$limit_req_status`.
Outcome = Literal["PASSED", "DELAYED_DRY_RUN", "DELAYED", "REJECTED_DRY_RUN", "REJECTED"]
PASSED: Final = "PASSED"
DELAYED_DRY_RUN: Final = "DELAYED_DRY_RUN"
DELAYED: Final = "DELAYED"
REJECTED_DRY_RUN: Final = "REJECTED_DRY_RUN"
REJECTED: Final = "REJECTED"

HELD = Lifetime.HELD
# For a request that loses its place while it waits for a slot, whose wait nobody knows.
DISPLACED_RETRY_MS = 1000

# The first three are a zone's, as on its receipt. A ban may also be an operator's.
RefusalReason = Literal[
    "limit",
    "ban",
    "unavailable",
    "delay_queue_full",
    "overload",
    "no_route",
    "split_segment",
    "too_large",
    "ambiguous",
    "denied",
    "unreadable_body",
    "cost_too_high",
]


class Ticket:
    """The caller reads the decision, waits for `wait_ms`, and calls `settle` once at the end.

    While `is_pending`, a store has yet to answer, or a concurrency slot to be free: set
    `on_decided` to be told the decision. Set it during a wait too, since a request that loses its
    place in the delay queue is refused after all.

    An admitted request that `needs_body` goes to `Limiter.check_body` after its wait, and is then
    decided again. One that `awaits_response` goes to `settle_costs` as its response shows.
    """

    __slots__ = (
        "_delay_queue",
        "_earlier_wait_ms",
        "_is_settled",
        "_is_waiting",
        "_max_delayed",
        "_pending",
        "_store",
        "awaits_response",
        "ban",
        "cause",
        "charges",
        "costs",
        "denials",
        "detail",
        "empty_keys",
        "is_pending",
        "llm_estimate",
        "needs_claims",
        "now_ms",
        "on_ban",
        "on_decided",
        "outcome",
        "queued_ms",
        "receipts",
        "refusal",
        "route",
        "slot_wait_ms",
        "status",
        "unjudged",
        "wait_ms",
    )

    def __init__(
        self,
        route: ActiveRoute | None,
        now_ms: int,
        store: Store,
        delay_queue: DelayQueue,
        max_delayed: int,
    ) -> None:
        self.route = route
        self.now_ms = now_ms
        self._store = store
        self._delay_queue = delay_queue
        self._max_delayed = max_delayed
        self.is_pending = self._is_waiting = self._is_settled = False
        self._pending: PendingDecision | None = None
        self.on_decided: Callable[[], None] | None = None
        # The limiter's, if a zone may ban everywhere. It is called when the zones refuse.
        self.on_ban: Callable[[Ticket], None] | None = None
        # The address ban that refused it before any zone was asked.
        self.ban: Record | None = None
        # One of each for every zone that applies, in the route's order.
        self.charges: list[Charge] = []
        self.receipts: list[Receipt] = []
        # The zones that would have applied, had their key not been empty.
        self.empty_keys: tuple[str, ...] = ()
        # The deny rules that matched. All but the last are dry runs.
        self.denials: tuple[DenyRule, ...] = ()
        # The deny rules and uses that cannot be judged without the body.
        self.unjudged: tuple[ActiveDenyRule | ActiveUse, ...] = ()
        # Nothing is decided: the caller is to verify the token, and to `check` again.
        self.needs_claims = False
        # Whether a reservation has yet to be settled.
        self.awaits_response = False
        # By zone, what an admitted request has cost in the end, where that is not a constant.
        self.costs: dict[str, int] | None = None
        # Zero unless it was read. A replay of the access log needs it.
        self.llm_estimate = 0
        # What the zones made of the request. None if it was refused on other grounds.
        self.outcome: Outcome | None = None
        # The receipt of the zone that names the outcome. None when the request passed.
        self.cause: Receipt | None = None
        # None if the request is admitted. Otherwise `status` answers it, and `detail` may say more.
        self.refusal: RefusalReason | None = None
        self.status = 0
        self.detail = ""
        # How long an admitted request is held, or how long until a refused one would pass.
        self.wait_ms = 0
        # How long it has waited for a slot of its upstream.
        self.queued_ms = 0
        # How long its latest decision has waited for a concurrency slot.
        self.slot_wait_ms = 0
        # The delay that it has had before `wait_ms`: for a slot, or before its body was read.
        self._earlier_wait_ms = 0

    def needs_body(self) -> bool:
        return bool(self.unjudged) and self.refusal is None

    @property
    def delay_ms(self) -> int:
        """The delay to report: the real one, or what a dry run would have imposed."""
        if self.cause and self.outcome == DELAYED_DRY_RUN:
            return self.cause.verdict.wait_ms
        return 0 if self.refusal else self._earlier_wait_ms + self.wait_ms

    def refuse(self, reason: RefusalReason, status: int, detail: str = "") -> None:
        self.refusal, self.status, self.detail = reason, status, detail

    def refuse_banned(self, ban: Record, status: int, receipt: Receipt | None) -> None:
        """A zone's ban comes with a receipt, and reads as that zone's own refusal."""
        self.ban, self.wait_ms = ban, ban.until_ms - self.now_ms
        self.refuse("ban", status)
        if receipt is not None:
            self.outcome, self.cause = REJECTED, receipt
            self.charges, self.receipts = [receipt.charge], [receipt]

    def reopen(self, now_ms: int) -> None:
        """Readies an admitted request's ticket for the decision on its body."""
        self.now_ms, self.unjudged = now_ms, ()
        self._earlier_wait_ms += self.wait_ms
        self.wait_ms = self.slot_wait_ms = 0

    def withdraw(self, now_ms: int) -> None:
        """Refunds a request that the zones have admitted, and that is refused on other grounds."""
        self.receipts = [self._refunded(receipt, now_ms) for receipt in self.receipts]
        self.outcome = self.cause = None
        self.awaits_response = False

    def shed(self, now_ms: int, retry_ms: int) -> None:
        """Refuses an admitted request for which its upstream has no slot."""
        self.withdraw(now_ms)
        self.refuse("overload", 503)
        self.wait_ms = retry_ms

    def decide(self, charges: list[Charge]) -> None:
        """Asks the store. Only the limiter calls this."""
        self.charges, self.is_pending = self.charges + charges if self.charges else charges, True
        for charge in charges:
            rule = charge.rule
            if rule.lifetime is HELD and rule.longest_wait_ms and may_wait_for_slot(charge):
                wait = SlotWait(self, charges, self._store, self._delay_queue, self._max_delayed)
                self._pending = wait
                wait.start(self.now_ms)
                return
        answer = self._store.decide(charges, self.now_ms, ALL, self._on_receipts)
        if isinstance(answer, list):
            self._on_receipts(answer)
        elif self.is_pending:
            self._pending = answer

    def on_slots_decided(self, receipts: list[Receipt], waited_ms: int) -> None:
        self.now_ms += waited_ms
        self.slot_wait_ms = waited_ms
        self._on_receipts(receipts)

    def on_slot_wait_abandoned(self, receipts: list[Receipt], waited_ms: int) -> None:
        """A request that ends while it waits is still reported as delayed."""
        if self.refusal is None:
            self.receipts = self.receipts + receipts
            self._conclude()
            self._earlier_wait_ms += waited_ms
            self.wait_ms = 0

    def end_wait(self) -> None:
        """Gives up the request's place in the delay queue, once its wait is over."""
        if self._is_waiting:
            self._is_waiting = False
            self._delay_queue.leave(self)

    def displace(self, now_ms: int) -> None:
        """Refuses a request that has lost its place in the delay queue."""
        if self.is_pending:
            self.is_pending, self._pending, self.wait_ms = False, None, DISPLACED_RETRY_MS
            self.now_ms = now_ms
        self._is_waiting = False
        self._refuse_to_delay(now_ms)
        self._announce()

    def metered_charges(self) -> list[Charge]:
        """The charges of the zones that pace the response's body."""
        return [
            charge
            for charge in self.charges
            if charge.rule.lifetime is Lifetime.METERED and not charge.dry_run
        ]

    def meter(self, size_bytes: int, now_ms: int) -> list[Receipt]:
        """Charges a piece of the body to those zones. It is due after their longest wait."""
        pieces = [charge.replace(charge.rule, size_bytes) for charge in self.metered_charges()]
        receipts = self._store.decide(pieces, now_ms, ALL, never_called)
        assert isinstance(receipts, list)
        return receipts

    def settle_costs(self, request: Request, now_ms: int) -> None:
        """Settles each reservation whose real cost `request.response` shows by now."""
        assert self.route is not None
        self.awaits_response = False
        costs = self.costs = self.costs or {}
        for receipt in self.receipts:
            zone = receipt.charge.zone.name
            if not receipt.charge.is_reservation or zone in costs:
                continue
            pricing = self.route.use_of(zone).pricing
            assert pricing is not None
            try:
                costs[zone] = pricing.after_response(request, receipt.charge.cost)
            except NotYetKnownError:
                self.awaits_response = True
            else:
                receipt.settle(costs[zone], now_ms)

    def settle(self, now_ms: int) -> None:
        """Ends the request, however it went: frees its slots and its place in the delay queue.

        A decision that has not come is refunded in full. A reservation that is not settled stands.
        """
        assert not self._is_settled, "a ticket is settled only once"
        self._is_settled, self.on_decided = True, None
        if self._pending is not None:
            self._pending.cancel(now_ms)
            self._pending = None
        self.end_wait()
        for receipt in self.receipts:
            if receipt.charge.rule.lifetime is HELD:
                self._refunded(receipt, now_ms)
        if self.route is not None and self.route.has_variable_costs and self.refusal is None:
            self._record_standing_costs(self.route)

    def _refunded(self, receipt: Receipt, now_ms: int) -> Receipt:
        """A slot that this frees wakes the request that is next in line for it."""
        slot_lines = self._delay_queue.slot_lines
        if slot_lines.lines and receipt.charged_in is not None:
            slot_lines.on_release(receipt.charge)
        return receipt.refunded(now_ms)

    def _record_standing_costs(self, route: ActiveRoute) -> None:
        self.awaits_response = False
        costs = self.costs = self.costs or {}
        for receipt in self.receipts:
            if route.use_of(receipt.charge.zone.name).pricing is not None:
                costs.setdefault(receipt.charge.zone.name, receipt.charge.cost)

    def _on_receipts(self, receipts: list[Receipt]) -> None:
        self.is_pending, self._pending = False, None
        if self.receipts:
            self._conclude_with_earlier(receipts)
        else:
            self.receipts = receipts
            self._conclude()
        if self.refusal is not None:
            self.awaits_response = False
            if self.on_ban is not None:
                self.on_ban(self)
        else:
            for receipt in receipts:
                self.awaits_response |= receipt.charge.is_reservation
            if self.slot_wait_ms:
                # A bucket's delay has run meanwhile.
                self._earlier_wait_ms += self.slot_wait_ms
                self.wait_ms = max(0, self.wait_ms - self.slot_wait_ms)
            if self.wait_ms:
                self._enter_delay_queue(receipts)
        self._announce()

    def _conclude_with_earlier(self, receipts: list[Receipt]) -> None:
        """The zones on the head and those on the body are charged all or none, like any others."""
        both, scope = self.receipts + receipts, ALL
        for receipt in both:
            scope = narrowed(scope, receipt.charge, receipt.verdict)
        self.receipts = [
            each if each.charge.is_within(scope) else self._refunded(each, self.now_ms)
            for each in both
        ]
        self._conclude()
        if self.refusal is None:
            waits_ms = [each.verdict.wait_ms for each in receipts if not each.charge.dry_run]
            self.wait_ms = max(waits_ms, default=0)

    def _announce(self) -> None:
        if on_decided := self.on_decided:
            self.on_decided = None
            on_decided()

    def _conclude(self) -> None:
        """The first refusal names the outcome; among delays the longest does, the last on a tie."""
        refuser = dry_refuser = delayer = dry_delayer = None
        retry_ms = delay_ms = dry_delay_ms = 0
        for receipt in self.receipts:
            wait_ms, dry_run = receipt.verdict.wait_ms, receipt.charge.dry_run
            if not receipt.verdict.admitted:
                if dry_run:
                    dry_refuser = receipt if dry_refuser is None else dry_refuser
                else:
                    refuser = receipt if refuser is None else refuser
                    retry_ms = max(retry_ms, wait_ms)
            elif wait_ms and dry_run and wait_ms >= dry_delay_ms:
                dry_delayer, dry_delay_ms = receipt, wait_ms
            elif wait_ms and not dry_run and wait_ms >= delay_ms:
                delayer, delay_ms = receipt, wait_ms

        if refuser is not None:
            self.outcome, self.cause, self.wait_ms = REJECTED, refuser, retry_ms
            self.refuse(refuser.reason, self._status_of(refuser))
        elif dry_refuser is not None:
            self.outcome, self.cause, self.wait_ms = REJECTED_DRY_RUN, dry_refuser, delay_ms
        elif delayer is not None:
            self.outcome, self.cause, self.wait_ms = DELAYED, delayer, delay_ms
        elif dry_delayer is not None:
            self.outcome, self.cause = DELAYED_DRY_RUN, dry_delayer
        else:
            self.outcome = PASSED

    def _status_of(self, refuser: Receipt) -> int:
        if refuser.reason == "unavailable":
            return 503
        return self.route.use_of(refuser.charge.zone.name).status if self.route else 429

    def _enter_delay_queue(self, receipts: list[Receipt]) -> None:
        """The place counts against the key that causes the longest wait."""
        key, longest_ms = None, 0
        for receipt in receipts:
            if receipt.verdict.wait_ms > longest_ms and not receipt.charge.dry_run:
                key = receipt.charge.zone.name, receipt.charge.key
                longest_ms = receipt.verdict.wait_ms
        self._is_waiting = self._delay_queue.enter(key, self, self._max_delayed, self.now_ms)
        if not self._is_waiting:
            self._refuse_to_delay(self.now_ms)

    def _refuse_to_delay(self, now_ms: int) -> None:
        self.withdraw(now_ms)
        self.refuse("delay_queue_full", 503)


def outcome_of(receipt: Receipt) -> Outcome:
    """What one zone made of a request."""
    if not receipt.verdict.admitted:
        return REJECTED_DRY_RUN if receipt.charge.dry_run else REJECTED
    if receipt.verdict.wait_ms:
        return DELAYED_DRY_RUN if receipt.charge.dry_run else DELAYED
    return PASSED
