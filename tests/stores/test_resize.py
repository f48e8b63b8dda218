"""A resize, with requests and faults between its steps."""

import os
import random
import signal
import struct
from contextlib import closing
from types import SimpleNamespace

import pytest

from dripgate.config import parse_config, policy_of
from dripgate.errors import OperatorError
from dripgate.stores.local import resize, table_file
from dripgate.stores.local.table import HashTable
from dripgate.stores.local.table_reader import TableReader
from tests.support.clock import START_MS
from tests.support.limiter import LocalLimiter
from tests.support.proxies import is_running

QUOTA = "algorithm: fixed_window, limit: 3, window: 1d"
HELD = "algorithm: concurrency, limit: 2"
BANNING = "rate: 1r/h, ban: {after: 1, for: 1h}"


def zone(settings, size):
    return f"limits: z\nzones: {{z: {{key: $uri, size: {size}, {settings}}}}}"


class KilledError(Exception):
    pass


@pytest.fixture
def resized(monkeypatch):
    """Resizes in this process, in the smallest steps, and calls `between` after each."""
    monkeypatch.setattr(resize, "STEP_MS", 0)

    def run(zones, yaml, between=lambda: None):
        monkeypatch.setattr(resize.Resizer, "run", lambda _, job: job.run(between))
        zones.folder.prepare(policy_of(parse_config(yaml)).zone_specs, START_MS)

    return run


def overwrite(path, position, *words):
    with path.open("r+b") as file:
        file.seek(position * table_file.WORD_BYTES)
        file.write(struct.pack(f"={len(words)}q", *words))


@pytest.mark.parametrize("size", ["64k", "512k"])
@pytest.mark.parametrize("settings", [QUOTA, HELD, BANNING])
def test_a_zone_decides_through_a_resize_as_if_there_were_none(limiter, resized, settings, size):
    pair = limiter(zone(settings, "256k")), limiter(zone(settings, "256k"))
    chance, in_flight = random.Random(1), []

    def traffic():
        if in_flight and chance.random() < 0.4:
            for ticket in in_flight.pop(chance.randrange(len(in_flight))):
                ticket.settle(START_MS)
        target = f"/{chance.randrange(60)}"
        ours, theirs = (zones.decide(0, target) for zones in pair)
        assert (ours.outcome, ours.wait_ms) == (theirs.outcome, theirs.wait_ms)
        in_flight.append((ours, theirs))

    resized(pair[0], zone(settings, size), traffic)
    for _ in range(300):
        traffic()
    ours, theirs = (zones.store.zones["z"] for zones in pair)
    assert ours.keys.slots != theirs.keys.slots
    assert len(ours.list_bans("z", START_MS)) == len(theirs.list_bans("z", START_MS))


def test_counts_towards_a_ban_that_are_made_late_in_a_resize_are_kept(
    limiter, resized, monkeypatch
):
    settings = "rate: 1r/h, ban: {after: 2, within: 1h, for: 1d}"
    zones, targets = limiter(zone(settings, "32k")), []
    clock = SimpleNamespace(now_ms=lambda: 2000 * len(targets))
    for module in ("folder", "table"):
        monkeypatch.setattr(f"dripgate.stores.local.{module}.MONOTONIC", clock)

    def refuse_a_new_key():
        targets.append(f"/{len(targets)}")
        if len(targets) > 30:
            zones.outcomes(2, 2000 * len(targets), targets[-1])

    resized(zones, zone(settings, "64k"), refuse_a_new_key)
    assert len(targets) > 33
    for target in targets[30:]:
        assert zones.decide(2000 * len(targets), target).wait_ms == 86_400_000


def test_a_shrink_keeps_offenders_and_counts_every_key_that_it_drops(limiter, resized, caplog):
    zones = limiter(zone(QUOTA, "512k"))
    offenders = [f"/offender{number}" for number in range(50)]
    for target in offenders:
        zones.outcomes(3, 0, target)
    for number in range(5000):
        zones.decide(0, f"/{number}")
    resized(zones, zone(QUOTA, "32k"))
    assert {zones.decide(0, target).outcome for target in offenders} == {"REJECTED"}
    local = zones.store.zones["z"]
    assert local.losses().keys == 5050 - local.keys.slots
    assert f"{5050 - local.keys.slots} live entries" in caplog.text


def test_among_keys_that_owe_alike_a_shrink_keeps_those_that_still_ask(limiter, resized):
    zones = limiter(zone("rate: 1r/h", "512k"))
    for number in range(5000):
        zones.decide(0, f"/{number}")
    persistent = [f"/{number}" for number in range(50)]
    assert {zones.decide(0, target).outcome for target in persistent} == {"REJECTED"}
    resized(zones, zone("rate: 1r/h", "32k"))
    assert {zones.decide(0, target).outcome for target in persistent} == {"REJECTED"}


def test_a_shrink_drops_the_bans_that_end_first_and_counts_them(limiter, resized):
    zones = limiter(zone(BANNING, "512k"))
    for number in range(200):
        zones.outcomes(2, number, f"/{number}")
    resized(zones, zone(BANNING, "32k"))
    local = zones.store.zones["z"]
    kept = {each.label for each in local.list_bans("z", START_MS)}
    assert kept >= {f"/{number}" for number in range(190, 200)}
    assert local.losses().bans == 200 - len(kept)


def test_a_write_whose_worker_was_killed_reaches_the_successor(limiter, resized):
    zones = limiter(zone(QUOTA, "32k"))
    zones.decide(0)
    path = zones.store.zones["z"].paths["keys"]
    with closing(TableReader(path)) as reader:
        ((fingerprint, (start_ms, _), _),) = reader.entries()
    slot = zones.store.zones["z"].keys.find(fingerprint)

    def leave_a_journal_behind_the_copy():
        with closing(HashTable(path)) as table:
            copied = struct.unpack_from("=q", path.read_bytes(), table_file.COPIED * 8)[0]
            if copied == table.slots:
                (word,) = struct.unpack("=q", fingerprint)
                overwrite(path, table_file.JOURNAL_AT // 8, slot, word, start_ms, 3)
                overwrite(path, table_file.STATUS, table_file.WRITING)

    resized(zones, zone(QUOTA, "64k"), leave_a_journal_behind_the_copy)
    assert zones.outcomes(1) == ["REJECTED"]


@pytest.mark.parametrize("steps", [1, 20, 33])
def test_a_resize_that_is_killed_loses_nothing_across_a_restart(tmp_path, resized, steps):
    spent = []

    def spend_and_die():
        spent.append(f"/{len(spent)}")
        zones.outcomes(3, 0, spent[-1])
        if len(spent) == steps:
            raise KilledError

    with closing(LocalLimiter(zone(QUOTA, "32k"), tmp_path)) as zones, pytest.raises(KilledError):
        resized(zones, zone(QUOTA, "64k"), spend_and_die)
    with closing(LocalLimiter(zone(QUOTA, "32k"), tmp_path)) as zones:
        assert {zones.decide(0, target).outcome for target in spent} == {"REJECTED"}


def test_a_resize_that_is_killed_just_before_its_rename_leaves_the_table_in_use(tmp_path):
    for expected in ("PASSED", "PASSED", "PASSED", "REJECTED"):
        with closing(LocalLimiter(zone(QUOTA, "32k"), tmp_path)) as zones:
            assert zones.outcomes(1) == [expected]
            path = zones.store.zones["z"].paths["keys"]
            overwrite(path, table_file.STATUS, table_file.SUPERSEDED)


def test_a_resize_whose_process_is_stopped_is_killed_and_loses_nothing(limiter, monkeypatch):
    zones, start, pids = limiter(zone(QUOTA, "32k")), resize.Resizer._started, []

    def start_and_stop(resizer):
        process = start(resizer)
        pids.append(process.pid)
        os.kill(process.pid, signal.SIGSTOP)
        return process

    zones.outcomes(3)
    monkeypatch.setattr(resize, "HEARTBEAT_EVERY_S", 0.001)
    monkeypatch.setattr(resize.Resizer, "_started", start_and_stop)
    with pytest.raises(OperatorError, match="zone z: its resize was stuck, and has been killed"):
        zones.folder.prepare(policy_of(parse_config(zone(QUOTA, "64k"))).zone_specs, START_MS)
    assert [is_running(pid) for pid in pids] == [False]
    assert zones.outcomes(1) == ["REJECTED"]


def test_requests_in_flight_that_outgrow_the_successor_fail_only_the_resize(limiter, resized):
    zones, targets = limiter(zone(HELD, "1m")), []

    def take_slots():
        for _ in range(5):
            targets.append(f"/{len(targets)}")
            assert zones.outcomes(2, 0, targets[-1]) == ["PASSED"] * 2

    with pytest.raises(OperatorError, match="its requests in flight need a larger size"):
        resized(zones, zone(HELD, "32k"), take_slots)
    assert {zones.decide(0, target).outcome for target in targets} == {"REJECTED"}
