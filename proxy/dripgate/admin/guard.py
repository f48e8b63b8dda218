"""Access control for the admin routes that are not public."""

from collections.abc import Callable
from hmac import compare_digest
from ipaddress import ip_address
from typing import TypeVar

from aiohttp import web

from dripgate.config.admin import Admin
from dripgate.engine.request import BadRequestError, host_of

F = TypeVar("F", bound=Callable[..., object])

_CHANGING_NOTHING: set[object] = set()


def changes_nothing(method: F) -> F:
    """Opens a handler to `read_token`, which may otherwise only GET."""
    _CHANGING_NOTHING.add(method)
    return method


def is_read_only(request: web.Request, settings: Admin | None) -> bool:
    return settings is not None and _carries(request, settings.read_bearer)


def check_access(request: web.Request, settings: Admin | None) -> None:
    # A connection may outlast the reload that removed `admin` and its token.
    if not settings:
        raise web.HTTPForbidden(text="The admin port is closed.\n")
    if is_read_only(request, settings):
        method = getattr(request.match_info.handler, "__func__", None)
        if request.method not in ("GET", "HEAD") and method not in _CHANGING_NOTHING:
            raise web.HTTPForbidden(text="The read token may change nothing.\n")
        return
    if settings.bearer:
        if not _carries(request, settings.bearer):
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


def _carries(request: web.Request, token: bytes) -> bool:
    scheme, _, text = request.headers.get("Authorization", "").partition(" ")
    given = text.strip().encode(errors="surrogateescape")
    return bool(token) and scheme.lower() == "bearer" and compare_digest(given, token)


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
