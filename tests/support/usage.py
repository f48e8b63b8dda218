"""The usage export of a proxy in the test's process."""

from dripgate.admin.usage import Cursor, Export
from dripgate.stores.records.table import RecordTable


async def pages_of(limiter, clock, period="current", store=None):
    zone, cursor = limiter.policy.zones["z"], Cursor(period)
    while cursor:
        export = await Export.begin(zone, store or limiter.store, RecordTable(), clock.now_ms())
        page = await export.read(cursor, clock.now_ms())
        yield page
        cursor = page.next and Cursor.parse(str(page.next))


async def rows_of(*arguments, **options):
    return [row async for page in pages_of(*arguments, **options) for row in page.rows]


def used_in(rows):
    used = {row["key"]: row["used"] for row in rows}
    assert len(used) == len(rows), "a key is listed twice"
    return used
