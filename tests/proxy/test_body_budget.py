"""The memory that a worker's held bodies share."""

import asyncio
from unittest.mock import Mock

import pytest

from dripgate.engine import body_variables
from dripgate.frontends import body_reader
from dripgate.frontends.held_body import BLOCK_BYTES
from tests.support.wire import OK, request, until

# The budget is then 16 blocks.
SETTINGS = """
max_inspected_body: 128k
zones:
  address: {key: $remote_addr, rate: 1r/h, burst: 1, nodelay: true}
  account: {key: $body_user, rate: 1r/s, burst: 5}
"""
GREEDY, MODEST = "127.0.0.2", "127.0.0.3"


@pytest.fixture(autouse=True)
def budget_of_one_body(monkeypatch):
    monkeypatch.setattr(body_reader, "MIN_BUDGET_BYTES", 0)
    monkeypatch.setattr(body_reader, "MIN_BODIES_IN_BUDGET", 1)


def upload(user, blocks):
    """All but its last byte fills this many blocks."""
    return request(method="POST", body=(b"user=%b&x=" % user).ljust(blocks * BLOCK_BYTES + 1, b"x"))


async def start_upload(proxy, user, blocks, source):
    held = proxy.worker.state.body_blocks
    before = held.count(source)
    wire = await proxy.connect(upload(user, blocks)[:-1], source)
    await until(lambda: held.count(source) == before + blocks)
    return wire


async def status_after(wire, data=b""):
    wire.send(data)
    return (await wire.read_message()).status


def dropped(proxy):
    events = proxy.worker.state.counters.events
    return {name: count for (name, _), count in events.items() if name.startswith("bodies_")}


async def test_whoever_holds_the_most_loses_its_newest_body_and_is_refunded(serve):
    proxy = await serve(SETTINGS + "limits: [address, account]")
    older, newer = [await start_upload(proxy, user, 8, GREEDY) for user in (b"a", b"b")]
    assert (await proxy.ask(upload(b"c", 4), MODEST)).status == 200
    refusal = await newer.read_message()
    assert (refusal.status, refusal.header("retry-after")) == (503, "1")
    assert await status_after(older, b"x") == 200
    assert await proxy.statuses(2, source=GREEDY) == [200, 429]
    assert dropped(proxy) == {"bodies_displaced": 1}
    assert len(proxy.worker.state.body_blocks) == 0


async def test_the_largest_holder_gets_no_more_but_a_small_body_always_has_room(serve):
    proxy = await serve(SETTINGS + "limits: [account]")
    wires = [await start_upload(proxy, user, 8, GREEDY) for user in (b"a", b"b")]
    assert (await proxy.ask(upload(b"c", 1), GREEDY)).status == 503
    assert (await proxy.get(method="POST", body=b"user=c", source=GREEDY)).status == 200
    assert [await status_after(wire, b"x") for wire in wires] == [200, 200]
    assert dropped(proxy) == {"bodies_full": 1}


async def test_a_delayed_body_counts_and_can_be_displaced(serve, backend, clock):
    proxy = await serve(SETTINGS + "limits: [account]")
    assert (await proxy.ask(upload(b"a", 0))).status == 200
    delayed = await proxy.connect(upload(b"a", 15), GREEDY)
    await until(lambda: clock.sleepers)
    assert (await proxy.ask(upload(b"b", 4), MODEST)).status == 200
    assert await status_after(delayed) == 503
    assert (clock.sleepers, proxy.worker.state.delay_queue.length) == ({}, 0)
    clock.advance(1000)
    assert (await proxy.ask(upload(b"a", 0))).status == 200
    assert len(backend.requests) == 3


@pytest.mark.parametrize("status", [503, 499], ids=["displaced", "left"])
async def test_a_body_that_ends_while_redis_decides_is_refunded(
    serve, backend, redis, prefix, monkeypatch, status
):
    store = f"redis: {{url: '{redis.url}', prefix: {prefix}, timeout: 10s, on_failure: closed}}\n"
    zones = SETTINGS.replace("1r/s, burst: 5", "1r/h")
    proxy = await serve(f"{zones}{store}limits: [address, account]")
    state, parse = proxy.worker.state, Mock(wraps=body_variables.Body)
    monkeypatch.setattr(body_variables, "Body", parse)
    wire, other = await start_upload(proxy, b"a", 15, GREEDY), await proxy.connect(b"", MODEST)
    other.send((data := upload(b"b", 4))[: BLOCK_BYTES + 200])
    await until(lambda: state.body_blocks.count(MODEST))
    with redis.frozen():
        wire.send(b"x")
        await until(lambda: parse.called)
        if status == 499:
            wire.close()
            await until(lambda: state.counters.requests["/", 499])
        other.send(data[BLOCK_BYTES + 200 :])
        await until(lambda: state.counters.requests["/", status])
    assert await status_after(other) == 200
    # A client that leaves has paid for its head.
    assert (await proxy.ask(upload(b"a", 0), GREEDY)).status == 200
    assert await proxy.statuses(2, source=GREEDY) == [200 if status == 503 else 429, 429]
    assert (len(state.body_blocks), len(backend.requests)) == (0, 3 if status == 503 else 2)


async def test_a_body_counts_until_the_backend_has_taken_it(serve, backend):
    may_read = asyncio.Event()

    async def read_late_and_never_answer(wire):
        await may_read.wait()
        backend.requests.append(await wire.read_message())
        await wire.reader.read()

    backend.script = read_late_and_never_answer
    proxy = await serve(SETTINGS.replace("128k", "25m") + "limits: [account]")
    held, data = proxy.worker.state.body_blocks, upload(b"a", 3000)
    await proxy.connect(data)
    await until(lambda: backend.wires and len(held) < 3000)
    assert len(held) > 0
    may_read.set()
    await until(lambda: backend.requests)
    assert data.endswith(b"\r\n\r\n" + backend.requests[0].body)
    assert len(held) == 0


async def test_a_body_that_a_backend_is_slow_to_take_can_be_displaced(serve, backend):
    async def answer_only_the_second(wire):
        if len(backend.wires) > 1:
            await wire.read_message()
            wire.send(OK)
        await asyncio.Event().wait()

    backend.script = answer_only_the_second
    proxy = await serve(SETTINGS.replace("128k", "32m") + "limits: [account]")
    stuck = await proxy.connect(upload(b"a", 4095), GREEDY)
    await until(lambda: backend.wires)
    assert (await proxy.ask(upload(b"b", 2000), MODEST)).status == 200
    assert await status_after(stuck) == 503


async def test_a_dry_run_without_room_forwards_the_body_and_displaces_nobody(serve, backend):
    proxy = await serve(SETTINGS + "limits: [{zone: account, dry_run: true}]")
    first = await proxy.connect(upload(b"a", 4)[:-1], GREEDY)
    await until(lambda: len(proxy.worker.state.dry_run_body_blocks) == 4)
    assert (await proxy.ask(data := upload(b"b", 15), MODEST)).status == 200
    assert data.endswith(b"\r\n\r\n" + backend.requests[0].body)
    assert await status_after(first, b"x") == 200
    assert dropped(proxy) == {"bodies_dry_run": 1}
