"""Several zones on one request."""

import pytest


def zones(order="[a, b]", **settings):
    lines = "".join(f"\n  {name}: {{key: k, size: 32k, {own}}}" for name, own in settings.items())
    return f"limits: {order}\nzones:{lines}"


@pytest.mark.parametrize("order", ["[a, b]", "[b, a]"])
def test_a_refused_request_costs_nothing_anywhere(limiter, order):
    both = limiter(zones(order, a="rate: 1r/s", b="rate: 1r/h, burst: 2, nodelay: true"))
    outcomes = [outcome for second in range(5) for outcome in both.outcomes(10, second * 1000)]
    assert outcomes.count("PASSED") == 3


def test_the_first_refusal_names_the_outcome_and_the_longest_sets_the_wait(limiter):
    both = limiter(zones(a="rate: 1r/s", b="rate: 1r/m"))
    both.decide(0)
    decision = both.decide(0)
    assert (decision.cause.charge.zone.name, decision.wait_ms) == ("a", 60_000)


def test_a_dry_run_that_would_refuse_does_not_spare_the_real_zone(limiter):
    both = limiter(zones(a="rate: 1r/h, dry_run: true", b="rate: 1r/s, burst: 1"))
    decisions = [both.decide(0) for _ in range(3)]
    assert [(each.outcome, each.cause and each.cause.charge.zone.name) for each in decisions] == [
        ("PASSED", None),
        ("REJECTED_DRY_RUN", "a"),
        ("REJECTED", "b"),
    ]
    assert decisions[1].wait_ms == 1000


@pytest.mark.parametrize("dry_run", ["true", "false"])
def test_a_dry_run_is_charged_only_when_no_zone_at_all_would_refuse(limiter, dry_run):
    both = limiter(
        zones(
            a="rate: 1r/h, burst: 1, nodelay: true, dry_run: true",
            b=f"rate: 1r/s, dry_run: {dry_run}",
        )
    )
    both.outcomes(5, 0)
    assert both.outcomes(1, 1000) == ["PASSED"]
    assert both.outcomes(1, 2000) == ["REJECTED_DRY_RUN"]


def test_a_dry_runs_delay_is_reported_and_not_imposed(limiter):
    both = limiter(zones(a="rate: 1r/m, burst: 5, dry_run: true", b="rate: 1r/s, burst: 5"))
    both.decide(0)
    real = both.decide(0)
    assert (real.outcome, real.wait_ms, real.delay_ms) == ("DELAYED", 1000, 1000)
    dry = both.decide(30_000)
    assert (dry.outcome, dry.wait_ms, dry.delay_ms) == ("DELAYED_DRY_RUN", 0, 90_000)


def test_routes_that_name_one_zone_share_its_state(limiter):
    shared = limiter("""
        zones: {z: {key: k, rate: 1r/m, size: 32k}}
        routes:
          - {path: /strict, upstream: BACKEND, limits: z}
          - {path: /lenient, upstream: BACKEND, limits: [{zone: z, burst: 1, nodelay: true}]}
    """)
    assert shared.outcomes(2, 0, "/strict") == ["PASSED", "REJECTED"]
    assert shared.outcomes(2, 0, "/lenient") == ["PASSED", "REJECTED"]
