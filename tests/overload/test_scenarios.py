"""The adaptive limit and the queue in virtual time. `python -m tests.overload` runs more seeds."""

import pytest

from dripgate.overload.controller import INITIAL_LIMIT
from tests.overload import scenarios
from tests.overload.backends import Pool, Sharing

LIMITS = pytest.mark.parametrize("limit", [8, "adaptive"])
SEEDS = pytest.mark.parametrize("seed", range(2))


@pytest.mark.parametrize(
    ("slots", "work_s", "distribution", "backend", "within_s"),
    [
        (4, 0.005, "constant", Pool, 15),
        (4, 0.005, "exponential", Sharing, 15),
        (4, 0.05, "constant", Sharing, 15),
        (4, 0.05, "exponential", Pool, 15),
        (4, 2, "constant", Sharing, 200),
        (4, 2, "lognormal", Pool, 200),
        (32, 0.05, "constant", Pool, 15),
        (32, 0.05, "exponential", Sharing, 15),
        (32, 2, "lognormal", Sharing, 120),
        (200, 0.2, "constant", Sharing, 15),
        (200, 0.2, "exponential", Pool, 15),
        (200, 2, "lognormal", Pool, 120),
    ],
)
def test_a_start_in_an_overload_finds_the_capacity(slots, work_s, distribution, backend, within_s):
    figures = scenarios.starts_overloaded(0, slots, work_s, distribution, backend)
    assert figures["reached_s"] <= within_s
    assert figures["goodput"] >= 0.9


def test_an_hour_of_bursts_loses_nothing_and_never_lowers_the_limit():
    figures = scenarios.bursty_hour(0)
    assert figures["served"] > 0.999
    assert figures["lowest_limit"] >= INITIAL_LIMIT


def test_a_long_overload_keeps_the_capacity_with_no_drift():
    figures = scenarios.long_overload(0)
    assert figures["goodput"] >= 0.9
    assert 0.8 < figures["drift"] < 1.2
    assert figures["mean_limit"] < 2 * 8


@pytest.mark.parametrize("backend", [Pool, Sharing])
def test_the_limit_follows_a_capacity_that_halves_and_returns(backend):
    figures = scenarios.capacity_halves(0, backend)
    assert 16 <= figures["halved_limit"] < 28
    assert figures["halved_goodput"] >= 0.9
    assert figures["restored_goodput"] >= 0.9


@SEEDS
def test_latency_that_triples_whatever_the_load_does_not_collapse_the_limit(seed):
    assert scenarios.latency_triples(seed, load=3)["goodput"] >= 0.9
    assert scenarios.latency_triples(seed, load=0.6)["served"] > 0.999


@SEEDS
def test_a_shifting_mix_of_quick_and_slow_routes_sheds_nothing(seed):
    assert scenarios.shifting_mix(seed) == {"quick_served": 1, "slow_served": 1}


@SEEDS
def test_instant_errors_do_not_raise_the_limit(seed):
    figures = scenarios.instant_errors(seed)
    assert figures["growth"] <= 1
    assert figures["goodput_after"] >= 0.9


@SEEDS
def test_a_hung_backend_lowers_the_limit_with_no_answer(seed):
    figures = scenarios.hung_backend(seed)
    assert figures["growth"] <= 1
    assert figures["last_limit"] == 2
    assert figures["goodput_after"] >= 0.9


@SEEDS
def test_streams_and_uploads_leave_short_requests_unharmed(seed):
    assert min(scenarios.streams_and_uploads(seed).values()) > 0.999


def test_streams_do_fill_a_fixed_limit():
    assert scenarios.streams_and_uploads(0, limit=8)["short_served"] < 0.5


def test_streams_do_not_mislead_the_limit_in_an_overload():
    figures = scenarios.streams_in_an_overload(0)
    assert 8 <= figures["limit"] < 2 * 8
    assert figures["goodput"] >= 0.9
    assert figures["polite_served"] >= 0.99


@SEEDS
def test_a_retry_storm_spares_quiet_keys_and_ends(seed):
    assert min(scenarios.retry_storm(seed).values()) >= 0.99


@LIMITS
@pytest.mark.parametrize("workers", [1, 8])
def test_workers_share_one_limit_and_a_dead_one_leaks_nothing(workers, limit):
    figures = scenarios.worker_killed(0, workers, limit)
    assert figures["most_in_flight"] == figures["highest_limit"]
    assert figures["goodput"] >= 0.9
    assert figures["leaked"] == 0


def test_two_machines_share_a_backend():
    figures = scenarios.proxies_sharing(0, count=2)
    assert figures["goodput"] >= 0.9
    assert figures["smaller_part"] >= 0.35
    assert figures["sum_of_limits"] < 3 * 16


def test_a_trickle_leaves_the_limit_alone():
    assert scenarios.trickle(0) == {"served": 1, "different_limits": 1}


def test_a_load_near_the_capacity_is_not_hurt_by_experiments():
    assert scenarios.near_capacity(0, load=0.9)["served"] > 0.999
    assert scenarios.near_capacity(0, load=1.1)["goodput"] >= 0.9


@LIMITS
@pytest.mark.parametrize(("greedy_keys", "newcomer"), [(1, False), (4, True), (20, False)])
def test_a_client_within_its_share_is_served(limit, greedy_keys, newcomer):
    figures = scenarios.fair_share(0, limit, greedy_keys, part_of_share=0.8, newcomer=newcomer)
    assert figures["polite_served"] >= 0.99
    assert figures["goodput"] >= 0.9


@pytest.mark.parametrize(
    ("load", "greedy_keys", "limit"), [(3, 0, 8), (3, 0, "adaptive"), (3, 1, 8), (1, 0, 8)]
)
def test_a_crowd_of_new_keys_does_not_starve_returning_ones(load, greedy_keys, limit):
    figures = scenarios.new_keys(0, load, greedy_keys, limit=limit)
    # Two standard errors of the 350 requests that the returning keys send.
    assert figures["returning_served"] >= figures["new_served"] - 0.05


@pytest.mark.parametrize("greedy_keys", [3, 50])
def test_new_keys_do_not_make_greedy_ones_light(greedy_keys):
    assert min(scenarios.new_keys(0, 0.7, greedy_keys).values()) >= 0.99


@SEEDS
def test_a_key_does_not_become_light_while_its_backlog_waits(seed):
    assert scenarios.dumped_backlog(seed)["new_served"] >= 0.99
