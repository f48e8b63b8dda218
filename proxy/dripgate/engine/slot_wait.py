"""The decision on a request that may wait for concurrency slots: a zone's `max_wait`.

The other zones are charged once, at its arrival, and refunded if it is refused. The concurrency
zones are then tried together until all have room, so it holds no slot while it waits for another.
Only the first of a line tries: at once when this worker frees a slot, and at intervals for those
that other workers free. Its last try in a zone is an ordinary charge, with an ordinary refusal.
"""

from collections.abc import Callable
from typing import Protocol

from dripgate.clock import Cancellable
from dripgate.engine.delay_queue import DelayQueue
from dripgate.engine.slot_lines import line_key
from dripgate.limits.rule import Lifetime, Verdict
from dripgate.limits.slot_attempt import SlotAttempt
from dripgate.stores.store import (
    ALL,
    NOTHING,
    UNAVAILABLE,
    UNCOUNTED,
    Charge,
    PendingDecision,
    Receipt,
    Store,
    lacks_slot,
    narrowed,
)


class SlotWaitOwner(Protocol):
    def on_slots_decided(self, receipts: list[Receipt], waited_ms: int) -> None: ...

    def on_slot_wait_abandoned(self, receipts: list[Receipt], waited_ms: int) -> None: ...

    def displace(self, now_ms: int) -> None: ...


def may_wait_for_slot(charge: Charge) -> bool:
    """For a concurrency zone's charge."""
    return charge.rule.longest_wait_ms > 0 and charge.cost > 0 and not charge.dry_run


class SlotWait:
    """Tells its owner once how it has ended: decided, displaced, or abandoned by `cancel`."""

    def __init__(
        self,
        owner: SlotWaitOwner,
        charges: list[Charge],
        store: Store,
        queue: DelayQueue,
        max_delayed: int,
    ) -> None:
        self._owner, self._charges, self._store = owner, charges, store
        self._queue, self._max_delayed = queue, max_delayed
        self._lines, self._clock = queue.slot_lines, queue.slot_lines.clock
        self._slot_charges = [each for each in charges if each.rule.lifetime is Lifetime.HELD]
        self._may_await = [each for each in self._slot_charges if may_wait_for_slot(each)]
        self._peers_key = tuple(map(line_key, self._may_await))
        self.arrival = next(self._lines.arrivals)
        self._arrived_ms = self._clock.now_ms()
        # Those of the other zones, and what they still allow to be charged.
        self._receipts: list[Receipt] = []
        self._scope = ALL
        # The charge that it waits for. It stands in that line, unless it is behind a peer.
        self._awaited: Charge | None = None
        self._is_in_line = False
        # Since when it has been the first of that line.
        self._first_since_ms: int | None = None
        self._timer: Cancellable | None = None
        self._job: PendingDecision | None = None
        # Shows whether a store has answered before `decide` returned.
        self._answers = 0
        # A slot was freed since its latest try began; there is one for it too, behind the first.
        self._is_woken = self._is_out_of_turn = False

    def start(self, now_ms: int) -> None:
        if others := [each for each in self._charges if each not in self._slot_charges]:
            self._ask(others, now_ms, self._on_others_decided)
        else:
            self._try()

    def wake(self, free_slots: int = 0) -> int:
        assert self._awaited is not None
        if self._job is None:
            self._is_out_of_turn |= self._awaited.cost <= free_slots
            if not self._is_woken:
                # Not at once: a request that then ends at once would wake the next, recursively.
                self._sleep(0)
        self._is_woken = True
        return self._awaited.cost

    def cancel(self, now_ms: int) -> None:
        """Once it waits, it stays charged in the other zones, as any delayed request does."""
        if self._awaited is None:
            self._give_up(now_ms)
            return
        unpaid = Receipt(self._awaited.replace(self._awaited.rule, 0), b"", UNCOUNTED)
        kept, self._receipts, waited_ms = self._receipts, [], self._waited_ms()
        self._give_up(now_ms)
        self._owner.on_slot_wait_abandoned([*kept, _as_admitted(unpaid, waited_ms)], waited_ms)

    def displace(self, now_ms: int) -> None:
        self._give_up(now_ms)
        self._owner.displace(now_ms)

    def _ask(
        self, charges: list[Charge], now_ms: int, then: Callable[[list[Receipt]], None]
    ) -> None:
        def on_decided(receipts: list[Receipt]) -> None:
            self._job, self._answers = None, self._answers + 1
            then(receipts)

        answers = self._answers
        answer = self._store.decide(charges, now_ms, self._scope, on_decided)
        if isinstance(answer, list):
            on_decided(answer)
        elif self._answers == answers:
            self._job = answer

    def _on_others_decided(self, receipts: list[Receipt]) -> None:
        self._receipts = receipts
        for receipt in receipts:
            self._scope = narrowed(self._scope, receipt.charge, receipt.verdict)
        self._try()

    def _try(self) -> None:
        self._is_woken = False
        attempts = [self._attempt_at(charge) for charge in self._slot_charges]
        self._ask(attempts, self._clock.now_ms(), self._on_tried)

    def _attempt_at(self, charge: Charge) -> Charge:
        waited_ms = self._waited_ms()
        if not may_wait_for_slot(charge) or waited_ms >= charge.rule.longest_wait_ms:
            return charge
        has_turn = self._scope != NOTHING and self._has_turn(charge)
        return charge.replace(SlotAttempt(charge.rule, waited_ms, has_turn), charge.cost)

    def _has_turn(self, charge: Charge) -> bool:
        if not (self._is_out_of_turn or self._lines.peers.is_next(self._peers_key, self)):
            return False
        is_let_through = self._is_out_of_turn and self._is_in_line and charge is self._awaited
        return is_let_through or self._lines.lines.is_next(line_key(charge), self)

    def _on_tried(self, receipts: list[Receipt]) -> None:
        full: list[Charge] = []
        not_its_turn: list[Charge] = []
        scope = self._scope
        for charge, receipt in zip(self._slot_charges, receipts, strict=True):
            if lacks_slot(receipt):
                (full if _is_full(receipt) else not_its_turn).append(charge)
            else:
                scope = narrowed(scope, charge, receipt.verdict)
        if scope == NOTHING or not (full or not_its_turn):
            self._finish(receipts)
        else:
            self._wait_for(full + not_its_turn)

    def _wait_for(self, lacking: list[Charge]) -> None:
        self._is_out_of_turn, now_ms = False, self._clock.now_ms()
        if self._awaited is None and not self._enter(now_ms):
            self.displace(now_ms)
            return
        is_behind_peer = not self._lines.peers.is_next(self._peers_key, self)
        if is_behind_peer or self._awaited not in lacking:
            self._leave_line(0)
        if self._awaited is None or self._awaited not in lacking:
            self._awaited = lacking[0]
        if not (is_behind_peer or self._is_in_line):
            self._is_in_line = True
            self._lines.lines.join(line_key(self._awaited), self)
        self._sleep(0 if self._is_woken else self._until_next_try_ms(lacking, now_ms))

    def _enter(self, now_ms: int) -> bool:
        """Its place counts against the zone with the lowest limit, as that key is shared least."""
        narrowest = min(self._may_await, key=lambda charge: charge.rule.most_at_once)
        has_place = self._queue.enter(line_key(narrowest), self, self._max_delayed, now_ms)
        if has_place and len(self._may_await) > 1:
            self._lines.peers.join(self._peers_key, self)
        return has_place

    def _until_next_try_ms(self, lacking: list[Charge], now_ms: int) -> int:
        assert self._awaited is not None
        left_ms = max(0, min(each.rule.longest_wait_ms for each in lacking) - self._waited_ms())
        is_first = self._is_in_line and self._lines.lines.is_next(line_key(self._awaited), self)
        if not (is_first and self._lines.is_polling):
            return left_ms
        if self._first_since_ms is None:
            self._first_since_ms = now_ms
        return min(left_ms, self._lines.poll_interval_ms(now_ms - self._first_since_ms))

    def _sleep(self, delay_ms: int) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self._clock.call_later(delay_ms, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        try:
            self._try()
        except Exception:
            # Nothing else would end its wait, or that of the line behind it.
            if self._awaited is not None:
                charges = self._slot_charges
                self._finish([Receipt(each, b"", UNAVAILABLE, "unavailable") for each in charges])
            raise

    def _finish(self, tried: list[Receipt]) -> None:
        waited_ms, free_slots, scope = self._waited_ms(), 0, self._scope
        by_zone = {receipt.charge.zone.name: receipt for receipt in self._receipts}
        for charge, receipt in zip(self._slot_charges, tried, strict=True):
            final = _without_attempt(receipt)
            if lacks_slot(receipt):
                # It would have waited here, so the refusal is another zone's alone.
                final = _as_admitted(final, 0)
            elif charge is self._awaited and receipt.verdict.admitted:
                final = _as_admitted(final, waited_ms)
                free_slots = 0 if self._is_out_of_turn else receipt.verdict.remaining
            by_zone[charge.zone.name] = final
            scope = narrowed(scope, charge, final.verdict)
        self._stop(free_slots, min(free_slots, *(each.verdict.remaining for each in tried)))
        now_ms = self._clock.now_ms()
        found = [by_zone[charge.zone.name] for charge in self._charges]
        found = [each if each.charge.is_within(scope) else each.refunded(now_ms) for each in found]
        self._owner.on_slots_decided(found, waited_ms)

    def _give_up(self, now_ms: int) -> None:
        if self._job is not None:
            self._job.cancel(now_ms)
            self._job = None
        self._receipts = [receipt.refunded(now_ms) for receipt in self._receipts]
        self._stop(0, 0)

    def _stop(self, free_slots: int, free_in_all_zones: int) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        self._queue.leave(self)
        if self._awaited is not None and len(self._may_await) > 1:
            # Woken first, a peer keeps its turn before younger requests in the zone's line.
            self._lines.peers.leave(self._peers_key, self, free_in_all_zones)
        self._leave_line(free_slots)
        self._awaited = None

    def _leave_line(self, free_slots: int) -> None:
        if self._is_in_line:
            assert self._awaited is not None
            self._lines.lines.leave(line_key(self._awaited), self, free_slots)
        self._is_in_line, self._first_since_ms = False, None

    def _waited_ms(self) -> int:
        return 0 if self._awaited is None else self._clock.now_ms() - self._arrived_ms


def _is_full(receipt: Receipt) -> bool:
    return receipt.verdict.state[0] > receipt.charge.rule.most_at_once


def _without_attempt(receipt: Receipt) -> Receipt:
    charge = receipt.charge
    if isinstance(charge.rule, SlotAttempt):
        return _amended(receipt, charge.replace(charge.rule.counting, charge.cost), receipt.verdict)
    return receipt


def _as_admitted(receipt: Receipt, wait_ms: int) -> Receipt:
    verdict = Verdict(True, wait_ms, receipt.verdict.state, receipt.verdict.remaining, 0)
    return _amended(receipt, receipt.charge, verdict)


def _amended(receipt: Receipt, charge: Charge, verdict: Verdict) -> Receipt:
    rest = receipt.reason, receipt.begins_ban, receipt.charged_in
    return Receipt(charge, receipt.fingerprint, verdict, *rest)
