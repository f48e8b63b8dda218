"""A real gRPC client of the rate limit service."""

from contextlib import asynccontextmanager
from textwrap import dedent

import grpc

from dripgate.frontends.rls import messages
from tests.support.wire import PATIENCE_S

OK, OVER = 1, 2
SHOULD_RATE_LIMIT = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit"
# Each channel has its own connection, and goes straight to its address.
OPTIONS = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]


def deciding(yaml, address="127.0.0.1:0"):
    return f"listen: [{{address: '{address}', decide_for: envoy_grpc}}]\n{dedent(yaml)}"


def descriptor(hits=None, is_negative=False, **entries):
    """An entry's value may be a list of several."""
    pairs = [
        {"key": key.encode(), "value": each if isinstance(each, bytes) else each.encode()}
        for key, value in entries.items()
        for each in (value if isinstance(value, list) else [value])
    ]
    addend = None if hits is None else {"value": hits}
    return {"entries": pairs, "hits_addend": addend, "is_negative_hits": is_negative}


def usual(**entries):
    standard = {"remote_address": "192.0.2.1", "method": "GET", "host": "example.com", "path": "/"}
    return descriptor(**standard | entries)


def headers_of(response):
    return {each.key.decode(): each.value.decode() for each in response.response_headers_to_add}


def status_of(response):
    """What the client of the shipped Envoy would get."""
    if response.overall_code == OK:
        return 200
    return int(headers_of(response).get("x-dripgate-status", 429))


class Asker:
    def __init__(self, channel):
        self.channel = channel

    async def send(self, data, method=SHOULD_RATE_LIMIT, timeout_s=PATIENCE_S):
        return await self.channel.unary_unary(method)(data, timeout=timeout_s)

    async def ask(self, *descriptors, hits=0, **options):
        call = messages.RateLimitRequest(descriptors=descriptors or [usual()], hits_addend=hits)
        answer = await self.send(call.SerializeToString(), **options)
        return messages.RateLimitResponse.FromString(answer)

    async def status(self, **entries):
        return status_of(await self.ask(usual(**entries)))

    async def statuses(self, count, **entries):
        return [await self.status(**entries) for _ in range(count)]

    async def remaining(self, **entries):
        [status] = (await self.ask(usual(hits=0, **entries))).statuses
        return status.limit_remaining

    async def health(self, service=b""):
        question = messages.HealthCheckRequest(service=service).SerializeToString()
        answer = await self.send(question, "/grpc.health.v1.Health/Check")
        return messages.HealthCheckResponse.FromString(answer).status


@asynccontextmanager
async def asker_of(port, ca=None, host="127.0.0.1"):
    if ca is None:
        channel = grpc.aio.insecure_channel(f"{host}:{port}", OPTIONS)
    else:
        credentials = grpc.ssl_channel_credentials(ca.cert_pem.bytes())
        channel = grpc.aio.secure_channel(f"{host}:{port}", credentials, OPTIONS)
    async with channel:
        yield Asker(channel)


async def error_of(call):
    try:
        await call
    except grpc.aio.AioRpcError as error:
        return error.code().name
    return None
