"""The supervisor's records, and the admin port's use of them, without workers."""

from ipaddress import ip_network
from types import SimpleNamespace

import pytest

from dripgate.admin import bans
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
    with pytest.raises(bans.TooManyBansError, match="there are 2 bans by hand"):
        await ban(runtime, 3, 9000)
    await ban(runtime, 2, 2000)
    assert await listed(runtime) == ["10.0.0.1", "10.0.0.2"]
    runtime.clock.advance(1000)
    await ban(runtime, 3)
    assert await listed(runtime) == ["10.0.0.2", "10.0.0.3"]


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
