"""A record's request headers: from a `headers` object, `$http_NAME` and `$cookie_NAME`."""

from collections.abc import Mapping
from typing import Any

from dripgate.offline.simulate.entry import (
    Headers,
    UnreadableLineError,
    header_variable,
    redacted_field,
)
from dripgate.offline.simulate.formats.records import EMPTY, LogRecord

# Caddy 2.6, later Caddy, and Traefik.
REDACTED: tuple[object, ...] = ([], ["REDACTED"], "REDACTED")
NOT_HEADERS = "its headers are not an object of names and text"


def headers_of(record: LogRecord, wanted: Mapping[str, str], facts: set[str]) -> Headers:
    """`wanted` has the names of headers by their variables. `facts` gains what the line logs."""
    every = record.values.get("headers") or {}
    if not isinstance(every, dict):
        raise UnreadableLineError(NOT_HEADERS)
    found = list(every.items())
    present = {name.lower() for name in every}
    for variable in wanted.keys() & record.values.keys():
        value = record.values[variable]
        if value not in EMPTY or not record.traits.drops_headers:
            facts.add(variable)
        if value not in EMPTY and wanted[variable] not in present:
            found.append((wanted[variable], value))
    if "http_cookie" in wanted and (cookies := _cookies(record, facts)):
        found.append(("cookie", cookies))

    pairs = []
    for name, values in found:
        if not (record.traits.redacts and values in REDACTED):
            pairs += [(name, value) for value in as_list(values) if value is not None]
        elif header_variable(name) in wanted:
            # Clients choose the names of other headers, so those would make `facts` unbounded.
            facts.add(redacted_field(name.lower()))
    if not all(name.isascii() and isinstance(value, str) for name, value in pairs):
        raise UnreadableLineError(NOT_HEADERS)
    return pairs


def as_list(values: Any) -> list[Any]:
    """A list stands for a repeated header."""
    return values if isinstance(values, list) else [values]


def _cookies(record: LogRecord, facts: set[str]) -> str:
    cookies = {each: record.text(each) for each in record.values if each.startswith("cookie_")}
    facts.update(cookies)
    return "; ".join(f"{name.removeprefix('cookie_')}={value}" for name, value in cookies.items())
