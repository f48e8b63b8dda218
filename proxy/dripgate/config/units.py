"""Numbers, switches, durations, sizes and rates: read from text, exactly.

Case and the spaces around a unit do not matter. Nothing passes through a float.
"""

import re
from contextlib import suppress
from fractions import Fraction

from dripgate.config.problems import BadValueError, did_you_mean
from dripgate.limits.rate import Rate
from dripgate.limits.units import RATE_UNITS, UNIT_BYTES, UNIT_MS, format_duration, format_size

_MAX_DURATION_MS = 3650 * UNIT_MS["d"]
_MAX_RATE_COUNT = 1_000_000_000
_DAYS_PER_MONTH = 30

_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# `10Mb/s` is how megabits are written.
_BITS = re.compile(r"[KMG]b")
_NUMBER = r"([0-9]{1,15}(?:\.[0-9]{1,6})?|\.[0-9]{1,6})"


def parse_switch(text: str) -> bool:
    try:
        return _SWITCHES[text.strip().lower()]
    except KeyError:
        raise BadValueError("is not true or false (yes, no, on and off also do)") from None


def parse_integer(text: str, least: int, most: int) -> int:
    if re.fullmatch(r"[0-9]{1,15}", text.strip()) and least <= int(text) <= most:
        return int(text)
    raise BadValueError(f"is not a whole number from {least} to {most}")


def parse_duration(text: str) -> int:
    """Returns milliseconds, above zero."""
    match = re.fullmatch(rf"{_NUMBER}\s*(ms|[smhd]|)", text.strip().lower())
    if not match:
        reason = "is not a duration; write 50ms, 10s, 5m, 1h, 1d or a number of seconds"
        raise BadValueError(reason, did_you_mean(_suggested_duration(text)))
    duration_ms = Fraction(match[1]) * UNIT_MS[match[2] or "s"]
    if duration_ms.denominator != 1 or not 0 < duration_ms <= _MAX_DURATION_MS:
        longest = format_duration(_MAX_DURATION_MS)
        raise BadValueError(f"is not a whole number of milliseconds from 1ms to {longest}")
    return int(duration_ms)


def parse_wait(text: str) -> int:
    """Like `parse_duration`, but accepts zero."""
    return 0 if re.fullmatch(r"0+\s*(ms|[smhd])?", text.strip().lower()) else parse_duration(text)


def parse_size(text: str, least: int = 0, most: int = 1 << 50) -> int:
    """Returns bytes. As in nginx, the units are powers of 1,024."""
    match = re.fullmatch(rf"{_NUMBER}\s*(?:([kmg])(?:i?b)?|b?)", text.strip().lower())
    if not match or ("." in match[1] and not match[2]):
        raise BadValueError("is not a size; write 64k, 10m, 1g or a number of bytes")
    size_bytes = round(Fraction(match[1]) * UNIT_BYTES[match[2] or ""])
    if not least <= size_bytes <= most:
        raise BadValueError(f"is not a size from {format_size(least)} to {format_size(most)}")
    return size_bytes


def parse_rate(text: str) -> Rate:
    text = text.strip().lower()
    match = re.fullmatch(rf"{_NUMBER}\s*r\s*/\s*([{RATE_UNITS}])", text)
    if not match:
        reason = "is not a rate; write 10r/s, 0.5r/s, 30r/m, 2r/h or 1000r/d"
        raise BadValueError(reason, did_you_mean(_suggested_rate(text)))
    count = Fraction(match[1])
    if not 0 < count <= _MAX_RATE_COUNT:
        raise BadValueError(f"is not a rate above 0 and up to {_MAX_RATE_COUNT} requests")
    per_ms = count / UNIT_MS[match[2]]
    return Rate(per_ms.numerator, per_ms.denominator)


def parse_byte_rate(text: str) -> int:
    """Returns bytes a second."""
    size, slash, period = text.lower().partition("/")
    if slash and period.strip() == "s" and not _BITS.search(text):
        with suppress(BadValueError):
            return parse_size(size, 1, 1 << 40)
    raise BadValueError("is not a rate in bytes (not bits) a second; write 512k/s or 10m/s")


def calendar_unit_like(text: str) -> str | None:
    """Returns the calendar window that text such as `1mo` or `weekly` stands for."""
    spellings = {
        "day": "days?|daily",
        "week": "w|wk|weeks?|weekly",
        "month": "mon?|months?|monthly",
    }
    for unit, words in spellings.items():
        if re.fullmatch(f"(1 ?)?({words})", text.strip().lower()):
            return unit
    return None


def _suggested_rate(text: str) -> str | None:
    unit = "(s|sec|second|m|min|minute|h|hr|hour|d|day)"
    match = re.fullmatch(rf"{_NUMBER} ?(?:r|req|requests?)? ?(?:/|per|p) ?{unit}", text)
    return f"{match[1]}r/{match[2][0]}" if match else None


def _suggested_duration(text: str) -> str | None:
    match = re.fullmatch(r"([0-9]{1,3}) ?(?:mo|mon|months?)", text.strip().lower())
    return f"{int(match[1]) * _DAYS_PER_MONTH}d" if match else None
