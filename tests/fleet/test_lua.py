"""The script decides and stores what the rules in `limits` do, and keeps it as long as needed."""

import json
import secrets

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dripgate.config.units import parse_rate
from dripgate.limits import ban as bans
from dripgate.limits.concurrency import Concurrency
from dripgate.limits.fixed_window import FixedWindow
from dripgate.limits.leaky_bucket import LeakyBucket
from dripgate.limits.rate import Rate
from dripgate.limits.sliding_window import SlidingWindow
from dripgate.limits.token_bucket import TokenBucket
from dripgate.stores.redis import wire
from tests.support import keys
from tests.support.clock import START_MS, FakeClock
from tests.support.fleet import decide, logged, quota
from tests.support.lua import LEASE_MS, LuaKey, assert_life, redis_ms
from tests.support.vectors import GO_CASES, NGINX_CASES, routes_of, zone_and_excess

DAY_MS = 86_400_000
seeded = settings(max_examples=40, suppress_health_check=list(HealthCheck))


def follow(key, steps):
    """Each step is (rule, instant, cost, whether to refund the oldest charge first)."""
    state, receipts = (0,) * steps[0][0].state_length, []
    for rule, at_ms, cost, refunds in steps:
        now_ms = START_MS + at_ms
        if refunds and receipts:
            old_cost, charged = receipts.pop(0)
            key.refund(rule, now_ms, old_cost, charged)
            state = rule.refund(state, charged, old_cost)
        verdict = rule.decide(state, now_ms, cost)
        assert key.ask(rule, now_ms, cost) == (verdict.admitted, 0, state)
        if verdict.admitted:
            state = verdict.state
            receipts.append((cost, state))
    assert key.stored(len(state)) == state


@pytest.mark.parametrize(
    "rules",
    [
        pytest.param(keys.leaky_buckets, id="leaky_bucket"),
        pytest.param(keys.token_buckets, id="token_bucket"),
        pytest.param(st.builds(FixedWindow, keys.sizes, keys.windows_ms), id="fixed_window"),
        pytest.param(st.builds(SlidingWindow, keys.sizes, keys.windows_ms), id="sliding_window"),
    ],
)
@seeded
@given(
    data=st.data(), timeline=keys.timelines(steps_back=True), dice=st.randoms(use_true_random=True)
)
def test_lua_follows_python_through_refunds_clock_steps_and_changes_of_rule(
    redis, lua_clock, rules, data, timeline, dice
):
    versions = data.draw(st.lists(rules, min_size=1, max_size=3))
    steps = [
        (versions[number * len(versions) // len(timeline)], at_ms, cost, dice.random() < 0.2)
        for number, (at_ms, cost) in enumerate(timeline)
    ]
    follow(LuaKey(redis), steps)


@pytest.mark.parametrize(
    "rule",
    [
        LeakyBucket(Rate(7, DAY_MS), 104_000),
        TokenBucket(Rate(7, DAY_MS), 52_000_000),
        FixedWindow(2**52 - 1, DAY_MS),
        SlidingWindow(104_000_003, DAY_MS),
    ],
    ids=lambda rule: type(rule).__name__,
)
def test_lua_is_exact_for_the_largest_limits(redis, lua_clock, rule):
    assert 2**52 < rule.largest_number < 2**53
    costs = [rule.quota.size - 1, 1, 1, rule.quota.size // 3, 2]
    instants_ms = [0, 1, DAY_MS // 7, DAY_MS // 7 + 1, DAY_MS + 1, DAY_MS * 4 // 3, 2 * DAY_MS - 1]
    follow(LuaKey(redis), [(rule, at, cost, cost == 2) for at in instants_ms for cost in costs])


@seeded
@given(
    st.lists(
        st.builds(
            bans.Ban,
            st.sampled_from([1, 2, 3, 9, 10, 18, 25]),
            st.sampled_from([3, 1000, 5000, 60_000]),
            st.sampled_from([1, 700, 4000]),
        ),
        min_size=1,
        max_size=2,
    ),
    st.builds(FixedWindow, st.just(3), st.sampled_from([1000, 60_000])),
    keys.timelines(steps_back=True),
)
def test_lua_bans_as_python_does(redis, lua_clock, versions, rule, timeline):
    key, state, record = LuaKey(redis), (0, 0), (0,) * bans.STATE_LENGTH
    for number, (at_ms, cost) in enumerate(timeline):
        ban, now_ms = versions[number * len(versions) // len(timeline)], START_MS + at_ms
        verdict = rule.decide(state, now_ms, cost)
        record = ban.shortened(record, now_ms) or record
        record = ban.count(record, verdict, False, now_ms) or record
        passes = verdict.admitted and bans.banned_until_ms(record) <= now_ms
        assert key.ask(rule, now_ms, cost, ban) == (passes, record[0], state)
        assert key.stored(bans.STATE_LENGTH, wire.BAN_SUFFIX) == record
        state = verdict.state if passes else state


@seeded
@given(keys.sizes, keys.timelines(), st.randoms(use_true_random=True))
def test_lua_counts_the_slots_of_live_leases_as_python_does(
    redis, lua_clock, limit, timeline, dice
):
    key, rule, leases = LuaKey(redis), Concurrency(limit), {}
    for at_ms, cost in timeline:
        now_ms, holder = START_MS + 3 * at_ms, dice.choice([1, 2, 2**52 - 1])
        leases = {who: lease for who, lease in leases.items() if lease[1] > now_ms}
        own = leases.get(holder, (0,))[0]
        if dice.random() < 0.3:
            leases[holder] = rule.refund((own,), (), cost)[0], now_ms + LEASE_MS
            key.refund(rule, now_ms, cost, leases[holder][:1], holder)
            continue
        state = (sum(held for held, _ in leases.values()),)
        admitted = rule.decide(state, now_ms, cost).admitted
        assert key.ask(rule, now_ms, cost, holder=holder) == (admitted, 0, state)
        if admitted:
            leases[holder] = own + cost, now_ms + LEASE_MS


def test_a_dead_workers_lease_runs_once_more_after_the_clock_is_set_back(redis, lua_clock):
    key, rule = LuaKey(redis), Concurrency(1)
    assert key.ask(rule, START_MS + DAY_MS, holder=1)[0]
    instants_ms = [START_MS, START_MS + LEASE_MS - 1, START_MS + LEASE_MS]
    assert [key.ask(rule, at_ms, holder=2)[0] for at_ms in instants_ms] == [False, False, True]


def test_lua_matches_gos_rate_limiter(redis, lua_clock):
    compared = 0
    for case in GO_CASES:
        key = LuaKey(redis)
        rule = TokenBucket(parse_rate(case["rate"]), case["capacity"], case["max_wait_ms"])
        for at_ms, cost, status, delay_ms in case["requests"]:
            is_charged, _, state = key.ask(rule, START_MS + at_ms, cost)
            assert is_charged == (status != "REJECTED")
            assert not is_charged or rule.decide(state, key.now_ms, cost).wait_ms == delay_ms
            compared += 1
    assert compared == 3000


async def test_lua_matches_nginx(node, redis, lua_clock):
    compared, node_clock = 0, FakeClock()
    for number, case in enumerate(NGINX_CASES):
        zones = {
            name: f"key: '$arg_{name}', rate: {zone['rate']}"
            for name, zone in case["zones"].items()
        }
        routes = routes_of(case)
        own_prefix = f"nginx-{number}-{secrets.token_hex(4)}"
        proxy = await node(
            redis, zones, f"routes: {json.dumps(routes)}", prefix=own_prefix, clock=node_clock
        )
        for lua_clock.elapsed_ms, target, *expected in case["requests"]:
            # Every refusal must be the script's own, so the cached ones are left to expire.
            node_clock.advance(DAY_MS)
            decision = await decide(proxy, target)
            cause, is_refused = decision.cause, decision.outcome == "REJECTED"
            zone, excess = zone_and_excess(cause)
            assert [
                decision.outcome,
                0 if is_refused else decision.wait_ms,
                zone,
                excess,
            ] == expected
            if cause and not cause.charge.dry_run:
                assert (cause.charged_in is None) == is_refused
            compared += 1
        await proxy.worker.stop()
    assert compared == 6000


@pytest.mark.parametrize(
    "rule",
    [
        LeakyBucket(parse_rate("7r/m"), 5),
        TokenBucket(parse_rate("7r/m"), 5),
        FixedWindow(5, DAY_MS),
        SlidingWindow(5, DAY_MS),
    ],
    ids=lambda rule: type(rule).__name__,
)
def test_on_rediss_clock_a_value_lives_a_second_longer_than_it_matters(redis, rule):
    key = LuaKey(redis)
    before_ms = redis_ms(redis)
    assert key.ask(rule, 0, cost=3)[0]
    assert before_ms <= key.now_ms <= redis_ms(redis)
    state = key.stored(rule.state_length)
    matters_ms = rule.decide((0,) * rule.state_length, key.now_ms, 3).reset_ms
    assert rule.owed(state, key.now_ms + matters_ms - 1)
    assert not rule.owed(state, key.now_ms + matters_ms)
    assert_life(redis, key.name, before_ms, matters_ms)


def test_a_lease_a_count_of_refusals_and_a_ban_live_a_second_longer_than_they_matter(redis):
    key, rule, ban = LuaKey(redis), Concurrency(1), bans.Ban(2, 60_000, DAY_MS)
    for suffix, matters_ms in [(b"", LEASE_MS), (b":ban", 60_000), (b":ban", DAY_MS)]:
        before_ms = redis_ms(redis)
        key.ask(rule, 0, ban=ban)
        assert_life(redis, key.name + suffix, before_ms, matters_ms)


@pytest.mark.parametrize("suffix", [b"", b":ban"])
async def test_a_newer_value_is_left_untouched_and_fails_only_its_own_key(
    node, redis, prefix, caplog, suffix
):
    proxy = await node(redis, quota(5) + ", ban: {after: 1, for: 1h}")
    await proxy.get()
    (name,) = redis.zone_keys(prefix)
    redis.client.set(name + suffix, newer := b"\2" + bytes(24))
    assert await proxy.statuses(5) == [503] * 5
    assert await proxy.statuses(1, client="192.0.2.1") == [200]
    assert (redis.client.get(name + suffix), redis.client.pttl(name + suffix)) == (newer, -1)
    assert "a newer value in zone z" in logged(proxy, caplog)
