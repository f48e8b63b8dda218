"""Percentiles, peaks and a time series, each in memory that does not grow with its input.

For speed, callers count straight into a `by_second`, and call `flush` now and then.
"""

from collections import Counter, defaultdict
from itertools import accumulate

from dripgate.limits.arithmetic import ceil_div

MAX_STEPS = 240
# Each is a multiple of the one before. Beyond the last they double.
STEPS_S = (1, 5, 10, 30, 60, 300, 600, 1800, 3600, 3 * 3600, 6 * 3600, 86_400)


class Percentiles:
    """Whole numbers, rounded up to three significant digits."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self.highest = 0

    def add(self, value: int) -> None:
        self.highest = max(self.highest, value)
        unit = 10 ** max(0, len(str(value)) - 3)
        self._counts[ceil_div(value, unit) * unit] += 1

    def percentile(self, percent: int) -> int:
        rank = ceil_div(self._counts.total() * percent, 100)
        values = sorted(self._counts)
        ranks = accumulate(self._counts[value] for value in values)
        found = (value for value, last in zip(values, ranks, strict=True) if last >= rank)
        return min(next(found, 0), self.highest)


class Peaks:
    """The highest count in any one second, before and after some are moved or dropped."""

    def __init__(self) -> None:
        self.by_second: defaultdict[int, int] = defaultdict(int)
        self._changes: defaultdict[int, int] = defaultdict(int)
        self.before = self.after = 0

    def move(self, from_s: int, to_s: int | None) -> None:
        self._changes[from_s] -= 1
        if to_s is not None:
            self._changes[to_s] += 1

    def flush(self, until_s: float) -> None:
        """Updates the peaks from the finished seconds before `until_s`, and drops those."""
        for second in {*self.by_second, *self._changes}:
            if second < until_s:
                count = self.by_second.pop(second, 0)
                self.before = max(self.before, count)
                self.after = max(self.after, count + self._changes.pop(second, 0))


class Series:
    """Counts by name over time, in steps that widen so that about `MAX_STEPS` cover it all."""

    def __init__(self) -> None:
        self.by_second: defaultdict[str, defaultdict[int, int]] = defaultdict(
            lambda: defaultdict(int)
        )
        self.step_s = 1
        self._by_step: defaultdict[str, Counter[int]] = defaultdict(Counter)

    def flush(self, span_s: int) -> None:
        while span_s >= self.step_s * MAX_STEPS:
            self.step_s = next((step for step in STEPS_S if step > self.step_s), 2 * self.step_s)
        for name, fresh in self.by_second.items():
            steps: Counter[int] = Counter()
            for second, count in (*self._by_step[name].items(), *fresh.items()):
                steps[second - second % self.step_s] += count
            self._by_step[name] = steps
            fresh.clear()

    def total(self, *names: str) -> int:
        return sum(self._by_step[name].total() for name in names)

    def counts(self, starts_s: range, *names: str) -> list[int]:
        return [sum(self._by_step[name][start_s] for name in names) for start_s in starts_s]
