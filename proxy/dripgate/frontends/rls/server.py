"""One worker's gRPC servers, which run on its loop.

gRPC takes no socket that is already bound. So the supervisor only reserves each address, and every
worker listens there with `SO_REUSEPORT`.
"""

import asyncio
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple
from urllib.parse import unquote

import grpc
from google.protobuf.message import DecodeError

from dripgate.config.settings import ENVOY_GRPC_TIMEOUT_MS, Listener
from dripgate.engine.address import Address, peer_address
from dripgate.errors import OperatorError
from dripgate.frontends.checks.dialects import BadCheckError
from dripgate.frontends.gateway import Gateway
from dripgate.frontends.rls.messages import (
    HEALTH_SERVICE,
    SERVICE,
    SERVING,
    HealthCheckRequest,
    HealthCheckResponse,
)
from dripgate.frontends.rls.service import RateLimitService
from dripgate.frontends.worker_state import WorkerState
from dripgate.sockets import SocketAddress

# Well above Envoy's bound on a request's headers, so that no client can make a call fail.
MAX_MESSAGE_BYTES = 1 << 20
MAX_CALLS_PER_CONNECTION = 4096


class GrpcEndpoint(NamedTuple):
    """A server lasts over reloads for as long as all of this stays."""

    address: SocketAddress
    key_and_chain: tuple[bytes, bytes] | None
    max_connections: int


class GrpcServers:
    _service: RateLimitService

    def __init__(self, state: WorkerState) -> None:
        self._state = state
        self._servers: dict[GrpcEndpoint, Any] = {}
        self._stopping: set[asyncio.Task[None]] = set()
        self._drain_s = 0.0

    async def switch_to(
        self, gateway: Gateway, listeners: Sequence[tuple[Listener, SocketAddress]]
    ) -> None:
        """Gives it every call from now on. Each listener comes with its address, as bound."""
        config = gateway.config
        self._service = RateLimitService(gateway, self._state)
        self._drain_s = config.timeouts.drain_ms / 1000
        wanted = [
            GrpcEndpoint(
                address, each.tls.key_and_chain if each.tls else None, config.max_connections
            )
            for each, address in listeners
        ]
        for endpoint in wanted:
            if endpoint not in self._servers:
                self._servers[endpoint] = await self._start(endpoint)
        for endpoint in self._servers.keys() - wanted:
            self._stop_soon(endpoint)

    async def drain(self) -> None:
        """Stops accepting and lets calls finish, for at most the `drain` timeout."""
        for endpoint in list(self._servers):
            self._stop_soon(endpoint)
        await asyncio.gather(*self._stopping)

    async def _start(self, endpoint: GrpcEndpoint) -> Any:
        unary, handler = grpc.unary_unary_rpc_method_handler, grpc.method_handlers_generic_handler
        server = grpc.aio.server(
            handlers=[
                handler(SERVICE, {"ShouldRateLimit": unary(self._should_rate_limit)}),
                handler(HEALTH_SERVICE, {"Check": unary(_check_health)}),
            ],
            options=[
                ("grpc.so_reuseport", 1),
                ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
                ("grpc.max_concurrent_streams", MAX_CALLS_PER_CONNECTION),
                ("grpc.max_allowed_incoming_connections", endpoint.max_connections),
                ("grpc.enable_channelz", 0),
            ],
        )
        try:
            if endpoint.key_and_chain:
                credentials = grpc.ssl_server_credentials([endpoint.key_and_chain])
                server.add_secure_port(str(endpoint.address), credentials)
            else:
                server.add_insecure_port(str(endpoint.address))
        except RuntimeError:
            doubt = ", or cannot use its certificate" if endpoint.key_and_chain else ""
            raise OperatorError(f"gRPC cannot listen on {endpoint.address}{doubt}") from None
        await server.start()
        return server

    def _stop_soon(self, endpoint: GrpcEndpoint) -> None:
        task = asyncio.create_task(self._servers.pop(endpoint).stop(self._drain_s))
        self._stopping.add(task)
        task.add_done_callback(self._stopping.discard)

    async def _should_rate_limit(self, data: bytes, context: Any) -> bytes:
        service, errors, peer = self._service, self._state.errors, _address_of(context.peer())
        if not service.askers.has(peer):
            errors.note("decide_for refused a peer's", peer.text)
            reason = "only a loopback peer, or one in trusted_proxies, may ask"
            return _fail(context, grpc.StatusCode.PERMISSION_DENIED, reason)
        try:
            return await service.answer(data, peer, partial(_timeout_ms, context))
        except BadCheckError as error:
            errors.note("decide_for: envoy_grpc could not read", str(error))
            return _fail(context, grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except Exception as error:
            # gRPC would log the exception's text, and send it. It may quote a secret.
            errors.note_exception(error)
            return _fail(context, grpc.StatusCode.INTERNAL, "internal error")


async def _check_health(data: bytes, context: Any) -> bytes:
    """Any peer may ask, as a probe must. A worker that drains takes no more calls."""
    try:
        service = HealthCheckRequest.FromString(data).service
    except DecodeError:
        return _fail(context, grpc.StatusCode.INVALID_ARGUMENT, "not a HealthCheckRequest")
    if service not in (b"", SERVICE.encode()):
        return _fail(context, grpc.StatusCode.NOT_FOUND, f"the only service is {SERVICE}")
    return bytes(HealthCheckResponse(status=SERVING).SerializeToString())


def _fail(context: Any, code: Any, reason: str) -> bytes:
    context.set_code(code)
    context.set_details(reason)
    return b""


def _timeout_ms(context: Any) -> int:
    left_s = context.time_remaining()
    return ENVOY_GRPC_TIMEOUT_MS if left_s is None else max(0, int(left_s * 1000))


@lru_cache(maxsize=1024)
def _address_of(peer: str) -> Address:
    """From gRPC's spelling, such as `ipv6:%5B::1%5D:50000`."""
    return peer_address(unquote(peer.partition(":")[2]))
