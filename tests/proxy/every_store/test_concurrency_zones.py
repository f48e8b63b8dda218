"""Slots are held, waited for and returned alike in every store."""

import asyncio
import json

import pytest

from tests.proxy.every_store.zones import violated, window
from tests.support.wire import PATIENCE_S, request, until

SLOT_ROUTES = """
    max_delayed: 1
    limits: slots
    routes:
      - {upstream: BACKEND}
      - {path: /patient, upstream: BACKEND, timeouts: {read: 1d}}
      - {path: /queued, upstream: BACKEND, limits: queue}
      - {path: /trial, upstream: BACKEND, limits: {zone: slots, dry_run: true}}
      - {path: /one, respond: {status: 204}}
      - {path: /two, respond: {status: 204}, limits: {zone: slots, cost: 2}}
      - {path: /three, respond: {status: 204}, limits: {zone: slots, cost: 3}}
      - {path: /fill-queue, respond: {status: 204}, limits: queue, inherit: false}
"""
HEAD_OF_FOUR_BYTES = b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 4\r\n\r\n"
UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket"}
SWITCHED = b"HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n"


class Slots:
    """Three slots for one key, and a backend whose part the test plays."""

    def __init__(self, proxy, backend):
        self.proxy, self._backend = proxy, backend

    async def forwarded(self, data):
        """The client's and the backend's end of a request that is now in flight."""
        count = len(self._backend.wires)
        near = await self.proxy.connect(data)
        (far,) = await until(lambda: self._backend.wires[count:])
        await far.read_head()
        return near, far

    async def expect_free(self, count):
        """Waits for that many, since a slot's return may trail the last byte. More is a failure."""
        probes = [None, "/one", "/two", "/three"]
        async with asyncio.timeout(PATIENCE_S):
            while count and (await self.proxy.get(probes[count])).status != 204:
                await asyncio.sleep(0.002)
        assert violated(await self.proxy.get(probes[count + 1])) == ["slots"]


@pytest.fixture
async def slots(limited, backend):
    """A bystander holds one slot throughout, so a slot that is returned twice shows too."""
    backend.script = lambda wire: asyncio.Event().wait()
    zones = {"slots": "algorithm: concurrency, limit: 3", "queue": "rate: 1r/m, burst: 9"}
    slots = Slots(await limited(zones, SLOT_ROUTES), backend)
    await slots.forwarded(request("/patient"))
    await slots.expect_free(2)
    return slots


async def test_a_key_with_every_slot_in_use_is_refused_and_another_is_not(slots, clock):
    for _ in range(2):
        await slots.forwarded(request())
    clock.advance(1000)
    refusal = await slots.proxy.get("/one")
    assert (refusal.status, refusal.header("retry-after")) == (429, "1")
    assert await slots.proxy.statuses(1, "/three", client="192.0.2.1") == [204]


async def test_a_slot_is_held_until_the_last_byte(slots):
    near, far = await slots.forwarded(request())
    far.send(HEAD_OF_FOUR_BYTES + b"abc")
    await near.read_until(b"abc")
    await slots.expect_free(1)
    far.send(b"d")
    await near.read_until(b"d")
    await slots.expect_free(2)


@pytest.mark.parametrize("ending", ["client leaves", "backend leaves", "timeout"])
@pytest.mark.parametrize(
    ("asked", "answered"),
    [
        pytest.param(request(method="POST", body=b"abcd")[:-2], b"", id="uploading"),
        pytest.param(request(), b"", id="awaiting"),
        pytest.param(request(), HEAD_OF_FOUR_BYTES + b"ab", id="downloading"),
        pytest.param(request(headers=UPGRADE), SWITCHED, id="tunnel"),
    ],
)
async def test_a_slot_returns_however_its_request_breaks_off(slots, asked, answered, ending):
    near, far = await slots.forwarded(asked)
    if answered:
        far.send(answered)
        await near.read_head()
    await slots.expect_free(1)
    if ending == "client leaves":
        near.close()
    elif ending == "backend leaves":
        far.close()
        assert answered or (await near.read_head()).status == 502
    else:
        slots.proxy.age(3_600_000)
        assert answered or (await near.read_head()).status == (408 if b"POST" in asked else 504)
    await slots.expect_free(2)


async def test_a_slot_returns_when_the_backend_cannot_be_reached(limited, backend):
    await backend.stop()
    proxy = await limited({"slots": "algorithm: concurrency, limit: 1"})
    assert (await proxy.get()).status == 502
    async with asyncio.timeout(PATIENCE_S):
        while (status := (await proxy.get()).status) == 429:
            await asyncio.sleep(0.002)
    assert status == 502


async def test_a_delayed_request_holds_a_slot_until_its_client_leaves(slots, clock):
    await slots.proxy.get("/fill-queue")
    leaver = await slots.proxy.connect(request("/queued"))
    await until(lambda: clock.sleepers)
    await slots.expect_free(1)
    leaver.close()
    await slots.expect_free(2)


async def test_a_request_past_max_delayed_keeps_no_slot(slots, clock):
    await slots.proxy.get("/fill-queue")
    await slots.proxy.connect(request("/fill-queue"))
    await until(lambda: clock.sleepers)
    assert (await slots.proxy.get("/queued")).status == 503
    await slots.expect_free(2)


async def test_a_request_that_another_zone_refuses_keeps_no_slot(limited):
    proxy = await limited({"slots": "algorithm: concurrency, limit: 2", "strict": "rate: 1r/h"})
    assert (await proxy.get()).status == 200
    assert [violated(await proxy.get()) for _ in range(3)] == [["strict"]] * 3


async def test_a_dry_run_returns_the_slot_it_took_and_none_that_it_did_not(slots):
    holder, _ = await slots.forwarded(request("/trial"))
    await slots.expect_free(1)
    await slots.forwarded(request("/trial"))
    extra, far = await slots.forwarded(request("/trial"))
    extra.close()
    assert await far.read_to_end() == b""
    await slots.expect_free(0)
    holder.close()
    await slots.expect_free(1)


async def test_a_request_that_loses_its_waiting_place_is_refunded_once_in_every_zone(limited):
    zones = {"slow": "rate: 1r/m, burst: 9", "slots": "algorithm: concurrency, limit: 9"}
    proxy = await limited(zones, "limits: [slow, slots]\nmax_delayed: 2")
    hog, other, queue = "192.0.2.9", "192.0.2.1", proxy.worker.state.delay_queue
    assert [(await proxy.get(client=each)).status for each in (hog, other)] == [200, 200]
    await proxy.connect(request(client=hog))
    await until(lambda: queue.length == 1)
    newest = await proxy.connect(request(client=hog))
    await until(lambda: queue.length == 2)
    await proxy.connect(request(client=other))
    assert (await newest.read_message()).status == 503
    left = [await proxy.limiter.look_up(zone, hog, proxy.clock.now_ms()) for zone in zones]
    assert ([each.remaining for each in left], queue.length) == ([8, 8], 2)


# Waiting for a concurrency slot

QUEUED_SLOT = "algorithm: concurrency, limit: 1, max_wait: 10s"


async def waiting(proxy, target, **options):
    """Sends a request, and returns its connection once it waits."""
    queue = proxy.worker.state.delay_queue
    length = queue.length
    wire = await proxy.connect(request(target, **options))
    await until(lambda: queue.length == length + 1)
    return wire


async def after(proxy, duration_ms):
    """Lets the time pass, and the tries that are then due come to an end."""
    proxy.clock.advance(duration_ms)
    await asyncio.sleep(0)
    await until(lambda: proxy.worker.redis is None or proxy.worker.redis.is_idle)


@pytest.fixture
def queueing(limited, holding, tmp_path):
    """Starts a proxy whose slots are held by a request for /held."""

    async def start(zones, upstream=""):
        proxy = await limited(
            zones,
            f"""
            access_log: {tmp_path / "access.log"}
            upstreams: {{app: {{servers: [{holding.url}], {upstream}}}}}
            routes: [{{upstream: app, limits: [{", ".join(zones)}]}}]
            """,
        )
        await proxy.connect(request("/held"))
        await holding.has("/held")
        return proxy

    return start


async def log_lines(folder, count):
    await until(lambda: (folder / "access.log").read_text().count("\n") == count)
    lines = map(json.loads, (folder / "access.log").read_text().splitlines())
    return {line["uri"]: (line["status"], line["limit_status"], line["delay_ms"]) for line in lines}


async def test_waiters_are_served_in_order_and_charged_once(queueing, holding, tmp_path):
    proxy = await queueing({"day": window(9, "1d"), "slots": QUEUED_SLOT, "more": QUEUED_SLOT})
    for number in range(3):
        await waiting(proxy, f"/{number}")
        await after(proxy, 100)
    for target, following in [("/held", "/0"), ("/0", "/1"), ("/1", "/2")]:
        holding.answer(target)
        await until(lambda: proxy.clock.advance(0) or following in holding.held)  # noqa: B023
    holding.answer("/2")
    assert await log_lines(tmp_path, 4) == {
        "/held": (200, "PASSED", 0),
        **{f"/{number}": (200, "DELAYED", 300 - 100 * number) for number in range(3)},
    }
    left = await proxy.limiter.look_up("day", "127.0.0.1", proxy.clock.now_ms())
    assert (left.remaining, holding.most_held) == (5, 1)


async def test_only_the_end_of_a_wait_is_a_refusal(queueing):
    banning = f"{QUEUED_SLOT}, ban: {{after: 2, within: 1m, for: 1h}}"
    proxy = await queueing({"slots": banning, "day": window(9, "1d")})
    for retry_after in ("1", "3600"):
        wire = await waiting(proxy, "/late")
        for _ in range(5):
            await after(proxy, 2000)
        answer = await wire.read_message()
        assert (answer.status, answer.header("retry-after")) == (429, retry_after)
        assert violated(answer) == ["slots"]
    assert (await proxy.get()).header("retry-after") == "3600"
    left = await proxy.limiter.look_up("day", "127.0.0.1", proxy.clock.now_ms())
    assert left.remaining == 8


@pytest.mark.parametrize("client_abort", ["close", "wait"])
async def test_a_client_that_leaves_the_line_takes_no_slot(
    queueing, holding, tmp_path, client_abort
):
    proxy = await queueing({"slots": QUEUED_SLOT}, f"client_abort: {client_abort}")
    gone = await waiting(proxy, "/gone")
    await waiting(proxy, "/stays")
    await after(proxy, 40)
    gone.close()
    await until(lambda: proxy.age(1000) or proxy.worker.state.delay_queue.length == 1)
    assert await log_lines(tmp_path, 1) == {"/gone": (499, "DELAYED", 40)}
    holding.answer("/held")
    await until(lambda: proxy.clock.advance(0) or "/stays" in holding.held)
    assert holding.seen == ["/held", "/stays"]
