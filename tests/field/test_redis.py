"""Limits hold, and polite clients pass, whatever shape Redis has and however it changes."""

import asyncio
import re
from collections import Counter
from pathlib import Path

import pytest

from tests.support.certificates import ca_without_key_usage
from tests.support.fleet import eventually, quota
from tests.support.proxies import complete, proxy_command
from tests.support.redis import (
    CLUSTER_SLOTS,
    Cluster,
    ShardingProxy,
    free_port,
    is_ready_to_fail_over,
    master_port_of,
    sentinel_settings,
)
from tests.support.wall_clock import WallClock
from tests.support.wire import until

HOUR_S = 3600
MANUAL = (Path(__file__).parents[2] / "docs/fleet.md").read_text()
SENTINEL_RIGHTS = re.search(r"^user dripgate on >PASSWORD (\+sentinel.*)", MANUAL, re.MULTILINE)[1]


def zones_and_routes(zones):
    """Each zone has a route, `/NAME?k=KEY`."""
    keyed = [f"{name}: {{key: $arg_k, {zone}}}" for name, zone in zones.items()]
    routes = [f"{{path: /{name}, respond: {{status: 200}}, limits: {name}}}" for name in zones]
    return f"zones: {{{', '.join(keyed)}}}\nroutes: [{', '.join(routes)}]\n"


def fleet(where, zones, timeout="10s"):
    """A request that Redis did not judge gets 503."""
    return f"redis: {{{where}, timeout: {timeout}, on_failure: closed}}\n{zones_and_routes(zones)}"


@pytest.fixture
def wall_clock(tmp_path):
    return WallClock(tmp_path)


# Each admits one request in 50 ms.
QUICK_ZONES = {
    "leaky": "rate: 20r/s",
    "tokens": "algorithm: token_bucket, rate: 20r/s, capacity: 1",
    "fixed": "algorithm: fixed_window, limit: 1, window: 50ms",
    "sliding": "algorithm: sliding_window, limit: 1, window: 25ms",
}


async def ask_politely(proxy):
    """Each zone's status, and its `Retry-After`, for a client at half its rate."""
    await asyncio.sleep(0.1)
    answers = {name: await proxy.get(f"/{name}?k=polite") for name in QUICK_ZONES}
    return {name: (each.status, each.header("retry-after")) for name, each in answers.items()}


async def test_a_step_of_rediss_clock_locks_no_polite_client_out(launch, own_redis, wall_clock):
    redis = own_redis(wall_clock=wall_clock)
    zones = {**QUICK_ZONES, "daily": quota(5), "banning": "rate: 20r/s, ban: {after: 1, for: 1m}"}
    proxy = await launch(fleet(f"url: '{redis.url}'", zones))
    for offset_s in (0, HOUR_S, 0, 0):
        wall_clock.set_ahead(offset_s)
        assert await ask_politely(proxy) == dict.fromkeys(QUICK_ZONES, (200, None))
        if offset_s:
            assert await proxy.statuses(6, "/daily?k=greedy") == [200] * 5 + [429]
            await eventually(proxy, 429, "/banning?k=greedy")

    # A worker repeats a refusal for a second, without asking Redis.
    await eventually(proxy, 200, "/daily?k=greedy")
    assert await proxy.statuses(3, "/daily?k=greedy") == [429] * 3
    await asyncio.sleep(0.1)
    assert 0 < int((await proxy.get("/banning?k=greedy")).header("retry-after")) <= 60


async def test_a_restart_with_the_clock_set_back_locks_no_polite_client_out(tmp_path, wall_clock):
    zones = {**QUICK_ZONES, "banning": "rate: 20r/s, ban: {after: 1, for: 1m}"}
    path = tmp_path / "dripgate.yaml"
    path.write_text(complete(zones_and_routes(zones) + "state_dir: state", ""))

    wall_clock.set_ahead(HOUR_S)
    async with proxy_command("run", "-c", path, env=wall_clock.environment) as proxy:
        await ask_politely(proxy)
        await eventually(proxy, 429, "/banning?k=greedy")
    async with proxy_command("run", "-c", path) as proxy:
        assert await ask_politely(proxy) == dict.fromkeys(QUICK_ZONES, (200, None))
        assert 0 < int((await proxy.get("/banning?k=greedy")).header("retry-after")) <= 60


def sentinels(*urls):
    return f"sentinel: {{servers: {list(urls)}, master: main, password: sesame}}"


def as_user(server, password="secret"):
    return server.url.replace("//", f"//dripgate:{password}@")


async def test_a_planned_failover_is_followed_while_the_old_master_is_up(launch, own_redis):
    common = ["requirepass sesame", "masterauth sesame", "repl-diskless-sync-delay 0"]
    old = own_redis(*common, password="sesame")
    new = own_redis(*common, f"replicaof 127.0.0.1 {old.port}", password="sesame")
    await until(lambda: new.client.info()["master_link_status"] == "up")
    user = f"user dripgate on >secret {SENTINEL_RIGHTS}"
    settings = sentinel_settings(old, "sentinel auth-pass main sesame", user)
    leader = own_redis(*settings, flags=["--sentinel"])
    # These two never hear of the failover, since they cannot sign in to the servers.
    frozen, stale = (own_redis(*sentinel_settings(old, user), flags=["--sentinel"]) for _ in "12")
    await until(lambda: is_ready_to_fail_over(leader, new))

    with frozen.frozen():
        where = sentinels(*map(as_user, (frozen, stale, leader)))
        proxy = await launch(fleet(where, {"daily": quota(100)}))
        assert await proxy.statuses(10, "/daily?k=a") == [200] * 10
        (name,) = old.zone_keys("dripgate")
        await until(lambda: new.client.get(name) == old.client.get(name))
        leader.client.execute_command("SENTINEL", "FAILOVER", "main")
        await until(lambda: master_port_of(leader) == new.port)
        spent = old.client.get(name)
        # The manual's promise.
        await asyncio.sleep(1)
        assert Counter(await proxy.statuses(100, "/daily?k=a")) == {200: 90, 429: 10}
        assert old.client.info()["role"] == "master"
        assert old.client.get(name) == spent, "the old master was charged"
    assert leader.client.execute_command("ACL", "LOG") == []


async def test_the_log_says_why_each_sentinel_fails(launch, own_redis, redis):
    def sentinel(rights, *settings):
        return own_redis(f"user dripgate on >secret {rights}", *settings, flags=["--sentinel"])

    watching = sentinel_settings(redis)
    causes = {
        as_user(sentinel(SENTINEL_RIGHTS, *watching), "hunter2"): "invalid username-password",
        as_user(sentinel("+ping", *watching)): "no permissions to run the 'sentinel|masters'",
        as_user(sentinel("+sentinel|masters", *watching)): "get-master-addr-by-name",
        as_user(sentinel(SENTINEL_RIGHTS)): "monitors no master named main",
        f"redis://127.0.0.1:{free_port()}": "Connection refused",
    }
    proxy = await launch(fleet(sentinels(*causes), {"daily": quota(1)}))
    for url, cause in causes.items():
        await proxy.logs(f"sentinel 127.0.0.1:{url.rpartition(':')[2]} .*{re.escape(cause)}")
    assert b"hunter2" not in proxy.stderr


@pytest.fixture(params=["one-node cluster", "proxy"])
async def sharded_url(request, own_redis):
    """The first refuses a script with keys of two slots. The second runs it on either's shard."""
    if request.param == "proxy":
        async with ShardingProxy([own_redis(), own_redis()]) as proxy:
            yield proxy.url
    else:
        node = own_redis("cluster-enabled yes", f"cluster-port {free_port()}")
        node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, CLUSTER_SLOTS - 1)
        await until(lambda: b"state:ok" in node.client.execute_command("CLUSTER", "INFO"))
        yield node.url


async def test_shards_behind_one_address_judge_every_request(sharded_url, launch):
    proxy = await launch(f"""
        redis: {{url: "{sharded_url}", timeout: 10s, on_failure: closed}}
        zones:
          each: {{key: $arg_k, {quota(5)}, ban: {{after: 99, for: 1h}}}}
          all: {{key: everybody, {quota(999)}}}
        routes: [{{respond: {{status: 200}}, limits: [each, all]}}]
    """)
    statuses = Counter()
    for first in range(12):
        asked = [proxy.get(f"/?k={(first + number) % 16}") for number in range(16)]
        statuses.update(answer.status for answer in await asyncio.gather(*asked))
    assert statuses == {200: 16 * 5, 429: 16 * 7}
    proxy.process.terminate()
    await proxy.exit_status()


async def test_only_a_migrating_slot_waits(launch, tmp_path_factory):
    with Cluster(lambda: tmp_path_factory.mktemp("shard")).running() as cluster:
        zones = {"z": quota(999) + ", ban: {after: 9, for: 1h}"}
        # Less than redis-py spends on a migrating slot.
        proxy = await launch(fleet(cluster.setting, zones, timeout="300ms"))
        await eventually(proxy, 200, "/z?k=moving")
        (source,) = [shard for shard in cluster.shards if shard.zone_keys("dripgate")]
        target = next(shard for shard in cluster.shards if shard is not source)
        (name,) = source.zone_keys("dripgate")
        slot = source.client.execute_command("CLUSTER", "KEYSLOT", name)

        def set_slot(shard, state, other):
            node_id = other.client.execute_command("CLUSTER", "MYID")
            shard.client.execute_command("CLUSTER", "SETSLOT", slot, state, node_id)

        others = [f"/z?k={number}" for number in range(12)]
        for each in others:
            await eventually(proxy, 200, each)
        assert source.client.execute_command("CLUSTER", "COUNTKEYSINSLOT", slot) == 1
        assert len(source.zone_keys("dripgate")) > 1

        set_slot(target, "IMPORTING", source)
        set_slot(source, "MIGRATING", target)
        for _ in range(4):
            answers = await asyncio.gather(*map(proxy.get, ["/z?k=moving", *others]))
            assert [each.status for each in answers] == [503] + [200] * len(others)

        source.client.migrate("127.0.0.1", target.port, [name], 0, 5000)
        for shard in (target, source):
            set_slot(shard, "NODE", target)
        await eventually(proxy, 200, "/z?k=moving")
        assert '"z";r=996' in (await proxy.get("/z?k=moving")).header("ratelimit")


async def test_a_private_ca_is_trusted_on_every_python(launch, own_redis, tmp_path):
    """Left to its defaults, Python 3.13 refuses this root, and 3.11 its intermediate."""
    root = ca_without_key_usage()
    for ca in (root, root.create_child_ca()):
        ca.cert_pem.write_to_path(tmp_path / "ca.pem")
        port, pem = free_port(), tmp_path / "server.pem"
        ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
        files = [f"tls-cert-file {pem}", f"tls-key-file {pem}"]
        own_redis(f"tls-port {port}", "tls-auth-clients no", *files)
        where = f"url: 'rediss://127.0.0.1:{port}?ssl_ca_certs=ca.pem'"
        proxy = await launch(fleet(where, {"daily": quota(1)}))
        assert await proxy.statuses(2, "/daily?k=a") == [200, 429]
