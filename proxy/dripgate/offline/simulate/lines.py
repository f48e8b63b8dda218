"""One line of an access log to an entry: common, combined, or dripgate's JSON Lines.

The format is detected for each line. A line whose request is malformed is still a readable line: it
records a client that would have got 400.
"""

import json
import re
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any

from dripgate.engine.address import Address, TrustedProxies, parse_address
from dripgate.engine.ticket import DELAYED, REJECTED_DRY_RUN
from dripgate.offline.simulate.answers import Answer, AnswerReader, whole_number
from dripgate.offline.simulate.claims import logged_claims
from dripgate.tokens.claims import NO_CLAIMS

Headers = Sequence[tuple[str, str]]

_QUOTED = r'[^"\\]*+(?:\\.[^"\\]*+)*+'
_TARGET = r'[^ "\\]++(?:\\.[^ "\\]*+)*+'
COMMON = re.compile(
    r"\s*+(\S++) (\S++) .*?\[(\d\d/\w{3}/\d{4}:\d\d:\d\d:\d\d [+-]\d{4})\] "
    rf'"(?:([A-Z_-]++) ({_TARGET})(?: HTTP/\d(?:\.\d)?)?|{_QUOTED})" \d{{3}} [\d-]',
    re.ASCII,
)
# nginx's packages add the third in their `main` format.
TRAILING_HEADERS = ("Referer", "User-Agent", "X-Forwarded-For")
TRAILER = re.compile(rf'\d* "({_QUOTED})" "({_QUOTED})"(?: "({_QUOTED})")?')
ESCAPE = re.compile(rb'\\(?:x([0-9A-Fa-f]{2})|(["\\bnrtv]))')
ESCAPED_CONTROLS = {b"b": b"\b", b"n": b"\n", b"r": b"\r", b"t": b"\t", b"v": b"\v"}
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")

# The year 2286. A time in milliseconds, taken for seconds, lies beyond it.
LATEST_S = 10**10
# What dripgate answers before it asks any limit, for reasons that its log does not keep.
EARLY_ERROR_STATUSES = (400, 413, 415, 501, 505)
# The outcomes whose `delay_ms` was real. A zone may delay a request that a dry run would refuse.
DELAYING_OUTCOMES = (DELAYED, REJECTED_DRY_RUN)

# What `logged_fields` may hold, besides the names of variables.
DURATION, EVERY_HEADER, OWN_FORMAT = "duration", "every header", "written by dripgate"
BANNED_BY_HAND = "banned by hand"
# The name of the deny rule that refused a line's request, as a header that no client can send.
DENIED_BY = "denied by"


class UnreadableLineError(Exception):
    """The text says why, and quotes nothing from the line."""


class Entry:
    __slots__ = (
        "address",
        "answer",
        "authority",
        "claims",
        "headers",
        "is_whole_second",
        "method",
        "service_ms",
        "target",
        "time_ms",
    )

    def __init__(
        self,
        time_ms: int,
        is_whole_second: bool,
        address: Address,
        method: str,
        authority: str,
        target: str,
        headers: Headers = (),
        service_ms: int = 0,
    ) -> None:
        self.time_ms = time_ms
        self.is_whole_second = is_whole_second
        self.address = address
        self.method = method
        # As the client wrote it, and empty if the log does not say.
        self.authority = authority
        # Empty if the request was malformed.
        self.target = target
        self.headers = headers
        # How long the request took, less any delay that a limit gave it then.
        self.service_ms = service_ms
        # Only read if some zone's cost is not a constant.
        self.answer: Answer | None = None
        self.claims = NO_CLAIMS


class LineParser:
    def __init__(
        self,
        proxies: TrustedProxies | None,
        wanted_headers: Set[str],
        answers: AnswerReader | None = None,
        keeps_denials: bool = False,
        claim_fields: Mapping[str, str] | None = None,
    ) -> None:
        """`proxies` finds the client in a combined line. dripgate's own lines already name it."""
        self._proxies = proxies
        self._answers = answers
        self._claim_fields = claim_fields
        self._keeps_denials = keeps_denials
        self._keeps_headers = bool(wanted_headers)
        self._reads_trailer = self._keeps_headers or proxies is not None
        # The wanted headers, in lower case, that no JSON line has had a value for.
        self.unseen_headers = set(wanted_headers)
        self._has_fractions = False
        # What any line so far has had, besides a time, an address and a target.
        self.logged_fields: set[str] = answers.logged_fields if answers else set()

    def parse(self, line: str) -> Entry:
        if line[:1] == "{" or not (found := COMMON.match(line)):
            return self._parse_json(line)
        client, second_word, stamp, method, target = found.groups("")
        authority = ""
        if second_word != "-" and _address_or_none(second_word):
            # Apache's `vhost_combined`, unless X-Forwarded-For stands beside the peer.
            if _is_address_without_port(client):
                raise UnreadableLineError("it starts with two addresses; keep only the client's")
            authority, client = client, second_word
            self.logged_fields.add("host")
        if not (address := _address_or_none(client)):
            raise UnreadableLineError("its client is not an IP address")
        if "\\" in target:
            target = _unescaped(target)
        entry = Entry(_time_ms(stamp), True, address, method, authority, target)
        self.logged_fields.add("request_method")
        if self._reads_trailer and (trailer := TRAILER.match(line, found.end())):
            self._add_headers(entry, trailer.groups())
        if self._answers is not None:
            # The match ends with the status, a space and one character of the size.
            entry.answer = self._answers.of_status(int(line[found.end() - 5 : found.end() - 2]))
        return entry

    def _add_headers(self, entry: Entry, values: Sequence[str | None]) -> None:
        if self._proxies and values[2] and self._proxies.has(entry.address):
            entry.address = self._proxies.client_behind(entry.address, [values[2]])
        if self._keeps_headers:
            entry.headers = headers = []
            for name, value in zip(TRAILING_HEADERS, values, strict=True):
                if value is not None:
                    self.logged_fields.add(_header_variable(name))
                    if value != "-":
                        headers.append((name, _unescaped(value) if "\\" in value else value))

    def _parse_json(self, line: str) -> Entry:
        if not line.lstrip().startswith("{"):
            raise UnreadableLineError("it is not in the common, combined or JSON Lines format")
        try:
            fields = json.loads(line)
        except (ValueError, RecursionError):
            raise UnreadableLineError("it is not valid JSON") from None
        for name in ("time", "remote_addr", "uri"):
            if fields.get(name) is None or (name == "time" and fields[name] == ""):
                raise UnreadableLineError(f"it has no {name}")
        if not (address := _address_or_none(_text(fields, "remote_addr"))):
            raise UnreadableLineError("its remote_addr is not an IP address")

        time_ms = round(_number(fields, "time", "Unix seconds") * 1000)
        outcome = fields.get("limit_status", "unknown")
        is_early_error = (
            outcome is None
            and whole_number(fields.get("status")) in EARLY_ERROR_STATUSES
            and "deny" not in fields
        )
        # Some writers drop a fraction of zero, so one line with a fraction decides for the rest.
        if not (self._has_fractions or str(fields["time"]).isdigit()):
            self._has_fractions = True
        entry = Entry(
            time_ms=time_ms,
            is_whole_second=not self._has_fractions,
            address=address,
            method=_text(fields, "method") or "GET",
            authority=_text(fields, "host"),
            target="" if is_early_error else _text(fields, "uri"),
            headers=_headers(fields) if self._keeps_headers else (),
            service_ms=_service_ms(fields, outcome),
        )
        if self._answers is not None:
            entry.answer = self._answers.of_fields(fields)
        if self._claim_fields:
            entry.claims = logged_claims(fields, self._claim_fields, self.logged_fields)
        if self._keeps_denials and isinstance(rule := fields.get("deny"), str):
            entry.headers = [*entry.headers, (DENIED_BY, rule)]
        if outcome is None and "ban" in fields:
            self.logged_fields.add(BANNED_BY_HAND)
        if self.unseen_headers:
            self.unseen_headers -= {name.lower() for name, value in entry.headers if value}
        self.logged_fields.update(
            fact for name, fact in _OPTIONAL_FIELDS.items() if fields.get(name) is not None
        )
        return entry


_OPTIONAL_FIELDS = {
    "method": "request_method",
    "host": "host",
    "headers": EVERY_HEADER,
    "duration_ms": DURATION,
    "limit_status": OWN_FORMAT,
}

_address_or_none = lru_cache(maxsize=1 << 15)(parse_address)


@lru_cache(maxsize=1024)
def _is_address_without_port(word: str) -> bool:
    """Returns whether this is a bare address. A virtual host's address comes with a port."""
    has_port = word.count(":") == 1 or "]:" in word
    return not has_port and parse_address(word.removesuffix(",")) is not None


@lru_cache(maxsize=len(TRAILING_HEADERS))
def _header_variable(name: str) -> str:
    return "http_" + name.lower().replace("-", "_")


@lru_cache(maxsize=1024)
def _time_ms(stamp: str) -> int:
    """Parses `10/Oct/2026:13:55:36 -0700`. `strptime` would be slow, and follow the locale."""
    try:
        month = MONTHS.index(stamp[3:6].lower()) + 1
        iso = f"{stamp[7:11]}-{month:02}-{stamp[:2]}T{stamp[12:20]}{stamp[21:]}"
        time_s = int(datetime.fromisoformat(iso).timestamp())
    except ValueError:
        raise UnreadableLineError("its time is not a real one") from None
    if not 0 <= time_s < LATEST_S:
        raise UnreadableLineError("its time is not between 1970 and 2286")
    return time_s * 1000


def _unescaped(text: str) -> str:
    r"""Decodes nginx's `\x22` and Apache's `\"`. Both escape non-ASCII text byte by byte."""

    def byte_of(escape: re.Match[bytes]) -> bytes:
        digits, letter = escape.groups()
        return bytes([int(digits, 16)]) if digits else ESCAPED_CONTROLS.get(letter, letter)

    data = ESCAPE.sub(byte_of, text.encode(errors="surrogateescape"))
    return data.decode(errors="surrogateescape")


def _text(fields: dict[str, Any], name: str) -> str:
    value = fields.get(name)
    if not isinstance(value, str | None):
        raise UnreadableLineError(f"its {name} is not text")
    return value or ""


def _service_ms(fields: dict[str, Any], outcome: object) -> int:
    """A request's duration without its waits. A refused one may have waited for a slot."""
    duration_ms = _number(fields, "duration_ms", "milliseconds")
    if outcome in DELAYING_OUTCOMES:
        duration_ms -= _number(fields, "delay_ms", "milliseconds")
    return 0 if outcome == "REJECTED" else max(0, round(duration_ms))


def _number(fields: dict[str, Any], name: str, unit: str) -> float:
    """Reads a number, also from text, as nginx's `escape=json` formats usually quote values."""
    value: Any = fields.get(name)
    if value in (None, ""):
        return 0
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, bool) and 0 <= (number := float(value)) < LATEST_S:
            return number
    raise UnreadableLineError(f"its {name} is not a number of {unit}")


def _headers(fields: dict[str, Any]) -> Headers:
    """Reads `headers`, in which a list stands for a repeated header."""
    headers = fields.get("headers") or {}
    if isinstance(headers, dict):
        pairs = [
            (name, value)
            for name, values in headers.items()
            for value in (values if isinstance(values, list) else [values])
            if value is not None
        ]
        if all(name.isascii() and isinstance(value, str) for name, value in pairs):
            return pairs
    raise UnreadableLineError("its headers are not an object of names and text")
