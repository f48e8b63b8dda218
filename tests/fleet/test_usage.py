"""Reported usage equals what was admitted and settled, wherever it is kept."""

from collections import Counter

import pytest

from dripgate.admin.usage import Export
from dripgate.config import parse_config
from dripgate.errors import OperatorError
from dripgate.stores.usage import StaleCursorError, keys_held_by
from tests.fleet.test_access import RIGHTS, add_user
from tests.fleet.test_calendar import move
from tests.support.calendars import DAY_MS
from tests.support.clock import START_MS
from tests.support.fleet import decide, logged, redis_of, settled
from tests.support.limiter import LocalLimiter
from tests.support.proxies import complete
from tests.support.redis import sentinel_settings
from tests.support.usage import MONTHLY, PLANS, QUIET, at_once, config, pages_of, rows_of, used_in
from tests.support.wire import until

RESERVING = f"{MONTHLY}, reserve: 2, count_unless: {{$status: 5xx}}"


def in_redis(where, prefix, on_failure="closed"):
    return f"redis: {{{where}, prefix: {prefix}, timeout: 10s, on_failure: {on_failure}}}"


@pytest.fixture(params=["memory", "redis", "cluster"])
def start(request, serve, lua_clock, prefix):
    redis = ""
    if request.param != "memory":
        server = request.getfixturevalue(request.param)
        where = server.setting if request.param == "cluster" else f"url: '{server.url}'"
        redis = in_redis(where, prefix)

    async def start(zone):
        proxy = await serve(config(zone, redis))
        proxy.reload = lambda zone: proxy.load(parse_config(complete(config(zone, redis), "")))
        return proxy

    return start


async def exported(proxy, period="current", **options):
    if redis_of(proxy):
        await settled(proxy)
    return await rows_of(proxy.limiter, proxy.clock, period, **options)


async def used(proxy, period="current", **options):
    return used_in(await exported(proxy, period, **options))


async def ask(proxy, *targets):
    return [await decide(proxy, target) for target in targets]


async def test_a_row_has_what_was_admitted_and_the_terms_of_its_own_period(start, clock):
    proxy = await start(f"{MONTHLY}, {PLANS}, time_zone: Europe/Berlin")
    await ask(proxy, *["/free", "/pro?plan=pro", "/staff?plan=staff"] * 8)
    assert await exported(proxy, "previous") == []
    move(clock, "2027-02-01T00:00+01:00")
    await proxy.reload(f"{MONTHLY}, {PLANS.replace('50', '60')}, time_zone: Europe/Berlin")
    await ask(proxy, "/pro", "/free?plan=pro")

    async def table(period):
        rows = await exported(proxy, period)
        bounds = {(row["start"], row["end"]) for row in rows}
        return bounds, sorted((row["key"], row["used"], row["limit"], row["plan"]) for row in rows)

    assert await table("previous") == (
        {("2026-12-31T23:00:00Z", "2027-01-31T23:00:00Z")},
        [("/free", 5, 5, None), ("/pro", 8, 50, "pro"), ("/staff", 8, None, "staff")],
    )
    assert await table("current") == (
        {("2027-01-31T23:00:00Z", "2027-02-28T23:00:00Z")},
        [("/free", 1, 60, "pro"), ("/pro", 1, 5, None)],
    )
    move(clock, "2027-03-01T00:00+01:00")
    assert (await used(proxy), await used(proxy, "previous")) == ({}, {"/free": 1, "/pro": 1})
    await ask(proxy, "/staff")
    assert "/staff" not in await used(proxy, "previous")


@pytest.mark.parametrize("window", ["month", "1d"])
async def test_a_settlement_belongs_to_the_period_that_admitted_it(start, clock, window):
    move(clock, "2027-01-31T23:59")
    proxy = await start(RESERVING.replace("month", window))
    tickets = await ask(proxy, "/failed", "/less", "/more", "/unanswered")
    move(clock, "2027-02-01T00:01")
    await ask(proxy, "/less")
    for ticket, cost in zip(tickets, (0, 1, 9), strict=False):
        ticket.receipts[0].settle(cost, clock.now_ms())

    clock.advance(60_000)
    assert await used(proxy, "previous") == {"/less": 1, "/more": 9, "/unanswered": 2}
    assert await used(proxy) == {"/less": 2}


async def test_a_surcharge_that_outlasts_the_next_period_is_booked_in_the_current(start, clock):
    proxy = await start(RESERVING.replace("month", "1h"))
    ticket = await decide(proxy, "/a")
    clock.advance(2 * 3_600_000)
    ticket.receipts[0].settle(9, clock.now_ms())
    assert await used(proxy) == {"/a": 7}


async def test_a_reservation_of_nothing_is_booked_when_it_settles(start, clock):
    proxy = await start(RESERVING.replace("reserve: 2", "reserve: 0"))
    (await decide(proxy, "/a")).receipts[0].settle(3, clock.now_ms())
    assert await used(proxy) == {"/a": 3}


async def test_a_reset_gives_the_quota_back_and_keeps_the_usage(start):
    proxy = await start(MONTHLY)
    await ask(proxy, *["/a"] * 5)
    await proxy.limiter.reset("z", "/a")
    assert await proxy.statuses(6, "/a") == [200] * 5 + [429]
    assert await used(proxy) == {"/a": 10}


async def test_turning_it_on_keeps_the_counts(start):
    proxy = await start(QUIET)
    await ask(proxy, *["/a"] * 3)
    await proxy.reload(MONTHLY)
    assert await proxy.statuses(3, "/a") == [200, 200, 429]
    assert await used(proxy) == {"/a": 5}


async def test_each_key_has_the_bounds_of_its_own_billing_day(start, clock):
    proxy = await start(f"{MONTHLY}, month_starts_on: $arg_day")
    await ask(proxy, "/early?day=20", "/late?day=31", "/moved?day=20")
    move(clock, "2027-01-21T00:00")
    await ask(proxy, "/moved?day=25")
    found = {
        (period, row["key"], row["start"][5:10], row["end"][5:10])
        for period in ("current", "previous")
        for row in await exported(proxy, period)
    }
    assert found == {
        ("previous", "/early", "12-20", "01-20"),
        ("previous", "/moved", "12-20", "01-20"),
        ("current", "/moved", "01-20", "02-25"),
        ("current", "/late", "12-31", "01-31"),
    }


@pytest.mark.parametrize("window", ["day", "1d"])
async def test_a_clock_that_is_set_back_over_a_turn_loses_nothing(start, clock, window):
    proxy = await start(MONTHLY.replace("month", window).replace("limit: 5", "limit: 500"))
    for step_ms in (DAY_MS - 1, 1, -3_600_000, 3_600_000):
        clock.advance(step_ms)
        await ask(proxy, "/a")
    assert (await used(proxy))["/a"] + (await used(proxy, "previous"))["/a"] == 4


async def test_a_key_is_whole_up_to_255_bytes_and_a_secret_is_stored_masked(start, request):
    proxy = await start(MONTHLY.replace("$uri", "[$arg_token, $uri]"))
    await ask(
        proxy, "/" + "a" * 254, "/" + "b" * 255, *(f"/?token=sesame-{n}-0123456789" for n in "xy")
    )
    rows = await exported(proxy)
    shown = ["***6789", "***6789", "/" + "a" * 254, "/" + "b" * 251 + "…"]
    assert sorted(row["key"] for row in rows) == shown
    assert len({row["id"] for row in rows}) == 4
    page = await proxy.limiter.store.read_usage(proxy.limiter.policy.zones["z"].spec, "", START_MS)
    assert [entry for entry in page.entries if b"sesame" in entry.name] == []


async def test_a_full_zone_refuses_new_keys_until_old_usage_expires(start, clock, caplog):
    proxy = await start(f"{MONTHLY}, size: 32k")
    tickets = await at_once(proxy.limiter, clock, [f"/{number}" for number in range(4000)])
    assert {ticket.status for ticket in tickets[: keys_held_by(32 << 10)]} == {0}
    kept = {f"/{number}": 1 for number, ticket in enumerate(tickets) if not ticket.refusal}
    refused = next(f"/{number}" for number, ticket in enumerate(tickets) if ticket.refusal)
    assert await used(proxy) == kept
    move(clock, "2027-02-28T00:00")
    assert await proxy.statuses(1, "/0") + await proxy.statuses(1, refused) == [200, 503]
    assert proxy.worker.state.counters.events["usage_full", "z"] == 1
    assert await used(proxy, "previous") == kept
    if redis_of(proxy):
        assert "zone z had no room for the usage of" in logged(proxy, caplog)
    else:
        assert proxy.limiter.store.zones["z"].losses().new_keys == 4001 - len(kept)
    move(clock, "2027-03-01T00:00")
    assert await proxy.statuses(1, refused) == [200]
    assert await used(proxy, "previous") == {"/0": 1}


async def test_keys_of_one_entry_take_no_room_from_those_of_another(start, clock):
    zone = RESERVING.replace("$uri", "[$arg_customer, $uri]")
    proxy = await start(f"{zone}, size: 32k")
    strangers = await at_once(proxy.limiter, clock, [f"/{number}" for number in range(4000)])
    assert strangers[-1].status == 503
    targets = [f"/?customer={number}" for number in range(keys_held_by(32 << 10))]
    customers = await at_once(proxy.limiter, clock, targets)
    assert {ticket.status for ticket in customers} == {0}
    for ticket in strangers[0], customers[0]:
        ticket.receipts[0].settle(1, clock.now_ms())
    await proxy.reload(f"{zone}, size: 1m")
    await at_once(proxy.limiter, clock, later := [f"/later{number}" for number in range(1100)])

    admitted = len(customers) + len(later) + sum(not ticket.refusal for ticket in strangers)
    rows = await exported(proxy)
    assert len({row["id"] for row in rows}) == len(rows)
    assert Counter(row["used"] for row in rows) == {1: 2, 2: admitted - 2}


@pytest.mark.parametrize("window", ["month", "1d"])
@pytest.mark.parametrize("plan", ["pro", "staff"])
async def test_a_reservation_of_nothing_stays_with_its_period(start, clock, window, plan):
    zone = RESERVING.replace("reserve: 2", "reserve: 0").replace("month", window)
    move(clock, "2027-01-31T23:59")
    proxy = await start(f"{zone}, {PLANS}")
    first = await decide(proxy, f"/a?plan={plan}")
    move(clock, "2027-02-01T00:01")
    second = await decide(proxy, f"/a?plan={plan}")
    first.receipts[0].settle(3, clock.now_ms())
    second.receipts[0].settle(4, clock.now_ms())
    assert (await used(proxy, "previous"), await used(proxy)) == ({"/a": 3}, {"/a": 4})


@pytest.mark.parametrize("store", ["memory", "redis"])
async def test_many_keys_through_traffic_a_restart_and_the_turn_of_the_month(
    store, serve, own_redis, lua_clock, tmp_path
):
    """The benchmark `stalls` exports 100,000."""
    zone = f"{MONTHLY}, size: 8m".replace("limit: 5", "limit: 2")
    clock, admitted = lua_clock, Counter()
    redis = own_redis() if store == "redis" else None

    async def started():
        if redis:
            return (await serve(config(zone, in_redis(f"url: '{redis.url}'", "p")))).limiter
        return LocalLimiter(config(zone), tmp_path)

    async def send(targets):
        tickets = await at_once(limiter, clock, targets)
        return [each for each, ticket in zip(targets, tickets, strict=True) if not ticket.refusal]

    limiter = await started()
    for first in range(0, 15_000, 5000):
        targets = [f"/{number}" for number in range(first, first + 5000)]
        admitted.update(await send(targets + targets[:100] * 2))
    assert (len(admitted), admitted.total()) == (15_000, 15_300)
    if not redis:
        limiter.close()
    limiter, rows, later = await started(), [], Counter()
    async for page in pages_of(limiter, clock):
        assert len(page.rows) <= 1000
        rows += page.rows
        move(clock, "2027-02-01T00:00")
        later.update(await send([f"/{len(rows) + n}{new}" for n in range(20) for new in ("", "x")]))
    assert used_in(rows) == admitted
    assert used_in(await rows_of(limiter, clock, "previous")) == admitted
    assert used_in(await rows_of(limiter, clock)) == later
    if not redis:
        limiter.close()


async def test_an_export_of_the_previous_period_does_not_go_on_past_a_turn(start, clock):
    proxy = await start(MONTHLY)
    await at_once(proxy.limiter, clock, [f"/{number}" for number in range(1100)])
    move(clock, "2027-02-28T23:59")
    await anext(pages := pages_of(proxy.limiter, clock, "previous"))
    move(clock, "2027-03-01T00:00")
    with pytest.raises(StaleCursorError, match="a new period has begun"):
        await anext(pages)


@pytest.mark.parametrize("start", ["memory"], indirect=True)
async def test_a_resize_keeps_all_usage_or_fails_and_ends_an_export(start, clock):
    proxy = await start(MONTHLY)
    targets = [f"/{number}" for number in range(1100)]
    await at_once(proxy.limiter, clock, targets)
    await anext(pages := pages_of(proxy.limiter, clock))
    await proxy.reload(f"{MONTHLY}, size: 2m")
    with pytest.raises(StaleCursorError, match="resized"):
        await anext(pages)
    with pytest.raises(OperatorError, match="the usage that it keeps needs a larger size"):
        await proxy.reload(f"{MONTHLY}, size: 32k")
    assert await used(proxy) == dict.fromkeys(targets, 1)


async def test_what_a_node_admitted_without_redis_is_kept_apart_and_flagged(
    serve, own_redis, lua_clock
):
    redis = own_redis()
    yaml = config(MONTHLY, in_redis(f"url: '{redis.url}'", "p", "local"))
    proxy, other = await serve(yaml), await serve(yaml)
    await ask(proxy, "/a")
    assert [row["complete"] for row in await exported(other)] == [True]
    with redis.out_of_memory():
        await ask(proxy, "/a", "/a")
    await until(lambda: redis.client.keys("p:outages:*"))
    assert [(row["used"], row["complete"]) for row in await exported(other)] == [(1, False)]
    assert await used(proxy, store=proxy.limiter.store.local) == {"/a": 2}
    move(lua_clock, "2027-02-01T00:00")
    assert (await anext(pages_of(other.limiter, lua_clock))).outages == []
    assert (await anext(pages_of(other.limiter, lua_clock, "previous"))).outages


@pytest.mark.parametrize("start", ["redis"], indirect=True)
async def test_a_cursor_of_redis_is_not_taken_for_one_of_the_fallback(start, clock):
    limiter = (await start(MONTHLY)).limiter
    await at_once(limiter, clock, [f"/{number}" for number in range(1100)])
    cursor = (await anext(pages_of(limiter, clock))).next
    fallback = Export(limiter.policy.zones["z"], limiter.store.local, {}, [])
    with pytest.raises(StaleCursorError, match="the source has changed"):
        await fallback.read(cursor, clock.now_ms())


async def test_usage_needs_only_the_rights_in_the_manual(serve, own_redis, lua_clock, prefix):
    redis = own_redis("requirepass other", password="other")
    proxy = await serve(
        config(MONTHLY, in_redis(f"url: '{add_user(redis, prefix, *RIGHTS)}'", prefix))
    )
    # Enough to share books, so that the later keys drop the earlier ones.
    for time, path in ("2027-01-20T00:00", "old"), ("2027-03-01T00:00", "new"):
        move(lua_clock, time)
        await at_once(proxy.limiter, lua_clock, targets := [f"/{path}{n}" for n in range(100)])
    assert await used(proxy) == dict.fromkeys(targets, 1)
    assert sum(map(redis.client.hlen, redis.client.keys(f"{prefix}:*:usage"))) < 200
    assert redis.client.execute_command("ACL", "LOG") == []


async def test_usage_is_read_through_a_sentinel(serve, own_redis, lua_clock):
    sentinel = own_redis(*sentinel_settings(own_redis()), flags=["--sentinel"])
    proxy = await serve(
        config(MONTHLY, in_redis(f"sentinel: {{servers: ['{sentinel.url}'], master: main}}", "p"))
    )
    await ask(proxy, "/a", "/a")
    assert await used(proxy) == {"/a": 2}
