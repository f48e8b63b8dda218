"""Which amounts a key gets, and how a full table ranks keys on different plans."""

from contextlib import closing

import pytest

from dripgate.config import parse_config, policy_of
from dripgate.engine.overrides import Override, decode, encode
from dripgate.engine.plans import terms_of
from dripgate.limits.leaky_bucket import LeakyBucket
from dripgate.limits.plan_marks import MAX_PLAN_NUMBER, number_plans
from dripgate.limits.rate import Rate
from tests.support.clock import START_MS
from tests.support.limiter import LocalLimiter

SECOND, FAST = Rate(1, 1000), Rate(1, 100)
LAYERS = """
zones:
  z:
    key: k
    rate: 1r/s
    burst: 2
    nodelay: true
    plan: $arg_plan
    plans: {pro: {rate: 10r/s, burst: 20}, queued: {delay: 1}, free: {}, staff: unlimited}
routes:
  - {path: /, limits: z, respond: {}}
  - {path: /own, limits: [{zone: z, burst: 5}], respond: {}}
"""


def override(plan="", **amounts):
    return decode(encode(Override(plan, amounts, {}, "", "", [])))


@pytest.mark.parametrize(
    ("route", "plan", "given", "rule"),
    [
        (0, "free", None, LeakyBucket(SECOND, 2, 2)),
        (0, "Pro", None, LeakyBucket(SECOND, 2, 2)),
        (0, "pro", None, LeakyBucket(FAST, 20, 20)),
        (0, "queued", None, LeakyBucket(SECOND, 2, 1)),
        (1, "pro", None, LeakyBucket(FAST, 5, 5)),
        (0, "pro", override(burst=50), LeakyBucket(FAST, 50, 50)),
        (1, "", override(rate=FAST, burst=50), LeakyBucket(FAST, 5, 5)),
        (0, "staff", override("pro"), LeakyBucket(FAST, 20, 20)),
        (0, "staff", override(burst=9), LeakyBucket(SECOND, 9, 9)),
        (0, "pro", override("since removed"), LeakyBucket(FAST, 20, 20)),
        (0, "", override(burst=1 << 40), LeakyBucket(SECOND, 2, 2)),
        (0, "pro", decode('{"plan": 1'), LeakyBucket(FAST, 20, 20)),
    ],
)
def test_each_layer_replaces_the_amounts_that_it_names(route, plan, given, rule):
    (use,) = policy_of(parse_config(LAYERS)).routes[route].uses
    assert terms_of(use, plan, given).rule == rule


@pytest.mark.parametrize("cost", ["50", "$arg_n"])
def test_a_cost_that_fits_only_some_plans_is_refused_outright_on_the_others(limiter, cost):
    plans = "plan: $arg_plan, plans: {pro: {limit: 100}, staff: unlimited}"
    rule = f"algorithm: fixed_window, window: 1d, limit: 10, cost: {cost}"
    zones = limiter(f"zones: {{z: {{key: k, {rule}, {plans}}}}}\nlimits: z")
    refusals = [zones.decide(0, f"/?n=50&plan={plan}").refusal for plan in ("", "pro", "staff")]
    assert refusals == ["cost_too_high", None, None]


def test_a_reservation_is_capped_by_the_keys_own_plan(limiter):
    rule = "algorithm: fixed_window, window: 1d, limit: 10, cost: $upstream_http_n, reserve: 40"
    plans = "plan: $arg_plan, plans: {pro: {limit: 100}}"
    zones = limiter(f"zones: {{z: {{key: $uri, {rule}, {plans}}}}}\nlimits: z")
    assert [zones.decide(0, each).charges[0].cost for each in ("/a", "/b?plan=pro")] == [10, 40]


def test_bandwidth_paces_each_plan_at_its_rate_and_an_unlimited_key_not_at_all(limiter):
    plans = "plan: $arg_plan, plans: {pro: {rate: 10k/s}, staff: unlimited}"
    zones = limiter(
        f"zones: {{z: {{key: $uri, algorithm: bandwidth, rate: 1k/s, {plans}}}}}\nlimits: z"
    )
    paced = [zones.decide(0, f"/?plan={plan}").metered_charges() for plan in ("", "pro", "staff")]
    assert [[each.rule.bytes_per_s for each in charges] for charges in paced] == [
        [1024],
        [10240],
        [],
    ]


def bucket(rule, size="32k"):
    plans = "plan: $arg_plan, plans: {slow: {rate: 1r/h}, other: {rate: 500r/s}}"
    return f"zones: {{z: {{key: $uri, size: {size}, rate: 1000r/s, {rule}, {plans}}}}}\nlimits: z"


BUCKETS = ["burst: 0", "algorithm: token_bucket, capacity: 1"]


@pytest.mark.parametrize("rule", BUCKETS)
def test_a_key_on_a_slow_plan_outlives_a_flood_of_keys_that_drain_at_once(limiter, rule):
    zones = limiter(bucket(rule))
    assert zones.outcomes(2, 0, "/slow?plan=slow") == ["PASSED", "REJECTED"]
    for number in range(5000):
        zones.decide(1000 + number, f"/{number}?plan={'other' * (number % 2)}")
    assert zones.outcomes(1, 10_000, "/slow?plan=slow") == ["REJECTED"]
    assert zones.store.zones["z"].keys.evictions == 0


@pytest.mark.parametrize("rule", BUCKETS)
def test_a_resize_and_a_restart_keep_a_key_by_its_own_plan(tmp_path, rule):
    with closing(LocalLimiter(bucket(rule), tmp_path)) as zones:
        assert zones.outcomes(1, -60_000, "/slow?plan=slow") == ["PASSED"]
    with closing(LocalLimiter(bucket(rule, "64k"), tmp_path)) as zones:
        assert zones.store.zones["z"].usage(zones.policy.zone_specs[0].ranking, START_MS).fill_ratio
        assert zones.outcomes(1, 0, "/slow?plan=slow") == ["REJECTED"]


@pytest.mark.parametrize("rule", ["rate: 1r/h", "algorithm: concurrency, limit: 1"])
def test_an_unlimited_key_passes_a_full_table_and_evicts_nobody(limiter, rule):
    plans = "plan: $arg_plan, plans: {staff: unlimited}"
    zones = limiter(f"zones: {{z: {{key: $uri, size: 32k, {rule}, {plans}}}}}\nlimits: z")
    for number in range(3000):
        zones.decide(0, f"/{number}")
    evictions = zones.store.zones["z"].keys.evictions
    assert {zones.decide(0, f"/staff-{n}?plan=staff").outcome for n in range(100)} == {"PASSED"}
    assert zones.store.zones["z"].keys.evictions == evictions


@pytest.mark.parametrize(
    ("key", "label"),
    [
        ("a" * 49, "a" * 49),
        ("a" * 50, "a" * 46 + "…"),
        ("é" * 24, "é" * 24),
        ("é" * 25, "é" * 23 + "…"),
    ],
)
def test_a_label_that_is_cut_says_so(limiter, key, label):
    zones = limiter(f"zones: {{z: {{key: {key}, rate: 1r/s}}}}\nlimits: z")
    assert zones.decide(0).charges[0].label == label


def test_plans_have_different_numbers_which_are_part_of_the_stored_format():
    numbers = number_plans(f"plan-{each}" for each in range(256)).values()
    assert len(set(numbers)) == 256
    assert 0 < min(numbers) <= max(numbers) <= MAX_PLAN_NUMBER
    assert number_plans(["pro", "staff"]) == {"pro": 1865, "staff": 635}
