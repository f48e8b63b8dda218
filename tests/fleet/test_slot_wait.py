"""Waiting for a concurrency slot that is kept in Redis."""

import asyncio

import pytest

from dripgate.engine.slot_lines import MAX_POLL_MS
from dripgate.limits.slot_attempt import OLDEST_WAITER_MS
from tests.support.fleet import decide, redis_of, settled
from tests.support.limiter import make_request
from tests.support.wire import until

SLOT = "algorithm: concurrency, limit: 1, max_wait: 10s"


async def join(proxy):
    queue = proxy.worker.state.delay_queue
    length = queue.length
    ticket = proxy.limiter.check(make_request("/", "127.0.0.1"), proxy.clock.now_ms())
    await until(lambda: queue.length == length + 1)
    return ticket


async def after(duration_ms, *proxies):
    proxies[0].clock.advance(duration_ms)
    await asyncio.sleep(0)
    for proxy in proxies:
        await settled(proxy)


@pytest.mark.parametrize("has_left", [False, True])
async def test_a_slot_is_kept_a_while_for_another_nodes_older_request(
    node, where, lua_clock, has_left
):
    here, there = [await node(where, SLOT) for _ in range(2)]
    holder, older = await decide(here), await join(there)
    await after(1, here, there)
    younger = await join(here)
    holder.settle(lua_clock.now_ms())
    await after(0, here, there)
    assert younger.is_pending
    if has_left:
        older.settle(lua_clock.now_ms())
    await after(OLDEST_WAITER_MS if has_left else MAX_POLL_MS, here, there)
    assert (younger.is_pending, older.outcome) == (not has_left, "DELAYED")


async def test_a_node_without_max_wait_shares_the_same_slots(node, redis, lua_clock):
    waits, refuses = await node(redis, SLOT), await node(redis, SLOT.replace("10s", "0"))
    holder, waiter = await decide(refuses), await join(waits)
    holder.settle(lua_clock.now_ms())
    await settled(refuses)
    await after(MAX_POLL_MS, waits)
    assert (waiter.outcome, (await decide(refuses)).outcome) == ("DELAYED", "REJECTED")


async def test_only_the_first_of_a_line_asks_redis(node, redis, lua_clock, trips):
    proxy = await node(redis, SLOT, lease="1d")
    await decide(proxy)
    for _ in range(20):
        await join(proxy)
    trips.clear()
    for _ in range(10):
        await after(MAX_POLL_MS, proxy)
    assert sum(key.endswith(b":waiter") for trip in trips for keys in trip for key in keys) == 10


async def test_a_slot_that_is_granted_to_a_request_that_has_ended_is_returned(
    node, redis, lua_clock
):
    proxy = await node(redis, SLOT)
    holder, gone, next_in_line = await decide(proxy), await join(proxy), await join(proxy)
    holder.settle(lua_clock.now_ms())
    lua_clock.advance(1)
    await asyncio.sleep(0)
    gone.settle(lua_clock.now_ms())
    for _ in range(3):
        await after(MAX_POLL_MS, proxy)
    assert next_in_line.outcome == "DELAYED"


@pytest.mark.parametrize(
    ("on_failure", "refusals"),
    [("local", [None]), ("open", [None, None]), ("closed", ["unavailable"] * 2)],
)
async def test_waiters_follow_on_failure(node, own_redis, clock, on_failure, refusals):
    server = own_redis()
    proxy = await node(server, SLOT, on_failure=on_failure)
    await decide(proxy)
    waiters = [await join(proxy), await join(proxy)]
    server.stop()
    await until(lambda: clock.advance(1) or not waiters[len(refusals) - 1].is_pending)
    await after(MAX_POLL_MS, proxy)
    assert [each.refusal for each in waiters if not each.is_pending] == refusals


async def test_a_wait_without_redis_is_one_fallback(node, own_redis, clock):
    server = own_redis()
    proxy = await node(server, SLOT, on_failure="local")
    server.stop()
    holder, waiter = await decide(proxy), await join(proxy)
    await until(lambda: clock.advance(1) or not redis_of(proxy).is_up)
    for _ in range(10):
        clock.advance(MAX_POLL_MS)
        await asyncio.sleep(0)
    holder.settle(clock.now_ms())
    await until(lambda: clock.advance(1) or not waiter.is_pending)
    assert (waiter.outcome, redis_of(proxy).fallbacks) == ("DELAYED", 2)
