"""Who caused a spike, and when each client was active."""

import re
from collections import Counter, defaultdict
from random import Random

import pytest

from dripgate.offline.simulate import traffic
from dripgate.offline.simulate.measures import MAX_STEPS
from tests.support.browser import chromium
from tests.support.simulating import START_S, combined, json_line

LOOSE = "zones: {z: {key: $remote_addr, rate: 10r/s, burst: 9, nodelay: true}}\nlimits: z"
SPIKE_S = 41 * 60 + 7


def test_a_spike_is_found_beside_a_flood_that_is_higher_and_longer(simulator):
    flood = [combined(at_s, "203.0.113.1") for at_s in range(600)]
    spike = [combined(at_s, "203.0.113.2") * n for at_s, n in ((5, 1), (SPIKE_S, 30), (7000, 2))]
    log = [*flood, *spike, combined(SPIKE_S + 9) * 3]
    summary = simulator.summary(log, config=LOOSE)
    zone = summary["zones"]["z"]
    assert summary["busiest"] == zone["busiest"]
    assert zone["busiest"]["minutes"][1] == {
        "start": START_S + 41 * 60,
        "length_s": 60,
        "requests": 33,
        "hit": 20,
        "senders": [{"key": "203.0.113.2", "requests": 30}, {"key": "192.0.2.1", "requests": 3}],
    }
    assert zone["busiest"]["seconds"][0]["start"] == START_S + SPIKE_S
    (client,) = zone["most_hit"]
    times = [client[f"{name}_time"] - START_S for name in ("first", "peak", "last_hit", "last")]
    assert (times, client["peak_rate"]) == ([5, SPIKE_S, SPIKE_S, 7000], 30)

    text = " ".join(simulator.run(log, config=LOOSE).stdout.split())
    assert "minute 09:41 33 20 203.0.113.2 (30), 192.0.2.1 (3)" in text
    assert "203.0.113.2 33 0 20 09:41:07 30 r/s at 09:41:07" in text


@pytest.mark.parametrize("span_s", [100, 2000, 50_000, 3_000_000])
def test_each_step_has_its_busiest_moment_as_a_plain_count_finds_it(simulator, span_s):
    random = Random(span_s)
    centres_s = [random.randrange(span_s) for _ in range(300)]
    requests = [
        (random.choice(centres_s) + random.randrange(40), f"192.0.2.{random.randrange(4)}")
        for _ in range(3000)
    ]
    log = [combined(*request) for request in requests]
    summary = simulator.summary(log, "--no-advice", config=LOOSE)
    timeline = summary["timeline"]
    assert summary["zones"]["z"]["timeline"] == timeline
    step_s, length_s = timeline["step_s"], 1 if span_s == 100 else 60

    by_moment, by_step = defaultdict(Counter), Counter()
    for at_s, client in sorted(requests):
        by_moment[(START_S + at_s) // length_s * length_s][client] += 1
        by_step[(START_S + at_s - timeline["start"]) // step_s] += 1
    busiest = {}
    for start_s, clients in by_moment.items():
        if clients.total() > busiest.get(start_s // step_s, (0, Counter()))[1].total():
            busiest[start_s // step_s] = start_s, clients
    assert [
        (moment["start"], {sender["key"]: sender["requests"] for sender in moment["senders"]})
        for moment in timeline["moments"]
    ] == list(busiest.values())
    assert len(timeline["moments"]) <= MAX_STEPS + 1
    drawn = list(map(sum, zip(timeline["passed"], timeline["refused"], strict=True)))
    assert drawn == [by_step[step] for step in range(len(drawn))]
    most = max(Counter(at_s for at_s, _ in requests).values())
    assert summary["busiest"]["seconds"][0]["requests"] == summary["peak_rate"]["before"] == most


def test_a_crowd_beyond_the_bound_hides_no_heavy_sender(simulator, monkeypatch):
    monkeypatch.setattr(traffic, "MAX_SENDERS", 100)
    log = [combined(0, f"10.0.{n >> 8}.{n & 255}") + combined() for n in range(9000)]
    (minute,) = simulator.summary(log, "--no-advice", config=LOOSE)["busiest"]["minutes"]
    assert minute["requests"] == 18_000
    assert minute["senders"][0] == {"key": "192.0.2.1", "requests": 9000}


def test_requests_that_no_zone_sees_are_in_the_logs_timeline(simulator):
    config = (
        "zones: {z: {key: all, rate: 9r/s}}\nroutes: [{path: /a, upstream: BACKEND, limits: z}]"
    )
    summary = simulator.summary(json_line(uri="/a") + json_line(0, "192.0.2.2") * 5, config=config)
    assert summary["timeline"]["other"] == [5]
    assert summary["busiest"]["minutes"][0]["senders"][0] == {"key": "192.0.2.2", "requests": 5}
    assert summary["zones"]["z"]["busiest"]["minutes"][0]["senders"] == [
        {"key": "all", "requests": 1}
    ]


def test_a_secret_key_is_masked_in_every_output(simulator, tmp_path):
    log, report = json_line(headers={"X-Key": "sesame-0123456789"}) * 2, tmp_path / "report.html"
    config = "zones: {z: {key: $http_x_key, rate: 1r/s}}\nlimits: z"
    outputs = [
        simulator.run(log, option, "--report", report, config=config).stdout
        for option in ("--json", "--spread")
    ]
    for output in (*outputs, report.read_text()):
        assert "***6789" in output
        assert "sesame" not in output


def test_times_have_a_date_if_the_log_spans_several(simulator):
    text = simulator.run(combined() * 3 + combined(86_400) * 2).stdout
    assert re.search(r"minute 2026-03-02 09:00 +3", text)


# Whatever reaches out of the page, or scrolls; labels that overlap; and the smallest text.
MEASURE = """
document.querySelectorAll('details').forEach(each => each.open = true);
const width = document.documentElement.clientWidth, box = each => each.getBoundingClientRect();
const shown = [...document.body.querySelectorAll('*')].filter(each => box(each).width);
const scrolls = each =>
  each.scrollWidth > each.clientWidth && getComputedStyle(each).overflowX != 'visible';
const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
const labels = shown.filter(each => each.matches('svg text'));
const ticks = labels.filter(each => each.matches('.tick, .wide'));
return {
  width: [width, document.documentElement.scrollWidth],
  cut: shown.filter(each => box(each).left < 0 || box(each).right > width || scrolls(each))
    .map(each => each.outerHTML.slice(0, 99)),
  overlapping: ticks.filter(a => ticks.some(b => a != b && meet(box(a), box(b)))).length,
  lowest: Math.min(...labels.map(each => box(each).height)),
};
"""


def test_nothing_is_cut_off_on_a_phone_or_a_desktop(simulator, tmp_path):
    config = """
zones:
  a_zone_with_a_name_that_is_as_long_as_this_one: {key: $uri, rate: 1r/s, burst: 9, dry_run: true}
  by_address: {key: $remote_addr, algorithm: fixed_window, limit: 2000000, window: 1d}
limits: [a_zone_with_a_name_that_is_as_long_as_this_one, by_address]
"""
    reports = []
    for span_s in (50, 8 * 86_400):
        log = [
            json_line(span_s * 20 * n, f"2001:db8:aaaa:bbbb:cccc:dddd:eeee:{n:x}", "/" + "W" * 99)
            * (1 + n)
            for n in range(50)
        ]
        reports.append(tmp_path / f"{span_s}.html")
        simulator.run([*log, "x" * 200], "--report", reports[-1], config=config)

    with chromium() as browser:
        for report in reports:
            browser.get(report.as_uri())
            for width in (360, 880, 1280):
                screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": True}
                browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
                found = browser.execute_script(MEASURE)
                assert found.pop("lowest") >= 12
                assert found == {"width": [width, width], "cut": [], "overlapping": 0}
