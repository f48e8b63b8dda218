"""Costs, dry runs and bans in zones that limit by time, in every store."""

import asyncio
import json
from itertools import combinations

import pytest

from tests.proxy.every_store.zones import violated, window
from tests.support.fleet import decide
from tests.support.wire import until

# Each admits three at once, and then none for several seconds.
THREE_AT_ONCE = {
    "leaky_bucket": "rate: 7r/m, burst: 2, nodelay: true",
    "token_bucket": "algorithm: token_bucket, rate: 11r/m, capacity: 3",
    "sliding_window": "algorithm: sliding_window, limit: 3, window: 1m",
    "fixed_window": "algorithm: fixed_window, limit: 3, window: 1m",
}
each_timed_zone = pytest.mark.parametrize("zone", THREE_AT_ONCE.values(), ids=THREE_AT_ONCE)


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
