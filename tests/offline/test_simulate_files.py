"""Files, gzip and pipes, and the order in which their lines are replayed."""

import gzip
import json
import subprocess
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dripgate.errors import OperatorError
from dripgate.offline.simulate.formats.wrappers import MAX_LINE_LENGTH
from dripgate.offline.simulate.ordering import Ordering
from tests.support.simulating import START_S, combined, json_line

LOG = (combined(0) + combined(0) + json_line(1000)).encode()
OUTCOMES = ["PASSED", "REJECTED", "PASSED"]
SAVED = {
    "gzip": gzip.compress(LOG),
    "gzip members": gzip.compress(LOG[:100]) + gzip.compress(LOG[100:]),
    "crlf": LOG.replace(b"\n", b"\r\n"),
    "bom": b"\xef\xbb\xbf" + LOG,
    "no last newline": LOG.rstrip(),
    "blank lines": LOG.replace(b"\n", b" \n\n \n"),
    "not utf-8": LOG.replace(b"curl", b"\xe9\xff"),
}


def offsets_ms(lines):
    return [round((line["time"] - START_S) * 1000) for line in lines]


@pytest.mark.parametrize("form", SAVED)
def test_a_log_reads_the_same_however_it_is_saved(simulator, form):
    assert simulator.outcomes(SAVED[form]) == OUTCOMES
    assert simulator.summary(SAVED[form])["lines"]["unreadable"] == 0


@pytest.mark.parametrize("data", [LOG, SAVED["gzip"]], ids=["plain", "gzip"])
def test_standard_input_is_a_log(simulator, data):
    done = simulator.spawn((), "-", "--json", stdin=data)
    summary = json.loads(done.stdout)
    assert (done.returncode, done.stderr, summary["files"]) == (0, b"", ["standard input"])
    assert summary["zones"]["z"]["advice"]["choices"][-1]["value"] == 1


def test_several_logs_merge_by_time_in_whatever_order_they_are_named(simulator):
    newer, older, beside = (
        "".join(map(combined, times_s)).encode() for times_s in ([6, 7, 8], [0, 2, 4], [1, 3, 5])
    )
    lines = simulator.each((newer, gzip.compress(older), beside), "--window", 1)
    assert offsets_ms(lines) == list(range(0, 9000, 1000))


def test_unreadable_lines_are_counted_and_the_first_five_shown(simulator):
    log = [combined(), "x" * 3 * MAX_LINE_LENGTH + "\n", *["junk /?key=secret\n"] * 6, combined(1)]
    lines = simulator.summary(log)["lines"]
    assert (lines["readable"], lines["unreadable"]) == (2, 7)
    assert [line["line"] for line in lines["first_unreadable"]] == [2, 3, 4, 5, 6]
    text = simulator.run(log).stdout
    assert "7 lines could not be read. The first 5:" in text
    assert "1.log:2: it is over 131,072 characters long" in text
    assert "secret" not in text


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"hello\n", "2.log: no line is readable"),
        (LOG.decode().encode("utf-16"), "must be UTF-8"),
        (json.dumps([json.loads(json_line())], indent=1).encode(), "JSON Lines"),
        (SAVED["gzip"][:-12], "2.log: the gzip data is cut short"),
        (SAVED["gzip"][:-8] + bytes(8), "2.log: the gzip data is damaged"),
    ],
    ids=["prose", "utf-16", "array", "cut", "damaged"],
)
def test_a_file_that_cannot_be_used_is_an_error_even_beside_a_good_one(simulator, data, message):
    with pytest.raises(OperatorError, match=message):
        simulator.run((LOG, data))


@pytest.mark.parametrize("empty", [b"", b"\n", gzip.compress(b"")], ids=["plain", "blank", "gzip"])
def test_an_empty_rotated_file_is_an_error_only_if_all_are(simulator, empty):
    assert simulator.outcomes((empty, LOG, empty)) == OUTCOMES
    with pytest.raises(OperatorError, match=r"1.log: the log is empty.\n.*2.log: the log is empty"):
        simulator.run((empty, empty))


@pytest.mark.parametrize("extra", [0, 1])
def test_a_line_may_be_just_as_long_as_the_limit(simulator, extra):
    padding = "a" * (MAX_LINE_LENGTH - len(combined(trailer="").rstrip()) + extra)
    log = [combined(), combined(request=f"GET /{padding} HTTP/1.1", trailer=""), combined()]
    lines = simulator.summary(log)["lines"]
    assert (lines["readable"], lines["unreadable"]) == (3 - extra, extra)


def test_a_missing_log_exits_1_with_one_line(simulator, tmp_path):
    done = simulator.spawn((), tmp_path / "absent")
    assert (done.returncode, done.stdout) == (1, b"")
    assert (
        done.stderr.decode() == f"{tmp_path}/absent: cannot be read: No such file or directory.\n"
    )


def test_bad_usage_exits_2_and_overwrites_nothing(simulator, tmp_path):
    log = tmp_path / "1.log"
    for options, message in [
        ([log], "named twice"),
        (["--report", log], "would overwrite"),
        (["--report", tmp_path / "dripgate.yaml"], "would overwrite"),
        (["--host", "a b"], "--host takes a name"),
    ]:
        done = simulator.run(LOG, *options)
        assert (done.exit_code, log.read_bytes()) == (2, LOG)
        assert message in done.stderr


def test_a_reader_that_leaves_early_causes_no_complaint(simulator):
    command, pipe = simulator.command(combined() * 5000, "--each"), subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe) as process:
        assert b"PASSED" in process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


def test_lines_are_replayed_by_arrival_and_ties_as_written(simulator):
    log = [json_line(at_ms, f"192.0.2.{n}") for n, at_ms in enumerate([5, 9, 5, 1, 5])]
    assert [line["remote_addr"][-1] for line in simulator.each(log)] == list("30241")


def test_a_line_beyond_the_window_is_left_out_and_reported(simulator):
    log = [*map(combined, range(1, 31)), combined(0)]
    assert simulator.summary(log, "--window", 30)["lines"]["late"] == 0
    summary = simulator.summary(log, "--window", 10)
    assert (summary["lines"]["late"], summary["requests"]["total"]) == (1, 30)
    assert "Left out: 1 line more than 10 lines out of order" in summary["notes"][-1]


@given(st.lists(st.integers(0, 30), max_size=60), st.integers(1, 25))
def test_time_never_runs_back_and_nothing_within_the_window_is_lost(times_ms, window):
    entries = [SimpleNamespace(time_ms=time_ms, place=n) for n, time_ms in enumerate(times_ms)]
    ordering = Ordering(window)
    replayed = list(ordering.sort([iter(entries)]))
    assert replayed == sorted(replayed, key=lambda entry: (entry.time_ms, entry.place))
    assert len(replayed) + ordering.late == len(entries)
    for entry in entries:
        if sum(time_ms > entry.time_ms for time_ms in times_ms[: entry.place]) <= window:
            assert entry in replayed


@pytest.mark.parametrize(
    ("options", "expected_ms", "note"),
    [
        ([], [0, 0, 0, 0, 1000], "arrived together at its start"),
        (["--spread"], [0, 250, 500, 750, 1000], "were spread evenly"),
    ],
)
@pytest.mark.parametrize("line", [combined, lambda at_s: json_line(time=START_S + at_s)])
def test_it_says_where_in_a_second_it_puts_requests(simulator, line, options, expected_ms, note):
    log = line(0) * 4 + line(1)
    assert offsets_ms(simulator.each(log, *options)) == expected_ms
    assert note in simulator.run(log, *options).stdout
    assert note in simulator.run(log, *options, "--each").stderr


def test_exact_times_are_never_spread(simulator):
    log = json_line(7) * 3 + json_line(time=START_S + 1) * 2
    assert offsets_ms(simulator.each(log, "--spread")) == [7, 7, 7, 1000, 1000]
