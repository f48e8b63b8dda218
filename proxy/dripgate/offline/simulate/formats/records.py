"""The variables of one line, whatever its format.

A record's variables are nginx's, and these:

    start_time, end_time       when the request arrived, and when it ended
    duration_ms, duration_ns   `request_time` in other units
    delay_ms                   the part of the duration that dripgate delayed it for
    target                     a path, with its query unless `args` has that
    decoded_path               nginx's `$uri`
    headers                    an object with every header
"""

from dataclasses import dataclass
from typing import Any

from dripgate.offline.simulate.entry import UnreadableLineError
from dripgate.offline.simulate.formats.values import LATEST_S, parse_number

# A record needs one variable of each.
TIMES = ("start_time", "end_time")
CLIENTS = ("remote_addr", "http_x_forwarded_for")
REQUESTS = ("request_uri", "request", "target", "decoded_path")

# nginx's `-`, or nothing with `escape=json`.
EMPTY = (None, "", "-")
# The unit of each duration, and the milliseconds in one of those.
UNITS = {
    "duration_ms": ("milliseconds", 1),
    "delay_ms": ("milliseconds", 1),
    "request_time": ("seconds", 1000),
    "duration_ns": ("nanoseconds", 1e-6),
}


@dataclass(frozen=True)
class Traits:
    """What is special about a format."""

    # It has `-` for a header that was sent, unless it is told to keep that one.
    drops_headers: bool = False
    # It may hide a header's value.
    redacts: bool = False
    # Every target has a scheme and a host.
    has_whole_urls: bool = False


class LogRecord:
    __slots__ = ("fields", "names", "traits", "values")

    def __init__(
        self, traits: Traits, values: dict[str, Any], names: dict[str, str], fields: dict[str, Any]
    ) -> None:
        self.traits = traits
        self.values = values
        # What the log calls each variable.
        self.names = names
        # The line's own fields, which may have a response's variables and a token's claims.
        self.fields = fields

    @property
    def has_request(self) -> bool:
        return any(variable in self.names for variable in REQUESTS)

    def unreadable(self, variable: str, fault: str) -> UnreadableLineError:
        return UnreadableLineError(f"its {self.names[variable]} is {fault}")

    def text(self, variable: str) -> str:
        if (value := self.values.get(variable)) in EMPTY:
            return ""
        if not isinstance(value, str):
            raise self.unreadable(variable, "not text")
        return value

    def duration_ms(self, variable: str) -> float | None:
        if (value := self.values.get(variable)) in EMPTY:
            return None
        unit, unit_ms = UNITS[variable]
        if (number := parse_number(value)) is None or number * unit_ms >= LATEST_S:
            raise self.unreadable(variable, f"not a number of {unit}")
        return number * unit_ms
