"""Durations, sizes and rates as text: as the configuration writes them, and as sentences do."""

from fractions import Fraction

from dripgate.limits.arithmetic import ceil_div
from dripgate.limits.rate import Rate

UNIT_MS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
UNIT_BYTES = {"g": 1 << 30, "m": 1 << 20, "k": 1 << 10, "": 1}
RATE_UNITS = "smhd"


def format_duration(duration_ms: int) -> str:
    """In the largest unit that is exact, such as `5m`, `62.5s` or `20ms`."""
    if duration_ms > 1000 and duration_ms % 1000:
        return f"{duration_ms // 1000}.{duration_ms % 1000:03}".rstrip("0") + "s"
    return _in_largest_unit(duration_ms, UNIT_MS) if duration_ms else "0s"


def format_size(size_bytes: int) -> str:
    return _in_largest_unit(size_bytes, UNIT_BYTES) if size_bytes else "0"


def format_rate(rate: Rate) -> str:
    """In the shortest period that gives a whole count, or else an exact decimal."""
    per_ms = Fraction(rate.count, rate.period_ms)
    for decimals in (0, 6):
        for unit in RATE_UNITS:
            scaled = per_ms * UNIT_MS[unit] * 10**decimals
            if scaled.denominator == 1:
                whole, fraction = divmod(scaled.numerator, 10**decimals)
                return f"{whole}.{fraction:06}".rstrip("0").rstrip(".") + f"r/{unit}"
    return f"{float(per_ms * 1000):g}r/s"


def _in_largest_unit(amount: int, units: dict[str, int]) -> str:
    return next(f"{amount // size}{unit}" for unit, size in units.items() if amount % size == 0)


def describe_duration(duration_ms: int) -> str:
    """For a sentence: `5 min`, `62.5 s`."""
    written = format_duration(duration_ms)
    number = written.rstrip("dhms")
    unit = written.removeprefix(number)
    return f"{number} {'min' if unit == 'm' else unit}"


def describe_interval(rate: Rate) -> str:
    """The time between two requests at this rate."""
    if rate.count == 1:
        return describe_duration(rate.period_ms)
    if rate.period_ms < 1000 * rate.count:
        return f"{rate.period_ms / rate.count:.4g} ms"
    return describe_duration(ceil_div(rate.period_ms, rate.count))


def describe_pace(rate: Rate) -> str:
    return f"one every {describe_interval(rate)} ({format_rate(rate)})"


def describe_requests(count: int) -> str:
    return f"{count} request{'' if count == 1 else 's'}"
