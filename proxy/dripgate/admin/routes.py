"""The admin routes."""

import asyncio
import logging
from hashlib import sha256
from http import HTTPStatus
from pathlib import Path
from urllib.parse import unquote

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from dripgate.admin import bans, keys, look_up, overrides, resets
from dripgate.admin.connections import AdminConnection
from dripgate.admin.guard import changes_nothing, check_access, is_read_only
from dripgate.admin.metrics import Metrics
from dripgate.admin.overview import take_overview
from dripgate.admin.page import status_page
from dripgate.admin.reach import TooManyRecordsError
from dripgate.admin.runtime import Runtime
from dripgate.admin.terms import (
    BadTermsError,
    read_ban_terms,
    read_range,
    read_terms,
    read_text,
    take_text,
)
from dripgate.admin.usage_route import answer_usage
from dripgate.config.problems import ConfigError
from dripgate.errors import OperatorError
from dripgate.limits.units import format_duration

log = logging.getLogger(__name__)

PUBLIC_PATHS = ("/healthz", "/readyz", "/metrics")
MAX_BODY_BYTES = 16_384
BODY_TIMEOUT_S = 10
KEY_ROUTE = "/zones/{zone}/keys/{key:(?s:.+)}"
OVERRIDE_ROUTE = "/overrides/{zone}/{key:(?s:.+)}"
# A range's slash may be plain or encoded.
BAN_ROUTE = "/bans/{address:(?s:.+)}"


class NoSuchZoneError(OperatorError):
    pass


class AdminRoutes:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if request.path not in PUBLIC_PATHS:
                check_access(request, self._runtime.config.admin)
            return await handler(request)
        except web.HTTPUnauthorized as refusal:
            if request.path != "/":
                raise
            # The page holds no data, and a browser needs it in order to ask for the token.
            return status_page(refusal.status, {"WWW-Authenticate": "Bearer"})
        except BadTermsError as error:
            return _error(HTTPStatus.BAD_REQUEST, str(error))
        except NoSuchZoneError as error:
            return _error(HTTPStatus.NOT_FOUND, str(error))
        except TooManyRecordsError as error:
            return _error(HTTPStatus.CONFLICT, str(error))
        except OperatorError as error:
            return _error(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        except Exception as error:
            if not isinstance(error, web.HTTPException):
                self._runtime.totals.errors.note_exception(error)
            raise

    async def page(self, request: web.Request) -> web.Response:
        return status_page(HTTPStatus.OK, {})

    async def healthz(self, request: web.Request) -> web.Response:
        return _probe_response(self._runtime.workers.trouble)

    async def readyz(self, request: web.Request) -> web.Response:
        if self._runtime.is_ready:
            return _probe_response(None)
        return _probe_response(self._runtime.workers.trouble or "not taking requests")

    async def metrics(self, request: web.Request) -> web.Response:
        body = generate_latest(Metrics(await take_overview(self._runtime)))
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def status(self, request: web.Request) -> web.Response:
        access = {"read_only": is_read_only(request, self._runtime.config.admin)}
        return web.json_response((await take_overview(self._runtime)).status() | access)

    async def zones(self, request: web.Request) -> web.Response:
        return web.json_response({"zones": (await take_overview(self._runtime)).zones()})

    async def list_bans(self, request: web.Request) -> web.Response:
        try:
            answer = await keys.list_bans(self._runtime)
        except OperatorError as error:
            # Address bans are known without Redis, and an operator may need them most just then.
            answer = {"error": str(error)}
        status = HTTPStatus.SERVICE_UNAVAILABLE if "error" in answer else HTTPStatus.OK
        return web.json_response(answer | await bans.list_bans(self._runtime), status=status)

    async def look_up_address(self, request: web.Request) -> web.Response:
        network = read_range(request.match_info["address"])
        return web.json_response(await bans.look_up(self._runtime, network))

    async def ban(self, request: web.Request) -> web.Response:
        network = read_range(request.match_info["address"])
        for_ms, note, _ = read_ban_terms(await _body_of(request))
        answer = await bans.ban(self._runtime, network, for_ms, note)
        length = format_duration(for_ms)
        log.info("%s was banned for %s, by %s", answer["address"], length, request.remote)
        return web.json_response(answer)

    async def unban(self, request: web.Request) -> web.Response:
        answer = await bans.lift(self._runtime, read_range(request.match_info["address"]))
        for each in answer["lifted"]:
            log.info("the ban of %s was lifted, by %s", each["address"], request.remote)
        return web.json_response(answer)

    async def key(self, request: web.Request) -> web.Response:
        zone, key = self._zone_of(request), _key_of(request, segment=4)
        return web.json_response(await keys.look_up(self._runtime, zone, key))

    async def reset(self, request: web.Request) -> web.Response:
        text = await _looked_up_text(request)
        zone, key = self._zone_of(request), _key_of(request, segment=4)
        result = await resets.reset(self._runtime, zone, key, text)
        answer = {"cleared": sorted(result.cleared), "warnings": result.warnings}
        if result.cleared or not result.error:
            log.info("a key of zone %s was reset, by %s", zone, request.remote)
        if result.error:
            failure = {"error": result.error}
            return web.json_response(failure | answer, status=HTTPStatus.SERVICE_UNAVAILABLE)
        return web.json_response(await keys.look_up(self._runtime, zone, key) | answer)

    @changes_nothing
    async def look_up(self, request: web.Request) -> web.Response:
        text = read_text(await _body_of(request))
        return web.json_response(await look_up.look_up(self._runtime, text))

    async def usage(self, request: web.Request) -> web.StreamResponse:
        return await answer_usage(self._runtime, self._zone_of(request), request)

    async def list_overrides(self, request: web.Request) -> web.Response:
        return web.json_response(await overrides.list_overrides(self._runtime))

    async def override(self, request: web.Request) -> web.Response:
        terms = read_terms(await _body_of(request), "override", overrides.EXAMPLE)
        zone, key = self._zone_of(request), _key_of(request, segment=3)
        answer = await overrides.grant(self._runtime, zone, key, terms, take_text(terms.others))
        length = format_duration(terms.for_ms)
        log.info("a key of zone %s got an override for %s, by %s", zone, length, request.remote)
        return web.json_response(answer)

    async def end_override(self, request: web.Request) -> web.Response:
        text = await _looked_up_text(request)
        zone, key = self._zone_of(request), _key_of(request, segment=3)
        answer = await overrides.end(self._runtime, zone, key, text)
        if answer["ended"]:
            log.info("an override of zone %s was ended, by %s", zone, request.remote)
        return web.json_response(answer)

    def _zone_of(self, request: web.Request) -> str:
        if (zone := request.match_info["zone"]) not in self._runtime.config.zones:
            raise NoSuchZoneError("there is no such zone")
        return zone

    async def reload(self, request: web.Request) -> web.Response:
        path = self._runtime.path
        try:
            # The caller may send its file's hash, to learn whether the proxy reads another file.
            expected = request.query.get("sha256")
            is_other_file = await asyncio.to_thread(_differs, path, expected)
            if path and is_other_file:
                message = f"the proxy reads {path.absolute()}, which differs from this file"
                return _error(HTTPStatus.CONFLICT, message)
            await self._runtime.reload()
        except ConfigError as error:
            return _error(HTTPStatus.UNPROCESSABLE_ENTITY, str(error))
        except OperatorError as error:
            return _error(HTTPStatus.CONFLICT, str(error))
        return web.json_response({"reloaded": str(path)})


@web.middleware
async def _mark_busy(request: web.Request, handler: Handler) -> web.StreamResponse:
    connection = request.transport and request.transport.get_protocol()
    if not isinstance(connection, AdminConnection):
        # Its peer has left already.
        return await handler(request)
    connection.begin_request()
    try:
        return await handler(request)
    finally:
        connection.end_request()


def _key_of(request: web.Request, segment: int) -> str:
    """The rest of the path, decoded as a request's own text is.

    aiohttp would leave bytes that are not UTF-8 encoded.
    """
    return unquote(request.rel_url.raw_path.split("/", segment)[segment], errors="surrogateescape")


async def _body_of(request: web.Request) -> bytes:
    try:
        async with asyncio.timeout(BODY_TIMEOUT_S):
            return await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise BadTermsError(f"the body is over {MAX_BODY_BYTES:,} bytes") from None
    except (OSError, web.RequestPayloadError, HttpProcessingError):
        raise BadTermsError("the body did not arrive whole") from None


async def _looked_up_text(request: web.Request) -> str:
    return read_text(body) if (body := await _body_of(request)) else ""


def _differs(path: Path | None, sha256_hex: str | None) -> bool:
    if not (path and sha256_hex):
        return False
    try:
        return sha256(path.read_bytes()).hexdigest() != sha256_hex
    except OSError:
        # The reload goes ahead, so that its failure is recorded.
        return False


def _probe_response(trouble: str | None) -> web.Response:
    return web.Response(text=f"{trouble}\n", status=503) if trouble else web.Response(text="ok\n")


def _error(status: HTTPStatus, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status)


async def make_runner(runtime: Runtime) -> web.AppRunner:
    routes = AdminRoutes(runtime)
    application = web.Application(
        middlewares=[_mark_busy, routes.guard], client_max_size=MAX_BODY_BYTES
    )
    application.add_routes(
        [
            web.get("/", routes.page),
            web.get("/healthz", routes.healthz),
            web.get("/readyz", routes.readyz),
            web.get("/metrics", routes.metrics),
            web.get("/status", routes.status),
            web.get("/zones", routes.zones),
            web.get("/bans", routes.list_bans),
            web.get(BAN_ROUTE, routes.look_up_address),
            web.put(BAN_ROUTE, routes.ban),
            web.delete(BAN_ROUTE, routes.unban),
            web.get(KEY_ROUTE, routes.key),
            web.delete(KEY_ROUTE, routes.reset),
            web.post("/look-up", routes.look_up),
            web.get("/zones/{zone}/usage", routes.usage),
            web.get("/overrides", routes.list_overrides),
            web.put(OVERRIDE_ROUTE, routes.override),
            web.delete(OVERRIDE_ROUTE, routes.end_override),
            web.post("/reload", routes.reload),
        ]
    )
    # aiohttp would log each malformed request, with its text.
    quiet = logging.Logger("admin", logging.CRITICAL)
    runner = web.AppRunner(application, access_log=None, logger=quiet, shutdown_timeout=1)
    await runner.setup()
    return runner
