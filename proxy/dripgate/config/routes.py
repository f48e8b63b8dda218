"""Routes: which requests go where, and under which limits."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated

from pydantic import Field

from dripgate.config.addresses import parse_host, parse_server_url
from dripgate.config.crosschecks import (
    check_forwarding_settings,
    check_limits,
    check_no_body_where_forbidden,
)
from dripgate.config.deny import DenyRules
from dripgate.config.nodes import Node, Table, Text, is_absent
from dripgate.config.problems import BadValueError, Problems, did_you_mean, most_similar, one_of
from dripgate.config.section import (
    ANY_SCALAR,
    Listed,
    Read,
    ReportedError,
    Scope,
    Section,
    parsed_by,
)
from dripgate.config.syntax import parse_location, parse_template
from dripgate.config.uses import Limits
from dripgate.config.values import (
    DurationMs,
    InspectedBytes,
    RefusalStatus,
    SizeBytes,
    Switch,
    integer,
    parse_header_name,
    parse_header_value,
)
from dripgate.engine.routing import Location
from dripgate.engine.templates import Template
from dripgate.engine.variables import Phase

FRAMING_HEADERS = frozenset(
    ["connection", "content-length", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"]
)


def _parse_own_header_name(text: str) -> str:
    if text.lower() in FRAMING_HEADERS:
        raise BadValueError("frames the message, which dripgate does itself; remove it")
    return parse_header_name(text)


def _headers(parse_value: Callable[[Text, Scope], object], may_repeat: bool) -> Read:
    def read(node: Node, scope: Scope) -> dict[str, object]:
        headers: dict[str, object] = {}
        for key, value in scope.table(node, "{X-Name: text}").items():
            with suppress(ReportedError):
                name = scope.parse(key, _parse_own_header_name)
                if not may_repeat and name.lower() in map(str.lower, headers):
                    scope.refuse(key, "is set twice, as a header's name ignores case; keep one")
                if not is_absent(value):
                    headers[name] = scope.parse(value, parse_value, scope)
        return headers

    return Read(read, {"type": "object", "additionalProperties": ANY_SCALAR})


def _parse_header_template(text: Text, scope: Scope) -> Template:
    template = parse_template(parse_header_value(text), scope.maps)
    scope.require_known_by(Phase.HEAD, text, template.variables)
    return template


def _parse_removable(text: str) -> str:
    if text.lower() == "host":
        raise BadValueError("cannot be removed, as every request needs one; set it instead")
    return _parse_own_header_name(text)


def _parse_protocol(text: str) -> str:
    if not re.fullmatch(r"[\w.+-]+(/[\w.+-]+)?", text, re.ASCII):
        raise BadValueError("is not a protocol's name, such as websocket, tcp or SPDY/3.1")
    if re.match(r"(h2c?|http|tls)\b", text, re.IGNORECASE):
        raise BadValueError("carries HTTP requests, which would escape every limit; remove it")
    return str(text)


class RequestHeaders(Section):
    """Changes to the headers that the backend gets."""

    set: Annotated[dict[str, Template], _headers(_parse_header_template, may_repeat=False)] = Field(
        {}, description="Header names, and their values as text with variables."
    )
    remove: Annotated[
        tuple[Annotated[str, parsed_by(_parse_removable)], ...], Listed(commas=True)
    ] = Field((), description="Header names.")


class Respond(Section):
    """An answer that dripgate gives itself."""

    status: Annotated[int, integer(200, 599)] = Field(200, description="From 200 to 599.")
    body: Annotated[str, parsed_by(str)] = Field("", description="Text, sent as UTF-8.")
    headers: Annotated[
        dict[str, str], _headers(lambda text, _: parse_header_value(text), may_repeat=True)
    ] = Field({}, description="Header names and their values.")

    @classmethod
    def crosscheck(cls, table: Table, problems: Problems) -> None:
        check_no_body_where_forbidden(table, problems)


class RouteTimeouts(Section):
    """The timeouts that one route may set for itself."""

    body_ms: DurationMs | None = Field(None, alias="body")
    send_ms: DurationMs | None = Field(None, alias="send")
    connect_ms: DurationMs | None = Field(None, alias="connect")
    read_ms: DurationMs | None = Field(None, alias="read")
    tunnel_ms: DurationMs | None = Field(None, alias="tunnel")


def _parse_upstream(text: str, names: list[str]) -> str:
    """Returns an upstream's name, or a full URL."""
    if text in names:
        return str(text)
    meant = most_similar(text, names)
    # A lone word is far more often a misspelt name than a host.
    looks_like_host = "." in text or text == "localhost" or text.isdigit()
    if re.search("[:/@]", text) or (looks_like_host and not meant):
        return str(parse_server_url(text))
    accepted = one_of([*names, "a URL such as http://app:8000"])
    raise BadValueError(f"is not an upstream; use {accepted}", did_you_mean(meant))


def _read_upstream(node: Node, scope: Scope) -> str:
    return scope.parse(node, _parse_upstream, scope.upstreams)


class Route(Section):
    """Requests for a host and a path, and what is done with them."""

    path: Annotated[Location, parsed_by(parse_location, json_schema={"type": "string"})] = Field(
        parse_location("/"), description="/prefix, = /exact, ^~ /prefix, ~ regex or ~* regex."
    )
    host: Annotated[tuple[Annotated[str, parsed_by(parse_host)], ...], Listed(commas=True)] = Field(
        (), description="The hosts that it serves: example.com or *.example.com."
    )
    upstream: Annotated[str | None, Read(_read_upstream, ANY_SCALAR)] = Field(
        None, description="An upstream's name, or a backend's URL."
    )
    respond: Respond | None = Field(None, description="Answer here, in place of forwarding.")
    strip_prefix: Switch = Field(False, description="Forward the path without the route's prefix.")
    request_headers: RequestHeaders | None = Field(None, description="Headers to set or remove.")
    upgrades: Annotated[
        tuple[Annotated[str, parsed_by(_parse_protocol)], ...], Listed(commas=True)
    ] = Field(
        ("websocket",), description="Protocols to tunnel, such as websocket, tcp or SPDY/3.1."
    )
    deny: DenyRules = Field((), description="Rules that apply after the top-level ones.")
    limits: Limits = Field((), description="Zones that apply after the top-level ones.")
    inherit: Switch = Field(True, description="Whether the top-level limits apply.")
    status: RefusalStatus | None = Field(None, description="The status of this route's refusals.")
    # None inherits, and 0 lifts the limit.
    max_body_bytes: SizeBytes | None = Field(
        None, alias="max_body_size", description="Replaces the top-level one; 0 is no limit."
    )
    max_inspected_bytes: InspectedBytes | None = Field(
        None, alias="max_inspected_body", description="Replaces the top-level one."
    )
    timeouts: RouteTimeouts = Field(
        RouteTimeouts.model_construct(), description="Replace the top-level ones."
    )

    @classmethod
    def crosscheck(cls, table: Table, problems: Problems) -> None:
        check_forwarding_settings(table, problems)
        check_limits(table, problems)

    @property
    def stripped_prefix(self) -> str:
        return self.path.path.removesuffix("/") if self.strip_prefix else ""

    @property
    def name(self) -> str:
        return f"{','.join(self.host)} {self.path.text}".lstrip()
