"""The script keeps a key's ledger of usage as Python does."""

import struct

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dripgate.limits import ledger as ledgers
from dripgate.limits.calendar_window import CalendarWindow
from dripgate.limits.fixed_window import FixedWindow
from dripgate.stores.redis import wire
from dripgate.stores.store import ALL
from tests.support.calendars import DAY_MS
from tests.support.clock import START_MS
from tests.support.lua import LuaKey


@settings(max_examples=30, suppress_health_check=list(HealthCheck))
@given(is_calendar=st.booleans(), dice=st.randoms(use_true_random=False))
def test_lua_keeps_a_ledger_as_python_does(redis, lua_clock, is_calendar, dice):
    rules = [FixedWindow(10**6, days * DAY_MS) for days in (30, 30, 30, 7)]
    if is_calendar:
        rules = [CalendarWindow(10**6, "month", "UTC", day, True) for day in (0, 5, 5, 20)]
    key, sha = LuaKey(redis), redis.client.script_load(wire.batch_script().source)
    names, field = [key.name, key.name + b":usage", key.name + b":ends"], bytes(12)
    ledger, now_ms, admissions = ledgers.EMPTY_LEDGER, START_MS, []
    for _ in range(30):
        now_ms += dice.choice([0, 0, 1, 11, 11, 29, -3, -40, 70]) * DAY_MS
        rule, cost = dice.choice(rules), dice.randint(1, 9)
        state, settled_ledger = key.stored(rule.state_length), None
        if settles := bool(admissions) and dice.random() < 0.3:
            (rule, charged), cost = admissions.pop(), dice.choice([-1, cost])
            end_ms = rule.period_of(charged, now_ms)[1]
            settled_ledger = ledgers.with_settlement(ledger, end_ms, now_ms, cost)
        as_is = rule.surcharge(state, now_ms, 0)
        if settled_ledger or cost < 0:
            ledger = settled_ledger or ledger
        else:
            is_kept = ledgers.is_kept(ledger, now_ms)
            before, seed = (ledger, 0) if is_kept else (ledgers.EMPTY_LEDGER, as_is[1])
            period = rule.period_of(as_is, now_ms)
            ledger = ledgers.with_admission(before, period, now_ms, cost + seed, 7)
        charge = wire.pack_charge(rule, None, False, cost, has_usage=True)
        charge += wire.pack_calendar(rule, now_ms) + wire.USAGE.pack(7, 1, field, 1) + b"k"
        job = (
            wire.pack_adjustment(charge, charged)
            if settles
            else wire.pack_decision(1, ALL) + charge
        )
        redis.client.evalsha(sha, 3, *names, job, 1, 1000, now_ms)
        if not settles:
            admissions.append((rule, key.stored(rule.state_length)))
        assert struct.unpack("<B9q1s", redis.client.hget(names[1], field)) == (1, *ledger, b"k")


def test_a_ledger_that_is_settled_as_it_is_dropped_stays_listed_for_expiry(redis, lua_clock):
    rule, name = FixedWindow(5, 60_000), LuaKey(redis).name
    sha = redis.client.script_load(wire.batch_script().source)
    book, ends = name + b":usage", name + b":ends"

    def charge(key):
        usage = wire.USAGE.pack(7, 9, key * 12, 1) + key
        return wire.pack_charge(rule, None, False, 1, has_usage=True) + usage

    def run(now_ms, jobs):
        names = [each for key in jobs for each in (name + key, book, ends)]
        redis.client.evalsha(sha, len(names), *names, b"".join(jobs.values()), 1, 1000, now_ms)

    run(START_MS, {b"a": wire.pack_decision(1, ALL) + charge(b"a")})
    late = wire.pack_adjustment(charge(b"a"), (START_MS, 1))
    run(START_MS + 120_000, {b"a": late, b"b": wire.pack_decision(1, ALL) + charge(b"b")})
    assert sorted(redis.client.hkeys(book)) == redis.client.zrange(ends, 0, -1)
