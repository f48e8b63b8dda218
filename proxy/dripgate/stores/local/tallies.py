"""A bucket zone's table of refund tallies. The caller holds the zone's lock."""

from dripgate.limits import refund_tally
from dripgate.limits.rule import State
from dripgate.stores.local.table import HashTable


def note_reservation(table: HashTable, fingerprint: bytes, drains_ms: int, now_ms: int) -> State:
    """Returns the tally that the reservation meets, and keeps it until the bucket has drained."""
    slot = table.find(fingerprint)
    state = table.state_in(slot)
    if slot < 0:
        slot = table.make_room(fingerprint, refund_tally.TALLY_RANKING, now_ms)
    tally = refund_tally.started(state[:2], now_ms)
    table.write(slot, fingerprint, (*tally, max(state[2], now_ms + drains_ms)))
    return tally


def note_refund(table: HashTable, fingerprint: bytes, cost: int, met: State) -> int:
    """Returns how much else has been refunded since the reservation that met this tally."""
    slot = table.find(fingerprint)
    state = table.state_in(slot)
    if slot >= 0:
        table.write(slot, fingerprint, (*refund_tally.with_refund(state[:2], cost), state[2]))
    return refund_tally.refunded_since(met, state[:2])
