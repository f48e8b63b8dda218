"""A zone that reports usage, and its export from a proxy in the test's process."""

from dripgate.admin.usage import Cursor, Export
from dripgate.stores.records.table import RecordTable
from tests.support.limiter import make_request
from tests.support.wire import until

# A path is no secret, so it is shown in full.
QUIET = "algorithm: fixed_window, key: $uri, limit: 5, window: month"
MONTHLY = f"{QUIET}, report_usage: true"
PLANS = "plan: $arg_plan, plans: {pro: {limit: 50}, staff: unlimited}"


def config(zone, redis=""):
    size = "" if "size:" in zone else ", size: 1m"
    return f"{redis}\nzones: {{z: {{{zone}{size}}}}}\nlimits: z\nroutes: [{{respond: {{}}}}]"


async def at_once(limiter, clock, targets):
    tickets = [limiter.check(make_request(target), clock.now_ms()) for target in targets]
    await until(lambda: not any(ticket.is_pending for ticket in reversed(tickets)), 60)
    return tickets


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
