"""A concurrency zone's `max_wait`, as an operator sets and sees it."""

import pytest

from tests.admin.test_look_up import states
from tests.admin.test_overrides import grant, in_redis
from tests.support.observing import metric_reaches
from tests.support.wire import request


@pytest.fixture(params=["memory", "redis"])
def full_zone(request, node, holding, prefix):
    """Starts a proxy in which a request for /held has the only slot of 127.0.0.1."""
    store = in_redis(request.getfixturevalue("redis"), prefix) if request.param == "redis" else ""

    async def start(settings):
        zone = f"key: $remote_addr, algorithm: concurrency, limit: 1, {settings}"
        routes = f"routes: [{{upstream: '{holding.url}', limits: z}}]"
        proxy = await node(f"{store}zones: {{z: {{{zone}}}}}\n{routes}")
        await send(proxy, "/held")
        await holding.has("/held")
        return proxy

    return start


async def send(proxy, target):
    return await proxy.connect(request(target))


async def standing(proxy):
    (zone,) = (await proxy.admin.look_up("127.0.0.1"))["zones"]
    return [(use["state"], use["wait_ms"]) for key in zone["keys"] for use in key["uses"]]


async def test_an_override_lets_one_key_wait(full_zone, holding):
    proxy = await full_zone("max_wait: 0")
    assert ((await proxy.get()).status, await standing(proxy)) == (429, [("refused", 1000)])
    await grant(proxy, "127.0.0.1", max_wait="1m")
    assert await standing(proxy) == [("waiting", 60_000)]
    wire = await send(proxy, "/next")
    await metric_reaches(proxy, 1, "dripgate_waiting_requests")
    await holding.answer_in_turn(2)
    assert ((await wire.read_message()).status, holding.most_held) == (200, 1)


async def test_an_override_keeps_the_zones_max_wait_unless_it_names_one(full_zone):
    proxy = await full_zone("max_wait: 1m, ban: {after: 1, for: 1h}")
    await grant(proxy, "127.0.0.1", limit=1)
    assert await standing(proxy) == [("waiting", 60_000)]
    await grant(proxy, "127.0.0.1", max_wait=0)
    assert (await proxy.get()).status == 429
    await grant(proxy, "127.0.0.1", limit=1)
    # That refusal began a ban, and a banned key does not wait.
    assert states(await proxy.admin.look_up("127.0.0.1")) == ["refused"]
