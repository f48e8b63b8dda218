"""Backends, and how requests are spread over them."""

import re
import ssl
from contextlib import nullcontext, suppress
from typing import Annotated, Literal

from pydantic import (
    Field,
    ModelWrapValidatorHandler,
    PlainValidator,
    ValidationInfo,
    model_validator,
)

from dripgate.config.addresses import ServerUrl, parse_host, parse_server_url
from dripgate.config.crosschecks import check_distinct_servers
from dripgate.config.nodes import Node, Table, Text
from dripgate.config.overload import (
    Adaptive,
    Queue,
    check_overload_settings,
    parse_buffer,
    parse_max_in_flight,
)
from dripgate.config.problems import BadValueError, Problems
from dripgate.config.section import Listed, ReportedError, Section, parsed_by, scope_of
from dripgate.config.tls import Authorities
from dripgate.config.units import parse_switch
from dripgate.config.values import DurationMs, Positive, Switch, integer, parse_choice
from dripgate.tls import client_context

MAX_SERVERS = 1000


class Server(Section):
    """One backend."""

    shorthand = "url"

    url: Annotated[ServerUrl, parsed_by(parse_server_url)] = Field(
        description="Such as http://app:8000, https://app.internal or unix:/run/app.sock."
    )
    weight: Annotated[int, integer(1, 1000)] = Field(1, description="Its share of the requests.")


def _parse_server_name(text: str) -> str:
    with suppress(BadValueError):
        if not (name := parse_host(text)).startswith(("*", "[")):
            return name
    raise BadValueError("is not one server's name; write app.internal, with no port or wildcard")


class UpstreamTls(Section):
    """How https:// servers are verified."""

    ca: Authorities | None = Field(None, description="A PEM file, in place of the system's roots.")
    server_name: Annotated[str | None, parsed_by(_parse_server_name)] = Field(
        None, description="The name to ask for and to verify, in place of the URL's."
    )
    verify: Switch = Field(True, description="false accepts any certificate.")
    strict: Switch = Field(False, description="true refuses certificates that break RFC 5280.")

    def context(self) -> ssl.SSLContext:
        with self.ca.copy() if self.ca else nullcontext() as ca_path:
            return client_context(ca_path, verify=self.verify, strict=self.strict)


class Breaker(Section):
    """A circuit breaker: takes a server out of use for a while after it has failed."""

    failures: Positive = Field(5, description="How many failures in a row open it.")
    open_for_ms: DurationMs | None = Field(
        None,
        alias="open_for",
        description="Until the next probe; by default 250ms or 10s, by the failure.",
    )


def _parse_target(text: str) -> str:
    if not re.fullmatch(r"/[!-~]*", text.strip()):
        raise BadValueError("is not a path to ask for, such as /healthz")
    return text.strip()


class Health(Section):
    """Asks each server for a page, whether or not there is traffic."""

    shorthand = "path"

    path: Annotated[str, parsed_by(_parse_target)] = Field(description="Such as /healthz.")
    every_ms: DurationMs = Field(5000, alias="every", description="How often; also the timeout.")


def _read_breaker(node: Node, info: ValidationInfo) -> Breaker | None:
    scope = scope_of(info)
    if isinstance(node, Text):
        return Breaker.model_construct() if scope.parse(node, parse_switch) else None
    return Breaker.model_validate(node, context=scope)


class Upstream(Section):
    """Backends that routes refer to by one name."""

    shorthand = "servers"

    servers: Annotated[tuple[Server, ...], Listed(commas=True, least=1, most=MAX_SERVERS)] = Field(
        description="A list of backends, such as [http://app:8000]."
    )
    balance: Annotated[
        Literal["round_robin", "least_connections"],
        parsed_by(parse_choice, "a way to balance", ["round_robin", "least_connections"]),
    ] = Field("round_robin", description="round_robin or least_connections.")
    keepalive: Switch = Field(True, description="off gives each request a new connection.")
    tls: UpstreamTls = Field(UpstreamTls.model_construct(), description="For https:// servers.")
    breaker: Annotated[
        Breaker | None, PlainValidator(_read_breaker, json_schema_input_type=Breaker | bool | str)
    ] = Field(Breaker.model_construct(), description="Its settings, or off.")
    health: Health | None = Field(None, description="Active health checks.")
    max_in_flight: Annotated[int | Literal["adaptive"] | None, parsed_by(parse_max_in_flight)] = (
        Field(None, description="How many requests each server gets at a time, or adaptive.")
    )
    adaptive: Adaptive = Field(Adaptive.model_construct(), description="Bounds for adaptive.")
    queue: Queue = Field(Queue.model_construct(), description="Where the other requests wait.")
    buffer_bytes: Annotated[int, parsed_by(parse_buffer)] = Field(
        0, alias="buffer", description="How much of a body is held for a slow client, such as 1m."
    )
    client_abort: Annotated[
        Literal["wait", "close"] | None,
        parsed_by(parse_choice, "a thing to do when a client leaves", ["wait", "close"]),
    ] = Field(None, description="wait for the backend's answer, or close its connection.")

    @classmethod
    def crosscheck(cls, table: Table, problems: Problems) -> None:
        check_distinct_servers(table, problems)
        check_overload_settings(table, problems)

    @model_validator(mode="wrap")
    @classmethod
    def _check_tls_is_used(
        cls, node: Node, read: ModelWrapValidatorHandler["Upstream"], info: ValidationInfo
    ) -> "Upstream":
        upstream = read(node)
        tls = upstream.tls
        if (tls.ca or tls.server_name or tls.strict) and not upstream.speaks_tls:
            reason = "tls does nothing, as no server is https://; requests would go unencrypted."
            scope_of(info).problems.add_at(node.place, reason)
            raise ReportedError
        return upstream

    @property
    def speaks_tls(self) -> bool:
        return any(server.url.scheme == "https" for server in self.servers)

    @property
    def waits_after_abort(self) -> bool:
        return self.client_abort == "wait" if self.client_abort else bool(self.max_in_flight)
