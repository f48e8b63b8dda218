import multiprocessing
import os
import signal
import struct
from contextlib import closing

import pytest

from dripgate.stores.local import table_file
from dripgate.stores.local.table import HashTable

MIB = 1 << 20


def new_table(path, size_bytes, state_length):
    table_file.create(path, size_bytes, state_length)
    return HashTable(path)


def zone(settings, size):
    return f"limits: z\nzones: {{z: {{key: $uri, size: {size}, nodelay: true, {settings}}}}}"


def test_a_mebibyte_holds_20000_live_keys_of_any_length(limiter):
    zones = limiter(zone("rate: 1r/h", "1m"))
    keys = [f"/{number}" + "x" * (number % 300) for number in range(20_000)]
    assert {zones.decide(0, key).outcome for key in keys} == {"PASSED"}
    forgotten = sum(zones.decide(0, key).outcome == "PASSED" for key in keys)
    assert forgotten < 20


def test_a_flood_of_new_keys_neither_fails_nor_forgives_an_offender(limiter):
    zones = limiter(zone("rate: 1r/h, burst: 5", "32k"))
    table = zones.store.zones["z"].keys
    assert 900 < table.slots < 1100
    assert zones.outcomes(7, 0, "/offender") == ["PASSED"] * 6 + ["REJECTED"]

    assert {zones.decide(0, f"/{number}").outcome for number in range(10_000)} == {"PASSED"}
    assert table.evictions == 10_001 - table.slots
    assert zones.outcomes(1, 0, "/offender") == ["REJECTED"]


def test_a_persistent_newcomer_to_a_table_full_of_offenders_gets_limited(limiter):
    zones = limiter(zone("rate: 1r/h, burst: 5", "32k"))
    for number in range(2000):
        zones.outcomes(6, 0, f"/{number}")
    outcomes = []
    for attempt in range(8):
        outcomes += zones.outcomes(1, 0, "/newcomer")
        for number in range(100):
            zones.decide(0, f"/{attempt}/{number}")
    assert outcomes == ["PASSED"] * 6 + ["REJECTED"] * 2


def test_expired_keys_make_room_without_counting_as_evictions(limiter):
    zones = limiter(zone("rate: 1r/s", "32k"))
    for number in range(5000):
        zones.decide(number * 10, f"/{number}")
    assert zones.store.zones["z"].keys.evictions == 0


def test_the_file_is_the_zones_size_with_no_holes_and_no_keys(tmp_path):
    path = tmp_path / "table"
    with closing(new_table(path, MIB, 2)) as table:
        fingerprint = table.fingerprint("secret-api-key")
        table.write(table.make_room(fingerprint, None, 0), fingerprint, (1, 2))
    assert MIB - 512 < path.stat().st_size <= MIB
    assert path.stat().st_blocks * 512 >= path.stat().st_size
    assert b"secret" not in path.read_bytes()


def test_every_table_has_a_secret_of_its_own(tmp_path):
    with (
        closing(new_table(tmp_path / "a", MIB, 2)) as one,
        closing(new_table(tmp_path / "b", MIB, 2)) as other,
    ):
        assert one.fingerprint("key") != other.fingerprint("key")


class Fatal:
    """A number whose process is killed as it is read."""

    def __index__(self):
        os.kill(os.getpid(), signal.SIGKILL)

    __int__ = __index__


def die_writing(path, slot, fingerprint):
    HashTable(path).write(slot, fingerprint, (3, Fatal()))


@pytest.fixture
def written(tmp_path):
    """A table with one key, its fingerprint and its slot."""
    with closing(new_table(tmp_path / "table", MIB, 2)) as table:
        fingerprint = table.fingerprint("key")
        slot = table.make_room(fingerprint, None, 0)
        table.write(slot, fingerprint, (1, 2))
        yield table, fingerprint, slot


def test_a_write_killed_before_its_journal_is_whole_is_not_seen(tmp_path, written):
    table, fingerprint, slot = written
    writer = multiprocessing.get_context("spawn").Process(
        target=die_writing, args=(tmp_path / "table", slot, fingerprint)
    )
    writer.start()
    writer.join()
    assert writer.exitcode == -signal.SIGKILL
    assert table.read(fingerprint) == (1, 2)


@pytest.mark.parametrize("left_in_slot", [(1, 2), (3, 2), (3, 4)])
def test_a_write_killed_after_its_journal_is_whole_is_finished(tmp_path, written, left_in_slot):
    table, fingerprint, slot = written
    table.write(slot, fingerprint, left_in_slot)
    with (tmp_path / "table").open("r+b") as file:
        file.seek(table_file.JOURNAL_AT)
        file.write(struct.pack("=q8s2q", slot, fingerprint, 3, 4))
        file.seek(table_file.STATUS * table_file.WORD_BYTES)
        file.write(struct.pack("=q", table_file.WRITING))
    assert table.read(fingerprint) == (3, 4)
