"""One limit over many nodes, and what it costs Redis."""

import asyncio
import resource
import time

import pytest

from dripgate.config import parse_config
from dripgate.stores.redis import batcher, store
from tests.support.clock import START_MS, FakeClock
from tests.support.fleet import at_once, decide, in_flight, quota, redis_of, settled, violated
from tests.support.limiter import make_request
from tests.support.proxies import complete
from tests.support.wire import PATIENCE_S, request, until

TWO_KEYS = {"a": f"key: $arg_a, {quota(3)}", "b": f"key: $arg_b, {quota(1)}"}


@pytest.fixture
def many_sockets():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


async def offer_1000(proxies):
    """Every request is sent before any proxy gets to read one."""
    wires = [await proxies[n % len(proxies)].connect() for n in range(1000)]
    for wire in wires:
        wire.send(request())
    return sorted([(await wire.read_message()).status for wire in wires])


async def test_eight_proxies_on_one_redis_admit_exactly_the_quota(many_sockets, node, redis):
    proxies = [await node(redis, quota(100)) for _ in range(8)]
    assert await offer_1000(proxies) == [200] * 100 + [429] * 900


async def test_two_proxies_on_a_cluster_admit_exactly_the_quota(many_sockets, node, cluster):
    proxies = [await node(cluster.setting, quota(100)) for _ in range(2)]
    assert await offer_1000(proxies) == [200] * 100 + [429] * 900


async def test_a_node_whose_clock_is_off_changes_nothing(node, redis, lua_clock):
    lua_clock.advance(45_000)
    clocks = [FakeClock() for _ in range(3)]
    for clock, elapsed_ms in zip(clocks, [45_000, 45_000, 75_000], strict=True):
        clock.advance(elapsed_ms)
    zone = "algorithm: sliding_window, limit: 10, window: 1m"
    proxies = [await node(redis, zone, clock=clock) for clock in clocks]
    assert await at_once(proxies, 60) == {200: 10, 429: 50}
    assert [(await proxy.get()).header("retry-after") for proxy in proxies] == ["21"] * 3


async def test_a_ban_earned_over_several_nodes_holds_on_all(node, where, lua_clock):
    proxies = [await node(where, "rate: 1r/s, ban: {after: 2, for: 1h}") for _ in range(3)]
    assert [(await proxy.get()).status for proxy in proxies] == [200, 429, 429]
    lua_clock.advance(5000)
    assert [(await proxy.get()).header("retry-after") for proxy in proxies] == ["3595"] * 3


async def test_a_reload_keeps_what_is_spent(node, fleet_yaml, redis, lua_clock):
    zone = "algorithm: sliding_window, window: 1h, limit: "
    proxy = await node(redis, zone + "5")
    assert await at_once([proxy], 9) == {200: 5, 429: 4}
    await proxy.load(parse_config(complete(fleet_yaml(redis, zone + "7", timeout="9s"), "")))
    assert await proxy.statuses(3) == [200, 200, 429]


async def test_names_in_redis_follow_the_secret_and_hold_no_text_of_a_key(node, redis, prefix):
    zone = f"key: $arg_k, {quota(1)}"
    proxies = [await node(redis, zone, secret=secret) for secret in ("one", "one", "two")]
    assert [(await proxy.get("/?k=hunter2")).status for proxy in proxies] == [200, 429, 200]
    assert [b"hunter2" in name for name in redis.zone_keys(prefix)] == [False, False]


async def test_keys_spread_over_the_shards(node, cluster, prefix):
    proxy = await node(cluster.setting, quota(1))
    await asyncio.gather(*(decide(proxy, client=f"192.0.2.{n}") for n in range(240)))
    counts = [len(shard.zone_keys(prefix)) for shard in cluster.shards]
    assert sum(counts) == 240
    assert min(counts) > 50


async def test_a_refusal_in_one_slot_is_refunded_in_another(node, cluster, trips, lua_clock):
    proxy = await node(cluster.setting, TWO_KEYS)
    assert await proxy.statuses(1, "/?b=y") == [200]
    trips.clear()
    assert violated(await proxy.get("/?a=x&b=y")) == ["b"]
    await settled(proxy)
    assert [keys[0].split(b":")[2] for (keys,) in trips] == [b"a", b"b", b"a"]
    assert await proxy.statuses(4, "/?a=x") == [200, 200, 200, 429]


async def test_zones_with_one_key_share_a_slot_and_a_call(node, cluster, trips):
    proxy = await node(cluster.setting, {"a": quota(1), "b": quota(2)})
    assert (await proxy.get()).status == 200
    assert [len(keys) for (keys,) in trips] == [2]


# Batches


async def test_decisions_that_arrive_together_share_a_call(node, redis, trips):
    proxy = await node(redis, quota(280))
    decisions = await asyncio.gather(*(decide(proxy) for _ in range(300)))
    assert [each.outcome for each in decisions] == ["PASSED"] * 280 + ["REJECTED"] * 20
    assert [len(keys) for (keys,) in trips] == [batcher.MAX_BATCH, 300 - batcher.MAX_BATCH]


async def test_a_lone_decision_waits_for_no_company(node, redis, trips):
    proxy = await node(redis, quota(1))
    decision = asyncio.create_task(decide(proxy))
    for _ in range(2):
        await asyncio.sleep(0)
    assert len(trips) == 1
    await decision


async def test_only_so_many_decisions_wait_for_redis(node, redis, monkeypatch):
    monkeypatch.setattr(batcher, "MAX_WAITING", 5)
    proxy = await node(redis, quota(99))
    decisions = await asyncio.gather(*(decide(proxy) for _ in range(7)))
    assert [each.cause and each.cause.reason for each in decisions[4:]] == [None] + 2 * [
        "unavailable"
    ]
    assert (await proxy.get()).status == 200


async def test_a_blocked_loop_is_not_an_outage(node, redis, trips):
    proxy = await node(redis, quota(9), timeout="400ms")
    with redis.frozen():
        decision = asyncio.create_task(decide(proxy))
        await until(lambda: trips)
        for _ in range(4):
            time.sleep(0.2)
            await asyncio.sleep(0)
    assert (await decision).outcome == "PASSED"


@pytest.mark.parametrize("zone", [quota(2), "algorithm: concurrency, limit: 2"])
async def test_a_client_that_leaves_mid_decision_pays_nothing_and_harms_nobody(
    node, redis, trips, lua_clock, zone
):
    proxy = await node(redis, {"here": f"store: local, {quota(2)}", "there": zone})
    with redis.frozen():
        leaver = await proxy.connect(request())
        await until(lambda: trips)
        stayer = await proxy.connect(request())
        await until(lambda: in_flight(proxy) == 2)
        leaver.close()
        await until(lambda: in_flight(proxy) == 1)
    assert (await stayer.read_message()).status == 200
    await settled(proxy)
    assert (await decide(proxy)).outcome == "PASSED"
    # The one who stayed has spent from `here` for good, but has given its slot back.
    refusers = ["here"] if "concurrency" in zone else ["here", "there"]
    assert violated(await proxy.get()) == refusers


async def test_a_client_that_leaves_mid_decision_frees_its_local_slot_at_once(node, own_redis):
    zones = {"here": "store: local, algorithm: concurrency, limit: 1", "there": quota(9)}
    redis = own_redis()
    proxy = await node(redis, zones, on_failure="local")
    with redis.frozen():
        proxy.limiter.check(make_request(client="127.0.0.1"), START_MS).settle(START_MS)
        following = asyncio.create_task(decide(proxy))
        await asyncio.sleep(0)
        redis.stop()
    assert (await following).outcome == "PASSED"
    assert redis_of(proxy).fallbacks == 1


async def test_a_bug_in_one_requests_callback_strands_no_other(node, redis):
    proxy, bugs = await node(redis, quota(9)), []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: bugs.append(context))
    proxy.limiter.check(make_request(), START_MS).on_decided = lambda: 1 / 0
    assert (await asyncio.wait_for(decide(proxy), PATIENCE_S)).outcome == "PASSED"
    assert [type(each["exception"]) for each in bugs] == [ZeroDivisionError]


# Remembered refusals


async def test_a_flood_on_one_key_asks_redis_once_a_second(node, redis, trips, lua_clock):
    proxy = await node(redis, "rate: 1r/m")
    assert await proxy.statuses(2) == [200, 429]
    trips.clear()
    for step in range(1, 301):
        lua_clock.advance(10)
        decision = await decide(proxy)
        assert (decision.outcome, decision.wait_ms) == ("REJECTED", 60_000 - 10 * step)
    assert len(trips) == 3


async def test_a_refusal_is_remembered_only_until_the_key_could_pass(node, redis, trips, lua_clock):
    proxy = await node(redis, "rate: 4r/s")
    assert await proxy.statuses(2) == [200, 429]
    lua_clock.advance(249)
    assert (await proxy.statuses(1), len(trips)) == ([429], 2)
    lua_clock.advance(1)
    assert await proxy.statuses(1) == [200]


async def test_a_refusal_is_remembered_only_for_its_own_use_of_the_zone(node, redis):
    routes = """
        routes:
          - {path: /costly, respond: {status: 200}, limits: {zone: z, cost: 2}}
          - {respond: {status: 200}, limits: z}
    """
    proxy = await node(redis, quota(3), routes)
    assert await proxy.statuses(3, "/costly") + await proxy.statuses(2) == [200, 429, 429, 200, 429]


async def test_a_remembered_refusal_says_nothing_of_the_zones_that_were_not_asked(
    node, redis, lua_clock
):
    proxy = await node(redis, {"wide": quota(50), "narrow": quota(1)})
    _, asked, remembered = [await proxy.get() for _ in range(3)]
    assert violated(asked) == violated(remembered) == ["narrow"]
    assert asked.header("retry-after") == remembered.header("retry-after")
    assert '"wide";r=0' not in remembered.header("ratelimit")


async def test_only_so_many_refusals_are_remembered(node, redis, trips):
    async def asks_redis(key):
        before = len(trips)
        assert (await decide(proxy, f"/?k={key}")).outcome == "REJECTED"
        return len(trips) > before

    proxy, keys = (
        await node(redis, f"key: $arg_k, {quota(1)}"),
        range(store.MAX_CACHED_REFUSALS + 1),
    )
    for key in [*keys, *keys]:
        proxy.limiter.check(make_request(f"/?k={key}"), proxy.clock.now_ms())
    await settled(proxy)
    assert [await asks_redis(keys[-1]), await asks_redis(keys[0])] == [False, True]


async def test_a_refusal_for_concurrency_is_not_remembered(node, redis, prefix):
    holder, other = [await node(redis, "algorithm: concurrency, limit: 1") for _ in range(2)]
    await decide(holder)
    assert await other.statuses(1) == [429]
    redis.client.delete(*redis.zone_keys(prefix))
    assert await other.statuses(1) == [200]


async def test_a_ban_hears_of_every_refusal_and_is_then_remembered(node, redis, trips, lua_clock):
    zones = {"plain": "rate: 1r/m", "banning": "rate: 1r/m, ban: {after: 5, for: 1h}"}
    proxy = await node(redis, zones)
    waits = [(await proxy.get()).header("retry-after") for _ in range(20)]
    assert waits == [None] + ["60"] * 4 + ["3600"] * 15
    assert len(trips) == 6
