"""Stored calendars and usage still open."""

import shutil
import tarfile
from contextlib import closing
from pathlib import Path

from tests.fleet.test_calendar import move
from tests.support.calendars import DAY_MS
from tests.support.limiter import LocalLimiter
from tests.support.usage import MONTHLY, PLANS, at_once, config, rows_of

TESTS = Path(__file__).parent.parent
# A fixture is never rewritten: add the next one.
STORED = f"{MONTHLY}, {PLANS}, month_starts_on: $arg_day, size: 32k"
STORED_REDIS = "redis: {{url: '{}', secret: sesame, timeout: 10s}}"


async def spend(limiter, clock):
    """What the fixtures hold."""
    await at_once(limiter, clock, ["/a?day=20&plan=pro"] * 7)
    move(clock, "2027-01-21T00:00")
    await at_once(limiter, clock, ["/a?day=20"] * 3)


async def assert_spent(limiter, clock):
    move(clock, "2027-01-22T00:00")
    rows = [*await rows_of(limiter, clock, "previous"), *await rows_of(limiter, clock)]
    assert [(row["key"], row["used"], row["limit"], row["plan"], row["end"]) for row in rows] == [
        ("/a", 7, 50, "pro", "2027-01-20T00:00:00Z"),
        ("/a", 3, 5, None, "2027-02-20T00:00:00Z"),
    ]
    tickets = await at_once(limiter, clock, ["/a"] * 3)
    assert [ticket.wait_ms for ticket in tickets] == [0, 0, 29 * DAY_MS]


async def test_stored_tables_of_calendars_and_usage_still_open(clock, tmp_path):
    with tarfile.open(TESTS / "stores/fixtures/usage-v1.tar.gz") as archive:
        for member in archive:
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    with closing(LocalLimiter(config(STORED), tmp_path)) as limiter:
        await assert_spent(limiter, clock)


async def test_a_dump_of_calendars_and_usage_still_counts(serve, own_redis, lua_clock, tmp_path):
    shutil.copy(TESTS / "fleet/dumps/usage-1.rdb", tmp_path / "dump.rdb")
    redis = own_redis(f'dir "{tmp_path}"')
    proxy = await serve(config(STORED, STORED_REDIS.format(redis.url)))
    await assert_spent(proxy.limiter, lua_clock)
