"""The zones' files: what outlives a run, and what becomes of a file that cannot be used."""

import os
import random
import resource
import shutil
import struct
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from dripgate.clock import Clock
from dripgate.config import parse_config, policy_of
from dripgate.errors import OperatorError
from dripgate.stores.local import table_file
from dripgate.stores.local.folder import ZoneFolder
from dripgate.stores.local.locking import lock_path
from dripgate.stores.local.store import LocalStore
from tests.support.clock import START_MS
from tests.support.limiter import LocalLimiter

FIXTURES = Path(__file__).parent / "fixtures"
DAILY = "algorithm: fixed_window, key: $remote_addr, limit: 2, window: 1d"
YAML = f"""
    zones: {{a: {{{DAILY}, size: 64k}}, b: {{{DAILY}, size: 64k}}}}
    routes: [{{upstream: BACKEND, limits: a}}, {{path: /b, upstream: BACKEND, limits: b}}]
"""
FRESH, SPENT = ["PASSED", "PASSED", "REJECTED"], ["REJECTED"] * 3


def run(folder, yaml=YAML):
    return closing(LocalLimiter(yaml, folder))


def zones(text):
    return policy_of(parse_config(f"zones: {{{text}}}")).zone_specs


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def with_word(position, value):
    at = position * table_file.WORD_BYTES
    return lambda data: data[:at] + struct.pack("=q", value) + data[at + table_file.WORD_BYTES :]


@pytest.fixture
def table(tmp_path):
    """Zone a's file, after a run that used up both zones."""
    with run(tmp_path) as limiter:
        assert limiter.outcomes(3) == limiter.outcomes(3, target="/b") == FRESH
    return next(tmp_path.glob("a.*.table"))


def test_the_state_files_of_format_1_still_mean_what_they_did(tmp_path, caplog):
    with tarfile.open(FIXTURES / "state-v1.tar.gz") as archive:
        for member in archive:
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    with run(tmp_path, (FIXTURES / "state-v1.yaml").read_text()) as limiter:
        at_ms = 90_000
        admitted = {
            name: limiter.outcomes(6, at_ms, f"/{name}").count("PASSED")
            for name in ("leaky", "sliding", "fixed", "concurrency")
        }
        assert admitted == {"leaky": 3, "sliding": 3, "fixed": 2, "concurrency": 5}
        assert limiter.outcomes(6, 30_000, "/token").count("PASSED") == 3
        assert limiter.decide(at_ms, "/banning").wait_ms == 3_600_000 - at_ms
        assert limiter.outcomes(1, at_ms, "/banning", client="192.0.2.2") == ["PASSED"]
        (piece,) = limiter.decide(at_ms, "/bandwidth").meter(1, START_MS + at_ms)
        assert piece.verdict.wait_ms == 120_000 - at_ms
    assert not caplog.messages


def test_a_reboot_restarts_the_monotonic_clock_and_no_quota(tmp_path, monkeypatch):
    def outcomes_after_boot(wall_ms, uptime_ms):
        with monkeypatch.context() as patch:
            patch.setattr("dripgate.clock.time_ns", lambda: (START_MS + wall_ms) * 10**6)
            patch.setattr("dripgate.clock.monotonic_ns", lambda: uptime_ms * 10**6)
            at_ms = Clock().now_ms() - START_MS
        with run(tmp_path) as limiter:
            return limiter.outcomes(3, at_ms)

    assert outcomes_after_boot(1000, uptime_ms=10**10) == FRESH
    assert outcomes_after_boot(60_000, uptime_ms=5) == SPENT
    # A machine that boots with its clock behind.
    assert outcomes_after_boot(-3_600_000, uptime_ms=5) == SPENT
    assert outcomes_after_boot(86_400_000, uptime_ms=5) == FRESH


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda data: b"", id="empty"),
        pytest.param(lambda data: data[:20], id="cut in the header"),
        pytest.param(lambda data: data[:-4096], id="cut short"),
        pytest.param(lambda data: data + b"\n", id="too long"),
        pytest.param(lambda data: bytes(len(data)), id="zeroed"),
        pytest.param(lambda data: random.Random(1).randbytes(len(data)), id="noise"),
        pytest.param(lambda data: data[:-512] + b"\xff" * 512, id="a bad sector"),
        pytest.param(with_word(table_file.VERSION, -1), id="version"),
        pytest.param(with_word(table_file.SETS, 0), id="sets"),
        pytest.param(with_word(table_file.SECRET.start // 8, 1), id="secret"),
        pytest.param(with_word(table_file.STATUS, 7), id="status"),
        pytest.param(with_word(table_file.TICK, 2**63 - 1), id="tick"),
        pytest.param(with_word(table_file.JOURNAL_AT // 8, 10**9), id="journal's slot"),
        pytest.param(with_word(table_file.JOURNAL_AT // 8 + 2, -1), id="journal's state"),
    ],
)
def test_a_damaged_file_is_set_aside_and_only_its_zone_starts_afresh(table, caplog, damage):
    damaged = damage(table.read_bytes())
    table.write_bytes(damaged)
    with run(table.parent) as limiter:
        assert limiter.outcomes(3) == FRESH
        assert limiter.outcomes(3, target="/b") == SPENT
    assert table.with_suffix(".damaged").read_bytes() == damaged
    (warning,) = caplog.messages
    assert warning.startswith(f"{table} is damaged: ")


@pytest.mark.parametrize("wanted", [f"a: {{{DAILY}}}", f"b: {{{DAILY}}}"])
def test_a_newer_file_is_refused_and_nothing_is_touched(table, wanted):
    table.write_bytes(with_word(table_file.VERSION, 2)(table.read_bytes()))
    before = contents(table.parent)
    with closing(ZoneFolder(table.parent)) as folder, pytest.raises(OperatorError, match="newer"):
        folder.prepare(zones(wanted), START_MS)
    assert contents(table.parent) == before


def test_a_folder_has_one_owner_at_a_time(tmp_path):
    with run(tmp_path), pytest.raises(OperatorError, match="another dripgate is using"):
        ZoneFolder(tmp_path)
    ZoneFolder(tmp_path).close()


def test_a_file_in_the_folders_place_is_named(tmp_path):
    (tmp_path / "state").touch()
    with pytest.raises(OperatorError, match=r"cannot use the state_dir .*state: File exists"):
        ZoneFolder(tmp_path / "state")


def test_a_new_size_at_a_restart_keeps_the_state(table):
    with run(table.parent, YAML.replace("64k", "1m")) as limiter:
        assert limiter.outcomes(3) == SPENT
    assert table.stat().st_size > 1_000_000


def test_tables_are_private_and_have_all_their_blocks(table):
    status = table.stat()
    assert status.st_mode & 0o777 == 0o600
    assert status.st_blocks * 512 >= status.st_size


def test_when_one_table_finds_no_room_no_other_has_been_shrunk(table):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with run(table.parent) as limiter:
        before = contents(table.parent)
        wanted = zones(f"a: {{{DAILY}, size: 32k}}, b: {{{DAILY}, size: 8m}}")
        resource.setrlimit(resource.RLIMIT_FSIZE, (4 << 20, limits[1]))
        try:
            with pytest.raises(OperatorError, match="zone b: cannot make its table"):
                limiter.folder.prepare(wanted, START_MS)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert contents(table.parent) == before


def test_a_size_too_small_for_the_requests_in_flight_is_refused(tmp_path):
    held = "z: {algorithm: concurrency, key: $uri, limit: 1, size: %s}"
    with run(tmp_path, f"zones: {{{held % '1m'}}}\nlimits: z") as limiter:
        targets = [f"/{number}" for number in range(1000)]
        assert {limiter.decide(0, target).outcome for target in targets} == {"PASSED"}
        with pytest.raises(OperatorError, match="its requests in flight need a larger size"):
            limiter.folder.prepare(zones(held % "32k"), START_MS)
        assert {limiter.decide(0, target).outcome for target in targets} == {"REJECTED"}


def test_only_our_own_leftovers_are_removed(table, caplog):
    theirs = [table.with_name(name) for name in ("notes.txt", "my.table", "my.draft")]
    for path in [*theirs, table.with_suffix(".draft")]:
        path.touch()
    with closing(ZoneFolder(table.parent)) as folder:
        # As for a reload that then failed. Its zone never had any state to lose.
        folder.prepare(zones(f"c: {{{DAILY}, size: 32k}}"), START_MS)
        folder.prepare(wanted := zones(f"b: {{{DAILY}, size: 64k}}"), START_MS)
        folder.remove_others(wanted)
    assert not list(table.parent.glob("[ac].*.*.*"))
    assert all(path.exists() for path in theirs)
    assert caplog.messages == ["zone a is gone, so its state is reset"]


def test_a_temporary_folder_lasts_exactly_as_long_as_its_owner():
    with closing(ZoneFolder.temporary({})) as folder:
        ZoneFolder.temporary({}).close()
        assert folder.path.exists()
    assert not folder.path.exists()


def replace_by_a_copy(path):
    shutil.copy(path, path.with_name("copy")).replace(path)


@pytest.mark.parametrize(
    ("harm", "change"),
    [
        (Path.unlink, "deleted"),
        (lambda path: os.truncate(path, 4096), "truncated"),
        (replace_by_a_copy, "replaced"),
        (lambda path: path.write_bytes(bytes(path.stat().st_size)), "overwritten"),
    ],
)
def test_a_table_harmed_in_use_resets_only_its_zone(table, caplog, harm, change):
    with run(table.parent) as limiter:
        assert not limiter.folder.is_damaged
        harm(table)
        assert limiter.folder.is_damaged
        limiter.folder.prepare(limiter.policy.zone_specs, START_MS)
        assert not limiter.folder.is_damaged
        assert [name for name, zone in limiter.store.zones.items() if zone.is_intact] == ["b"]
        assert limiter.folder.resets == {"a": 1}
    with run(table.parent) as limiter:
        assert limiter.outcomes(3) == FRESH
        assert limiter.outcomes(3, target="/b") == SPENT
    assert caplog.messages == [f"zone a starts afresh, because {table} was {change}"]


def test_a_zone_that_loses_its_lock_gets_new_tables_too(table):
    with run(table.parent) as limiter:
        lock_path(table.parent, "a").unlink()
        limiter.folder.prepare(limiter.policy.zone_specs, START_MS)
        reopened = LocalStore(table.parent, limiter.policy.zone_specs, limiter.store)
        assert reopened.zones["a"].keys.secret != limiter.store.zones["a"].keys.secret
        assert reopened.zones["b"] is limiter.store.zones["b"]


def test_a_folder_that_another_proxy_has_taken_over_is_left_to_it(table):
    with run(table.parent) as limiter:
        shutil.rmtree(table.parent)
        with run(table.parent):
            before = contents(table.parent)
            with pytest.raises(OperatorError, match="another dripgate is using"):
                limiter.folder.prepare(limiter.policy.zone_specs, START_MS)
            assert contents(table.parent) == before
