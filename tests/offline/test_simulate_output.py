"""Whatever a log holds stays text, in a terminal and in a browser."""

import os
import pty
import re
import subprocess
from contextlib import suppress
from xml.etree import ElementTree

import pytest

from tests.support.browser import chromium
from tests.support.simulating import combined, json_line

BY_PATH = "zones: {z: {key: $uri, rate: 1r/s, burst: 1}}\nlimits: z"
MARKUP = ["/<script>document.title='x'</script>", '/"><img src=x onerror=alert(1)>', "/&amp;<!--"]
CONTROLS = {
    "/\x1b]0;title\x07\x1b[2J": r"/\x1b]0;title\x07\x1b[2J",
    "/\x9b2J\u202e\r\b": r"/\x9b2J\u202e\r\x08",
    "/[bold red]x[/nothing]:smile:": "/[bold red]x[/nothing]:smile:",
}


def on_a_terminal(command):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100", "PYTHONUTF8": "1"}
    shown = b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        # Linux ends a terminal's output with an error.
        with suppress(OSError):
            while data := os.read(ours, 65536):
                shown += data
    os.close(ours)
    return shown.decode().replace("\r\n", "\n")


def test_a_terminal_gets_a_progress_bar_and_none_of_the_logs_controls(simulator):
    log = [*(json_line(uri=path) * 3 for path in CONTROLS), "\x1b[2J[/bold]\x07\n"]
    progress, _, summary = on_a_terminal(simulator.command(log, config=BY_PATH)).partition(
        "Left out"
    )
    assert "Replaying" in progress
    for shown in [*CONTROLS.values(), r"\x1b[2J[/bold]\x07"]:
        assert shown in summary
    assert re.sub(r"\x1b\[\d+m|\n", "", summary).isprintable()


def test_errors_and_json_carry_no_controls_either(simulator, tmp_path):
    hostile = "\x1b[2J\x9b\n"
    outputs = [
        simulator.spawn(hostile).stderr.decode(),
        simulator.spawn((), tmp_path / hostile).stderr.decode(),
        simulator.run([hostile, combined()], "--each").output,
        simulator.run([hostile, combined()], "--json").output,
    ]
    for output in outputs:
        assert r"\x1b[2J\x9b" in output.replace("\\\\", "\\")
        assert output.replace("\n", "").isprintable()


def test_the_report_shows_its_charts_and_runs_and_loads_nothing(simulator, tmp_path):
    report, named = tmp_path / "report.html", tmp_path / "<img src=y>.log"
    named.write_text(f"{MARKUP[1]}\n{combined(60)}")
    log = [json_line(uri=path) * 3 for path in MARKUP]
    simulator.run(log, named, "--report", report, config=BY_PATH)
    # The policy is a second line of defence, so the first is tested without it.
    unguarded, policies = re.subn(
        r"<meta http-equiv[^>]*default-src \'none\'[^>]*>", "", report.read_text()
    )
    assert policies == 1
    assert not re.search(r"url\(|@import", unguarded)
    (tmp_path / "unguarded.html").write_text(unguarded)

    with chromium() as browser:

        def found(selector, attribute="textContent"):
            script = "return [...document.querySelectorAll(arguments[0])].map(e => e[arguments[1]])"
            return browser.execute_script(script, selector, attribute)

        for page in (tmp_path / "unguarded.html", report):
            browser.get(page.as_uri())
            assert found(".clients code") == MARKUP
            assert set(found(".moments code")) == {*MARKUP, "/", "192.0.2.1"}
            assert '/"><img src=' in found(".left-out code")[0]
            assert browser.title.endswith("<img src=y>.log")
            assert not found("script, img, link, iframe, object, [src], [href], [onerror]")
            assert not browser.execute_script("return performance.getEntriesByType('resource')")
        assert found(".chart > svg", "ariaLabel") == [
            *["Requests in each 1s: passed, delayed, refused"] * 2,
            "Clients hit at each burst",
        ]
        assert found("svg title")[0].endswith("09:00:00: 3 passed, 3 delayed, 3 refused")
        assert found("pre") == ["burst: 2", "nodelay: true"]
        assert not browser.get_log("browser")


@pytest.mark.parametrize(
    "log",
    [combined(), combined(request="-"), combined(-1_772_442_000) + combined(8 * 10**9) * 3],
    ids=["one line", "only junk", "three centuries"],
)
def test_the_charts_of_an_extreme_log_stay_in_their_frames(simulator, tmp_path, log):
    report = tmp_path / "report.html"
    simulator.run(log, "--report", report)
    charts = re.findall(r"<svg.*?</svg>(?=</div>)", report.read_text())
    assert charts
    for chart in map(ElementTree.fromstring, charts):
        for shape in chart.iterfind(".//*[@x]"):
            # Only the labels of the vertical axis are in the margin.
            assert shape.get("x") == "-6" or 0 <= float(shape.get("x").removesuffix("%")) <= 100
            assert 0 <= float(shape.get("y")) <= float(chart.get("height"))
