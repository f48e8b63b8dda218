"""The figures of a replay, and the zones for which a log can give none."""

import pytest

from dripgate.offline.simulate import statistics, zone_statistics
from tests.support.simulating import START_S, combined, json_line


def zone(settings, rest="limits: z"):
    return f"zones: {{z: {{{settings}}}}}\n{rest}"


@pytest.mark.parametrize("flush_every", [1, 8192])
def test_a_zones_figures(simulator, monkeypatch, flush_every):
    monkeypatch.setattr(statistics, "FLUSH_EVERY", flush_every)
    log = combined(0) * 14 + combined(0, "192.0.2.2") * 2 + combined(2, "192.0.2.3")
    config = zone("key: $remote_addr, rate: 2r/s, burst: 10")
    summary = simulator.summary(log, "--no-advice", config=config)
    figures = summary["zones"]["z"]
    assert figures.pop("timeline") == summary["timeline"]
    assert figures.pop("busiest") == summary["busiest"]
    times = dict.fromkeys(
        ["first_time", "last_time", "first_hit_time", "last_hit_time", "peak_time"], START_S
    )
    assert figures == {
        "algorithm": "leaky_bucket",
        "key": "$remote_addr",
        "dry_run": False,
        "partly_enforced": False,
        "requests": 17,
        "passed": 3,
        "delayed": 11,
        "refused": 3,
        "refused_elsewhere": 0,
        "bans": 0,
        "refused_outside": 0,
        "delay_ms": {"p50": 2500, "p90": 4500, "p99": 5000, "max": 5000},
        "clients": 3,
        "clients_hit": 2,
        "most_hit": [
            {"key": "192.0.2.1", "requests": 14, "delayed": 10, "refused": 3, "peak_rate": 14}
            | times,
            {"key": "192.0.2.2", "requests": 2, "delayed": 1, "refused": 0, "peak_rate": 2} | times,
        ],
        "peak_rate": {"before": 16, "after": 4},
        "advice": None,
        "advice_withheld": None,
        "total_cost": None,
    }
    assert [moment["requests"] for moment in summary["timeline"].pop("moments")] == [16, 1]
    assert summary["timeline"] == {
        "start": START_S,
        "step_s": 1,
        "passed": [2, 0, 1],
        "delayed": [11, 0, 0],
        "refused": [3, 0, 0],
        "denied": [0, 0, 0],
        "other": [0, 0, 0],
    }


def test_delays_can_move_the_peak_past_the_end_of_the_log(simulator):
    log = [json_line(at_s * 1000, f"192.0.2.{at_s}") * 2 for at_s in (0, 1, 2)]
    config = zone("algorithm: token_bucket, key: all, rate: 1r/m, capacity: 1, max_wait: 1m")
    assert simulator.summary(log, config=config)["peak_rate"] == {"before": 2, "after": 1}
    log = [json_line(n * 499, f"192.0.2.{n}") * 2 for n in range(3)]
    config = zone("key: $remote_addr, rate: 1r/m, burst: 1")
    assert simulator.summary(log, config=config)["peak_rate"] == {"before": 6, "after": 3}


def test_requests_that_reach_no_backend_are_counted_apart(simulator):
    routes = (
        "routes: [{path: /a, upstream: BACKEND, limits: z}, {path: /b, respond: {status: 403}}]"
    )
    config = zone("key: all, rate: 1r/s, burst: 9", f"max_delayed: 1\n{routes}")
    summary = simulator.summary([json_line(uri=f"/{each}") for each in "aaabc"], config=config)
    counted = {name: count for name, count in summary["requests"].items() if count}
    assert counted == {"total": 5, "passed": 2, "delayed": 1, "over_max_delayed": 1, "unrouted": 1}
    assert summary["peak_rate"] == {"before": 3, "after": 1}


def test_a_slot_is_held_for_as_long_as_the_request_took(simulator):
    log = [json_line(at_ms, duration_ms=100) for at_ms in (0, 99, 100)]
    config = zone("algorithm: concurrency, key: $remote_addr, limit: 1")
    assert simulator.outcomes(log, config=config) == ["PASSED", "REJECTED", "PASSED"]


def test_bans_run_on_the_logs_clock(simulator):
    log = list(map(combined, [0, 0, 3599, 3600]))
    config = zone("key: $remote_addr, rate: 1r/s, ban: {after: 1, for: 1h}")
    assert simulator.outcomes(log, config=config) == ["PASSED", "REJECTED", "REJECTED", "PASSED"]
    assert simulator.summary(log, config=config)["zones"]["z"]["bans"] == 1


def test_a_fleet_wide_zone_is_replayed_without_its_redis(simulator, tmp_path):
    config = zone("key: all, rate: 1r/s", f"limits: z\nredis: {{url: 'unix://{tmp_path}/none'}}")
    assert simulator.outcomes(combined() * 2, config=config) == ["PASSED", "REJECTED"]


def test_a_key_that_may_be_a_secret_is_masked(simulator):
    log = json_line(headers={"X-Api-Key": "k-0123456789abcdef"}) * 2
    summary = simulator.summary(log, config=zone("key: $http_x_api_key, rate: 1r/s"))
    assert summary["zones"]["z"]["most_hit"][0]["key"] == "***cdef"


def test_past_the_bound_on_clients_it_says_so_and_still_names_an_offender(simulator, monkeypatch):
    monkeypatch.setattr(zone_statistics, "MAX_CLIENTS", 3)
    summary = simulator.summary([json_line(0, f"192.0.2.{n}") for n in [*range(10), 9]])
    assert summary["zones"]["z"]["clients"] == 4
    assert summary["zones"]["z"]["most_hit"][0]["key"] == "192.0.2.9"
    assert "Its counts of clients" in summary["notes"][0]


def test_a_zone_that_is_too_small_is_pointed_out(simulator):
    log = [json_line(uri=f"/{n}") for n in range(2000)]
    summary = simulator.summary(log, "--no-advice", config=zone("key: $uri, rate: 1r/h, size: 32k"))
    assert "Zone z was full" in summary["notes"][0]


BY_HOST = "routes: [{host: a.example, upstream: BACKEND, limits: z}]"
OWN_LINE = json_line(uri="/?k=9f86d081884c7d65", limit_status="PASSED")
TIERS = "limits: z\nmaps: {tier: {from: $arg_k, default: free, values: {k-1: pro}}}"


@pytest.mark.parametrize(
    ("config", "line", "reason"),
    [
        (zone("key: $http_x_api_key, rate: 1r/s"), combined(), "lacks $http_x_api_key"),
        (zone("key: $cookie_id, rate: 1r/s"), json_line(), "lacks $cookie_id"),
        (zone("key: $http_user_agent, rate: 1r/s"), combined(trailer=""), "lacks $http_user_agent"),
        (zone("key: a, rate: 1r/s, when: {$request_method: GET}"), json_line(), "$request_method"),
        (
            zone("key: $m, rate: 1r/s", "limits: z\nmaps: {m: {from: $http_a, values: {a: b}}}"),
            combined(),
            "$http_a",
        ),
        (zone("key: $host, rate: 1r/s"), combined(), "give --host"),
        (zone("key: $scheme, rate: 1r/s"), json_line(), "give --scheme"),
        (zone("key: a, rate: 1r/s", BY_HOST), combined(), "chosen by host"),
        (zone("key: a, rate: 1r/s", ""), combined(), "no route uses it"),
        (zone("algorithm: concurrency, key: a, limit: 1"), combined(), "how long requests took"),
        (zone("algorithm: bandwidth, key: a, rate: 1k/s"), json_line(), "paces response bodies"),
        (zone("key: $tier, rate: 1r/s", TIERS), OWN_LINE, "$arg_k, which dripgate's log hides"),
        (zone("key: a, rate: 1r/s, when: {$tier: free}", TIERS), OWN_LINE, "behind a hash"),
        (zone("key: $arg_k, rate: 1r/s, unless: {$arg_k: k-1}"), OWN_LINE, "behind a hash"),
        (zone("key: $request_uri, rate: 1r/s, when: {$arg_k: k-1}"), OWN_LINE, "behind a hash"),
        (zone("key: $args, rate: 1r/s, when: {$args: ~k-1}"), OWN_LINE, "behind a hash"),
    ],
)
def test_a_zone_that_the_log_cannot_judge_is_named_and_left_out(simulator, config, line, reason):
    summary = simulator.summary(line * 3, config=config)
    assert (summary["zones"], summary["requests"]["refused"]) == ({}, 0)
    assert reason in summary["unjudged"]["z"]
    assert "Zone z is not judged" in simulator.run(line, config=config).stdout


@pytest.mark.parametrize(
    ("config", "line", "options"),
    [
        (zone("key: $http_user_agent, rate: 1r/s"), combined(), []),
        (zone("key: $cookie_id, rate: 1r/s"), json_line(headers={"cookie": "id=1"}), []),
        (zone("key: $scheme, rate: 1r/s"), combined(), ["--scheme", "https"]),
        (zone("key: a, rate: 1r/s", BY_HOST), combined(), ["--host", "A.example"]),
        (zone("key: a, rate: 1r/s", BY_HOST), "a.example:80 " + combined(), []),
        (zone("key: a, rate: 1r/s", BY_HOST), json_line(host="a.example"), []),
        (zone("key: $uri, rate: 1r/s"), combined(request="GET http://a.example/x HTTP/1.1"), []),
        (zone("key: $arg_k, rate: 1r/s", TIERS), OWN_LINE, []),
        (zone("key: $tier, rate: 1r/s", TIERS), json_line(uri="/?k=k-1"), []),
    ],
)
def test_a_zone_is_judged_on_what_the_log_or_an_option_tells(simulator, config, line, options):
    assert simulator.outcomes(line * 2, *options, config=config) == ["PASSED", "REJECTED"]


def test_a_header_that_no_json_line_has_is_pointed_out(simulator):
    config = zone("key: [$http_x_api_key, $cookie_id, $remote_addr], rate: 1r/s")
    log = [json_line(headers={"x_api_key": "a", "Cookie": ""})]
    (note,) = simulator.summary(log, config=config)["notes"]
    assert "Zone z reads cookie, x-api-key, which no line's headers have" in note
    log += [json_line(), json_line(headers={"X-API-Key": "a", "Cookie": "b=c"})]
    assert simulator.summary(log, "--window", 1, config=config)["notes"] == []


def test_a_pattern_that_a_hashed_query_may_miss_is_pointed_out(simulator):
    maps = "limits: z\nmaps: {m: {from: $request_uri, values: {~k=login: $remote_addr}}}"
    config = zone("key: $m, rate: 1r/s", maps)
    (note,) = simulator.summary(OWN_LINE, config=config)["notes"]
    assert "Zone z matches on $request_uri" in note
    assert simulator.summary(json_line(uri="/?k=login"), config=config)["notes"] == []
