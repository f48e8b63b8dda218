"""A zone that reports usage. It books each charge in the key's ledger, under the zone's lock."""

from dripgate.limits.ledger import (
    EMPTY_LEDGER,
    LEDGER_LENGTH,
    grant_of,
    is_kept,
    with_admission,
    with_settlement,
)
from dripgate.limits.rule import Period
from dripgate.stores.local.ledgers import KEPT_LEDGERS, holds_usage, name_words
from dripgate.stores.local.specs import TableSpec
from dripgate.stores.local.table import HashTable
from dripgate.stores.local.zone import LocalZone, Lookup
from dripgate.stores.store import NO_ROOM, Charge, Receipt, shown_key, split_key
from dripgate.stores.usage import stored_name


class ReportingZone(LocalZone):
    __slots__ = ("ledgers",)

    def __init__(self, specs: dict[str, TableSpec], is_shared: bool) -> None:
        super().__init__(specs, is_shared)
        # By entry of the zone's list of keys.
        self.ledgers = [table for role, table in self._tables.items() if holds_usage(role)]

    def judge(self, charge: Charge, now_ms: int) -> Lookup:
        lookup = LocalZone.judge(self, charge, now_ms)
        if (
            lookup.verdict.admitted
            and _slot_for(self._table_of(charge), lookup.fingerprint, now_ms) < 0
        ):
            lookup.verdict, lookup.reason = NO_ROOM, "unavailable"
        return lookup

    def commit(self, charge: Charge, lookup: Lookup, now_ms: int) -> None:
        period = charge.rule.period_of(lookup.verdict.state, now_ms)
        self._book(charge, lookup.fingerprint, period, charge.cost, now_ms)
        LocalZone.commit(self, charge, lookup, now_ms)

    def adjust(self, receipt: Receipt, amount: int, now_ms: int) -> None:
        if not self._settle(receipt, amount, now_ms) and amount > 0:
            rule, state = receipt.charge.rule, self.keys.read(receipt.fingerprint)
            period = rule.period_of(rule.surcharge(state, now_ms, 0), now_ms)
            self._book(receipt.charge, receipt.fingerprint, period, amount, now_ms)
        LocalZone.adjust(self, receipt, amount, now_ms)

    def reset(self, fingerprint: bytes) -> None:
        """The key gets its quota back, and has still used what it has."""
        self.keys.clear(fingerprint)
        if self.bans:
            self.bans.clear(fingerprint)

    def _table_of(self, charge: Charge) -> HashTable:
        return self.ledgers[split_key(charge.key)[0]]

    def _settle(self, receipt: Receipt, amount: int, now_ms: int) -> bool:
        """False if the period that admitted the request has no account here."""
        table = self._table_of(receipt.charge)
        slot = table.find(receipt.fingerprint)
        if slot < 0 or not receipt.verdict.state:
            return False
        end_ms = receipt.charge.rule.period_of(receipt.verdict.state, now_ms)[1]
        settled = with_settlement(table.head_in(slot, LEDGER_LENGTH), end_ms, now_ms, amount)
        if settled is not None:
            table.write_head(slot, settled)
        return settled is not None

    def _book(
        self, charge: Charge, fingerprint: bytes, period: Period, cost: int, now_ms: int
    ) -> None:
        """Call it before the key's own state is charged."""
        table = self._table_of(charge)
        grant, slot = grant_of(charge.rule, charge.plan_mark), table.find(fingerprint)
        if slot >= 0 and is_kept(ledger := table.head_in(slot, LEDGER_LENGTH), now_ms):
            table.write_head(slot, with_admission(ledger, period, now_ms, cost, grant))
        elif (slot := _slot_for(table, fingerprint, now_ms)) >= 0:
            # What it had used before the zone began to report.
            cost += charge.rule.owed(self.keys.read(fingerprint), now_ms)
            ledger = with_admission(EMPTY_LEDGER, period, now_ms, cost, grant)
            name = stored_name(shown_key(charge.zone, charge.key))
            table.write(slot, fingerprint, ledger + name_words(name))


def _slot_for(table: HashTable, fingerprint: bytes, now_ms: int) -> int:
    """The key's own or a free one. If there is neither, that is counted."""
    slot = table.find(fingerprint)
    if slot < 0 and (slot := table.find_room(fingerprint, KEPT_LEDGERS, now_ms)) < 0:
        table.count_loss(False)
    return slot
