"""Looking into a proxy that is a node of a fleet."""

import asyncio
import json
from collections import Counter

from tests.support.limiter import make_request
from tests.support.wire import PATIENCE_S, until


def quota(limit):
    """That many, and no more while any test runs, whatever the clock says."""
    return f"algorithm: token_bucket, rate: 1r/d, capacity: {limit}"


def redis_of(proxy):
    return proxy.worker.redis


def in_flight(proxy):
    return proxy.server.gateway.in_flight


async def decide(proxy, target="/", client="127.0.0.1"):
    """A decision without sockets, so that several can arrive in one turn of the loop."""
    ticket = proxy.limiter.check(make_request(target, client), proxy.clock.now_ms())
    if ticket.is_pending:
        decided = asyncio.Event()
        ticket.on_decided = decided.set
        await decided.wait()
    return ticket


async def settled(proxy):
    """Wait until Redis has every refund and release."""
    await until(lambda: redis_of(proxy).is_idle)


async def at_once(proxies, count, target="/", **options):
    """How often each status came."""
    asked = (proxies[n % len(proxies)].get(target, **options) for n in range(count))
    return Counter(answer.status for answer in await asyncio.gather(*asked))


async def eventually(proxy, status, target="/", **options):
    async with asyncio.timeout(2 * PATIENCE_S):
        while (await proxy.get(target, **options)).status != status:
            await asyncio.sleep(0.01)


def violated(refusal):
    return json.loads(refusal.body)["violated-policies"]


def logged(proxy, caplog):
    proxy.worker.state.errors.flush()
    return caplog.text
