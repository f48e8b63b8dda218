"""Finds the format that a line has in the table, and returns the line's record."""

import json
import re
from typing import Any

from dripgate.offline.simulate.entry import UnreadableLineError
from dripgate.offline.simulate.formats.records import LogRecord
from dripgate.offline.simulate.formats.spellings import record_in, with_members_of
from dripgate.offline.simulate.formats.table import JSON_FORMATS, TEXT_FORMATS

_JSON_FORMATS = tuple(JSON_FORMATS.values())
# Caddy's console encoding has the time, in UTC, and the logger before the other fields.
CADDY_CONSOLE = re.compile(r"([^\t]++)\t[^\t]++\thttp\.log\.access[^\t]*+\t[^\t]++\t(?=\{)")
CADDY_OTHER_LOGGERS = ("http.log.error", "http.handlers", "http.matchers", "admin")


def may_extend_combined(line: str) -> bool:
    """Whether a line that starts as a combined one may be ingress-nginx's or Traefik's."""
    return "] [" in line or line.rstrip().endswith("ms")


def text_record(line: str) -> LogRecord | None:
    """Returns None if the line has none of the text formats."""
    for form in TEXT_FORMATS.values():
        if record := form.record_of(line):
            return record
    if found := CADDY_CONSOLE.match(line):
        time = found[1] + "Z" if "/" in found[1][:5] else found[1]
        return _record_of({"ts": time, **_fields_of(line[found.end() :])})
    return None


def json_record(line: str) -> LogRecord | None:
    """Returns None if the line is a program's own message."""
    fields = _fields_of(line)
    if "level" not in fields or not ("msg" in fields or "message" in fields):
        return _record_of(fields)
    record = _record_of(fields)
    # Caddy logs a failed request twice: as an error, and then in its access log.
    is_other_logger = str(fields.get("logger")).startswith(CADDY_OTHER_LOGGERS)
    return record if record.has_request and not is_other_logger else None


def _fields_of(text: str) -> dict[str, Any]:
    """`text` starts with a brace."""
    try:
        fields: dict[str, Any] = json.loads(text)
    except (ValueError, RecursionError):
        raise UnreadableLineError("it is not valid JSON") from None
    return fields


def _record_of(fields: dict[str, Any]) -> LogRecord:
    fields = with_members_of("request.headers", with_members_of("request", fields))
    return record_in(_JSON_FORMATS, fields)
