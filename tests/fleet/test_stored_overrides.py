"""The overrides that earlier versions left in a journal or in Redis still hold.

A fixture is never rewritten: for a new format, add the files that `write_overrides` then makes.
"""

import pytest

from dripgate.admin import overrides
from dripgate.admin.terms import RecordTerms
from dripgate.limits.bandwidth import Bandwidth
from dripgate.limits.fixed_window import FixedWindow
from dripgate.limits.leaky_bucket import LeakyBucket
from dripgate.limits.rate import Rate
from dripgate.limits.token_bucket import TokenBucket
from dripgate.stores.records.journal import FILE_NAME
from tests.fleet.test_stored_bans import DUMPS, HOUR_MS, restore, running

YAML = """
zones:
  leaky: {key: $arg_k, size: 32k, rate: 1r/h}
  tokens: {key: $arg_k, size: 32k, algorithm: token_bucket, rate: 1r/h, capacity: 1}
  bytes: {key: $arg_k, size: 32k, algorithm: bandwidth, rate: 1k/s}
  window:
    key: [$arg_k, $remote_addr]
    size: 32k
    algorithm: fixed_window
    window: 1h
    limit: 1
    plans: {pro: {limit: 50}}
routes:
  - {path: /leaky, limits: leaky, respond: {}}
  - {path: /tokens, limits: tokens, respond: {}}
  - {path: /bytes, limits: bytes, respond: {}}
  - {path: /window, limits: window, respond: {}}
"""
KEY, CLIENT = "sk-0123456789abcdef", "192.0.2.7"
# Between them they have every amount that an override can store.
GRANTS = [
    ("leaky", KEY, {"rate": "5r/s", "burst": 9, "delay": 2}, LeakyBucket(Rate(1, 200), 9, 2)),
    ("leaky", "other", {"burst": 3, "nodelay": True}, LeakyBucket(Rate(1, HOUR_MS), 3, 3)),
    ("tokens", KEY, {"capacity": 7, "max_wait": "2s"}, TokenBucket(Rate(1, HOUR_MS), 7, 2000)),
    ("bytes", KEY, {"rate": "2k/s", "burst": "4k"}, Bandwidth(2048, 4096)),
    ("window", KEY, {"plan": "pro"}, FixedWindow(50, HOUR_MS)),
    ("window", CLIENT, {"limit": 8}, FixedWindow(8, HOUR_MS)),
]


async def write_overrides(folder, clock, redis):
    """Those in `GRANTS`, and one that was ended. Returns the journal and the dump."""
    async with running(folder, clock, redis, YAML) as node:
        for zone, key, fields, _ in [*GRANTS, ("window", "ended", {"limit": 9}, None)]:
            await overrides.grant(node, zone, key, RecordTerms(HOUR_MS, "née", dict(fields)))
        await overrides.end(node, "window", "ended")
        assert await node.records.exchange() is None
    redis.client.save()
    return folder / FILE_NAME, redis.folder / "dump.rdb"


@pytest.mark.parametrize("version", ["overrides-1", "current"])
@pytest.mark.parametrize("source", ["journal", "redis"])
async def test_stored_overrides_hold(own_redis, lua_clock, tmp_path, caplog, source, version):
    journal, dump = DUMPS / f"{version}.journal", DUMPS / f"{version}.rdb"
    if version == "current":
        journal, dump = await write_overrides(tmp_path / "before", lua_clock, own_redis())
    assert KEY.encode() not in journal.read_bytes()
    folder, redis = restore(source, journal, dump, tmp_path, own_redis)

    lua_clock.advance(HOUR_MS // 2)
    async with running(folder, lua_clock, redis, YAML) as node:
        assert await node.records.exchange() is None
        listed = (await overrides.list_overrides(node))["overrides"]
        assert [(each["note"], each["left_ms"]) for each in listed] == [("née", HOUR_MS // 2)] * 6
        assert {each["label"] for each in listed} == {"***cdef", "***r", CLIENT}

        def rule_of(zone, key):
            return node.check(f"/{zone}?k={'' if key == CLIENT else key}", CLIENT).charges[0].rule

        for zone, key, fields, rule in GRANTS:
            assert rule_of(zone, key) == rule
            assert any(each["zone"] == zone and fields.items() <= each.items() for each in listed)
        assert rule_of("window", "ended") == FixedWindow(1, HOUR_MS)
    assert not caplog.messages
