"""The request that the command line describes, as the proxy would read it."""

import os
import re
from collections.abc import Sequence

from multidict import CIMultiDict

from dripgate.config.settings import Config
from dripgate.config.values import MAX_INSPECTED_BYTES
from dripgate.engine.address import Address, TrustedProxies, parse_address
from dripgate.engine.request import BadRequestError, Request, host_of
from dripgate.errors import OperatorError
from dripgate.http.heads import RequestHead
from dripgate.http.underscores import NamesWithUnderscores
from dripgate.limits.units import format_size
from dripgate.offline.explain.values import quoted

FORM = "application/x-www-form-urlencoded"

_URL = re.compile(r"(?:(https?)://)?([^/?#]*)([^#]*)(?:#.*)?", re.IGNORECASE)
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class UsageError(OperatorError):
    exit_status = 2


def read_body(data: str) -> bytes:
    """Takes text, `@FILE`, or `@-` for standard input. A file's bytes are not changed."""
    if not data.startswith("@"):
        return os.fsencode(data)
    name = data[1:]
    try:
        with open(0 if name == "-" else name, "rb", closefd=name != "-") as file:
            body = file.read(MAX_INSPECTED_BYTES + 1)
    except OSError as error:
        raise UsageError(f"-d: the file {quoted(name)} cannot be read: {error.strerror}.") from None
    if len(body) > MAX_INSPECTED_BYTES:
        most = format_size(MAX_INSPECTED_BYTES)
        raise UsageError(f"-d: the body is over {most}, which is the most that a route can read.")
    return body


def read_request(
    config: Config,
    url: str,
    method: str,
    header_lines: Sequence[str],
    ip: str,
    body: bytes | None,
) -> tuple[Request, list[str]]:
    """Returns the request, and lines that introduce it. Raises BadRequestError."""
    headers = CIMultiDict(map(_header, header_lines))
    if not (peer := parse_address(ip)):
        raise UsageError(f"--ip: {quoted(ip)} is not an IP address.")
    if not _TOKEN.fullmatch(method):
        raise UsageError(f"-X: {quoted(method)} is not a method, such as POST.")
    scheme, authority, target = _split(url.strip())
    client, origin_note = _client(config, peer, headers)
    if body is not None:
        _add_headers_for(body, headers)
    host = host_of(headers.setdefault("Host", authority or "localhost"))
    head = _head_of(method.upper(), target, headers)
    seen = head
    if config.allow_underscores:
        seen = NamesWithUnderscores(config.client_ip_header).admit(head)
    request = Request(client, head.method, scheme, host, target, seen, max(0, head.body_bytes))
    request.is_check = not config.proxies_anything

    lines = [f"{request.method} {scheme}://{host}{target}", f"  From {client.text}{origin_note}."]
    if request.uri != target.partition("?")[0]:
        lines.append(f"  Its path is matched as {quoted(request.uri)}.")
    if not config.allow_underscores:
        lines += [
            f"  Its header {name} is not limited or forwarded: the name has an underscore, "
            "and allow_underscores is false."
            for name in dict.fromkeys(headers)
            if "_" in name
        ]
    return request, lines


def _add_headers_for(body: bytes, headers: CIMultiDict[str]) -> None:
    """Adds what curl does."""
    headers.setdefault("Content-Type", FORM)
    if "Transfer-Encoding" in headers:
        return
    if headers.setdefault("Content-Length", str(len(body))) != str(len(body)):
        raise UsageError(f"-H: Content-Length is not the body's {len(body)} bytes; leave it out.")


def _head_of(method: str, target: str, headers: CIMultiDict[str]) -> RequestHead:
    if not re.fullmatch("[0-9]{1,19}", headers.get("Content-Length", "0")):
        raise BadRequestError("its Content-Length is not a number")
    fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    head = RequestHead(method, target, True, fields.encode("utf-8", "surrogateescape"))
    head.drop_connection_headers()
    return head


def _header(line: str) -> tuple[str, str]:
    name, colon, value = line.partition(":")
    if not (colon and _TOKEN.fullmatch(name)) or re.search("[\r\n]", value.strip()):
        raise UsageError("-H: write a header as 'Name: value'.")
    return name, value.strip()


def _split(url: str) -> tuple[str, str, str]:
    """Returns the scheme, the authority and the target. As in a browser, a fragment is dropped."""
    found = _URL.fullmatch(url)
    if not (url and found and url.isprintable()) or " " in url or found[2].endswith(":"):
        raise UsageError(f"{quoted(url)} is not a URL; write https://example.com/path or /path.")
    if "@" in found[2]:
        raise UsageError("The URL has a user name; give it with -H 'Authorization: Basic ...'.")
    return (found[1] or "http").lower(), found[2], "/" + found[3].removeprefix("/")


def _client(config: Config, peer: Address, headers: CIMultiDict[str]) -> tuple[Address, str]:
    proxies = TrustedProxies(config.trusted_proxies, config.client_ip_header)
    claimed = headers.getall(proxies.header, [])
    if not claimed:
        return peer, ""
    if not proxies.has(peer):
        return peer, f", which is not a trusted proxy, so {proxies.header} is ignored"
    origin_note = f", by the {proxies.header} of the trusted proxy {peer.text}"
    return proxies.client_behind(peer, claimed), origin_note
