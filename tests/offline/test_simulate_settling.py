"""Replays of zones whose cost is not a constant, and of deny rules."""

from random import Random

import pytest
import yaml

from tests.support.simulating import combined, json_line

PASSED, REJECTED = "PASSED", "REJECTED"
TWO = "algorithm: fixed_window, limit: 2, window: 1h"
FAILURES = f"{TWO}, count_when: {{$status: 401}}"
POINTS = "algorithm: fixed_window, limit: 10, window: 1h, cost: $upstream_http_x_cost"
TOKENS = "algorithm: fixed_window, limit: 5000, window: 1h, cost: $llm_tokens"


def zone(settings, rest="", key="$remote_addr"):
    return f"zones: {{z: {{key: {key}, {settings}}}}}\nlimits: z\n{rest}"


@pytest.mark.parametrize(
    "line",
    [
        lambda status: combined(status=status),
        lambda status: json_line(status=status),
        lambda status: json_line(status=str(status)),
    ],
)
def test_only_the_statuses_that_count_use_the_limit(simulator, line):
    log = list(map(line, [200, 401, 200, 200, 401, 200]))
    assert simulator.outcomes(log, config=zone(FAILURES)) == [PASSED] * 5 + [REJECTED]
    assert simulator.summary(log, config=zone(FAILURES))["zones"]["z"]["total_cost"] == 2


def test_a_reservation_is_held_until_its_request_ends(simulator):
    log = [json_line(at_ms, status=200, duration_ms=100) for at_ms in (0, 1, 99, 100)]
    assert simulator.outcomes(log, config=zone(FAILURES)) == [PASSED, PASSED, REJECTED, PASSED]
    assert simulator.summary(log, config=zone(FAILURES))["notes"] == []
    notes = simulator.summary(json_line(status=200), config=zone(FAILURES))["notes"]
    assert "each was settled at once" in notes[0]


@pytest.mark.parametrize(
    ("fields", "rest", "is_known"),
    [
        ({"status": 499}, "", False),
        ({"status": 429}, "", False),
        ({"status": 503}, "status: 503", False),
        ({"status": 503}, "", True),
        ({"status": 429, "limit_status": PASSED}, "", True),
        ({"status": 499, "limit_status": PASSED}, "", False),
        ({"status": 418, "limit_status": REJECTED}, "", False),
        ({"status": 403, "limit_status": None, "deny": "deny 1"}, "", False),
        ({"status": "-"}, "", False),
    ],
)
def test_a_reservation_stands_where_the_backends_answer_is_unknown(
    simulator, fields, rest, is_known
):
    log = json_line(duration_ms=0, **fields) * 3
    summary = simulator.summary(log, config=zone(FAILURES, rest))
    assert summary["requests"]["refused"] == (0 if is_known else 1)
    assert ("answer to 2 admitted requests" in "".join(summary["notes"])) != is_known
    assert bool(summary["zones"]["z"]["advice"]["notes"]) != is_known


def test_a_headers_cost_comes_from_its_field(simulator):
    log = [json_line(upstream_http_x_cost=cost) for cost in (0, "2.5", "", "-", None, 20, 1)]
    lines = simulator.each(log, config=zone(POINTS))
    assert [line.get("costs", {}).get("z") for line in lines] == [0, 3, 1, 1, 1, 20, None]


def test_usage_stands_in_for_an_estimate_that_the_log_lacks_and_it_says_so(simulator):
    fields = [{"llm_tokens": 4000}, {"status": 500}, {"llm_tokens": "900"}, {"llm_tokens": 101}]
    log = [json_line(duration_ms=0, **each) for each in fields]
    summary = simulator.summary(log, config=zone(TOKENS))
    figures = summary["zones"]["z"]
    assert (figures["total_cost"], figures["refused"], figures["advice"]) == (4900, 1, None)
    assert "its figures are rough" in summary["notes"][0]
    assert "may refuse more requests or fewer" in summary["notes"][0]
    assert "add llm_estimate to a JSON log" in simulator.run(log, config=zone(TOKENS)).stdout


def test_a_logged_estimate_is_reserved(simulator):
    log = json_line(duration_ms=5, llm_estimate=3000, llm_tokens=10) * 2
    summary = simulator.summary(log, config=zone(TOKENS))
    assert (summary["requests"]["refused"], summary["notes"]) == (1, [])
    assert summary["zones"]["z"]["advice"]["choices"][-1]["value"] == 6000


@pytest.mark.parametrize("dry_run", ["false", "true"])
def test_a_cost_above_the_whole_limit_is_counted_apart(simulator, dry_run):
    log = [json_line(uri="/?n=2"), json_line(uri="/?n=3")]
    summary = simulator.summary(log, config=zone(f"{TWO}, cost: $arg_n, dry_run: {dry_run}"))
    assert summary["requests"]["cost_too_high"] == (dry_run == "false")
    assert summary["requests"]["malformed"] == 0
    assert "1 request cost more than its whole limit" in summary["notes"][0]
    assert "raise it and run again" in summary["zones"]["z"]["advice_withheld"]


OWN = json_line(uri="/?n=9f86", status=200, limit_status=PASSED, costs={"other": 1})


@pytest.mark.parametrize(
    ("config", "line", "reason"),
    [
        (zone(TWO, key="$body_email"), json_line(body_email="a"), "$body_email from the request's"),
        (zone(f"{FAILURES}, cost: $body_n"), combined(), "$body_n from the request's body"),
        (zone(FAILURES), json_line(), "the log lacks $status; add status to a JSON log"),
        (zone(POINTS), combined(), "$upstream_http_x_cost (a header of the response)"),
        (zone(POINTS), OWN, "add upstream_http_x_cost to a JSON log"),
        (zone(TOKENS), combined(), "lacks $llm_tokens (the usage that an answer reports);"),
        (zone(f"{TWO}, cost: $llm_estimate"), json_line(llm_tokens=1), "lacks $llm_estimate"),
        (zone(f"{TWO}, cost: $http_x_n"), combined(), "the log lacks $http_x_n"),
        (zone(f"{TWO}, cost: $arg_n", key="$args"), OWN, "behind a hash"),
    ],
)
def test_a_zone_that_the_log_cannot_inform_gets_a_reason_and_no_figure(
    simulator, config, line, reason
):
    summary = simulator.summary(line * 3, config=config)
    assert (summary["zones"], summary["requests"]["passed"]) == ({}, 3)
    assert reason in summary["unjudged"]["z"]


ADVISED = {
    "failures": {"rate": "3r/s", "burst": 2, "nodelay": True, "count_when": {"$status": 404}},
    "no reservation": {
        "algorithm": "sliding_window",
        "limit": 5,
        "window": "1s",
        "count_when": {"$status": 404},
        "reserve": 0,
        "ban": {"after": 1, "for": "1h", "everywhere": True},
    },
    "a header": {
        "algorithm": "token_bucket",
        "rate": "9r/s",
        "capacity": 5,
        "cost": "$upstream_http_x_cost",
        "reserve": 3,
    },
    "an argument": {"algorithm": "fixed_window", "limit": 5, "window": "1s", "cost": "$arg_n"},
}


@pytest.mark.parametrize("kind", ADVISED)
def test_each_advised_value_is_enough_and_one_less_is_not(simulator, kind):
    random = Random(1)
    log = [
        json_line(
            random.randrange(3000),
            f"192.0.2.{client}",
            f"/?n={random.randint(1, 4)}",
            duration_ms=random.randrange(900),
            status=random.choice([200, 404, 404, 499]),
            upstream_http_x_cost=random.randrange(9),
        )
        for client in range(200)
        for _ in range(max(1, 40 - 3 * client))
    ]

    def figures(settings, *options):
        zones = {"z": {"key": "$remote_addr", "size": "1m", **ADVISED[kind], **settings}}
        config = yaml.safe_dump({"zones": zones, "limits": "z"})
        return simulator.summary(log, *options, config=config)["zones"]["z"]

    advice = figures({})["advice"]
    for choice, may_be_hit in zip(advice["choices"][::2], (2, 0), strict=True):
        pasted = yaml.safe_load(choice["yaml"])
        tried = figures(pasted, "--no-advice")
        assert tried["clients_hit"] == choice["clients_hit"] <= may_be_hit
        assert tried["refused"] == choice["requests_hit"]
        smaller = pasted | {advice["setting"]: choice["value"] - 1}
        assert figures(smaller, "--no-advice")["clients_hit"] > may_be_hit


DENY = """
zones: {z: {key: all, rate: 1r/m}}
deny:
  - {when: {$http_user_agent: ~curl}, dry_run: true}
  - {when: {$remote_addr: 198.51.100.0/24}, status: 444}
routes:
  - {path: /a, upstream: BACKEND, limits: z}
  - {path: /<b>, upstream: BACKEND, deny: [{when: {$request_method: PUT}}, {when: {$body_a: b}}]}
"""


def test_denials_are_counted_apart_and_charge_nothing(simulator, tmp_path):
    log = [
        combined(0, "198.51.100.1", "GET /a HTTP/1.1"),
        combined(0, "198.51.100.2", "GET /none HTTP/1.1"),
        combined(0, request="GET /a HTTP/1.1") * 2,
    ]
    summary = simulator.summary(log, config=DENY)
    counted = {name: count for name, count in summary["requests"].items() if count}
    assert counted == {"total": 4, "denied": 2, "passed": 1, "refused": 1}
    assert summary["zones"]["z"]["requests"] == 2
    assert summary["peak_rate"] == {"before": 3, "after": 1}
    assert (summary["timeline"]["denied"], summary["timeline"]["refused"]) == ([2], [1])
    assert summary["deny"] == {
        "deny 1": {"status": 403, "dry_run": True, "requests": 4, "clients": 3},
        "deny 2": {"status": 444, "dry_run": False, "requests": 2, "clients": 2},
        "/<b> deny 1": {"status": 403, "dry_run": False, "requests": 0, "clients": 0},
    }
    assert "$body_a from the request's body" in summary["unjudged_deny"]["/<b> deny 2"]

    lines = simulator.each(log, config=DENY)
    assert [line.get("deny") for line in lines] == ["deny 2", "deny 2", None, None]
    assert [line.get("deny_dry_run") for line in lines] == ["deny 1"] * 4
    text = simulator.run(log, "--report", tmp_path / "report.html", config=DENY).stdout
    report = (tmp_path / "report.html").read_text()
    for output in (text, report):
        assert "denied by a rule" in output
        assert "denies 2 requests from 2 addresses, with 444" in output
        assert "a dry run; it would deny 4 requests from 3 addresses" in output
        assert "is not judged: it reads $body_a" in output
    assert '<rect class="denied"' in report
    assert "<dt>/&lt;b&gt; deny 1</dt>" in report


EVERYWHERE = """
zones:
  scanners: {key: $remote_addr, rate: 1r/h, count_when: {$status: 404}, reserve: 0,
             ban: {after: 1, for: 1m, everywhere: true}}
  api: {key: $remote_addr, rate: 1r/h, burst: 9, nodelay: true, cost: $arg_n}
routes:
  - {path: /page, upstream: BACKEND, limits: scanners}
  - {path: /api, upstream: BACKEND, limits: api}
"""


def test_a_ban_everywhere_is_its_zones_refusal_and_sways_no_advice(simulator):
    paths = ["/page"] * 3 + ["/api?n=2"] * 3 + ["/none"]
    log = [*(json_line(uri=path, status=404) for path in paths), json_line(60_000, uri="/api")]
    lines = simulator.each(log, config=EVERYWHERE)
    assert [line["zone"] for line in lines] == [None, *["scanners"] * 6, None]
    scanners, api = simulator.summary(log, config=EVERYWHERE)["zones"].values()
    assert (scanners["bans"], scanners["refused"], scanners["refused_outside"]) == (1, 6, 4)
    assert (api["passed"], api["refused"], api["refused_elsewhere"]) == (1, 0, 3)
    assert api["total_cost"] == 1
    assert [each["advice"]["choices"][-1]["value"] for each in (scanners, api)] == [2, 6]
    text = simulator.run(log, config=EVERYWHERE).stdout
    assert "1, which refused 4 requests outside the zone" in text


def test_a_ban_by_hand_is_not_replayed_and_it_says_so(simulator):
    summary = simulator.summary(json_line(status=403, limit_status=None, ban="192.0.2.0/24"))
    assert summary["requests"]["passed"] == 1
    assert "a ban by hand" in summary["notes"][0]


@pytest.mark.parametrize("status", [400, "400", "413"])
def test_a_request_that_reached_no_limit_is_not_counted_though_its_status_is_quoted(
    simulator, status
):
    log = [json_line(status=status, limit_status=None)] * 2 + [json_line(status=200)]
    assert simulator.outcomes(log, config=zone(TWO)) == [None, None, PASSED]


@pytest.mark.parametrize(
    ("limits", "refused_by", "total_cost"),
    [("[z, account]", "account", 0), ("[z, account]", "z", 2), ("z", "account", 2)],
)
def test_what_a_zone_that_is_left_out_refused_costs_the_others_nothing(
    simulator, limits, refused_by, total_cost
):
    zones = f"z: {{key: $remote_addr, {FAILURES}}}, account: {{key: $body_email, {FAILURES}}}"
    log = [json_line(status=429, limit_status=REJECTED, zone=refused_by)] * 5
    summary = simulator.summary(log, config=f"zones: {{{zones}}}\nlimits: {limits}\n")
    assert summary["zones"]["z"]["total_cost"] == total_cost
