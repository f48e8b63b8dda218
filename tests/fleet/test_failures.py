"""Redis fails in each way it can. The proxy goes on, and finds its way back."""

import asyncio
import os
import signal
import struct
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
from redis.asyncio import RedisCluster

from dripgate.clock import Clock
from dripgate.stores.redis import batcher, connection
from tests.support.fleet import at_once, decide, eventually, logged, quota, redis_of, settled
from tests.support.redis import CLUSTER_SLOTS, Relay, free_port, sentinel_settings, wait_until
from tests.support.wire import PATIENCE_S, until

TEN_A_MINUTE = "algorithm: sliding_window, limit: 10, window: 1m"


async def recovered(proxy):
    await until(lambda: redis_of(proxy).is_up)


@pytest.mark.parametrize("outage", ["stopped", "frozen", "absent", "read_only", "out_of_memory"])
async def test_each_policy_decides_through_an_outage_and_redis_takes_over_again(
    node, own_redis, lua_clock, trips, caplog, outage
):
    redis, policies = own_redis(), ["open", "closed", "local"]
    timeout = "200ms" if outage == "frozen" else "10s"

    async def start():
        return [
            await node(redis, TEN_A_MINUTE, on_failure=policy, prefix=policy, timeout=timeout)
            for policy in policies
        ]

    proxies = [] if outage == "absent" else await start()
    with getattr(redis, outage.replace("absent", "stopped"))():
        proxies = proxies or await start()
        assert await asyncio.gather(*(proxy.statuses(30) for proxy in proxies)) == [
            [200] * 30,
            [503] * 30,
            [200] * 10 + [429] * 20,
        ]
        assert len(trips) == 3 * batcher.FAILURES_TO_OPEN
        assert (await proxies[1].get()).header("retry-after") == "1"
    for policy, proxy in zip(policies, proxies, strict=True):
        await recovered(proxy)
        assert await at_once([proxy], 12, client="192.0.2.1") == {200: 10, 429: 2}
        assert redis.zone_keys(policy)
    assert "redis failed 30 requests" in logged(proxies[0], caplog)


@pytest.mark.parametrize(("limit", "share"), [(10, 3), (2, 1)])
async def test_each_node_enforces_its_share(node, own_redis, limit, share):
    redis = own_redis()
    proxies = [await node(redis, quota(limit), on_failure="local") for _ in range(3)]
    await until(lambda: all(redis_of(proxy).nodes == 3 for proxy in proxies))
    with redis.stopped():
        for proxy in proxies:
            assert await at_once([proxy], 10) == {200: share, 429: 10 - share}


@pytest.mark.parametrize("elapsed_ms", [5000, -3_600_000], ids=["later", "clock set back"])
async def test_a_node_that_has_gone_stops_counting_but_not_at_the_first_heartbeat(
    node, redis, lua_clock, monkeypatch, elapsed_ms
):
    stays, goes = [await node(redis, quota(1)) for _ in range(2)]
    fleet, seen = redis_of(stays), []
    await until(lambda: fleet.nodes == 2)
    await goes.worker.stop()
    run = fleet.connection.run

    async def noted(script, call):
        seen.append((fleet.nodes, await run(script, call)))
        return seen[-1][1]

    monkeypatch.setattr(fleet.connection, "run", noted)
    await until(lambda: seen)
    lua_clock.advance(elapsed_ms)
    await until(lambda: fleet.nodes == 1)
    assert seen.count((2, 1)) == 2


async def test_a_closed_fleet_zone_costs_a_local_one_nothing(node, own_redis):
    redis = own_redis()
    proxy = await node(redis, {"here": f"store: local, {quota(2)}", "there": quota(9)})
    with redis.stopped():
        assert await proxy.statuses(5) == [503] * 5
    await recovered(proxy)
    assert await proxy.statuses(3) == [200, 200, 429]


async def test_the_breaker_outlives_an_error_that_nobody_expected(node, redis, monkeypatch):
    proxy, errors = await node(redis, quota(1)), []

    async def broken(*_, **__):
        errors.append(KeyError("surprise"))
        raise errors[-1]

    with monkeypatch.context() as patch:
        patch.setattr(redis_of(proxy).connection.client, "execute_command", broken)
        assert await proxy.statuses(4) == [503] * 4
        await until(lambda: len(errors) > 12)
    await recovered(proxy)
    assert await proxy.statuses(2) == [200, 429]


async def test_a_worker_stops_even_if_a_call_swallows_its_cancellation(node, redis, monkeypatch):
    proxy, calls = await node(redis, quota(1)), []

    async def stubborn(*_):
        calls.append(None)
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        return 1

    monkeypatch.setattr(redis_of(proxy).connection, "run", stubborn)
    await until(lambda: calls)
    await until(asyncio.create_task(proxy.worker.stop()).done)


async def test_an_address_that_now_leads_to_a_new_master_is_followed(
    node, own_redis, prefix, monkeypatch
):
    # A heartbeat beside a decision would open a second connection, and find the way by luck.
    monkeypatch.setattr("dripgate.stores.redis.client.HEARTBEAT_EVERY_S", 3600)
    old, new = own_redis(), own_redis()
    async with Relay(old.port) as name:
        proxy = await node(name, quota(9))
        assert await proxy.statuses(1) == [200]
        with old.read_only():
            name.target_port = new.port
            await eventually(proxy, 200)
        assert new.zone_keys(prefix)


@pytest.mark.parametrize(("victim", "outage"), [(0, "frozen"), (1, "stopped")])
async def test_a_shard_that_is_down_fails_only_its_own_keys(node, cluster, victim, outage):
    proxy = await node(cluster.setting, quota(999), timeout="500ms")
    fleet, shard = redis_of(proxy), cluster.shards[victim]
    await recovered(proxy)
    clients = [f"192.0.2.{number}" for number in range(30)]

    def is_on_victim(client):
        key = fleet.names.probe(fleet.names.fingerprint(f"0{client}")[0])
        return fleet.connection.shard_of(key).endswith(f":{shard.port}")

    async def statuses():
        return [
            each.status for each in await asyncio.gather(*(proxy.get(client=c) for c in clients))
        ]

    expected = [503 if is_on_victim(client) else 200 for client in clients]
    assert set(expected) == {200, 503}
    try:
        with getattr(shard, outage)():
            for _ in range(batcher.FAILURES_TO_OPEN + 2):
                assert await statuses() == expected
            assert not fleet.is_up
    finally:
        wait_until(cluster.is_whole)
    await recovered(proxy)
    assert await statuses() == [200] * 30


async def test_a_lost_reply_is_charged_once(node, redis, prefix):
    async with Relay(redis.port) as relay:
        proxy = await node(relay, quota(5))
        assert await proxy.statuses(1) == [200]
        relay.marker, relay.loses_reply = b":z:", True
        assert await proxy.statuses(5) == [503, 200, 200, 200, 429]
        assert relay.marked_calls == 5


@pytest.mark.parametrize("count", [1, 40], ids=["call", "pipeline"])
async def test_a_lost_reply_from_a_cluster_is_charged_once(node, cluster, monkeypatch, count):
    async with Relay(cluster.shards[0].port) as relay:

        def through_relay(address):
            return (address[0], relay.port) if address[1] == relay.target_port else address

        init = partial(RedisCluster.__init__, address_remap=through_relay)
        monkeypatch.setattr(connection.RedisCluster, "__init__", lambda *a, **k: init(*a, **k))
        proxy = await node(cluster.setting, quota(3))
        await recovered(proxy)
        relay.marker, clients = b":z:", []
        for client in (f"192.0.2.{number}" for number in range(40)):
            before = relay.marked_calls
            await decide(proxy, client=client)
            clients += [client] * (relay.marked_calls > before)

        async def outcomes():
            asked = (decide(proxy, client=client) for client in clients[:count])
            return {each.cause and each.cause.reason for each in await asyncio.gather(*asked)}

        relay.marked_calls, relay.loses_reply = 0, True
        assert await outcomes() == {"unavailable"}
        assert relay.marked_calls == len(clients[:count]) >= min(count, 5)
        assert [await outcomes(), await outcomes()] == [{None}, {"limit"}]


async def test_flushing_the_scripts_under_traffic_costs_no_request(node, where, redis, request):
    servers = request.getfixturevalue("cluster").shards if "cluster" in where else [redis]
    proxy = await node(where, quota(10))

    async def ask(client):
        return [(await decide(proxy, client=client)).outcome for _ in range(12)]

    traffic = asyncio.gather(*(ask(f"192.0.2.{number}") for number in range(20)))
    flushes = 0
    while not traffic.done():
        flushes += sum(server.client.script_flush() for server in servers)
        await asyncio.sleep(0.002)
    assert flushes > len(servers)
    assert traffic.result() == [["PASSED"] * 10 + ["REJECTED"] * 2] * 20


async def test_a_server_that_is_sharded_under_traffic_costs_no_request(node, own_redis):
    sharded = own_redis("cluster-enabled yes", f"cluster-port {free_port()}")
    sharded.client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, CLUSTER_SLOTS - 1)
    await until(lambda: b"state:ok" in sharded.client.execute_command("CLUSTER", "INFO"))
    proxy = await node(sharded, quota(1))
    await recovered(proxy)
    # As if it had been one shard when the worker connected.
    redis_of(proxy).connection.is_sharded = False
    tickets = await asyncio.gather(*(decide(proxy, client=f"192.0.2.{n % 8}") for n in range(16)))
    assert [each.cause and each.cause.reason for each in tickets] == [None] * 8 + ["limit"] * 8


async def test_one_node_of_a_larger_cluster_is_no_url(node, cluster, caplog):
    proxy = await node(cluster.shards[0], quota(1))
    await asyncio.gather(*(decide(proxy, client=f"192.0.2.{number}") for number in range(20)))
    assert "name it under cluster" in logged(proxy, caplog)


async def test_the_last_master_stays_in_use_while_no_sentinel_answers(node, own_redis, caplog):
    master = own_redis()
    sentinel = own_redis(*sentinel_settings(master), flags=["--sentinel"])
    proxy = await node(f"sentinel: {{servers: ['{sentinel.url}'], master: main}}", quota(2))
    assert await proxy.statuses(1) == [200]
    sentinel.stop()
    await until(lambda: f"sentinel 127.0.0.1:{sentinel.port} failed" in caplog.text)
    assert master.client.client_kill_filter(_type="normal")
    await eventually(proxy, 200)
    await eventually(proxy, 429)


async def test_a_stale_sentinel_is_believed_only_once_the_latest_master_fails(
    node, own_redis, caplog, prefix
):
    old, new = own_redis(), own_redis()
    stale = own_redis(*sentinel_settings(old), flags=["--sentinel"])
    latest = own_redis(
        *sentinel_settings(new, "sentinel config-epoch main 1"), flags=["--sentinel"]
    )
    where = f"sentinel: {{servers: [{stale.url}, {latest.url}], master: main}}"
    proxy = await node(where, quota(100_000))

    async def charges(server):
        async with asyncio.timeout(PATIENCE_S):
            while not server.zone_keys(prefix):
                await proxy.get()

    await charges(new)
    old.client.flushall()
    latest.stop()
    await until(lambda: f"sentinel 127.0.0.1:{latest.port} failed" in caplog.text)
    assert await proxy.statuses(2) == [200, 200]
    assert not old.zone_keys(prefix)
    # As when the sentinels and their servers have been set up anew.
    new.stop()
    await charges(old)


async def test_a_sentinels_failover_keeps_what_is_spent(node, own_redis, prefix):
    common = ["requirepass sesame", "masterauth sesame", "repl-diskless-sync-delay 0"]
    master = own_redis(*common, password="sesame")
    replica = own_redis(*common, f"replicaof 127.0.0.1 {master.port}", password="sesame")
    await until(lambda: replica.client.info()["master_link_status"] == "up")
    sentinel = own_redis(
        f"sentinel monitor main 127.0.0.1 {master.port} 1",
        "sentinel auth-pass main sesame",
        "sentinel down-after-milliseconds main 1000",
        flags=["--sentinel"],
    )
    where = f"sentinel: {{servers: ['{sentinel.url}'], master: main, password: sesame}}"
    proxy = await node(where, quota(5))
    assert await proxy.statuses(3) == [200] * 3
    assert master.client.set("mark", 1)
    await until(lambda: replica.client.get("mark"))
    await until(
        lambda: (
            [each["master-link-status"] for each in sentinel.client.sentinel_slaves("main")]
            == ["ok"]
        )
    )

    async def offer(client):
        """The statuses that it gets, until the outage has come and gone."""
        seen = []
        while 503 not in seen or seen[-1] == 503:
            await asyncio.sleep(0.02)
            # Or a remembered refusal would answer in Redis's place.
            proxy.clock.advance(1000)
            seen.append((await proxy.get(client=client)).status)
        return set(seen)

    spent = [f"192.0.2.{number}" for number in range(8)]
    for client in spent:
        assert await at_once([proxy], 5, client=client) == {200: 5}
    assert master.client.set("mark", 2)
    await until(lambda: replica.client.get("mark") == b"2")
    traffic = asyncio.gather(*map(offer, spent))
    await asyncio.sleep(0.1)
    master.stop()
    await eventually(proxy, 200)
    assert await proxy.statuses(2) == [200, 429]
    assert await asyncio.wait_for(traffic, PATIENCE_S) == [{429, 503}] * len(spent)
    assert replica.client.info()["role"] == "master"


# Leases

TWO_SLOTS = "algorithm: concurrency, limit: 2"
STREAM_AND_PROBE = """
    limits: z
    routes: [{path: /stream, upstream: BACKEND}, {respond: {status: 200}}]
"""


async def hold_both_slots(proxy, backend):
    backend.script = lambda wire: asyncio.Event().wait()
    for _ in range(2):
        await proxy.connect(b"GET /stream HTTP/1.1\r\nHost: example.com\r\n\r\n")
    await until(lambda: len(backend.wires) == 2)


async def test_a_stream_outlasts_its_lease_and_a_killed_nodes_slots_come_back(
    node, launch, fleet_yaml, redis, backend, prefix
):
    doomed = await launch(fleet_yaml(redis, TWO_SLOTS, STREAM_AND_PROBE, lease="1500ms"))
    other = await node(redis, TWO_SLOTS, STREAM_AND_PROBE, clock=Clock())
    await hold_both_slots(doomed, backend)
    until_ms = other.clock.now_ms() + 1700
    while other.clock.now_ms() < until_ms:
        assert (await other.get()).status == 429
        await asyncio.sleep(0.05)

    # Stopped first, so that it cannot replace its worker.
    doomed.process.send_signal(signal.SIGSTOP)
    for pid in [*children_of(doomed.process.pid), doomed.process.pid]:
        os.kill(pid, signal.SIGKILL)
    assert (await other.get()).status == 429
    (name,) = redis.zone_keys(prefix)
    _, held, expiry_ms = struct.unpack("<x3q", redis.client.get(name))
    assert held == 2
    assert expiry_ms <= (redis.client.time()[0] + 1) * 1000 + 1500
    await eventually(other, 200)


def children_of(pid):
    return map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())


async def test_slots_in_use_are_stated_again_to_a_redis_that_lost_them(
    node, redis, backend, prefix, lua_clock
):
    holder, other = [await node(redis, TWO_SLOTS, STREAM_AND_PROBE, lease="90ms") for _ in range(2)]
    await hold_both_slots(holder, backend)
    assert redis.client.delete(*redis.zone_keys(prefix)) == 1
    await until(lambda: redis.zone_keys(prefix))
    assert await other.statuses(1) == [429]
    holder.hang_up()
    await eventually(other, 200)


async def test_a_slot_taken_during_an_outage_is_returned_where_it_was_taken(
    node, own_redis, backend
):
    redis = own_redis()
    proxy = await node(redis, TWO_SLOTS, STREAM_AND_PROBE, on_failure="local")
    with redis.stopped():
        await hold_both_slots(proxy, backend)
        assert await proxy.statuses(1) == [429]
    await recovered(proxy)
    proxy.hang_up()
    await settled(proxy)
    with redis.stopped():
        await eventually(proxy, 200)
