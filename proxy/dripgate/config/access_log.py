"""The access log's settings, and the header that carries a request's id."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from dripgate.config.nodes import Node, Table, Text, is_absent
from dripgate.config.problems import BadValueError, Problems, closest, did_you_mean
from dripgate.config.section import ANY_SCALAR, Read, ReportedError, Scope, Section, parsed_by
from dripgate.config.syntax import parse_template
from dripgate.config.values import parse_header_name, parse_path
from dripgate.engine.templates import Template
from dripgate.engine.variables import Phase

MAX_FIELDS = 32
# What dripgate writes itself, and `headers`, which `simulate` reads as an object.
BUILT_IN_FIELDS = frozenset(
    {"time", "remote_addr", "method", "host", "uri", "status", "bytes", "duration_ms"}
    | {"limit_status", "zone", "delay_ms", "queued_ms", "deny", "deny_dry_run", "ban", "costs"}
    | {"llm_estimate", "headers"}
)
OFF = ("off", "no", "false", "none")
# An id in one of these would break the message, or be taken for something else.
HEADERS_WITH_A_MEANING = re.compile(
    r"(content|x-forwarded|proxy|(x-)?ratelimit)-.*|connection|keep-alive|te|trailer|upgrade"
    r"|transfer-encoding|host|expect|date|location|forwarded|x-real-ip|authorization"
    r"|(set-)?cookie|retry-after|ratelimit|traceparent"
)

LogDestination = Path | Literal["stdout"] | None


def _parse_destination(text: str, folder: Path) -> LogDestination:
    word = text.strip().lower()
    if word in OFF:
        return None
    if word == "stdout":
        return "stdout"
    # A typo here would silently create a file of that name.
    if not re.search(r"/|\.\w", word):
        raise BadValueError(
            "is not a place for the log; write off, stdout or a file's path, such as ./access",
            did_you_mean(closest(word, ["off", "stdout"])),
        )
    return parse_path(text, folder)


def _read_destination(node: Node, scope: Scope) -> LogDestination:
    return scope.parse(node, _parse_destination, scope.folder)


def _parse_field_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_@][\w.-]{0,63}", text, re.ASCII):
        raise BadValueError(
            "is not a field's name; use up to 64 letters, digits, _, . and -, with a letter first"
        )
    if text in BUILT_IN_FIELDS:
        raise BadValueError("is the name of a built-in field of the log; choose another")
    return str(text)


def _parse_field(text: Text, scope: Scope) -> Template:
    template = parse_template(text, scope.maps)
    scope.require_known_by(Phase.RESPONSE, text, template.variables)
    return template


def _read_fields(node: Node, scope: Scope) -> dict[str, Template]:
    table = scope.table(node, "{customer: $jwt_sub}")
    if len(table) > MAX_FIELDS:
        message = f"there are {len(table)} fields. Give at most {MAX_FIELDS}."
        scope.problems.add_at(table.place, message)
    fields = {}
    for key, value in table.items():
        with suppress(ReportedError):
            name = scope.parse(key, _parse_field_name)
            if not is_absent(value):
                fields[name] = scope.parse(value, _parse_field, scope)
    return fields


class AccessLogSettings(Section):
    """One line of JSON for each request."""

    shorthand = "to"

    to: Annotated[LogDestination, Read(_read_destination, ANY_SCALAR)] = Field(
        description="Give off, stdout or a file's path."
    )
    fields: Annotated[
        dict[str, Template],
        Read(_read_fields, {"type": "object", "additionalProperties": ANY_SCALAR}),
    ] = Field({}, description="More fields: their names, and their values as text with variables.")


NO_ACCESS_LOG = AccessLogSettings.model_construct(to=None)


def _parse_id_header(text: str) -> str | None:
    word = text.strip().lower()
    if word in OFF:
        return None
    if word in ("on", "yes", "true") or word.startswith("$"):
        raise BadValueError("is not a header's name; write one, such as X-Request-Id, or off")
    name = parse_header_name(text.strip())
    if not re.fullmatch(r"[a-z0-9-]+", word):
        raise BadValueError("has more than letters, digits and -, so many servers would drop it")
    if HEADERS_WITH_A_MEANING.fullmatch(word):
        raise BadValueError("has a meaning of its own; choose another, such as X-Request-Id")
    return name


RequestIdHeader = Annotated[str | None, parsed_by(_parse_id_header)]


def check_request_id(root: Table, problems: Problems) -> None:
    header = root.given("request_id")
    if not isinstance(header, Text) or (name := header.strip().lower()) in OFF:
        return
    if isinstance(other := root.given("client_ip_header"), Text) and other.lower() == name:
        problems.add(header, "is the client_ip_header too; choose another")
    log = root.given("access_log")
    if isinstance(log, Table) and isinstance(fields := log.given("fields"), Table):
        for key in fields:
            if key == "request_id":
                problems.add(key, "is a built-in field while request_id is set; remove it here")
