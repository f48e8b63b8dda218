"""Times, clients and escapes, in the spellings that logs have."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from dripgate.engine.address import Address, named_client, parse_address
from dripgate.offline.simulate.entry import UnreadableLineError

# The year 2286. A time in milliseconds, taken for seconds, lies beyond it.
LATEST_S = 10**10
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")

_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
ISO_TIME = rf"\d{{4}}[-/]\d\d[-/]\d\d[T ]{_CLOCK}(?:Z| ?[+-]\d\d:?\d\d)?"
LOCAL_TIME = rf"\d\d/\w{{3}}/\d{{4}}:{_CLOCK}(?: [+-]\d{{4}})?"
DATE_AND_TIME = re.compile(f"{ISO_TIME}|{LOCAL_TIME}", re.ASCII)
# The last label has a letter, so a damaged address is not taken for a name.
HOST_NAME = re.compile(r"(?:[\w-]{1,63}+\.){0,16}+(?=[\d_-]*+[a-z])[\w-]{1,64}+", re.ASCII)

BACKSLASH_ESCAPE = re.compile(rb'\\(?:(?:x|u00)([0-9A-Fa-f]{2})|(["\\bfnrtv]))')
HAPROXY_ESCAPE = re.compile(rb"#([0-9A-F]{2})()")
CONTROLS = {b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t", b"v": b"\v"}

Unescape = Callable[[str], str]


class Time(NamedTuple):
    unix_ms: int
    has_fraction: bool
    has_zone: bool


@lru_cache(maxsize=1024)
def parse_time(text: str) -> Time:
    """Parses what `DATE_AND_TIME` matches. A time without a zone is taken for UTC."""
    try:
        if text[2] == "/":
            # As in `10/Oct/2026:13:55:36 -0700`. `strptime` would be slow, and follow the locale.
            month = MONTHS.index(text[3:6].lower()) + 1
            text = f"{text[7:11]}-{month:02}-{text[:2]}T{text[12:]}"
        time = datetime.fromisoformat(f"{text[:10].replace('/', '-')}T{text[11:].replace(' ', '')}")
        time_s = int(time.replace(microsecond=0, tzinfo=time.tzinfo or UTC).timestamp())
    except ValueError:
        raise UnreadableLineError("its time is not a real one") from None
    if not 0 <= time_s < LATEST_S:
        raise UnreadableLineError("its time is not between 1970 and 2286")
    unix_ms = time_s * 1000 + time.microsecond // 1000
    return Time(unix_ms, text[19:20] in (".", ","), time.tzinfo is not None)


def parse_number(value: Any) -> float | None:
    """Reads a time or a duration, also from text, as nginx's formats usually quote values."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if number >= 0 and not isinstance(value, bool) else None


address_or_none = lru_cache(maxsize=1 << 15)(parse_address)


@lru_cache(maxsize=1 << 15)
def host_name_or_none(text: str) -> Address | None:
    name = text.lower().removesuffix(".")
    return named_client(name) if HOST_NAME.fullmatch(name) else None


def without_backslashes(text: str) -> str:
    r"""Decodes nginx's `\x22`, Apache's `\"`, and what nginx's `escape=json` writes."""
    return _unescaped(BACKSLASH_ESCAPE, text) if "\\" in text else text


def without_hashes(text: str) -> str:
    """Decodes HAProxy's `#22`."""
    return _unescaped(HAPROXY_ESCAPE, text) if "#" in text else text


def _unescaped(escapes: re.Pattern[bytes], text: str) -> str:
    """Text that is not ASCII is escaped byte by byte."""

    def byte_of(escape: re.Match[bytes]) -> bytes:
        digits, letter = escape.groups()
        return bytes([int(digits, 16)]) if digits else CONTROLS.get(letter, letter)

    try:
        data = text.encode(errors="surrogateescape")
    except UnicodeError:
        raise UnreadableLineError("it is not valid Unicode") from None
    return escapes.sub(byte_of, data).decode(errors="surrogateescape")
