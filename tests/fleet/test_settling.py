"""Counting what happened, on real sockets, wherever a zone's state is kept."""

import asyncio
from collections import Counter
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.support.fleet import at_once, quota, redis_of, settled
from tests.support.redis import Server, sentinel_settings
from tests.support.wire import until

DAY_S = 86_400
# Each admits 10.
RULES = {
    "leaky_bucket": "rate: 1r/d, burst: 9, nodelay: true",
    "token_bucket": "algorithm: token_bucket, rate: 1r/d, capacity: 10",
    "fixed_window": "algorithm: fixed_window, limit: 10, window: 1d",
    "sliding_window": "algorithm: sliding_window, limit: 10, window: 1d",
}
FAILURES = "count_when: {$status: 401}"
PRICED = "cost: $upstream_http_x_cost"
FORWARD = "limits: [z]\nroutes: [{upstream: BACKEND}]"


class Origin:
    """Answers with the `status` and `cost` in the query. With `hold`, only once released."""

    def __init__(self):
        self.held, self._released = 0, asyncio.Event()

    async def __call__(self, wire):
        while True:
            target = (await wire.read_message()).first_line.split()[1].decode()
            query = dict(parse_qsl(urlsplit(target).query))
            if "hold" in query:
                self.held += 1
                await self._released.wait()
            cost = f"X-Cost: {query['cost']}\r\n" if "cost" in query else ""
            status = query.get("status", 200)
            wire.send(f"HTTP/1.1 {status} X\r\n{cost}Content-Length: 0\r\n\r\n".encode())

    async def holding(self, proxy, target, count=1):
        """Sends requests at once. Returns their tasks when each is either held or refused."""
        tasks = [asyncio.create_task(proxy.get(f"{target}&hold=1")) for _ in range(count)]
        await until(lambda: self.held + sum(each.done() for each in tasks) == count)
        return tasks

    async def release(self, tasks):
        """How often each status came."""
        self._released.set()
        statuses = Counter(answer.status for answer in await asyncio.gather(*tasks))
        self.held, self._released = 0, asyncio.Event()
        return statuses


@pytest.fixture
def origin(backend):
    backend.script = Origin()
    return backend.script


@pytest.fixture(scope="module")
def sentinel(redis, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sentinel")
    with Server(folder, *sentinel_settings(redis), flags=["--sentinel"]) as server:
        yield f"sentinel: {{servers: ['{server.url}'], master: main}}"


@pytest.fixture(params=["memory", "redis", "sentinel", "cluster", "fallback"])
def in_each_store(request, serve, node, lua_clock, tmp_path):
    """Starts a proxy with a zone for each algorithm, on a route of the algorithm's name."""

    def start(counting):
        zones = {name: f"{rule}, {counting}" for name, rule in RULES.items()}
        routes = [f"{{path: /{name}, upstream: BACKEND, limits: [{name}]}}" for name in RULES]
        yaml = f"routes: [{', '.join(routes)}]"
        if request.param == "memory":
            lines = [f"  {name}: {{key: k, size: 32k, {zone}}}" for name, zone in zones.items()]
            return serve("\n".join(["zones:", *lines, yaml]))
        if request.param == "fallback":
            return node(f"url: 'unix://{tmp_path}/absent'", zones, yaml, on_failure="local")
        where = request.getfixturevalue(request.param)
        return node(where.setting if request.param == "cluster" else where, zones, yaml)

    return start


async def test_only_failures_count_and_parallel_ones_cannot_overshoot(in_each_store, origin):
    proxy = await in_each_store(FAILURES)
    for name in RULES:
        assert await proxy.statuses(12, f"/{name}") == [200] * 12
        assert await proxy.statuses(7, f"/{name}?status=401") == [401] * 7
        assert await proxy.statuses(4, f"/{name}") == [200] * 4
        guesses = await origin.holding(proxy, f"/{name}?status=401", 12)
        assert await origin.release(guesses) == {401: 3, 429: 9}
        assert await proxy.statuses(1, f"/{name}") == [429]


async def test_a_cost_in_a_header_is_refunded_or_becomes_debt(in_each_store, origin):
    proxy = await in_each_store(f"{PRICED}, reserve: 4")
    # Until 4 fit again, for a key that has spent 100 at midnight.
    waits_s = [94 * DAY_S, 94 * DAY_S, DAY_S, DAY_S * 194 // 100]
    for name, wait_s in zip(RULES, waits_s, strict=True):
        answers = [await proxy.get(f"/{name}?cost={cost}") for cost in (0, 1, "none", 95, 0)]
        assert [each.status for each in answers] == [200] * 4 + [429]
        left = [each.header("ratelimit").split(";")[1] for each in answers]
        assert left == ["r=6", "r=6", "r=5", "r=1", "r=0"]
        assert answers[-1].header("retry-after") == str(wait_s)


async def test_with_no_reservation_any_number_pass_until_enough_have_counted(in_each_store, origin):
    proxy = await in_each_store("count_when: {$status: 404}, reserve: 0")
    for name in RULES:
        assert await proxy.statuses(9, f"/{name}?status=404") == [404] * 9
        assets = await origin.holding(proxy, f"/{name}?status=200", 15)
        assert await origin.release(assets) == {200: 15}
        assert await proxy.statuses(2, f"/{name}?status=404") == [404, 429]


@pytest.mark.parametrize("name", ["leaky_bucket", "token_bucket"])
async def test_a_busy_bucket_refunds_a_long_request_in_full(in_each_store, origin, clock, name):
    proxy = await in_each_store(f"{PRICED}, reserve: 3")
    assert await proxy.statuses(1, f"/{name}?cost=6") == [200]
    stream = await origin.holding(proxy, f"/{name}?cost=0")
    clock.advance(4 * DAY_S * 1000)
    assert await proxy.statuses(1, f"/{name}?cost=2") == [200]
    await origin.release(stream)
    # 6 and 2 were spent, 4 have drained, and this one reserves 3.
    assert ";r=3;" in (await proxy.get(f"/{name}")).header("ratelimit")


async def test_a_refund_on_one_node_ends_a_refusal_on_another_at_once(node, where, origin):
    first, second = [await node(where, f"{quota(1)}, {FAILURES}", FORWARD) for _ in range(2)]
    login = await origin.holding(first, "/?status=200")
    assert await second.statuses(2) == [429, 429]
    await origin.release(login)
    await settled(first)
    assert await second.statuses(2) == [200, 200]


async def test_a_refund_ends_a_refusal_on_a_route_that_does_not_reserve(node, redis, origin):
    routes = f"""
        routes:
          - {{path: /priced, upstream: BACKEND, limits: [{{zone: z, {PRICED}}}]}}
          - {{upstream: BACKEND, limits: [z]}}
    """
    proxy = await node(redis, quota(1), routes)
    stream = await origin.holding(proxy, "/priced?cost=0")
    assert await proxy.statuses(1) == [429]
    await origin.release(stream)
    assert await proxy.statuses(2) == [200, 429]


async def test_a_banned_keys_reservations_stay_off_redis(node, redis, origin, trips):
    proxy = await node(redis, f"{quota(1)}, {FAILURES}, ban: {{after: 1, for: 1h}}", FORWARD)
    assert await proxy.statuses(20, "/?status=401") == [401] + [429] * 19
    assert len(trips) == 2


async def test_a_request_that_settles_to_its_reservation_makes_one_call(node, redis, origin, trips):
    proxy = await node(redis, f"{quota(1)}, {FAILURES}, reserve: 0", FORWARD)
    assert await proxy.statuses(5) == [200] * 5
    await settled(proxy)
    assert len(trips) == 5


async def test_a_refusal_in_another_slot_returns_a_reservation(node, cluster, origin):
    zones = {"a": f"key: $arg_a, {quota(2)}, {FAILURES}", "b": f"key: $arg_b, {quota(1)}"}
    proxy = await node(cluster.setting, zones, FORWARD.replace("[z]", "[a, b]"))
    assert await proxy.statuses(3, "/?a=1&b=2&status=401") == [401, 429, 429]
    assert await proxy.statuses(2, "/?a=1&status=401") == [401, 429]


async def left_in_redis(proxy):
    await until(lambda: redis_of(proxy).is_up)
    await settled(proxy)
    return (await proxy.limiter.look_up("z", "127.0.0.1", proxy.clock.now_ms())).remaining


@pytest.mark.parametrize(
    ("on_failure", "cost", "statuses"),
    [
        ("local", 0, {200: 10, 429: 2}),
        ("local", 9, {200: 2, 429: 10}),
        ("open", 9, {200: 12}),
        ("closed", 9, {503: 12}),
    ],
)
async def test_a_settlement_that_redis_fails_leaves_the_reservation_there(
    node, own_redis, lua_clock, origin, on_failure, cost, statuses
):
    redis = own_redis()
    proxy = await node(redis, f"{quota(10)}, {PRICED}", FORWARD, on_failure=on_failure)
    stream = await origin.holding(proxy, f"/?cost={cost}")
    with redis.read_only():
        assert await origin.release(stream) == {200: 1}
        assert await at_once([proxy], 12) == statuses
    assert await left_in_redis(proxy) == 9


@pytest.mark.parametrize(("cost", "in_redis", "on_the_node"), [(0, 10, 10), (7, 4, 9)])
async def test_of_a_request_admitted_in_an_outage_redis_gets_what_is_above_the_reservation(
    node, own_redis, lua_clock, origin, cost, in_redis, on_the_node
):
    redis = own_redis()
    proxy = await node(redis, f"{quota(10)}, {PRICED}", FORWARD, on_failure="local")
    with redis.read_only():
        stream = await origin.holding(proxy, f"/?cost={cost}")
    assert await left_in_redis(proxy) == 10
    assert await origin.release(stream) == {200: 1}
    assert await left_in_redis(proxy) == in_redis
    with redis.read_only():
        assert (await at_once([proxy], 12))[200] == on_the_node


async def test_a_cost_settles_on_a_new_master_that_never_saw_the_reservation(
    node, own_redis, lua_clock, origin, prefix
):
    old, new = own_redis(), own_redis()
    watcher = own_redis(*sentinel_settings(old), flags=["--sentinel"])
    where = f"sentinel: {{servers: ['{watcher.url}'], master: main}}"
    proxy = await node(where, f"{quota(10)}, {PRICED}", FORWARD)
    stream = await origin.holding(proxy, "/?cost=7")
    old.stop()
    watcher.client.sentinel_remove("main")
    watcher.client.sentinel_monitor("main", "127.0.0.1", new.port, 1)
    await until(lambda: new.client.exists(f"{prefix}:nodes"))
    assert await origin.release(stream) == {200: 1}
    assert await left_in_redis(proxy) == 4


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
async def test_a_nodes_share_has_room_for_one_request_of_any_size(
    node, own_redis, lua_clock, origin, rule
):
    redis = own_redis()
    zone = f"key: $arg_key, {rule}, {PRICED}, reserve: $arg_n"
    proxy = await node(redis, zone, FORWARD, on_failure="local")
    with redis.read_only():
        await until(lambda: not redis_of(proxy).is_up)
        redis_of(proxy).nodes = 20
        assert await proxy.statuses(2, "/?key=large&n=8") == [200, 429]
        assert await proxy.statuses(1, "/?key=large&n=1") == [429]
        assert await proxy.statuses(3, "/?key=none&n=0") == [200] * 3
        assert await proxy.statuses(2, "/?key=none&n=0&cost=1") == [200, 429]
