"""Who holds how much of a shared resource, so that whoever holds the most can give way."""

from collections.abc import Hashable, Iterator
from typing import Any

# Not a type variable, since a compiled class cannot be generic.
Unit = Any


class Holdings:
    """The units in use, such as connections, by holder. No operation visits all of them."""

    __slots__ = ("_holder_of", "_holders_by_count", "_units_of", "most")

    def __init__(self) -> None:
        self._holder_of: dict[Unit, Hashable] = {}
        # The inner dicts are sets that keep their order.
        self._units_of: dict[Hashable, dict[Unit, None]] = {}
        self._holders_by_count: dict[int, dict[Hashable, None]] = {}
        # How many units the largest holder has.
        self.most = 0

    def __len__(self) -> int:
        return len(self._holder_of)

    def count(self, holder: Hashable) -> int:
        return len(self._units_of.get(holder, ()))

    def units(self) -> list[Unit]:
        """All of them, the oldest first."""
        return list(self._holder_of)

    def holder_of(self, unit: Unit) -> Hashable:
        return self._holder_of[unit]

    def add(self, holder: Hashable, unit: Unit) -> None:
        self._holder_of[unit] = holder
        if (units := self._units_of.get(holder)) is None:
            units = self._units_of[holder] = {}
        units[unit] = None
        self._recount(holder, len(units) - 1, len(units))

    def discard(self, unit: Unit) -> None:
        if unit not in self._holder_of:
            return
        holder = self._holder_of.pop(unit)
        units = self._units_of[holder]
        del units[unit]
        if not units:
            del self._units_of[holder]
        self._recount(holder, len(units) + 1, len(units))

    def of_largest(self) -> Iterator[Unit]:
        """The units of those who hold the most, each holder's oldest first."""
        for holder in self._holders_by_count.get(self.most, ()):
            yield from self._units_of[holder]

    def to_displace_for(self, newcomer: Hashable) -> Unit:
        """The largest holder's newest unit, or None if that would leave it below the newcomer."""
        if self.most <= self.count(newcomer) + 1:
            return None
        largest = next(iter(self._holders_by_count[self.most]))
        return next(reversed(self._units_of[largest]))

    def _recount(self, holder: Hashable, before: int, after: int) -> None:
        by_count = self._holders_by_count
        if before:
            holders = by_count[before]
            del holders[holder]
            if not holders:
                del by_count[before]
        if after:
            by_count.setdefault(after, {})[holder] = None
        if after > self.most or self.most not in by_count:
            self.most = after
