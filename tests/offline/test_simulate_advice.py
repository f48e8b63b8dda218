"""Advice, pasted into the configuration and replayed, does what it says. One less does not."""

from random import Random

import pytest
import yaml

from tests.support.simulating import combined, json_line

CLIENTS = 1000
ZONES = {
    "burst": {"rate": "3r/s", "burst": 2, "nodelay": True},
    "burst that delays": {"rate": "100r/m", "burst": 5},
    "capacity": {"algorithm": "token_bucket", "rate": "3r/s", "capacity": 5, "max_wait": "1s"},
    "sliding": {"algorithm": "sliding_window", "limit": 5, "window": "1s"},
    "fixed": {"algorithm": "fixed_window", "limit": 5, "window": "1s"},
    "in flight": {"algorithm": "concurrency", "limit": 5},
    "with a ban": {"rate": "3r/s", "burst": 2, "ban": {"after": 1, "for": "1h"}},
}


@pytest.fixture(scope="module")
def log():
    """Most clients come once, and forty come in ever larger bursts."""
    random = Random(1)
    return [
        json_line(
            random.randrange(3000),
            f"2001:db8:{client:x}::1",
            random.choice(["/", "/", "/dear"]),
            duration_ms=random.randrange(900),
        )
        for client in range(CLIENTS)
        for _ in range(max(1, 40 - client))
    ]


def config_of(zone):
    routes = [
        {"path": "/", "limits": ["z"], "respond": {"status": 200}},
        {"path": "/dear", "limits": [{"zone": "z", "cost": 2}], "respond": {"status": 200}},
    ]
    zones = {"z": {"key": "$remote_addr", "size": "1m", **zone}}
    return yaml.safe_dump({"zones": zones, "routes": routes})


@pytest.mark.parametrize("kind", ZONES)
def test_each_value_is_enough_and_one_less_is_not(simulator, log, kind):
    def hit_with(settings):
        config = config_of(ZONES[kind] | settings)
        zone = simulator.summary(log, "--no-advice", config=config)["zones"]["z"]
        return zone["clients_hit"], zone["delayed"] + zone["refused"]

    advice = simulator.summary(log, config=config_of(ZONES[kind]))["zones"]["z"]["advice"]
    assert [choice["untouched_percent"] for choice in advice["choices"]] == [99, 99.9, 100]
    for choice, may_be_hit in zip(advice["choices"], (10, 1, 0), strict=True):
        pasted = yaml.safe_load(choice["yaml"])
        assert hit_with(pasted) == (choice["clients_hit"], choice["requests_hit"])
        assert choice["clients_hit"] <= may_be_hit
        assert [choice["value"], choice["clients_hit"]] in advice["curve"]
        assert hit_with(pasted | {advice["setting"]: choice["value"] - 1})[0] > may_be_hit


def test_advice_covers_a_long_log_and_the_requests_that_another_zone_refused(simulator):
    config = "zones: {a: {key: all, rate: 1r/s}, b: {key: all, rate: 1r/s}}\nlimits: [a, b]"
    zones = simulator.summary(combined() * 5000, config=config)["zones"]
    assert [zone["advice"]["choices"][-1]["value"] for zone in zones.values()] == [4999, 4999]


def test_advice_never_goes_below_a_routes_cost(simulator):
    config = config_of(ZONES["fixed"])
    advice = simulator.summary(json_line(), config=config)["zones"]["z"]["advice"]
    assert {choice["yaml"] for choice in advice["choices"]} == {"limit: 2"}


def test_settings_that_would_defeat_the_advice_are_pointed_out(simulator):
    config = "zones: {z: {key: all, rate: 1r/s, burst: 5, delay: 2}}\nlimits: [{zone: z, burst: 3}]"
    advice = simulator.summary(combined(), config=config)["zones"]["z"]["advice"]
    assert advice["places"] == [
        {"where": "the zone", "replaces": ["burst"]},
        {"where": "the top-level limits", "replaces": ["burst"]},
    ]
    assert advice["nodelay_places"] == [{"where": "the zone", "replaces": ["delay"]}]


def test_a_routes_delay_is_pointed_out_even_where_it_changes_nothing_today(simulator):
    zone = "{key: all, rate: 1r/s, burst: 5, nodelay: true}"
    config = f"zones: {{z: {zone}}}\nlimits: [{{zone: z, delay: 5}}]"
    advice = simulator.summary(combined(), config=config)["zones"]["z"]["advice"]
    assert advice["nodelay_places"] == [{"where": "the top-level limits", "replaces": ["delay"]}]


def test_a_zone_that_met_no_request_gets_no_advice(simulator):
    config = "zones: {z: {key: $arg_k, rate: 1r/s}}\nlimits: z"
    assert simulator.summary(combined(), config=config)["zones"]["z"]["advice"] is None
    assert "no request met its routes" in simulator.run(combined(), config=config).stdout
