"""A ticket from its decision to its end."""

import pytest

from dripgate.engine.limiter import Limiter
from dripgate.engine.readers import Readers
from dripgate.stores.store import Store
from tests.support.clock import START_MS
from tests.support.limiter import make_request

SLOT_AND_QUEUE = """
max_delayed: 1
limits: [slots, queue]
zones:
  slots: {key: k, algorithm: concurrency, limit: 3, size: 32k}
  queue: {key: k, rate: 1r/s, burst: 9, size: 32k}
"""


class DeferringStore(Store):
    """Decides as a local store does, and answers only when told to."""

    def __init__(self, local):
        self._local, self.answer, self.is_cancelled = local, None, False

    def decide(self, charges, now_ms, scope, on_decided):
        receipts = self._local.decide(charges, now_ms, scope, on_decided)
        self.answer = lambda: on_decided(receipts)
        return self

    def cancel(self, now_ms):
        self.is_cancelled = True


def remaining(ticket):
    return [receipt.verdict.remaining for receipt in ticket.receipts]


def test_settling_frees_held_slots_and_keeps_other_charges(limiter):
    both = limiter(SLOT_AND_QUEUE)
    first = both.decide(0)
    assert remaining(first) == [2, 9]
    first.settle(START_MS)
    assert remaining(both.decide(0)) == [2, 8]


def test_a_ticket_cannot_be_settled_twice(limiter):
    ticket = limiter(SLOT_AND_QUEUE).decide(0)
    ticket.settle(START_MS)
    with pytest.raises(AssertionError):
        ticket.settle(START_MS)


@pytest.mark.parametrize("ending", ["end_wait", "settle", "both"])
def test_a_place_in_the_delay_queue_is_given_back_once(limiter, ending):
    both = limiter(SLOT_AND_QUEUE)
    both.decide(0).settle(START_MS)
    waiting, refused = both.decide(0), both.decide(0)
    assert (refused.refusal, refused.status, refused.outcome) == ("delay_queue_full", 503, None)
    refused.settle(START_MS)
    if ending != "settle":
        waiting.end_wait()
    if ending != "end_wait":
        waiting.settle(START_MS)
    assert [both.decide(0).refusal for _ in range(2)] == [None, "delay_queue_full"]


def test_a_deferred_decision_calls_back(limiter):
    local, calls = limiter(SLOT_AND_QUEUE), []
    store = DeferringStore(local.store)
    ticket = Limiter(local.policy, store).check(make_request(), START_MS)
    assert ticket.is_pending
    ticket.on_decided = lambda: calls.append((ticket.is_pending, ticket.outcome))
    store.answer()
    assert calls == [(False, "PASSED")]


def test_a_request_that_ends_before_its_decision_cancels_it(limiter):
    local = limiter(SLOT_AND_QUEUE)
    store = DeferringStore(local.store)
    Limiter(local.policy, store).check(make_request(), START_MS).settle(START_MS)
    assert store.is_cancelled


def test_an_unknown_variable_is_an_error_and_not_a_cookie():
    with pytest.raises(LookupError, match=r"\$session"):
        Readers({}).variable("session")


def test_a_request_that_loses_its_place_is_refused_and_refunded_in_every_zone(limiter):
    limited = limiter("""
        max_delayed: 2
        zones:
          slow: {key: $uri, rate: 1r/s, burst: 9}
          slots: {algorithm: concurrency, key: $uri, limit: 3}
        limits: [slow, slots]
    """)
    _, first, second = (limited.decide(0, target="/hog") for _ in range(3))
    told = []
    second.on_decided = lambda: told.append(second.refusal)
    assert [limited.decide(0, target="/other").outcome for _ in range(2)] == ["PASSED", "DELAYED"]
    assert (told, second.status, first.refusal) == (["delay_queue_full"], 503, None)
    assert limited.decide(0, target="/other").refusal == "delay_queue_full"

    second.settle(0)
    first.end_wait()
    assert limited.decide(0, target="/hog").wait_ms == 2000
    assert limited.decide(0, target="/hog").refusal == "limit"
