"""The supervisor's records, and the admin port's use of them, without workers."""

from ipaddress import ip_network
from types import SimpleNamespace

import pytest

from dripgate.admin import bans, keys
from dripgate.admin.reach import TooManyRecordsError
from dripgate.config import parse_config, policy_of
from dripgate.errors import OperatorError
from dripgate.runtime import records
from dripgate.runtime.records import RecordKeeper
from dripgate.stores.records import journal, table


@pytest.fixture
async def runtime(tmp_path, clock):
    config = parse_config("routes: [{respond: {}}]")
    keeper = RecordKeeper(tmp_path, clock, on_removed=pytest.fail)
    await keeper.open()
    yield SimpleNamespace(records=keeper, clock=clock, config=config, policy=policy_of(config))
    await keeper.close()


def ban(runtime, host, for_ms=1000):
    return bans.ban(runtime, ip_network(f"10.0.0.{host}"), for_ms, "")


async def listed(runtime):
    return sorted(each["address"] for each in (await bans.list_bans(runtime))["addresses"])


async def test_past_the_bound_a_new_ban_is_refused_and_none_is_evicted(runtime, monkeypatch):
    monkeypatch.setattr(table, "MAX_RECORDS", 2)
    await ban(runtime, 1)
    await ban(runtime, 2)
    with pytest.raises(TooManyRecordsError, match="there are 2 bans by hand"):
        await ban(runtime, 3, 9000)
    await ban(runtime, 2, 2000)
    assert await listed(runtime) == ["10.0.0.1", "10.0.0.2"]
    runtime.clock.advance(1000)
    await ban(runtime, 3)
    assert await listed(runtime) == ["10.0.0.2", "10.0.0.3"]


async def test_lifting_a_range_names_the_narrower_bans_that_stay(runtime):
    for each in "10.0.0.7", "10.0.0.0/25", "10.0.0.0/24", "10.0.1.0", "::a00:1":
        await bans.ban(runtime, ip_network(each), 1000, "")
    answer = await bans.lift(runtime, ip_network("10.0.0.0/24"))
    assert answer["warnings"] == ["Narrower bans stay until each is lifted: 10.0.0.7 and 1 more."]
    assert await listed(runtime) == ["10.0.0.0/25", "10.0.0.7", "10.0.1.0", "::a00:1"]
    assert (await bans.lift(runtime, ip_network("10.0.2.0/24")))["warnings"] == []


async def test_the_list_has_the_newest_bans(runtime, monkeypatch):
    monkeypatch.setattr(keys, "MAX_LISTED_BANS", 2)
    for host in 1, 2, 3, 1:
        await ban(runtime, host)
        runtime.clock.advance(10)
    answer = await bans.list_bans(runtime)
    assert [each["address"] for each in answer["addresses"]] == ["10.0.0.1", "10.0.0.3"]
    assert answer["total_addresses"] == 3


async def test_a_ban_that_cannot_be_stored_is_an_error_and_is_not_listed(runtime, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(journal, "_write_whole", full)
    with pytest.raises(OperatorError, match=r"records\.journal: No space left on device"):
        await ban(runtime, 1)
    assert await listed(runtime) == []


async def test_the_journal_is_rewritten_once_it_is_mostly_obsolete(runtime, tmp_path, monkeypatch):
    monkeypatch.setattr(records, "SPARE_LINES", 5)
    for _ in range(10):
        await ban(runtime, 1)
    await runtime.records.refresh()
    await runtime.records.maintain()
    assert (tmp_path / "records.journal").read_bytes().count(b"10.0.0.1") == 1
