"""The address bans that earlier versions left in a journal or in Redis still hold.

A fixture is never rewritten: for a new format, add the files that `write_bans` then makes.
"""

import os
import shutil
from contextlib import asynccontextmanager, closing, nullcontext
from ipaddress import ip_network
from pathlib import Path
from types import SimpleNamespace

import pytest

from dripgate.admin import bans
from dripgate.config import parse_config
from dripgate.engine.limiter import Limiter
from dripgate.engine.worker_records import WorkerRecords
from dripgate.runtime.records import RecordKeeper
from dripgate.stores.records.journal import FILE_NAME, Journal
from tests.support.limiter import LocalLimiter, make_request

DUMPS = Path(__file__).parent / "dumps"
HOUR_MS = 3_600_000
YAML = """
zones:
  scanners:
    key: $remote_addr
    ipv4_prefix: 24
    size: 32k
    rate: 1r/h
    ban: {after: 1, for: 3h, everywhere: true}
routes:
  - {path: /open, respond: {status: 200}}
  - {path: /trap, limits: scanners, respond: {status: 200}}
"""


@asynccontextmanager
async def running(folder, clock, redis=None, yaml=YAML):
    """A supervisor's records, and a worker's limiter that follows them."""
    config = parse_config(yaml + (f"redis: {{url: '{redis.url}'}}" if redis else ""))
    with closing(LocalLimiter(yaml, folder)) as zones:
        records = RecordKeeper(folder, clock, on_removed=pytest.fail)
        await records.open()
        await records.use_redis(config.fleet)
        with closing(Journal(folder, records.signal)) as journal:
            shared = WorkerRecords()
            shared.replica.follow(journal, pytest.fail)
            limiter = Limiter(zones.policy, zones.store, records=shared)
            try:
                yield SimpleNamespace(
                    records=records,
                    totals=SimpleNamespace(refusals=None),
                    clock=clock,
                    config=config,
                    policy=zones.policy,
                    open_limiter=lambda: nullcontext(limiter),
                    check=lambda *request: limiter.check(make_request(*request), clock.now_ms()),
                )
            finally:
                await records.close()
                os.close(records.signal.descriptor)


def restore(source, journal, dump, tmp_path, own_redis):
    """Returns a state folder and any Redis. Only the one that `source` names has the records."""
    folder, redis = tmp_path / "state", None
    folder.mkdir()
    if source == "journal":
        shutil.copy(journal, folder / FILE_NAME)
    else:
        shutil.copy(dump, tmp_path / "dump.rdb")
        redis = own_redis(f'dir "{tmp_path}"')
    return folder, redis


async def write_bans(folder, clock, redis):
    """Two bans by hand, one that was lifted, and a zone's. Returns the journal and the dump."""
    async with running(folder, clock, redis) as node:
        await bans.ban(node, ip_network("192.0.2.1"), HOUR_MS, "née")
        await bans.ban(node, ip_network("2001:db8::/32"), 2 * HOUR_MS, "")
        await bans.ban(node, ip_network("192.0.2.2"), HOUR_MS, "")
        await bans.lift(node, ip_network("192.0.2.2"))
        assert [node.check("/trap", "198.51.100.7").status for _ in range(2)][1] == 429
        assert await node.records.exchange() is None
    redis.client.save()
    return folder / FILE_NAME, redis.folder / "dump.rdb"


@pytest.mark.parametrize("version", ["records-1", "current"])
@pytest.mark.parametrize("source", ["journal", "redis"])
async def test_stored_bans_hold(own_redis, lua_clock, tmp_path, caplog, source, version):
    journal, dump = DUMPS / f"{version}.journal", DUMPS / f"{version}.rdb"
    if version == "current":
        journal, dump = await write_bans(tmp_path / "before", lua_clock, own_redis())
    folder, redis = restore(source, journal, dump, tmp_path, own_redis)

    lua_clock.advance(HOUR_MS // 2)
    async with running(folder, lua_clock, redis) as node:
        assert await node.records.exchange() is None
        listed = (await bans.list_bans(node))["addresses"]
        assert sorted(tuple(each.values()) for each in listed) == [
            ("192.0.2.1", None, "née", 0.5 * HOUR_MS),
            ("198.51.100.0/24", "scanners", "", 2.5 * HOUR_MS),
            ("2001:db8::/32", None, "", 1.5 * HOUR_MS),
        ]
        for client, status in ("192.0.2.1", 403), ("2001:db8:1::1", 403), ("198.51.100.9", 429):
            assert node.check("/open", client).status == status
        assert node.check("/open", "192.0.2.2").ban is None
        assert node.records.table.get("ban", "192.0.2.2").until_ms == 0
    assert not caplog.messages
