"""Access control for the admin routes that are not public."""

from hmac import compare_digest
from ipaddress import ip_address

from aiohttp import web

from dripgate.config.admin import Admin
from dripgate.engine.request import BadRequestError, host_of


def check_access(request: web.Request, settings: Admin | None) -> None:
    # A connection may outlast the reload that removed `admin` and its token.
    if not settings:
        raise web.HTTPForbidden(text="The admin port is closed.\n")
    if settings.bearer:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        given = token.strip().encode(errors="surrogateescape")
        if scheme.lower() != "bearer" or not compare_digest(given, settings.bearer):
            raise web.HTTPUnauthorized(
                text="This needs the admin token.\n", headers={"WWW-Authenticate": "Bearer"}
            )
        return

    # A page in the operator's browser is a loopback peer too. Origin reveals a cross-site request,
    # and Host reveals DNS rebinding.
    authority = request.headers.get("Host", "localhost")
    is_same_origin = request.headers.get("Origin") in (None, f"http://{authority}")
    if not (
        _is_loopback(request.remote or "") and _is_loopback_authority(authority) and is_same_origin
    ):
        raise web.HTTPForbidden(text="Without an admin token, this answers only on localhost.\n")


def _is_loopback_authority(authority: str) -> bool:
    try:
        host = host_of(authority)
    except BadRequestError:
        return False
    return host == "localhost" or _is_loopback(host.strip("[]"))


def _is_loopback(text: str) -> bool:
    try:
        return ip_address(text).is_loopback
    except ValueError:
        return False
