"""The head of a request and of a response, whichever reader read it.

The rules for framing, keep-alive and hop-by-hop headers are here, and work on the fields alone.
"""

from collections.abc import Sequence

from dripgate.http.native import FieldFilter, field_value, field_values

HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}
    | {"proxy-authenticate", "proxy-authorization", "proxy-connection"}
)
# We write these ourselves, so naming them in `Connection` removes nothing.
REWRITTEN_IN_REQUESTS = HOP_BY_HOP.union(
    {"content-length", "expect", "host", "x-real-ip"},
    {"x-forwarded-for", "x-forwarded-host", "x-forwarded-proto"},
)
# A backend believes these, so only a trusted peer may send them.
FORWARDING_HEADERS = frozenset(
    ["forwarded"]
    + [f"x-forwarded-{name}" for name in ("port", "prefix", "scheme", "server", "ssl")]
)
KEPT_IN_RESPONSES = HOP_BY_HOP | {"content-length"}
STATUSES_WITHOUT_BODY = (204, 304)

_WITHOUT_HOP_BY_HOP = FieldFilter(HOP_BY_HOP)
_WITHOUT_HOST = FieldFilter(["host"])
_NO_OPTIONS: frozenset[str] = frozenset()
_USUAL_OPTIONS = {
    spelling: frozenset([spelling.lower()]) for spelling in ("keep-alive", "Keep-Alive", "close")
}


class RequestHead:
    __slots__ = (
        "authority",
        "body_bytes",
        "fields",
        "is_chunked",
        "is_http_11",
        "method",
        "options",
        "target",
        "upgrade",
        "wants_close",
    )

    def __init__(self, method: str, target: str, is_http_11: bool, fields: bytes) -> None:
        """The reader has checked the syntax, and that the host and the framing are unambiguous."""
        self.method = method
        self.target = target
        self.is_http_11 = is_http_11
        self.fields = fields
        # The host as the client spelt it, port and all. Only HTTP/1.0 may have none.
        self.authority = field_value(fields, "host")
        self.is_chunked = field_value(fields, "transfer-encoding") is not None
        # Below zero if there is no `Content-Length`.
        self.body_bytes = _content_length(fields)
        # The entries of `Connection`, in lower case.
        self.options = options = _connection_options(fields)
        self.wants_close = "close" in options if is_http_11 else "keep-alive" not in options
        # The protocol that it asks to switch to, if any.
        self.upgrade = (field_value(fields, "upgrade") or "") if "upgrade" in options else ""

    def getall(self, name: str, default: tuple[()]) -> Sequence[str]:
        return field_values(self.fields, name) or default

    def set_fields(self, fields: bytes) -> None:
        """They must say the same of the host, the framing and the connection."""
        self.fields = fields

    def set_authority(self, authority: str) -> None:
        self.authority = authority
        line = f"Host: {authority}\r\n".encode("utf-8", "surrogateescape")
        self.fields = line + _WITHOUT_HOST.apply(self.fields)

    def drop_connection_headers(self) -> None:
        """Drops the headers that `Connection` names. They stop here, so no limit may see them."""
        self.fields = _without_named(self.fields, self.options, REWRITTEN_IN_REQUESTS)


class ResponseHead:
    __slots__ = (
        "body_bytes",
        "fields",
        "is_chunked",
        "keeps_alive",
        "passed_fields",
        "status",
        "status_line",
    )

    def __init__(self, status: int, status_line: bytes, is_http_11: bool, fields: bytes) -> None:
        """`status_line` is as the client gets it, in HTTP/1.1."""
        self.status = status
        self.status_line = status_line
        self.fields = fields
        self.is_chunked = field_value(fields, "transfer-encoding") is not None
        # Below zero if there is no `Content-Length`.
        self.body_bytes = _content_length(fields)
        options = _connection_options(fields)
        self.keeps_alive = "close" not in options if is_http_11 else "keep-alive" in options
        # Those that the client gets.
        self.passed_fields = _WITHOUT_HOP_BY_HOP.apply(
            _without_named(fields, options, KEPT_IN_RESPONSES)
        )

    def has_no_body(self, answers_head: bool) -> bool:
        """Whether it ends with its head, whatever its fields say."""
        return answers_head or self.status in STATUSES_WITHOUT_BODY


def _content_length(fields: bytes) -> int:
    digits = field_value(fields, "content-length")
    if digits is None:
        return -1
    if len(digits) > 18:
        # The parser allows any number of leading zeros, and lengths that nobody will reach.
        return min(int(digits.lstrip("0") or 0), 1 << 62)
    length = 0
    for digit in digits:  # compiled, this is several times quicker than `int`
        length = length * 10 + ord(digit) - ord("0")
    return length


def _connection_options(fields: bytes) -> frozenset[str]:
    value = field_value(fields, "connection")
    if value is None:
        return _NO_OPTIONS
    return _USUAL_OPTIONS.get(value) or frozenset(
        [option.strip(" \t") for option in value.lower().split(",")]
    )


def _without_named(fields: bytes, options: frozenset[str], kept: frozenset[str]) -> bytes:
    if not options or (len(options) == 1 and ("keep-alive" in options or "close" in options)):
        return fields
    return FieldFilter(options - kept).apply(fields)
