"""What holds wherever a zone's state is kept. All YAML goes through the `limited` fixture."""

import asyncio
import json
from itertools import combinations, cycle
from textwrap import dedent

import pytest

from tests.support.fleet import decide
from tests.support.wire import PATIENCE_S, request, until

# Each admits three at once, and then none for several seconds.
THREE_AT_ONCE = {
    "leaky_bucket": "rate: 7r/m, burst: 2, nodelay: true",
    "token_bucket": "algorithm: token_bucket, rate: 11r/m, capacity: 3",
    "sliding_window": "algorithm: sliding_window, limit: 3, window: 1m",
    "fixed_window": "algorithm: fixed_window, limit: 3, window: 1m",
}
each_timed_zone = pytest.mark.parametrize("zone", THREE_AT_ONCE.values(), ids=THREE_AT_ONCE)


# The stores that a test's zones take in turn.
STORES = {
    "local": ["local"],
    "redis": ["redis"],
    "local+redis": ["local", "redis"],
    "redis+local": ["redis", "local"],
}


@pytest.fixture(params=STORES.values(), ids=STORES)
def limited(serve, request, prefix):
    """Starts a proxy with zones on the client's address. Without `yaml`, all apply, in order."""
    settings = ["trusted_proxies: [127.0.0.1]"]
    if "redis" in request.param:
        request.getfixturevalue("lua_clock")
        url = request.getfixturevalue("redis").url
        strict = "timeout: 10s, on_failure: closed, lease: 1d"
        settings.append(f"redis: {{url: '{url}', prefix: {prefix}, {strict}}}")

    def start(zones, yaml=None):
        lines = [*settings, "zones:"]
        lines += [
            f"  {name}: {{key: $remote_addr, size: 32k, store: {store}, {zone}}}"
            for (name, zone), store in zip(zones.items(), cycle(request.param))
        ]
        lines.append(dedent(yaml) if yaml else f"limits: [{', '.join(zones)}]")
        return serve("\n".join(lines))

    return start


def window(limit, length):
    return f"algorithm: sliding_window, limit: {limit}, window: {length}"


def violated(refusal):
    return json.loads(refusal.body)["violated-policies"]


# Several zones, and costs


@pytest.mark.parametrize("order", [1, -1], ids=["second first", "minute first"])
async def test_what_one_window_refuses_does_not_use_up_another(limited, clock, order):
    zones = [("second", window(1, "1s")), ("minute", window(10, "1m"))]
    proxy = await limited(dict(zones[::order]))
    for _ in range(10):
        answers = await asyncio.gather(*(proxy.get() for _ in range(10)))
        assert sorted(answer.status for answer in answers) == [200] + [429] * 9
        clock.advance(2500)
    assert violated(await proxy.get()) == ["minute"]


@each_timed_zone
@pytest.mark.parametrize("both", ["[z, strict]", "[strict, z]"])
async def test_a_refused_request_costs_nothing_in_the_other_zone(limited, zone, both):
    proxy = await limited(
        {"z": zone, "strict": "rate: 1r/h"},
        f"""
        routes:
          - {{path: /both, upstream: BACKEND, limits: {both}}}
          - {{upstream: BACKEND, limits: z}}
        """,
    )
    assert await proxy.statuses(5, "/both") == [200] + [429] * 4
    assert await proxy.statuses(3) == [200, 200, 429]


@each_timed_zone
async def test_a_cost_counts_in_full_and_only_when_it_fits(limited, zone):
    proxy = await limited(
        {"z": zone},
        """
        routes:
          - {path: /costly, upstream: BACKEND, limits: {zone: z, cost: 2}}
          - {upstream: BACKEND, limits: z}
        """,
    )
    assert await proxy.statuses(2, "/costly") == [200, 429]
    assert await proxy.statuses(2) == [200, 429]
    assert await proxy.statuses(4, client="192.0.2.1") == [200, 200, 200, 429]


@pytest.mark.parametrize("start_ms", [0, 1, 12_345])
@pytest.mark.parametrize(
    "names", [*combinations(THREE_AT_ONCE, 1), *combinations(THREE_AT_ONCE, 2)], ids="+".join
)
async def test_a_retry_passes_after_retry_after_and_not_a_second_earlier(
    limited, clock, names, start_ms
):
    proxy = await limited({name: THREE_AT_ONCE[name] for name in names})
    clock.advance(start_ms)
    assert await proxy.statuses(3) == [200] * 3
    retry_after = (await proxy.get()).header("retry-after")
    assert retry_after.isdigit()
    clock.advance((int(retry_after) - 1) * 1000)
    early = await proxy.get()
    assert (early.status, early.header("retry-after")) == (429, "1")
    clock.advance(1000)
    assert (await proxy.get()).status == 200


async def test_a_token_bucket_admits_a_burst_that_a_leaky_bucket_then_evens_out(
    limited, backend, clock
):
    proxy = await limited(
        {
            "allowance": "algorithm: token_bucket, rate: 1r/s, capacity: 10",
            "smooth": "rate: 10r/s, burst: 100",
        }
    )
    answers = [asyncio.create_task(proxy.get()) for _ in range(15)]
    await until(lambda: sum(answer.done() for answer in answers) + len(clock.sleepers) == 15)
    assert sorted(clock.sleepers.values()) == list(range(100, 901, 100))
    for forwarded in range(1, 10):
        assert len(backend.requests) == forwarded
        clock.advance(100)
        await until(lambda: len(backend.requests) > forwarded)  # noqa: B023
    refusals = [answer for answer in await asyncio.gather(*answers) if answer.status != 200]
    assert [violated(refusal) for refusal in refusals] == [["allowance"]] * 5


async def test_a_request_waits_for_its_token_up_to_max_wait(limited, clock):
    proxy = await limited({"z": "algorithm: token_bucket, rate: 1r/s, capacity: 1, max_wait: 2s"})
    assert (await proxy.get()).status == 200
    waiting = [asyncio.create_task(proxy.get()) for _ in range(2)]
    await until(lambda: len(clock.sleepers) == 2)
    assert sorted(clock.sleepers.values()) == [1000, 2000]
    refusal = await proxy.get()
    assert (refusal.status, refusal.header("retry-after")) == (429, "1")
    clock.advance(2000)
    assert [answer.status for answer in await asyncio.gather(*waiting)] == [200, 200]


@each_timed_zone
@pytest.mark.parametrize(("amount", "left"), [(-1, 3), (1, 1), (9, 0)])
async def test_a_charge_can_be_refunded_or_raised_afterwards(limited, clock, zone, amount, left):
    proxy = await limited({"z": zone})
    (receipt,) = (await decide(proxy)).receipts
    proxy.limiter.store.adjust(receipt, amount, clock.now_ms())
    assert await proxy.statuses(left + 1) == [200] * left + [429]


# Dry runs

TRIAL_AND_REAL = """
    routes:
      - {path: /trial, upstream: BACKEND, limits: [{zone: z, dry_run: true}, other]}
      - {upstream: BACKEND, limits: z}
"""


@each_timed_zone
async def test_a_dry_run_is_charged_but_refuses_nothing_and_spares_no_other_zone(limited, zone):
    proxy = await limited({"z": zone, "other": window(5, "1h")}, TRIAL_AND_REAL)
    assert await proxy.statuses(5, "/trial") == [200] * 5
    assert violated(await proxy.get("/trial")) == ["other"]
    assert violated(await proxy.get()) == ["z"]


@each_timed_zone
@pytest.mark.parametrize(("dry_run", "status"), [(False, 429), (True, 200)])
async def test_a_dry_run_is_not_charged_if_any_zone_would_refuse(limited, zone, dry_run, status):
    proxy = await limited({"z": zone, "other": f"rate: 1r/h, dry_run: {dry_run}"}, TRIAL_AND_REAL)
    assert await proxy.statuses(4, "/trial") == [200] + [status] * 3
    assert await proxy.statuses(3) == [200, 200, 429]


# Bans


async def test_a_ban_lasts_its_time_and_retrying_does_not_extend_it(limited, clock):
    proxy = await limited({"z": window(20, "10s") + ", ban: {after: 1, for: 1h}"})
    assert await proxy.statuses(20) == [200] * 20
    for step_s, left_s in [(0, 3600), (11, 3589), (3588, 1)]:
        clock.advance(step_s * 1000)
        refusal = await proxy.get()
        assert (refusal.status, refusal.header("retry-after")) == (429, str(left_s))
        assert json.loads(refusal.body)["type"].endswith("#abnormal-usage-detected")
    assert await proxy.statuses(1, client="192.0.2.1") == [200]
    clock.advance(1000)
    assert await proxy.statuses(20) == [200] * 20


@pytest.mark.parametrize(("gap_ms", "retry_after"), [(29_999, "3600"), (30_000, "1")])
async def test_only_refusals_within_the_span_bring_a_ban(limited, clock, gap_ms, retry_after):
    proxy = await limited({"z": "rate: 1r/s, ban: {after: 3, within: 1m, for: 1h}"})
    for _ in range(2):
        assert await proxy.statuses(2) == [200, 429]
        clock.advance(gap_ms)
    assert (await proxy.get()).status == 200
    assert (await proxy.get()).header("retry-after") == retry_after


async def test_retry_after_outlasts_a_ban_that_is_shorter_than_the_limit(limited):
    proxy = await limited({"z": "rate: 1r/h, ban: {after: 1, for: 1m}"})
    assert (await proxy.get()).status == 200
    assert (await proxy.get()).header("retry-after") == "3600"


async def test_a_ban_counts_only_its_own_zones_refusals(limited, clock):
    proxy = await limited({"z": window(9, "1m") + ", ban: {after: 1, for: 1h}", "o": "rate: 1r/s"})
    assert await proxy.statuses(4) == [200, 429, 429, 429]
    clock.advance(1000)
    assert (await proxy.get()).status == 200


async def test_a_ban_holds_only_where_its_zone_applies_and_costs_other_zones_nothing(
    limited, clock
):
    proxy = await limited(
        {
            "z": "rate: 1r/s, ban: {after: 1, for: 1h}, when: {$request_method: POST}",
            "site": window(3, "1h"),
        },
        """
        limits: site
        routes: [{path: /login, upstream: BACKEND, limits: z}, {upstream: BACKEND}]
        """,
    )
    assert await proxy.statuses(2, "/login", method="POST") == [200, 429]
    clock.advance(5000)
    assert await proxy.statuses(3, "/login", method="POST") == [429] * 3
    assert await proxy.statuses(1, "/login") == [200]
    assert await proxy.statuses(1, "/elsewhere", method="POST") == [200]


async def test_a_dry_run_never_bans_and_never_enforces_a_ban(limited, clock):
    zones = {"z": "rate: 1r/s, ban: {after: 1, for: 1h}", "other": window(99, "1h")}
    proxy = await limited(zones, TRIAL_AND_REAL)
    assert await proxy.statuses(3, "/trial") == [200] * 3
    clock.advance(1000)
    assert await proxy.statuses(2) == [200, 429]
    clock.advance(1000)
    assert await proxy.statuses(1) + await proxy.statuses(1, "/trial") == [429, 200]


# Concurrency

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
