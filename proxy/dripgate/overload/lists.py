"""Doubly linked lists of rows, in shared memory. A row is in at most one of them."""

from dripgate.overload.columns import Columns, clear


class Lists:
    __slots__ = ("_next", "_previous", "first", "last")

    def __init__(self, columns: Columns, lists: int, rows: int) -> None:
        self.first, self.last = columns.take(lists), columns.take(lists)
        self._next, self._previous = columns.take(rows), columns.take(rows)

    def append(self, owner: int, row: int) -> None:
        self._insert(owner, row, self.last[owner], 0)

    def prepend(self, owner: int, row: int) -> None:
        self._insert(owner, row, 0, self.first[owner])

    def remove(self, owner: int, row: int) -> None:
        self._link(owner, self._previous[row], self._next[row])

    def clear(self) -> None:
        clear(self.first, self.last)

    def _insert(self, owner: int, row: int, before: int, after: int) -> None:
        self._link(owner, before, row)
        self._link(owner, row, after)

    def _link(self, owner: int, before: int, after: int) -> None:
        if before:
            self._next[before] = after
        else:
            self.first[owner] = after
        if after:
            self._previous[after] = before
        else:
            self.last[owner] = before
