"""`GET /zones/ZONE/usage`: a page of JSON, or every page as one CSV."""

import asyncio
import logging

from aiohttp import web

from dripgate.admin import usage_csv
from dripgate.admin.runtime import Runtime
from dripgate.admin.terms import BadTermsError, quoted
from dripgate.admin.usage import Cursor, Export, ExportPage
from dripgate.errors import OperatorError
from dripgate.stores.usage import StaleCursorError

log = logging.getLogger(__name__)

# The first of each is the default.
CHOICES = {
    "period": ("current", "previous"),
    "format": ("json", "csv"),
    "source": ("store", "fallback"),
}
# For the caller to take one page of a CSV.
WRITE_TIMEOUT_S = 60


async def answer_usage(runtime: Runtime, name: str, request: web.Request) -> web.StreamResponse:
    zone = runtime.policy.zones[name]
    if not zone.spec.reports_usage:
        message = f"zone {name} keeps no usage; that needs a fixed_window with report_usage: true"
        return web.json_response({"error": message}, status=404)
    cursor, is_csv, is_fallback = _read_query(request)
    if is_fallback and not zone.spec.is_fleet_wide:
        raise BadTermsError(f"zone {name} is not in Redis, so it has no fallback")
    await runtime.records.refresh()
    async with runtime.open_limiter() as limiter:
        if limiter.policy.zones.get(name) is not zone:
            raise OperatorError("the configuration has just been reloaded. Try again.")
        store = runtime.local_store if is_fallback else limiter.store
        export = await Export.begin(zone, store, runtime.records.table, runtime.clock.now_ms())
        try:
            page = await export.read(cursor, runtime.clock.now_ms())
        except StaleCursorError as error:
            return web.json_response({"error": str(error)}, status=409)
        if is_csv:
            return await _stream_csv(runtime, name, request, export, page)
    about = {"zone": name, "period": page.period, "outages": page.outages}
    return web.json_response(about | {"keys": page.rows, "next": page.next and str(page.next)})


def _read_query(request: web.Request) -> tuple[Cursor, bool, bool]:
    """A misspelt parameter is refused, or it would bill another period."""
    query = request.query
    for name, value in query.items():
        if name not in CHOICES and name != "cursor":
            raise BadTermsError(f"{quoted(name)} is not one of cursor, {', '.join(CHOICES)}")
        if len(query.getall(name)) > 1:
            raise BadTermsError(f"{name} is given more than once")
        if name in CHOICES and value not in CHOICES[name]:
            raise BadTermsError(f"{quoted(value)} is no {name}; use {' or '.join(CHOICES[name])}")
    cursor = Cursor(query.get("period", "current"))
    if query.get("cursor"):
        cursor = Cursor.parse(query["cursor"])
        if query.get("period", cursor.period) != cursor.period:
            raise BadTermsError(f"the cursor is of the {cursor.period} period")
    return cursor, query.get("format") == "csv", query.get("source") == "fallback"


async def _stream_csv(
    runtime: Runtime, name: str, request: web.Request, export: Export, page: ExportPage
) -> web.StreamResponse:
    """If a later page fails, the connection ends without the last chunk, which callers notice."""
    if request.version < (1, 1):
        raise BadTermsError("a CSV needs HTTP/1.1, which can show that it was cut short")
    headers = {
        "Content-Type": "text/csv; charset=utf-8",
        "Content-Disposition": f'attachment; filename="{name}-usage.csv"',
        "X-Content-Type-Options": "nosniff",
    }
    response = web.StreamResponse(headers=headers)
    try:
        await response.prepare(request)
        if request.method == "HEAD":
            return response
        await response.write(usage_csv.HEADER)
        while True:
            async with asyncio.timeout(WRITE_TIMEOUT_S):
                await response.write(usage_csv.lines_of(page.rows))
            if page.next is None:
                return response
            page = await export.read(page.next, runtime.clock.now_ms())
    except (OperatorError, OSError) as error:
        log.warning("the usage of zone %s was cut short: %s", name, str(error) or "nobody read it")
        if request.transport:
            request.transport.abort()
        return response
