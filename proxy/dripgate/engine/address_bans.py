"""Bans of addresses and ranges, which hold on every route: made by hand, or by a zone.

Each is a record whose name is the range. Its value is an operator's note or, in hex, the
fingerprint that the address has in the zone that banned it.
"""

from dripgate.engine.address import Address, parse_address
from dripgate.stores.records.record import Record, RecordId
from dripgate.stores.records.table import RecordTable

# The groups of records. Their names are part of the stored format.
BY_HAND = "ban"
BY_ZONE = "ban/"


class RangeIndex:
    """One group's bans. It finds an address with one look-up for each prefix length in use."""

    __slots__ = ("_ipv4", "_ipv6")

    def __init__(self) -> None:
        # By the number of host bits, then by the address without those.
        self._ipv4: dict[int, dict[int, Record]] = {}
        self._ipv6: dict[int, dict[int, Record]] = {}

    def is_empty(self) -> bool:
        return not self._ipv4 and not self._ipv6

    def change(self, first: Address, prefix: int, ban: Record | None) -> None:
        tables, host_bits = self._ipv4 if first.bits == 32 else self._ipv6, first.bits - prefix
        table = tables.setdefault(host_bits, {})
        if ban is None:
            table.pop(first.number >> host_bits, None)
        else:
            table[first.number >> host_bits] = ban
        if not table:
            del tables[host_bits]

    def longest(self, address: Address, after_ms: int) -> Record | None:
        """Of the bans that hold the address after that time, the one that ends last."""
        found, number = None, address.number
        tables = self._ipv4 if address.bits == 32 else self._ipv6
        for host_bits, table in tables.items():
            ban = table.get(number >> host_bits)
            if ban is not None and ban.until_ms > after_ms:
                found, after_ms = ban, ban.until_ms
        return found


class AddressBans:
    """An index of a table's bans, which follows each change. It outlives reloads."""

    __slots__ = ("groups",)

    def __init__(self, table: RecordTable) -> None:
        """The table must still be empty."""
        # Only those that have a ban.
        self.groups: dict[str, RangeIndex] = {}
        table.listeners.append(self._on_change)

    def _on_change(self, record_id: RecordId, ban: Record | None) -> None:
        group, name = record_id
        is_ban = group == BY_HAND or group.startswith(BY_ZONE)
        if not is_ban or not (found := parse_range(name)):
            return
        index = self.groups.get(group) or RangeIndex()
        index.change(found[0], found[1], ban)
        if index.is_empty():
            self.groups.pop(group, None)
        else:
            self.groups[group] = index


def parse_range(name: str) -> tuple[Address, int] | None:
    """A range's first address and its prefix length, from what `Address.grouped` returns."""
    text, slash, prefix = name.partition("/")
    if not (first := parse_address(text)):
        return None
    if not slash:
        return first, first.bits
    return (first, int(prefix)) if prefix.isdecimal() and int(prefix) <= first.bits else None
