"""Plans in `check`, `explain` and `simulate`."""

from textwrap import dedent, indent

import pytest

from dripgate.config import parse_config
from dripgate.config.warnings import warnings_for
from dripgate.offline.check import describe
from dripgate.offline.explain import explain
from tests.support.simulating import combined, json_line

MAP = "maps: {tier: {from: $arg_k, values: {a: pro, b: staff, c: tiny, d: free}}}\n"
PLANS = "plans: {pro: {capacity: 50}, staff: unlimited, tiny: {capacity: 1}, free: {}}"
BUCKET = "algorithm: token_bucket, key: $remote_addr, rate: 1r/m, capacity: 4"


def with_zone(settings=f"plan: $tier, {PLANS}", use="z", rest=MAP):
    zones = f"zones: {{z: {{{BUCKET}, {settings}}}}}\n"
    return f"{zones}routes: [{{respond: {{}}, limits: [{use}]}}]\n{rest}"


def test_check_says_how_each_plan_differs():
    expected = dedent("""\
        That holds unless $tier names one of these plans:
          pro: Admits 50 requests at once, then one every 1 min (1r/m). An empty bucket is \
full again in 50 min.
          staff: Unlimited.
          tiny: Always refused here, as its whole limit is 1.
          free: The same.
    """)
    assert indent(expected, "    ") in describe(parse_config(with_zone(use="{zone: z, cost: 2}")))
    dear = describe(parse_config(with_zone(use="{zone: z, cost: 9}")))
    assert "a key with no plan is always refused" in dear


@pytest.mark.parametrize(
    ("target", "use", "said"),
    [
        ("/?k=a", "z", ['Its plan is "pro", from $tier.', "Admits 50 requests at once"]),
        ("/?k=b", "z", ['"staff", which is unlimited', "No limit applies."]),
        ("/?k=x", "z", ["own amounts, as $tier names none of the plans", "Admits 4 requests"]),
        ("/?k=c", "{zone: z, cost: 2}", ["gets 429", "the whole limit of z, which is 1"]),
        ("/?k=c", "{zone: z, cost: 2, dry_run: true}", ["It is a dry run, and the request costs"]),
    ],
)
def test_explain_shows_the_requests_own_plan(target, use, said):
    text = explain(parse_config(with_zone(use=use)), target, "GET", (), "192.0.2.1")
    assert [each for each in said if each not in text] == [], text
    assert "no plan is always refused" not in text


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (with_zone(), None),
        (with_zone(PLANS), "only an override gives a key one"),
        (with_zone("plan: $tier"), "no effect without plans"),
        (with_zone(f"plan: tier, {PLANS}"), "A variable needs a $"),
        (with_zone(f"plan: $http_x_plan, {PLANS}"), "each client chooses its own"),
        (with_zone(f"plan: $http_x_plan, {PLANS}", rest="trusted_proxies: 10.0.0.0/8"), None),
        (with_zone(rest=MAP.replace("pro", "Pro")), 'which is no plan. Did you mean "pro"?'),
        (with_zone("plan: $tier, plans: {pro: {max_wait: 1h}}"), "plan pro: max_wait is 1 h"),
        (
            with_zone("plan: $tier, plans: {pro: {max_wait: 9s}}", "{zone: z, max_wait: 1s}"),
            "a key on pro does not get the plan's",
        ),
    ],
)
def test_check_warns_of_plans_that_do_not_work_as_written(text, words):
    found = [each for each in warnings_for(parse_config(text)) if "plan" in each]
    assert [words in each for each in found] == [True] * bool(words), found


def test_simulate_replays_each_plan_and_advises_on_the_zones_own_amounts(simulator):
    plans = enumerate(["x", "a", "b", "c", "d"], 1)
    log = [
        json_line(uri=f"/?k={k}", remote_addr=f"192.0.2.{n}") for n, k in plans for _ in range(6)
    ]
    outcomes = simulator.outcomes(log, config=with_zone())
    assert [outcomes[at : at + 6].count("PASSED") for at in range(0, 30, 6)] == [4, 6, 6, 1, 4]
    advice = simulator.summary(log, config=with_zone())["zones"]["z"]["advice"]
    assert advice["choices"][-1]["value"] == 6
    assert "Requests on plans are left out: 18." in advice["notes"][0]
    withheld = simulator.summary(log[6:12], config=with_zone())["zones"]["z"]["advice_withheld"]
    assert "every request had a plan" in withheld


def test_simulate_leaves_out_a_zone_whose_plan_the_log_lacks(simulator):
    config = with_zone(f"plan: $http_x_plan, {PLANS}")
    assert "the log lacks $http_x_plan" in str(simulator.summary(combined(), config=config))


@pytest.mark.parametrize(
    ("settings", "wait"),
    [
        (
            "algorithm: token_bucket, rate: 1r/m, capacity: 1, PRO {rate: 9r/s, capacity: 120}",
            "2 h",
        ),
        ("rate: 1r/m, PRO {rate: 9r/s, burst: 119, nodelay: true}", "2 h"),
        ("algorithm: bandwidth, rate: 1k/s, PRO {rate: 1m/s, burst: 7200k}", "2 h"),
        ("rate: 1r/s, PRO {rate: 9r/s, burst: 119, nodelay: true}", None),
        ("rate: 1r/d, PRO {burst: 119, nodelay: true}", None),
        ("algorithm: fixed_window, window: month, limit: 1, PRO {limit: 900}", None),
        ("algorithm: sliding_window, window: 1d, limit: 1, PRO {limit: 900}", None),
        ("algorithm: concurrency, limit: 1, PRO {limit: 900}", None),
    ],
)
def test_check_warns_of_a_long_wait_after_a_move_to_a_slower_bucket(settings, wait):
    zone = settings.replace("PRO", "key: k, plan: $tier, plans: {pro:") + "}"
    text = f"zones: {{z: {{{zone}}}}}\nroutes: [{{respond: {{}}, limits: z}}]\n{MAP}"
    found = [each for each in warnings_for(parse_config(text)) if "after leaving plan pro" in each]
    assert [f"waits about {wait}," in each for each in found] == [True] * bool(wait), found


@pytest.mark.parametrize(
    ("use", "said"),
    [
        ("cost: $arg_n", "A cost above its plan's whole limit is refused"),
        ("cost: $upstream_http_n, reserve: 40", "reserves 40, up to its plan's whole limit,"),
    ],
)
def test_check_does_not_bound_every_plans_cost_by_the_zones_own_limit(use, said):
    assert said in describe(parse_config(with_zone(use=f"{{zone: z, {use}}}")))


def test_advice_names_the_plans_that_would_inherit_it(simulator):
    config = with_zone(f"plan: $tier, {PLANS.replace('capacity: 50', 'rate: 1r/s')}")
    notes = simulator.summary([json_line()], config=config)["zones"]["z"]["advice"]["notes"]
    assert "A new capacity would also hold on pro, which was not replayed." in notes[0]
