"""Makes the request that limits see from a parsed message, and refuses what is ambiguous."""

from aiohttp import HttpVersion10, HttpVersion11
from aiohttp.hdrs import CONNECTION, HOST, TRANSFER_ENCODING
from multidict import MultiMapping

from dripgate.engine.address import TrustedProxies
from dripgate.engine.request import BadRequestError, Request, host_of, split_absolute
from dripgate.frontends.exchange import Exchange
from dripgate.frontends.proxy.request_head import declared_length
from dripgate.http.errors import HttpError
from dripgate.http.headers import without_connection_headers

VERSIONS = (HttpVersion11, HttpVersion10)


def read_request(exchange: Exchange, proxies: TrustedProxies) -> Request:
    message, caller = exchange.message, exchange.caller
    headers: MultiMapping[str] = message.headers
    target = message.path

    if message.version not in VERSIONS:
        raise HttpError(505)
    if TRANSFER_ENCODING in headers:
        if message.version == HttpVersion10:
            raise BadRequestError("HTTP/1.0 has no transfer codings")
        if headers[TRANSFER_ENCODING].lower() != "chunked":
            raise HttpError(501)
    if message.method == "CONNECT":
        raise HttpError(405)

    authority = headers.get(HOST)
    if target[0] != "/" and target != "*":
        # The target's host outranks the header, for routing, keys and the backend alike.
        authority, target = split_absolute(target)
        headers = message.headers.copy()
        headers[HOST] = authority
    # Only HTTP/1.0 gets past the parser without a host.
    host = "" if authority is None else host_of(authority)
    exchange.authority = authority or ""

    address = caller.address
    if caller.is_trusted:
        address = proxies.client_behind(address, headers.getall(proxies.header, ()))
    if CONNECTION in headers:
        headers = without_connection_headers(headers)
    declared_bytes = declared_length(message) if exchange.client.has_body else 0
    return Request(address, message.method, caller.scheme, host, target, headers, declared_bytes)
