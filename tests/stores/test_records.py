"""Expiring records: their table, and the journal that a node's processes share."""

import os
from contextlib import ExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dripgate.errors import OperatorError
from dripgate.stores.records import journal as journals
from dripgate.stores.records import table as tables
from dripgate.stores.records.journal import ChangeSignal, Journal
from dripgate.stores.records.record import Record
from dripgate.stores.records.replica import Replica
from dripgate.stores.records.table import RecordTable
from tests.support.clock import START_MS

HOUR_MS = 3_600_000


def write(table, name, for_ms, at_ms=0, group="g"):
    """A length of zero removes it."""
    now_ms = START_MS + at_ms
    record = table.next_version(group, name, "", for_ms and now_ms + for_ms, now_ms)
    table.merge([record])
    return record


def names(table):
    return sorted(table.in_force("g"))


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 9), st.integers(0, 9))), st.data())
def test_copies_agree_in_whatever_order_and_however_often_changes_arrive(changes, data):
    origin, copy = RecordTable(), RecordTable()
    # The clock may go back: a later change wins all the same.
    records = [write(origin, *change) for change in changes]
    copy.merge(data.draw(st.permutations(records * 2)))
    latest = {name: for_ms for name, for_ms, _ in changes}
    assert names(copy) == names(origin) == sorted(name for name in latest if latest[name])


@pytest.mark.parametrize("for_ms", [0, 1000])
def test_a_removed_or_shortened_record_is_remembered_while_the_old_one_could_come_back(for_ms):
    table = RecordTable()
    old = write(table, "a", HOUR_MS)
    write(table, "a", for_ms)
    table.expire(START_MS + HOUR_MS - 1)
    table.merge([old])
    assert (names(table), len(table)) == ([], 1)
    table.expire(START_MS + HOUR_MS)
    assert table.records() == []


def test_ended_records_are_bounded_and_crowd_out_none_in_force(monkeypatch):
    monkeypatch.setattr(tables, "MAX_RECORDS", 10)
    table = RecordTable()
    write(table, "kept", HOUR_MS)
    for number in range(3000):
        write(table, str(number), HOUR_MS)
        write(table, str(number), 0)
    assert (names(table), len(table)) == (["kept"], 11)
    assert len(table._due) < 3000
    table.expire(START_MS + HOUR_MS, most=3000)
    assert len(table) == 0


@pytest.fixture
def journal(tmp_path):
    """Opens the same journal again, as another process would."""
    signal = ChangeSignal.create()
    with ExitStack() as stack:
        stack.callback(os.close, signal.descriptor)

        def opened():
            each = Journal(tmp_path, signal)
            stack.callback(each.close)
            return each

        yield opened


@pytest.fixture
def owner(journal):
    made = journal()
    made.replace([], holds_news=True)
    return made


@pytest.fixture
def worker(journal, owner):
    def start(on_error=pytest.fail):
        replica = Replica()
        replica.follow(journal(), on_error)
        return replica

    return start


def add(replica, name):
    assert replica.write("g", name, "", START_MS + HOUR_MS, START_MS)


def seen_by(replica):
    replica.refresh()
    return names(replica.table)


def test_a_rewrite_loses_no_line_and_is_not_read_again(owner, worker, journal):
    writer, idle, reader = worker(), worker(), journal()
    add(writer, "a")
    snapshot = owner.read()
    assert reader.read() == snapshot
    add(writer, "b")
    owner.replace(snapshot, holds_news=False)
    add(writer, "c")
    assert {each.name for each in reader.read()} == {"b", "c"}
    owner.replace(snapshot + owner.read(), holds_news=False)
    assert reader.read() == []
    assert seen_by(idle) == seen_by(worker()) == ["a", "b", "c"]


def test_a_writer_that_stalls_through_a_rewrite_writes_again(owner, worker, monkeypatch):
    writer, write_whole = worker(), journals._write_whole

    def stalled(descriptor, data):
        monkeypatch.undo()
        owner.replace([], holds_news=False)
        write_whole(descriptor, data)

    monkeypatch.setattr(journals, "_write_whole", stalled)
    add(writer, "a")
    assert seen_by(worker()) == ["a"]


def test_a_full_disk_leaves_a_record_with_its_writer(worker, monkeypatch):
    errors = []
    writer = worker(lambda *error: errors.append(error))

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(journals, "_write_whole", full)
    add(writer, "a")
    assert seen_by(writer) == ["a"]
    assert [reason for _, reason in errors] == ["No space left on device"]


def test_the_first_format_opens_and_a_damaged_line_costs_only_itself(journal, caplog):
    opened = journal()
    opened.path.write_bytes(
        b"dripgate-records 1 00000000000000aa 0000000000000000 26\n"
        b'["g","a","n\\u00e9",1,2,3]\n\xff\0\n["g","b",0,1,2,3]\n["g","c","",1,'
    )
    journal().append([Record("g", "d", "", 1, 2, 3)])
    assert opened.take_over() == [Record("g", "a", "né", 1, 2, 3), Record("g", "d", "", 1, 2, 3)]
    assert "has 3 damaged lines" in caplog.text


def test_a_newer_format_is_left_untouched_and_another_file_is_set_aside(journal, tmp_path):
    opened = journal()
    opened.path.write_bytes(b"dripgate-records 2 ...")
    with pytest.raises(OperatorError, match="written by a newer dripgate"):
        opened.take_over()
    assert opened.path.read_bytes() == b"dripgate-records 2 ..."
    opened.path.write_bytes(b"hello")
    assert opened.take_over() == []
    assert (tmp_path / "records.damaged").read_bytes() == b"hello"
