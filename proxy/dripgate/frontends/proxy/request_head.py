"""The request head that the backend gets. Headers pass as the bytes they came in, and in order."""

from aiohttp import HttpVersion11

from dripgate.engine.request import Request
from dripgate.frontends.client import Message
from dripgate.frontends.exchange import Exchange
from dripgate.http.headers import REWRITTEN_IN_REQUESTS, sort_headers

# A backend believes these, so only a trusted peer may send them.
FORWARDING_HEADERS = frozenset(
    b"forwarded x-forwarded-port x-forwarded-prefix x-forwarded-scheme x-forwarded-server"
    b" x-forwarded-ssl".split()
)
UPGRADE_LINES = b"Connection: upgrade\r\nUpgrade: websocket\r\n"


def asks_for_websocket(message: Message) -> bool:
    """No other upgrade is passed on: requests inside tunnelled h2c would escape every limit."""
    return (
        bool(message.upgrade)
        and message.method == "GET"
        and message.version == HttpVersion11
        and message.headers["Upgrade"].lower() == "websocket"
        and not message.chunked
        and not declared_length(message)
    )


def declared_length(message: Message) -> int:
    # The parser has checked that it fits 64 bits, but allows any number of leading zeros.
    return int(message.headers.get("Content-Length", "").lstrip("0") or 0)


class RequestHeads:
    """Writes the head that the backend gets."""

    def __init__(self, client_ip_header: str, default_authority: str) -> None:
        forwarding = FORWARDING_HEADERS | {client_ip_header.lower().encode()}
        self._rewritten_for_untrusted = REWRITTEN_IN_REQUESTS | forwarding
        self._default_authority = default_authority

    def build(self, exchange: Exchange, request: Request) -> bytes:
        message, caller = exchange.message, exchange.caller
        rewritten = REWRITTEN_IN_REQUESTS if caller.is_trusted else self._rewritten_for_untrusted
        # As in nginx: CGI-style backends take `X_Real_IP` or `X.Real.IP` for `X-Real-IP`.
        lines, taken = sort_headers(message.raw_headers, rewritten, drop_odd_names=True)

        if message.chunked:
            lines += b"Transfer-Encoding: chunked\r\n"
        elif b"content-length" in taken:
            lines += b"Content-Length: %d\r\n" % declared_length(message)
        if message.upgrade and asks_for_websocket(message):
            lines += UPGRADE_LINES

        authority = exchange.authority or self._default_authority
        chain, scheme, public_authority = caller.address.text, caller.scheme, authority
        if caller.is_trusted:
            if earlier := _text(taken.get(b"x-forwarded-for", b"")):
                chain = f"{earlier}, {chain}"
            scheme = _text(taken.get(b"x-forwarded-proto", b"")) or scheme
            public_authority = _text(taken.get(b"x-forwarded-host", b"")) or authority
        ours = (
            f"{request.method} {request.target} HTTP/1.1\r\n"
            f"Host: {authority}\r\n"
            f"X-Forwarded-For: {chain}\r\n"
            f"X-Forwarded-Proto: {scheme}\r\n"
            f"X-Forwarded-Host: {public_authority}\r\n"
            f"X-Real-IP: {request.address.text}\r\n"
        )
        return ours.encode("utf-8", "surrogateescape") + lines + b"\r\n"


def _text(value: bytes) -> str:
    return value.decode("utf-8", "surrogateescape")
