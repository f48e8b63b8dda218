"""What the offline commands make of a concurrency zone's `max_wait`."""

from dripgate.config import parse_config
from dripgate.config.warnings import warnings_for
from dripgate.offline.check import describe
from dripgate.offline.explain import explain
from dripgate.offline.simulate import replay
from tests.support.simulating import json_line

CONFIG = """
zones: {z: {key: $remote_addr, algorithm: concurrency, limit: 1, max_wait: 1s}}
routes: [{upstream: "app:80", limits: z}]
"""
LOG = [
    json_line(0, duration_ms=600),
    json_line(100, duration_ms=900),
    json_line(200, duration_ms=50),
    json_line(300, "192.0.2.2", duration_ms=50),
    json_line(700, duration_ms=50),
]


def fates(lines):
    return [(line["limit_status"], line["delay_ms"]) for line in lines]


def test_simulate_replays_the_waits_in_the_logs_order(simulator):
    assert fates(simulator.each(LOG, config=CONFIG)) == [
        ("PASSED", 0),
        ("DELAYED", 500),
        ("REJECTED", 0),
        ("PASSED", 0),
        ("DELAYED", 800),
    ]
    requests = simulator.summary(LOG, config=CONFIG)["requests"]
    assert (requests["passed"], requests["delayed"], requests["refused"]) == (2, 2, 1)


def test_the_wait_of_a_logged_refusal_is_not_taken_for_the_backends_time(simulator):
    log = [json_line(0, duration_ms=900, limit_status="REJECTED"), json_line(100, duration_ms=1)]
    assert simulator.outcomes(log, config=CONFIG) == ["PASSED"] * 2


def test_simulate_says_when_it_cannot_follow_a_wait(simulator, monkeypatch):
    monkeypatch.setattr(replay, "MAX_HELD_RESULTS", 3)
    assert fates(simulator.each(LOG, config=CONFIG))[1] == ("DELAYED", 500)
    text = " ".join(simulator.run(LOG, config=CONFIG).output.split())
    assert "1 outlasted too many later lines" not in text
    monkeypatch.setattr(replay, "MAX_HELD_RESULTS", 2)
    assert fates(simulator.each(LOG, config=CONFIG))[1:3] == [("DELAYED", 200), ("DELAYED", 400)]
    text = " ".join(simulator.run(LOG, config=CONFIG).output.split())
    assert "1 outlasted too many later lines" in text


def test_check_and_explain_tell_of_the_wait():
    config, sentence = parse_config(CONFIG), "A request may wait up to 1 s for a slot."
    assert sentence in describe(config)
    assert sentence in explain(config, "http://example.com/", "GET", (), "192.0.2.1")


def test_a_long_wait_gets_a_warning():
    (warning,) = warnings_for(parse_config(CONFIG.replace("1s", "2m")))
    assert "longer than most clients will wait" in str(warning)
