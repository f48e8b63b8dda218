import multiprocessing
import os
import signal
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


class Mortal:
    """A mapping whose process is killed halfway through the nth write to it."""

    def __init__(self, mapping, fatal_write):
        self._mapping, self._writes_left = mapping, fatal_write

    def __setitem__(self, where, data):
        self._writes_left -= 1
        if not self._writes_left:
            half = len(data) // 2
            self._mapping[where.start : where.start + half] = data[:half]
            os.kill(os.getpid(), signal.SIGKILL)
        self._mapping[where] = data


def die_writing(path, slot, fingerprint, fatal_write):
    table = HashTable(path)
    table._bytes = Mortal(table._bytes, fatal_write)
    table.write(slot, fingerprint, (3, 4))


@pytest.mark.parametrize(("fatal_write", "state"), [(1, (1, 2)), (2, (3, 4)), (3, (3, 4))])
def test_a_write_cut_short_by_a_kill_is_seen_whole_or_not_at_all(tmp_path, fatal_write, state):
    path = tmp_path / "table"
    with closing(new_table(path, MIB, 2)) as table:
        fingerprint = table.fingerprint("key")
        slot = table.make_room(fingerprint, None, 0)
        table.write(slot, fingerprint, (1, 2))

        writer = multiprocessing.get_context("spawn").Process(
            target=die_writing, args=(path, slot, fingerprint, fatal_write)
        )
        writer.start()
        writer.join()
        assert writer.exitcode == -signal.SIGKILL
        assert table.read(fingerprint) == (slot, state)
