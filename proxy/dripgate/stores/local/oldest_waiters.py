"""Notes a key's oldest waiter in a concurrency zone's table of holders.

The entry holds no slots, so it takes no room from those that do, and may be lost to one.
"""

from dripgate.limits.rule import Verdict
from dripgate.limits.slot_attempt import OldestWaiter, SlotAttempt, without_slot
from dripgate.stores.local.eviction import HELD_SLOTS
from dripgate.stores.local.table import HashTable
from dripgate.stores.store import Charge

# An entry has two words for four numbers. Linux's process ids have at most 22 bits.
PID_RANGE = 1 << 22
COST_RANGE = 1 << 20


def in_turn(holders: HashTable, charge: Charge, verdict: Verdict, pid: int, now_ms: int) -> Verdict:
    """Notes the try, and returns its verdict, given the waiters of other workers."""
    attempt = charge.rule
    assert isinstance(attempt, SlotAttempt)
    if not attempt.has_turn:
        return verdict
    fingerprint = holders.fingerprint(f"oldest {charge.key}")
    slot = holders.find(fingerprint)
    _, first, second = holders.state_in(slot)
    (waited_ms, worker), (seen_ms, cost) = divmod(first, PID_RANGE), divmod(second, COST_RANGE)
    if kept := attempt.slots_kept_for(OldestWaiter(worker, cost, waited_ms, seen_ms), pid, now_ms):
        return verdict if kept <= verdict.remaining else without_slot(verdict)
    if not verdict.admitted:
        if slot < 0:
            slot = holders.find_room(fingerprint, HELD_SLOTS, now_ms)
        if slot >= 0:
            first = attempt.waited_ms * PID_RANGE + pid
            second = now_ms * COST_RANGE + min(charge.cost, COST_RANGE - 1)
            holders.write(slot, fingerprint, (0, first, second))
    elif worker == pid:
        holders.write(slot, fingerprint, holders.never_seen)
    return verdict
