"""Calendar windows wherever a zone's state is kept, and their Lua twin."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dripgate.config import parse_config
from dripgate.limits.calendar import CALENDAR_UNIT_MS
from dripgate.limits.calendar_window import CalendarWindow
from tests.fleet.test_plans import in_each_store  # noqa: F401
from tests.support.calendars import DAY_MS, at, calendar_rules
from tests.support.clock import START_MS, FakeClock
from tests.support.fleet import decide, logged
from tests.support.lua import LuaKey
from tests.support.proxies import complete

MONTHLY = "algorithm: fixed_window, key: $arg_key, limit: 2, window: month"


def move(clock, time):
    clock.advance(at(time) - clock.now_ms())


async def admitted(proxy, query="", tries=8):
    tickets = [await decide(proxy, f"/?key=k&{query}") for _ in range(tries)]
    return sum(ticket.refusal is None for ticket in tickets)


@pytest.mark.parametrize("unit", CALENDAR_UNIT_MS)
@settings(max_examples=30, suppress_health_check=list(HealthCheck))
@given(data=st.data(), dice=st.randoms(use_true_random=False))
def test_lua_follows_python_on_either_side_of_the_nodes_boundaries(
    redis, lua_clock, unit, data, dice
):
    rules = data.draw(st.lists(calendar_rules(unit), min_size=1, max_size=4))
    key, usual_ms = LuaKey(redis), CALENDAR_UNIT_MS[unit]
    state, now_ms, charges = (0, 0, 0), START_MS, []
    for _ in range(40):
        rule, cost = dice.choice(rules), dice.randint(1, 3)
        to_end_ms = state[0] - now_ms if state[0] else 0
        steps_ms = [0, 0, to_end_ms - 1, to_end_ms, to_end_ms, -2000, usual_ms // 3, -5 * usual_ms]
        now_ms += dice.choice(steps_ms)
        if charges and dice.random() < 0.2:
            old_cost, charged = charges.pop()
            key.refund(rule, now_ms, old_cost, charged)
            state = rule.refund(state, charged, old_cost)
        if dice.random() < 0.1:
            key.adjust(rule, now_ms, cost)
            state = rule.surcharge(state, now_ms, cost)
        skew_ms = dice.choice([0, -1, 1, -usual_ms * 9 // 10, usual_ms * 9 // 10])
        verdict = rule.decide(state, now_ms, cost)
        assert key.ask(rule, now_ms, cost, skew_ms=skew_ms) == (verdict.admitted, 0, state)
        if verdict.admitted:
            charges.append((cost, state := verdict.state))
    assert key.stored(3) == state


async def test_a_month_turns_at_its_time_zones_midnight(in_each_store, clock):  # noqa: F811
    move(clock, "2028-02-29T23:59:58.500+01:00")
    proxy = await in_each_store(f"{MONTHLY}, time_zone: Europe/Berlin")
    assert await admitted(proxy) == 2
    refusal = await proxy.get("/?key=k")
    assert (refusal.header("retry-after"), refusal.header("ratelimit-policy")) == ("2", '"z";q=2')
    clock.advance(1499)
    assert await admitted(proxy) == 0
    clock.advance(1)
    # March loses an hour.
    assert (await proxy.get("/?key=k")).header("ratelimit") == f'"z";r=1;t={31 * 86_400 - 3600}'


async def test_each_key_has_its_own_billing_day_on_any_plan(in_each_store, clock):  # noqa: F811
    move(clock, "2027-02-01T00:00")
    plans = "plan: $arg_plan, plans: {pro: {limit: 5}, staff: unlimited}"
    proxy = await in_each_store(f"{MONTHLY}, month_starts_on: $arg_day, {plans}")
    queries = ["day=10", "day=2", "", "day=x", "day=3&day=4", "day=9&plan=pro", "day=9&plan=staff"]
    assert [await admitted(proxy, query) for query in queries] == [2, 0, 0, 0, 0, 3, 8]
    assert (await decide(proxy, "/?key=other&day=3&day=4")).outcome == "PASSED"
    move(clock, "2027-02-09T00:00")
    assert (await decide(proxy, "/?key=k&day=9")).wait_ms == DAY_MS
    move(clock, "2027-02-10T00:00")
    assert await admitted(proxy, "day=10") == 2


@pytest.mark.parametrize("in_each_store", ["memory", "redis"], indirect=True)
async def test_a_look_up_finds_the_keys_own_period_and_its_ban(in_each_store, clock):  # noqa: F811
    move(clock, "2027-02-01T00:00")
    proxy = await in_each_store(f"{MONTHLY}, month_starts_on: $arg_day, ban: {{after: 2, for: 1h}}")
    await admitted(proxy, "day=10")
    found = await proxy.limiter.look_up("z", "k", clock.now_ms())
    assert (found.remaining, found.reset_ms, found.banned_for_ms) == (0, 9 * DAY_MS, 3_600_000)


async def test_a_refund_after_the_turn_adds_nothing_to_the_new_month(in_each_store, clock):  # noqa: F811
    proxy = await in_each_store(f"{MONTHLY}, count_unless: {{$status: 5xx}}")
    early, late = [await decide(proxy, "/?key=k") for _ in range(2)]
    early.receipts[0].settle(0, clock.now_ms())
    assert await admitted(proxy) == 1
    move(clock, "2027-02-01T00:00")
    assert await admitted(proxy) == 2
    late.receipts[0].settle(0, clock.now_ms())
    assert await admitted(proxy) == 0


@pytest.mark.parametrize("node_time", ["2027-01-31T23:00", "2027-02-01T01:00"])
async def test_redis_turns_the_month_by_its_own_clock(node, redis, lua_clock, node_time):
    move(own := FakeClock(), node_time)
    proxy = await node(redis, MONTHLY, clock=own)
    move(lua_clock, "2027-01-31T23:59:59.999")
    assert await admitted(proxy) == 2
    assert (await decide(proxy, "/?key=k")).wait_ms == 1
    for each in (own, lua_clock):
        each.advance(1)
    assert await admitted(proxy) == 2
    assert (await decide(proxy, "/?key=k")).wait_ms == 28 * DAY_MS


async def test_clocks_that_are_periods_apart_are_a_failure(node, redis, lua_clock, caplog):
    proxy = await node(redis, MONTHLY.replace("month", "day"), clock=FakeClock())
    lua_clock.advance(2 * DAY_MS)
    assert (await decide(proxy, "/?key=k")).refusal == "unavailable"
    assert "differ by more than a period of zone z" in logged(proxy, caplog)


async def test_nodes_share_counts_over_an_edit_of_the_calendar_but_not_of_the_window(
    node, redis, lua_clock
):
    first = await node(redis, MONTHLY)
    assert await admitted(first, tries=1) == 1
    edited = await node(redis, f"{MONTHLY}, time_zone: Asia/Tokyo, month_starts_on: 17")
    # As a node of a release without calendars would be written.
    by_duration = await node(redis, MONTHLY.replace("month", "30d"))
    assert [await admitted(each) for each in (edited, by_duration, first)] == [1, 2, 0]


async def test_a_resize_keeps_each_keys_period_and_drops_those_that_are_over(serve, clock):
    def yaml(size):
        zone = f"{MONTHLY}, month_starts_on: $arg_day, size: {size}"
        return f"zones: {{z: {{{zone}}}}}\nlimits: z\nroutes: [{{respond: {{}}}}]"

    move(clock, "2027-02-01T00:00")
    proxy = await serve(yaml("1m"))
    await admitted(proxy, "day=20")
    for number in range(3000):
        await decide(proxy, f"/?key={number}&day=2")
    move(clock, "2027-02-02T00:00")
    await proxy.load(parse_config(complete(yaml("32k"), "")))
    assert (await decide(proxy, "/?key=k")).wait_ms == 18 * DAY_MS
    assert proxy.limiter.store.zones["z"].keys.evictions == 0


def test_a_value_lasts_until_the_next_period_would_end(redis, lua_clock):
    key = LuaKey(redis)
    key.ask(CalendarWindow(1, "month"), at("2027-01-01T00:00"))
    assert 59 * DAY_MS < redis.client.pttl(key.name) < 60 * DAY_MS
