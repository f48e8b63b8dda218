"""The general way to read a request: aiohttp's parser, for every head that is not plain.

This is the only module that touches undocumented parts of aiohttp.
`tests/proxy/test_aiohttp_contract.py` fails when they change.

The parser gets one whole head, or one chunked body, and never the bytes behind it. So nothing of
one request, such as a trailer, can reach the next.
"""

import re
from typing import Any

from aiohttp import HttpVersion10, HttpVersion11
from aiohttp.http import HttpProcessingError, HttpRequestParser, RawRequestMessage
from aiohttp.streams import EMPTY_PAYLOAD

from dripgate.http.errors import HttpError, UnsupportedRequestError
from dripgate.http.heads import RequestHead

MAX_HEADERS = 1000
MAX_TRAILER_BYTES = 8190

TOKEN = rb"[\w!#$%&'*+.^`|~-]"
START_OF_REQUEST = re.compile(TOKEN + rb"*+(?: |\Z)")
BARE_LINE_FEED = re.compile(rb"(?<!\r)\n")
# The parser knows only some methods. These need no stand-in, or have rules of their own.
KNOWN_METHODS = re.compile(rb"(?:GET|POST|PUT|DELETE|HEAD|OPTIONS|PATCH|CONNECT|PRI) ")
# Some backends take `head` for `HEAD`, and would frame their answer differently than we expect.
KNOWN_IN_ANY_CASE = re.compile(KNOWN_METHODS.pattern, re.IGNORECASE)
METHOD = re.compile(TOKEN + rb"++(?= )")
TO_ASCII = bytes(range(128)) + b"x" * 128
# RFC 9110 has a later HTTP/1 served as 1.1.
LATER_VERSION = re.compile(rb" HTTP/1\.[1-9][0-9]{0,2}\Z")
# nginx drops a field whose name is visible text but no token.
MISNAMED_FIELD = re.compile(rb"(?m)^" + TOKEN + rb"*+[^\x00-\x20\x7f:]++:[^\r\n]*+\r\n(?![ \t])")
CONTROL_IN_VALUE = re.compile(rb"[\x01-\x08\x0b\x0c\x0e-\x1f\x7f]")
# A backslash may stand in any value but a length or a coding, and in no name.
CONTROLS_TO_BACKSLASHES = CONTROL_IN_VALUE.sub(rb"\\", bytes(range(256)))
# The parser refuses these or their repeats, though neither the host nor the framing is ambiguous.
HARMLESS_NAMES = re.compile(
    rb"(?im)^(?=(?:content-(?:location|range|type)|etag|max-forwards|server|user-agent"
    rb"|sec-websocket-key1):)"
)
# As for an upgrade, the parser then returns the bytes that follow the body.
CHUNKED_STAND_IN = (
    b"POST / HTTP/1.1\r\nHost: x\r\nConnection: upgrade\r\nUpgrade: websocket\r\n"
    b"Transfer-Encoding: chunked\r\n\r\n"
)


class NoBackPressure:
    """The protocol that the parser reports to. The connection regulates its input by itself."""

    def pause_reading(self) -> None:
        pass

    def resume_reading(self, resume_parser: bool = True) -> None:
        pass


_PROTOCOL: Any = NoBackPressure()
# Bodies are read as soon as they are fed, so their streams never wait on it.
_NO_LOOP: Any = None


def _new_parser(max_line_bytes: int) -> HttpRequestParser:
    return HttpRequestParser(
        _PROTOCOL,
        _NO_LOOP,
        1 << 20,
        max_line_size=max_line_bytes,
        max_field_size=max_line_bytes,
        max_headers=MAX_HEADERS,
        auto_decompress=False,
    )


class HeadParser:
    """Reads whole heads, one at a time. All of a worker's connections share one."""

    def __init__(self, max_head_bytes: int) -> None:
        self.max_head_bytes = max_head_bytes
        self._idle_parser: HttpRequestParser | None = None

    def find_end(self, data: bytes, start: int, checked: int) -> int:
        """Where the head at `start` ends, or -1. Raises HttpError if it can never be a valid one.

        An earlier call has seen the first `checked` bytes of it.
        """
        limit = start + self.max_head_bytes
        end = data.find(b"\r\n\r\n", start + max(0, checked - 3), limit)
        if end >= 0:
            return end + 4
        if len(data) >= limit:
            raise HttpError(431 if data.find(b"\n", start, limit) >= 0 else 414)
        if BARE_LINE_FEED.search(data, start + checked) or not START_OF_REQUEST.match(
            data, start, start + 100
        ):
            raise HttpError(400)
        return -1

    def parse(self, head: bytes) -> RequestHead:
        """Raises HttpError with the status for a bad one."""
        if KNOWN_METHODS.match(head) and head.isascii():
            try:
                message = self._feed(head)
            except HttpError:
                pass
            else:
                return _head_of(message, message.method, message.path, message.raw_headers)
        return self._parse_with_stand_ins(head)

    def _parse_with_stand_ins(self, head: bytes) -> RequestHead:
        """Replaces what the parser would refuse though nginx forwards it, then restores it."""
        # The parser lets a bare LF end an HTTP/0.9 request line. The lines here end in CRLF.
        line, _, rest = head.partition(b"\r\n")
        if BARE_LINE_FEED.search(head) or len(line.split()) < 2:
            raise HttpError(400)
        stand_in = LATER_VERSION.sub(b" HTTP/1.1", line.translate(TO_ASCII).rstrip(b" "))
        if not KNOWN_IN_ANY_CASE.match(line) and (method := METHOD.match(line)):
            stand_in = b"GET" + stand_in[method.end() :]
        rest = MISNAMED_FIELD.sub(b"", rest)
        fields = HARMLESS_NAMES.sub(b"x", rest.translate(CONTROLS_TO_BACKSLASHES))
        message = self._feed(stand_in + b"\r\n" + fields)
        headers = [_name_and_value(each) for each in rest.split(b"\r\n")[:-2]]
        method_text, target, *_ = (each.decode("utf-8", "surrogateescape") for each in line.split())
        return _head_of(message, method_text, target, headers)

    def _feed(self, head: bytes) -> RawRequestMessage:
        parser, self._idle_parser = self._idle_parser or _new_parser(self.max_head_bytes), None
        try:
            messages, _, _ = parser.feed_data(head)
        except HttpProcessingError as error:
            raise HttpError(431 if error.message.startswith("Too many headers") else 400) from None
        if len(messages) != 1:
            raise HttpError(400)
        message, body = messages[0]
        if body is EMPTY_PAYLOAD and not (message.should_close or message.upgrade):
            self._idle_parser = parser
        return message


def _name_and_value(line: bytes) -> tuple[bytes, bytes]:
    name, _, value = line.partition(b":")
    value = value.strip(b" \t")
    # Some backends would trim it away, and so see another key than a limit did.
    if CONTROL_IN_VALUE.search(value[:1] + value[-1:]):
        raise HttpError(400)
    return name, value


def _head_of(message: RawRequestMessage, method: str, target: str, headers: Any) -> RequestHead:
    if message.version not in (HttpVersion11, HttpVersion10):
        raise UnsupportedRequestError(505, method, target)
    if (coding := message.headers.get("Transfer-Encoding")) is not None:
        if message.version == HttpVersion10 or not message.chunked:
            raise UnsupportedRequestError(400, method, target)
        if coding.lower() != "chunked":
            raise UnsupportedRequestError(501, method, target)
    fields = b"".join([b"%b: %b\r\n" % header for header in headers])
    return RequestHead(method, target, message.version == HttpVersion11, fields)


class ChunkedRequestBody:
    """Decodes one chunked body, and drops its trailers."""

    def __init__(self) -> None:
        self._parser = _new_parser(MAX_TRAILER_BYTES)
        ((_, self._body),), _, _ = self._parser.feed_data(CHUNKED_STAND_IN)

    def feed(self, data: bytes) -> tuple[bytes, int]:
        """The body's next bytes and, once it has ended, how many of `data` follow it; else -1."""
        try:
            _, has_ended, rest = self._parser.feed_data(data)
        except HttpProcessingError:
            raise HttpError(400) from None
        return self._body.read_nowait(), len(rest) if has_ended else -1
