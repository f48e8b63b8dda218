import os
from contextlib import closing
from pathlib import Path

import pytest

from dripgate.errors import OperatorError
from dripgate.telemetry import line_writer
from dripgate.telemetry.error_log import ErrorSummary
from dripgate.telemetry.line_writer import LineWriter


def test_a_blocked_output_costs_whole_lines_and_never_blocks_the_writer(monkeypatch):
    monkeypatch.setattr(line_writer, "MAX_PENDING_BYTES", 100_000)
    read_end, write_end = os.pipe()
    writer = LineWriter(write_end)
    for number in range(5000):
        writer.write(b"%099d\n" % number)
    assert writer.dropped_lines > 0

    with os.fdopen(read_end) as output:
        lines = [output.readline() for _ in range(5000 - writer.dropped_lines)]
        writer.close()
        assert output.read() == ""
    assert {len(line) for line in lines} == {100}


def test_a_full_disk_costs_lines_and_nothing_else():
    with closing(LineWriter.open(Path("/dev/full"))) as writer:
        writer.write(b"lost\n")
    assert writer.dropped_lines == 1


def test_a_log_that_cannot_be_opened_is_named(tmp_path):
    with pytest.raises(OperatorError, match=r"missing/access\.log: No such file"):
        LineWriter.open(tmp_path / "missing" / "access.log")


def test_a_digest_logs_one_line_for_each_topic(caplog):
    digest = ErrorSummary()
    for latest in ("first", "second"):
        digest.note("zone a refused", latest)
    digest.note("zone b refused", "third")
    digest.flush()
    digest.flush()
    assert caplog.messages == [
        "zone a refused 2 requests (latest: second)",
        "zone b refused 1 request (latest: third)",
    ]
