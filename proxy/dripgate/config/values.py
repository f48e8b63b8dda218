"""The kinds of single value that several sections share."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from pydantic import SecretStr

from dripgate.config.nodes import Node, Text
from dripgate.config.problems import BadValueError, closest, did_you_mean, one_of
from dripgate.config.section import ANY_SCALAR, Read, Scope, parsed_by
from dripgate.config.syntax import parse_template
from dripgate.config.units import (
    parse_duration,
    parse_integer,
    parse_rate,
    parse_size,
    parse_switch,
    parse_wait,
)
from dripgate.engine.templates import Template
from dripgate.limits.rate import Rate

MAX_INSPECTED_BYTES = 32 << 20


def integer(least: int, most: int) -> Read:
    return parsed_by(parse_integer, least, most, json_schema={"type": ["integer", "string"]})


def parse_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}", text):
        raise BadValueError(
            "is not a name; use up to 64 letters, digits, _, . and -, and start with no . or -"
        )
    return str(text)


def parse_choice(text: str, kind: str, choices: list[str]) -> str:
    if text in choices:
        return str(text)
    accepted = f"use {one_of(choices)}" if choices else "the file defines none"
    raise BadValueError(f"is not {kind}; {accepted}", did_you_mean(closest(text, choices)))


def parse_header_name(text: str) -> str:
    if not re.fullmatch(r"[\w!#%&'*+.^`|~-]+", text, re.ASCII):
        raise BadValueError("is not a header's name, such as X-Forwarded-For")
    return str(text)


def parse_header_value(text: str) -> str:
    if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", text.strip()):
        raise BadValueError("has a line break or a control character; a header is one line of text")
    return text.strip()


def parse_path(text: str, folder: Path) -> Path:
    if not text.strip() or not text.isprintable():
        raise BadValueError("is not a file's path")
    return folder / text


def _read_template(node: Node, scope: Scope) -> Template:
    return scope.parse(node, parse_template, scope.maps)


def _read_path(node: Node, scope: Scope) -> Path:
    return scope.parse(node, parse_path, scope.folder)


def _read_secret(node: Node, scope: Scope) -> SecretStr:
    if isinstance(node, Text):
        node.secret = True
    return SecretStr(scope.parse(node, str))


def warn_of_minutes(node: Node, scope: Scope, month: str) -> None:
    """`month` is how this setting would be given a month."""
    if isinstance(node, Text) and node.strip().endswith("M"):
        reason = f"is in minutes, not months; write m for minutes, or {month} for a month"
        scope.problems.warn(node, reason)


def _duration(parse: Callable[[str], int]) -> Read:
    def read(node: Node, scope: Scope) -> int:
        duration_ms = scope.parse(node, parse)
        if duration_ms:
            warn_of_minutes(node, scope, "30d")
        return duration_ms

    return Read(read, {"type": ["string", "number"]})


def _read_rate(node: Node, scope: Scope) -> Rate:
    rate = scope.parse(node, parse_rate)
    if isinstance(node, Text) and node.strip().endswith("M"):
        scope.problems.warn(
            node,
            "is per minute, not per month; write r/m for a minute or, for a month, "
            "algorithm: fixed_window with a limit and window: month",
        )
    return rate


FilePath = Annotated[Path, Read(_read_path, {"type": "string"})]
Secret = Annotated[SecretStr, Read(_read_secret, ANY_SCALAR)]
Name = Annotated[str, parsed_by(parse_name)]
HeaderName = Annotated[str, parsed_by(parse_header_name)]
Switch = Annotated[bool, parsed_by(parse_switch, json_schema={"type": ["boolean", "string"]})]
Count = Annotated[int, integer(0, 1_000_000_000)]
Positive = Annotated[int, integer(1, 1_000_000_000)]
RefusalStatus = Annotated[int, integer(400, 599)]
DurationMs = Annotated[int, _duration(parse_duration)]
WaitMs = Annotated[int, _duration(parse_wait)]
RequestRate = Annotated[Rate, Read(_read_rate, {"type": "string"})]
SizeBytes = Annotated[int, parsed_by(parse_size, json_schema={"type": ["string", "integer"]})]
InspectedBytes = Annotated[
    int, parsed_by(parse_size, 1, MAX_INSPECTED_BYTES, json_schema={"type": ["string", "integer"]})
]
TemplateText = Annotated[Template, Read(_read_template, ANY_SCALAR)]
