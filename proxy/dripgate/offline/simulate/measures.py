"""Percentiles, peaks and a time series, each in memory that does not grow with its input.

Times must come in order.
"""

from collections import Counter
from itertools import accumulate

from dripgate.limits.arithmetic import ceil_div

MAX_STEPS = 240
# Each is a multiple of the one before. Beyond the last they double.
STEPS_S = (1, 5, 10, 30, 60, 300, 600, 1800, 3600, 3 * 3600, 6 * 3600, 86_400)


def step_for(span_s: int) -> int:
    """Returns the shortest step of which about `MAX_STEPS` cover the span."""
    step_s = 1
    while span_s >= step_s * MAX_STEPS:
        step_s = STEPS_S[STEPS_S.index(step_s) + 1] if step_s < STEPS_S[-1] else 2 * step_s
    return step_s


class Percentiles:
    """Whole numbers, rounded up to three significant digits."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self.highest = 0

    def add(self, value: int) -> None:
        self.highest = max(self.highest, value)
        unit = 1
        while value >= 1000 * unit:
            unit *= 10
        self._counts[ceil_div(value, unit) * unit] += 1

    def percentile(self, percent: int) -> int:
        rank = ceil_div(self._counts.total() * percent, 100)
        values = sorted(self._counts)
        ranks = accumulate(self._counts[value] for value in values)
        found = (value for value, last in zip(values, ranks, strict=True) if last >= rank)
        return min(next(found, 0), self.highest)


class Peaks:
    """The most requests in any one second: as they arrive, and as they are sent on."""

    __slots__ = ("_arrived", "_now_s", "_sent", "_sent_later", "after", "before")

    def __init__(self) -> None:
        self.before = self.after = 0
        self._now_s = self._arrived = self._sent = 0
        self._sent_later: dict[int, int] = {}

    def add(self, now_s: int, is_sent: bool, sent_s: int) -> None:
        if now_s != self._now_s:
            self._end_second()
            self._now_s = now_s
        self._arrived += 1
        if is_sent and sent_s == now_s:
            self._sent += 1
        elif is_sent:
            self._sent_later[sent_s] = self._sent_later.get(sent_s, 0) + 1

    def _end_second(self) -> None:
        if self._sent_later:
            self._sent += self._sent_later.pop(self._now_s, 0)
        self.before = max(self.before, self._arrived)
        self.after = max(self.after, self._sent)
        self._arrived = self._sent = 0

    def flush(self, until_s: float) -> None:
        """Updates the peaks from the seconds before `until_s`. Call it now and then."""
        if self._now_s < until_s:
            self._end_second()
        for second in [second for second in self._sent_later if second < until_s]:
            self.after = max(self.after, self._sent_later.pop(second))


class Series:
    """Columns of counts over time, in steps that widen so that about `MAX_STEPS` cover it all."""

    __slots__ = ("_columns", "_end_s", "_first_s", "_row", "_rows", "_step_s")

    def __init__(self, first_s: int, columns: int) -> None:
        self._first_s = self._end_s = first_s
        self._columns = columns
        self._step_s = 1
        # By the start of each step. `_row` is the latest, and lasts until `_end_s`.
        self._rows: dict[int, list[int]] = {}
        self._row: list[int] = []

    def add(self, now_s: int, column: int) -> None:
        if now_s >= self._end_s:
            self._widen_to(now_s)
            start_s = now_s - now_s % self._step_s
            self._row = self._rows.setdefault(start_s, [0] * self._columns)
            self._end_s = start_s + self._step_s
        self._row[column] += 1

    def _widen_to(self, last_s: int) -> None:
        if (step_s := step_for(last_s - self._first_s)) == self._step_s:
            return
        narrow, self._rows, self._step_s = self._rows, {}, step_s
        for start_s, counts in narrow.items():
            row = self._rows.setdefault(start_s - start_s % step_s, [0] * self._columns)
            for column, count in enumerate(counts):
                row[column] += count

    def finish(self, last_s: int) -> tuple[range, list[list[int]]]:
        """Returns the start of each step up to `last_s`, and each column's counts in them."""
        self._widen_to(last_s)
        starts_s = range(self._first_s - self._first_s % self._step_s, last_s + 1, self._step_s)
        rows = [self._rows.get(start_s) or [0] * self._columns for start_s in starts_s]
        return starts_s, [list(column) for column in zip(*rows, strict=True)]
