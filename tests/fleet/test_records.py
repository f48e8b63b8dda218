"""Records between nodes, through each kind of Redis. The tests say when a node exchanges."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from dripgate.config import parse_config
from dripgate.stores.records import redis_log
from dripgate.stores.records.redis_log import SWEEP_EVERY_MS, RedisLog
from dripgate.stores.records.table import RecordTable
from tests.fleet.test_access import RIGHTS, add_user
from tests.support.clock import FakeClock
from tests.support.redis import is_ready_to_fail_over, master_port_of, sentinel_settings
from tests.support.wire import PATIENCE_S, until

HOUR_MS = 3_600_000


class Node:
    def __init__(self, settings):
        self.table, self.clock, self.received = RecordTable(), FakeClock(), []
        self.log = RedisLog(settings, self.table, self.clock, self._merge)

    async def _merge(self, records):
        self.received += records
        self.table.merge(records)

    def write(self, *names, for_ms=HOUR_MS):
        now_ms = self.clock.now_ms()
        until_ms = for_ms and now_ms + for_ms
        self.table.merge([self.table.next_version("g", n, "", until_ms, now_ms) for n in names])

    @property
    def names(self):
        return "".join(sorted(self.table.in_force("g")))


@pytest.fixture
async def peer(prefix, monkeypatch):
    monkeypatch.setattr(redis_log, "ENTRIES_PER_CALL", 3)
    async with AsyncExitStack() as stack:

        def start(where):
            where = where if isinstance(where, str) else f"url: '{where.url}'"
            yaml = f"redis: {{{where}, prefix: {prefix}}}\nroutes: [{{respond: {{}}}}]"
            node = Node(parse_config(yaml).fleet)
            stack.push_async_callback(node.log.close)
            return node

        yield start


async def exchange(*nodes):
    for node in nodes:
        assert await node.log.exchange() is None


async def test_changes_spread_whatever_the_nodes_clocks_and_are_read_once(peer, where):
    first, second = peer(where), peer(where)
    second.clock.advance(-24 * HOUR_MS)
    first.write(*"abcdefg")
    await exchange(first, second)
    assert second.names == "abcdefg"
    left_ms = second.table.get("g", "a").until_ms - second.clock.now_ms()
    assert HOUR_MS - 60_000 < left_ms <= HOUR_MS

    second.write("a", for_ms=0)
    await exchange(second, first, second, first)
    assert first.names == "bcdefg"
    assert len(first.received) == len(second.received) == 8


async def test_a_flushed_redis_is_restored_and_a_stale_node_brings_nothing_back(peer, own_redis):
    redis = own_redis()
    first, stale = peer(redis), peer(redis)
    first.write(*"abcd")
    await exchange(first, stale)
    first.write("a", for_ms=0)
    await exchange(first)
    redis.client.flushall()
    late = peer(redis)
    await exchange(stale, first, stale, late)
    assert first.names == stale.names == late.names == "bcd"


async def test_what_a_failover_loses_is_sent_again(peer, own_redis):
    master = own_redis("repl-diskless-sync-delay 0")
    replica = own_redis(f"replicaof 127.0.0.1 {master.port}")
    await until(lambda: replica.client.info()["master_link_status"] == "up")
    sentinel = own_redis(*sentinel_settings(master), flags=["--sentinel"])
    where = f"sentinel: {{servers: ['{sentinel.url}'], master: main}}"
    first, second = peer(where), peer(where)
    first.write("a")
    await exchange(first, second)
    first.write("b")
    await exchange(first)
    [key] = master.client.keys()
    await until(lambda: replica.client.zcard(key) == 2)
    await until(lambda: is_ready_to_fail_over(sentinel, replica))
    sentinel.client.execute_command("SENTINEL FAILOVER", "main")
    await until(lambda: int(master_port_of(sentinel)) == replica.port)
    master.stop()
    # As if it had not reached the replica.
    replica.client.zpopmax(key)

    second.write("c")
    async with asyncio.timeout(PATIENCE_S):
        for node in second, first, second:
            while await node.log.exchange():
                await asyncio.sleep(0.01)
    assert first.names == second.names == "abc"


async def test_the_log_sheds_what_has_ended_with_the_manuals_rights(peer, own_redis, prefix):
    redis = own_redis()
    where = f"url: '{add_user(redis, prefix, *RIGHTS)}'"
    first, second, key = peer(where), peer(where), f"{prefix}:records-1"
    redis.client.zadd(key, {"not a record": 1})
    first.write(*"abcd", for_ms=1000)
    for _ in range(5):
        first.write("e")
        await exchange(first)
    for _ in range(2):
        await exchange(second)
        first.clock.advance(SWEEP_EVERY_MS)
        first.table.expire(first.clock.now_ms())
        await exchange(first)
    assert redis.client.zcard(key) == 2
    assert redis.client.execute_command("ACL", "LOG") == []
    # It has not had to start over.
    await exchange(second)
    assert len(second.received) == 9


async def test_a_redis_that_takes_no_writes_is_a_failure_until_it_does(peer, own_redis):
    redis = own_redis()
    first, second = peer(redis), peer(redis)
    first.write("a")
    for trouble, reason in (redis.out_of_memory, "maxmemory"), (redis.read_only, "read only"):
        with trouble():
            assert reason in await first.log.exchange()
    await exchange(first, second)
    assert second.names == "a"
