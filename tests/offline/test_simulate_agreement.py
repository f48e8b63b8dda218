"""The figures of one replay agree with each other, or the output says why they do not."""

import html
import re
from pathlib import Path
from random import Random

import pytest
import yaml

from tests.support.simulating import combined, json_line

EXAMPLES = Path(__file__).parents[2] / "config" / "examples"
PLANS = {"plan": "$arg_plan", "plans": {"pro": {"rate": "1r/m"}}}
STRICT = {"key": "$remote_addr", "size": "32k", "rate": "1r/s", "burst": 2, "nodelay": True}
SLOTS = {"key": "$remote_addr", "size": "32k", "algorithm": "concurrency", "limit": 1}
ONE_AT_A_TIME = {"key": "all", "size": "32k", "rate": "1r/s"}
BAN = {"after": 1, "for": "1h", "everywhere": True}


def config_of(zones, on_b=("z",), **more):
    routes = [
        {"path": "/", "upstream": "BACKEND", "limits": list(zones)},
        {"path": "/b", "upstream": "BACKEND", "limits": list(on_b)},
    ]
    return yaml.safe_dump({"zones": zones, "routes": routes, **more})


def text_of(report):
    return html.unescape(re.sub(r"<[^>]*>", " ", report.read_text().partition("<body>")[2]))


def curve_at(advice, value):
    return [hit for start, hit in advice["curve"] if start <= value][-1]


@pytest.mark.parametrize(
    ("config", "log", "counts", "reason"),
    [
        (config_of({"z": STRICT | {"nodelay": False}}), json_line() * 2, (1, 0), "assumes nodelay"),
        (
            config_of({"z": STRICT}, [{"zone": "z", "burst": 9}]),
            json_line(uri="/b") * 5,
            (0, 1),
            "some now have their own",
        ),
        (
            config_of({"z": STRICT | PLANS}),
            [json_line(client="192.0.2.2"), json_line(uri="/?plan=pro") * 5],
            (1, 0),
            "requests on plans",
        ),
        (config_of({"z": STRICT, "y": ONE_AT_A_TIME}), json_line() * 5, (0, 1), "another zone"),
        (
            config_of({"z": STRICT, "y": STRICT | {"burst": 0, "ban": BAN}}),
            json_line() * 2 + json_line(5000, uri="/b") * 5,
            (0, 1),
            "its ban",
        ),
        (
            config_of({"z": SLOTS, "y": ONE_AT_A_TIME | {"burst": 9}}),
            [json_line(at_ms, duration_ms=50) for at_ms in (0, 100, 200)],
            (1, 0),
            "other zones' delays",
        ),
    ],
    ids=["delays", "a use", "a plan", "refused first", "banned first", "held longer"],
)
def test_the_output_says_why_the_curve_differs(simulator, tmp_path, config, log, counts, reason):
    report = tmp_path / "report.html"
    zone = simulator.summary(log, "--report", report, config=config)["zones"]["z"]
    assert (zone["clients_hit"], zone["advice"]["clients_hit_now"]) == counts
    (said,) = zone["advice"]["differs_because"]
    assert reason in said
    for output in (text_of(report), simulator.run(log, config=config).stdout):
        assert f"hit, not {counts[0]}: {said}." in " ".join(output.split())


def test_the_shipped_example_says_why_and_only_where_it_differs(simulator, tmp_path):
    report = tmp_path / "report.html"
    log, config = (EXAMPLES / "generated.log.gz").read_bytes(), (EXAMPLES / "shop.yaml").read_text()
    simulator.run(log, "--report", report, config=config)
    assert re.findall(r"At burst .*?\.", text_of(report)) == [
        "At burst 2 the curve has 3 clients hit, not 67: "
        "it assumes nodelay, and the zone now delays requests."
    ]


def random_zone(random):
    size = random.randint(2, 5)
    zone = random.choice(
        [
            {"rate": "2r/s", "burst": size, "nodelay": True},
            {"rate": "2r/s", "burst": size, "delay": random.randint(0, 2)},
            {"algorithm": "token_bucket", "rate": "2r/s", "capacity": size, "max_wait": "600ms"},
            {"algorithm": "sliding_window", "window": "2s", "limit": size},
            {"algorithm": "fixed_window", "window": "2s", "limit": size},
            {"algorithm": "concurrency", "limit": size - 1},
            {"algorithm": "concurrency", "limit": size - 1, "max_wait": "300ms"},
        ]
    )
    setting = next(name for name in ("burst", "capacity", "limit") if name in zone)
    extras = [
        {"dry_run": True},
        {"ban": BAN | {"for": "1s", "everywhere": random.random() < 0.5}},
        {"plan": "$arg_plan", "plans": {"pro": {setting: size + random.choice([0, 3])}}},
        {} if zone.get("algorithm") == "concurrency" else {"count_when": {"$status": 401}},
    ]
    for extra in extras:
        if random.random() < 0.25:
            zone |= extra
    return {"key": "$remote_addr", "size": "32k", **zone}


@pytest.mark.parametrize("seed", range(60))
def test_the_counts_agree_or_have_a_reason(simulator, seed):
    random = Random(seed)
    zones = {name: random_zone(random) for name in "zy"[: random.randint(1, 2)]}
    use = {"burst": random.randint(2, 7)} if "burst" in zones["z"] else {}
    config = config_of(zones, [{"zone": "z", **use}], max_delayed=random.choice([2, 1000]))
    log = [
        json_line(
            random.randrange(3000),
            f"192.0.2.{client}",
            random.choice(["/", "/", "/b"]) + ("?plan=pro" if client % 5 == 0 else ""),
            duration_ms=random.randrange(600),
            status=random.choice([200, 401]),
        )
        for client in range(30)
        for _ in range(1 + client // 2)
    ]
    summary = simulator.summary(log, config=config)
    for name, zone in summary["zones"].items():
        applied = sum(name == "z" or '"/b' not in line for line in log)
        assert zone["requests"] - zone["refused_outside"] == applied
        advice = zone["advice"]
        assert advice["clients_hit_now"] == curve_at(advice, advice["current"])
        assert bool(advice["differs_because"]) == (advice["clients_hit_now"] != zone["clients_hit"])
        for choice in advice["choices"]:
            assert choice["clients_hit"] == curve_at(advice, choice["value"])
        drawn = [sum(zone["timeline"][name]) for name in ("passed", "delayed", "refused", "other")]
        assert drawn == [zone[n] for n in ("passed", "delayed", "refused", "refused_elsewhere")]

    # Each dry run's figures are those of the same file with the dry runs enforced.
    enforced = simulator.summary(log, config=config.replace("dry_run: true", "dry_run: false"))
    assert summary["timeline"] == enforced["timeline"]
    for name, zone in summary["zones"].items():
        if zone["dry_run"]:
            assert zone | {"dry_run": False} == enforced["zones"][name]
            assert summary["if_enforced"] == {n: enforced[n] for n in ("requests", "peak_rate")}


@pytest.mark.parametrize(
    ("zones", "refused_elsewhere"),
    [
        ({"z": SLOTS | {"max_wait": "1s"}}, 3),
        ({"z": STRICT, "y": STRICT | {"burst": 0, "ban": BAN}}, 4),
    ],
    ids=["no place to wait for a slot", "another zone's ban"],
)
def test_a_zone_counts_requests_refused_before_its_verdict(simulator, zones, refused_elsewhere):
    config = config_of(zones, max_delayed=1)
    zone = simulator.summary(json_line(duration_ms=100) * 5, config=config)["zones"]["z"]
    assert (zone["refused_elsewhere"], zone["clients"]) == (refused_elsewhere, 1)
    assert zone["requests"] == zone["peak_rate"]["before"] == 5
    assert zone["busiest"]["seconds"][0]["senders"] == [{"key": "192.0.2.1", "requests": 5}]


def test_a_dry_run_shows_the_bans_that_enforcing_would_bring(simulator, tmp_path):
    log, report = [json_line() * 4, json_line(9000), json_line(9000, uri="/b")], tmp_path / "r.html"
    config = config_of({"z": STRICT | {"dry_run": True, "ban": BAN}}, on_b=())
    summary = simulator.summary(log, "--report", report, config=config)
    zone = summary["zones"]["z"]
    assert (zone["bans"], zone["refused"], zone["refused_outside"]) == (1, 3, 1)
    assert (summary["requests"]["refused"], summary["requests"]["refused_dry_run"]) == (0, 1)
    assert summary["if_enforced"]["requests"]["refused"] == sum(summary["timeline"]["refused"]) == 3
    assert summary["if_enforced"]["peak_rate"] == zone["peak_rate"] == {"before": 4, "after": 3}
    assert simulator.outcomes(log, config=config)[3:] == ["REJECTED_DRY_RUN", "PASSED", "PASSED"]
    for output in (text_of(report), simulator.run(log, config=config).stdout):
        assert "If z is enforced" in output
        assert "; a dry run, shown as if enforced" in output


def test_so_does_a_dry_run_on_one_route(simulator):
    log = json_line(uri="/b") * 4 + json_line(9000)
    config = config_of({"z": STRICT | {"ban": BAN}}, [{"zone": "z", "dry_run": True}])
    zone = simulator.summary(log, config=config)["zones"]["z"]
    assert (zone["bans"], zone["refused"]) == (1, 2)
    text = simulator.run(log, config=config).stdout
    assert "a dry run on some routes, shown as if enforced" in text


def test_a_dry_run_shows_the_waits_for_a_slot_that_enforcing_would_bring(simulator):
    config = config_of({"z": SLOTS | {"max_wait": "1s", "dry_run": True}})
    zone = simulator.summary(json_line(duration_ms=100) * 2, config=config)["zones"]["z"]
    assert (zone["delayed"], zone["refused"], zone["delay_ms"]["max"]) == (1, 0, 100)


def test_a_dry_run_changes_no_figure_of_an_enforced_zone(simulator):
    both = config_of({"y": ONE_AT_A_TIME | {"dry_run": True}, "z": STRICT})
    alone = simulator.summary(json_line() * 5, config=config_of({"z": STRICT}))
    assert simulator.summary(json_line() * 5, config=both)["zones"]["z"] == alone["zones"]["z"]
    assert alone["if_enforced"] is None


def test_a_dry_deny_rule_counts_what_it_would_deny_and_changes_nothing_else(simulator):
    log, rule = json_line(uri="/b") * 5 + json_line(), {"when": {"$uri": "/b"}}
    config = config_of({"z": STRICT}, deny=[rule | {"dry_run": True}])
    dry, enforced, without = (
        simulator.summary(log, config=each)
        for each in (config, config_of({"z": STRICT}, deny=[rule]), config_of({"z": STRICT}))
    )
    assert dry["deny"]["deny 1"]["requests"] == enforced["requests"]["denied"] == 5
    assert dry | {"deny": {}} == without
    text = " ".join(simulator.run(log, config=config).stdout.split())
    assert "would deny 5 requests from 1 address, with 403. The other figures are without" in text


@pytest.mark.parametrize(
    ("log", "said", "warning"),
    [
        ([combined() * 6, "?\n" * 4], "40.0% of the log. 4 lines could not be read", "the 60.0%"),
        ([combined() * 199, "?\n"], "0.5% of the log. 1 line could not be read", None),
        ([*map(combined, [*range(1, 40), 0, *range(40, 50)])], "1 line more than 10", "the 98.0%"),
    ],
    ids=["many unread", "one unread", "out of order"],
)
def test_lines_that_were_left_out_come_before_any_advice(simulator, tmp_path, log, said, warning):
    report = tmp_path / "report.html"
    text = simulator.run(log, "--window", 10, "--report", report).stdout
    assert text.startswith(f"Left out: {said}")
    for output in (text, text_of(report)):
        assert output.count(said) == 1
        assert output.index(said) < output.index("Zone z")
        if warning:
            assert output.index(f"rests on {warning} of the lines") < output.index("The smallest")
        else:
            assert "rests on" not in output
