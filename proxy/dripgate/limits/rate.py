"""A rate as an exact fraction."""

from dataclasses import dataclass
from math import gcd


@dataclass(frozen=True, slots=True)
class Rate:
    """`count` per `period_ms`, in lowest terms: `0.016r/s` is 1 per 62,500 ms."""

    count: int
    period_ms: int

    def divided_by(self, divisor: int) -> "Rate":
        common = gcd(self.count, divisor)
        return Rate(self.count // common, self.period_ms * divisor // common)
