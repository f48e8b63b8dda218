"""The top level of the configuration, and what a route inherits from it besides limits."""

from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, ModelWrapValidatorHandler, ValidationInfo, model_validator

from dripgate.config.access_log import (
    NO_ACCESS_LOG,
    AccessLogSettings,
    RequestIdHeader,
    check_request_id,
)
from dripgate.config.addresses import DEFAULT_LISTEN, parse_address, parse_server_url
from dripgate.config.admin import Admin
from dripgate.config.algorithms import AnyZone
from dripgate.config.crosschecks import (
    check_admin_has_own_port,
    check_decides_without_proxy_protocol,
    check_destinations,
    check_distinct_listeners,
    check_distinct_routes,
    check_limits,
    check_proxy_protocol_has_peers,
    check_stores_exist,
)
from dripgate.config.deny import DenyRules
from dripgate.config.jwt import Jwt
from dripgate.config.maps import Maps
from dripgate.config.nodes import Node, Table
from dripgate.config.overload import check_queue_count
from dripgate.config.problems import BadValueError, Problems
from dripgate.config.redis import Redis
from dripgate.config.refusals import Cors, HeaderStyle, Refusal
from dripgate.config.routes import Route
from dripgate.config.section import (
    Listed,
    Named,
    ReportedError,
    Section,
    parsed_by,
    scope_of,
)
from dripgate.config.tls import ListenerTls
from dripgate.config.trusted_proxies import TrustedNetworks
from dripgate.config.units import parse_integer, parse_size
from dripgate.config.upstreams import Server, Upstream
from dripgate.config.uses import Limits
from dripgate.config.values import (
    Count,
    DurationMs,
    FilePath,
    InspectedBytes,
    Name,
    Positive,
    RefusalStatus,
    Switch,
    parse_choice,
    parse_header_name,
)
from dripgate.sockets import SocketAddress
from dripgate.stores.redis.settings import RedisSettings

MAX_WORKERS = 256
# How long Envoy waits for its rate limit service, unless it is set otherwise.
ENVOY_GRPC_TIMEOUT_MS = 20

DecideFor = Literal["nginx", "traefik", "caddy", "envoy", "envoy_grpc"]


def _parse_gateway(text: str) -> str:
    return parse_choice(text.strip().lower(), "a gateway", list(get_args(DecideFor)))


class Listener(Section):
    """Where clients connect."""

    shorthand = "address"

    address: Annotated[SocketAddress, parsed_by(parse_address)] = Field(
        description='A port or an address, such as 8080, 127.0.0.1:8080 or "[::]:8080".'
    )
    tls: ListenerTls | None = Field(None, description="A certificate and its key.")
    proxy_protocol: Switch = Field(False, description="Connections start with a PROXY header.")
    decide_for: Annotated[DecideFor | None, parsed_by(_parse_gateway)] = Field(
        None, description="Forwards nothing, and answers this kind of gateway's checks."
    )

    @classmethod
    def crosscheck(cls, table: Table, problems: Problems) -> None:
        check_decides_without_proxy_protocol(table, problems)

    @property
    def is_grpc(self) -> bool:
        return self.decide_for == "envoy_grpc"

    @model_validator(mode="wrap")
    @classmethod
    def _check_key_suits_grpc(
        cls, node: Node, read: ModelWrapValidatorHandler["Listener"], info: ValidationInfo
    ) -> "Listener":
        """gRPC accepts an Ed25519 or P-521 key, and then fails every handshake in silence."""
        listener = read(node)
        if listener.is_grpc and listener.tls and not listener.tls.has_key_for_grpc:
            reason = (
                f"envoy_grpc needs an RSA, P-256 or P-384 key, which {listener.tls.key} is not."
            )
            scope_of(info).problems.add_at(node.place, reason)
            raise ReportedError
        return listener


class Timeouts(Section):
    """How long dripgate waits."""

    head_ms: DurationMs = Field(15_000, alias="head", description="For a request's whole head.")
    idle_ms: DurationMs = Field(75_000, alias="idle", description="For a client's next request.")
    body_ms: DurationMs = Field(60_000, alias="body", description="For more of a request's body.")
    send_ms: DurationMs = Field(60_000, alias="send", description="For a peer to take more data.")
    connect_ms: DurationMs = Field(5_000, alias="connect", description="To reach the backend.")
    read_ms: DurationMs = Field(60_000, alias="read", description="For more of the response.")
    tunnel_ms: DurationMs = Field(3_600_000, alias="tunnel", description="On a silent WebSocket.")
    drain_ms: DurationMs = Field(30_000, alias="drain", description="For requests, at shutdown.")


def _parse_workers(text: str) -> int | None:
    if text.strip().lower() == "auto":
        return None
    try:
        return parse_integer(text, 1, MAX_WORKERS)
    except BadValueError:
        raise BadValueError(f"is not auto or a whole number from 1 to {MAX_WORKERS}") from None


def _parse_client_ip_header(text: str) -> str | None:
    return None if text.lower() == "none" else parse_header_name(text)


def _parse_head_size(text: str) -> int:
    if not 1024 <= (size_bytes := parse_size(text)) <= 1024 * 1024:
        raise BadValueError("is not a size from 1k to 1m")
    return size_bytes


class Config(Section):
    """The configuration of dripgate, a rate-limiting reverse proxy."""

    # Somewhere to keep anchors, as in a Compose file.
    ignored_prefixes = ("x-",)

    listen: Annotated[tuple[Listener, ...], Listed(commas=True, least=1)] = Field(
        (Listener.model_construct(address=DEFAULT_LISTEN),),
        description="Where clients connect.",
    )
    workers: Annotated[int | None, parsed_by(_parse_workers)] = Field(
        None, description="How many processes serve requests, or auto."
    )
    admin: Admin | None = Field(None, description="The listener for operators.")
    state_dir: FilePath | None = Field(None, description="Keeps local zones across restarts.")
    redis: Redis | None = Field(None, description="Makes zones hold across a fleet.")
    trusted_proxies: TrustedNetworks = Field(
        (), description="Addresses and ranges whose client_ip_header is believed."
    )
    client_ip_header: Annotated[str | None, parsed_by(_parse_client_ip_header)] = Field(
        "X-Forwarded-For", description="Where trusted proxies put the client's address, or none."
    )
    status: RefusalStatus = Field(429, description="The status of refusals; 444 sends no reply.")
    headers: HeaderStyle = Field("ietf", description="ietf, x-ratelimit or none.")
    refusal: Refusal | None = Field(None, description="A body of your own for refusals.")
    cors: Cors | None = Field(None, description="Origins whose pages may read refusals.")
    access_log: AccessLogSettings = Field(NO_ACCESS_LOG, description="Where requests are logged.")
    request_id: RequestIdHeader = Field(None, description="The header for each request's id.")
    max_delayed: Count = Field(10_000, description="Requests that may wait at once, per worker.")
    max_connections: Positive = Field(20_000, description="Open client connections, per worker.")
    max_connections_per_address: Positive | None = Field(
        None, description="Of those, how many one address may have, unless it is a trusted proxy."
    )
    max_head_bytes: Annotated[int, parsed_by(_parse_head_size)] = Field(
        64 * 1024, alias="max_head_size", description="The largest head of a request, 1k to 1m."
    )
    allow_underscores: Switch = Field(False, description="Keep headers with _ in their name.")
    max_body_bytes: Annotated[int | None, parsed_by(lambda text: parse_size(text) or None)] = Field(
        None, alias="max_body_size", description="The largest request body; 0 is no limit."
    )
    max_inspected_bytes: InspectedBytes = Field(
        1 << 20, alias="max_inspected_body", description="The largest body that limits can read."
    )
    timeouts: Timeouts = Field(Timeouts.model_construct(), description="How long dripgate waits.")
    maps: Maps = Field({}, description="Variables that are derived from others, by name.")
    upstreams: Annotated[dict[Name, Upstream], Named("{app: {servers: [http://app:8000]}}")] = (
        Field({}, description="Backends, by name.")
    )
    jwt: Jwt | None = Field(None, description="How tokens are verified, for $jwt_CLAIM.")
    zones: Annotated[dict[Name, AnyZone], Named("{per_ip: {key: $remote_addr, rate: 10r/s}}")] = (
        Field({}, description="Limits and their state, by name.")
    )
    deny: DenyRules = Field((), description="Rules that refuse requests, on every route or none.")
    limits: Limits = Field((), description="Zones that apply to every route, before its own.")
    routes: Annotated[tuple[Route, ...], Listed()] = Field((), description="What is served.")

    _spelling_warnings: tuple[str, ...] = ()
    _list_files: tuple[Path, ...] = ()

    @classmethod
    def crosscheck(cls, table: Table, problems: Problems) -> None:
        check_admin_has_own_port(table, problems)
        check_destinations(table, list(Route.fields_by_key()), problems)
        check_distinct_listeners(table, problems)
        check_distinct_routes(table, problems)
        check_limits(table, problems)
        check_proxy_protocol_has_peers(table, problems)
        check_queue_count(table, problems)
        check_request_id(table, problems)
        check_stores_exist(table, problems)

    @model_validator(mode="after")
    def _keep_from_scope(self, info: ValidationInfo) -> Self:
        self._spelling_warnings = scope_of(info).problems.warnings()
        self._list_files = tuple(scope_of(info).list_files)
        return self

    @property
    def spelling_warnings(self) -> tuple[str, ...]:
        """Warnings about how a value is written, which the parsed value does not show."""
        return self._spelling_warnings

    @property
    def fleet(self) -> RedisSettings | None:
        """`redis`, unless the environment left it without an address."""
        return self.redis.plain() if self.redis and self.redis.urls else None

    @property
    def deciding_listeners(self) -> list[Listener]:
        return [listener for listener in self.listen if listener.decide_for]

    @property
    def proxies_anything(self) -> bool:
        return len(self.deciding_listeners) < len(self.listen)

    @property
    def files(self) -> set[Path]:
        """The other files that a reload reads again."""
        return {
            *self._list_files,
            *filter(None, [self.jwt.key_source.path if self.jwt else None]),
            *(each.values_file.path for each in self.maps.values() if each.values_file),
            *(each.tls.ca.path for each in self.upstreams.values() if each.tls.ca),
            *(path for each in self.listen if each.tls for path in (each.tls.cert, each.tls.key)),
        }

    def upstream_of(self, route: Route) -> Upstream:
        """Returns the upstream of a route, which must have one."""
        assert route.upstream is not None
        if route.upstream in self.upstreams:
            return self.upstreams[route.upstream]
        server = Server.model_construct(url=parse_server_url(route.upstream))
        return Upstream.model_construct(servers=(server,))

    @property
    def upstreams_in_use(self) -> dict[str, Upstream]:
        """The upstreams that routes use, by name or, where a route gives a URL, by that URL."""
        return {route.upstream: self.upstream_of(route) for route in self.routes if route.upstream}

    @property
    def queued_upstreams(self) -> dict[str, Upstream]:
        """Those in use that have a `max_in_flight`."""
        return {name: each for name, each in self.upstreams_in_use.items() if each.max_in_flight}

    def timeouts_of(self, route: Route) -> Timeouts:
        own = {name: duration_ms for name, duration_ms in route.timeouts if duration_ms is not None}
        return self.timeouts.model_copy(update=own)

    def max_body_bytes_of(self, route: Route) -> int | None:
        if route.max_body_bytes is None:
            return self.max_body_bytes
        return route.max_body_bytes or None
