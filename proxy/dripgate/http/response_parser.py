"""The general way to read a response: httptools, for heads that are not plain, and for chunks."""

import re

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from dripgate.http.errors import UpstreamError
from dripgate.http.heads import ResponseHead

# httptools has no limits of its own. This one covers a head with its 1xx preludes, and trailers.
MAX_HEAD_BYTES = 64 * 1024
SWITCHING_PROTOCOLS = 101

END_OF_HEAD = re.compile(rb"\n\r?\n")
CHUNKED_STAND_IN = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def _malformed(reason: object) -> UpstreamError:
    return UpstreamError(502, f"its answer is malformed: {reason}")


class ResponseHeadReader:
    """Collects one response's head from pieces, and skips the 1xx responses before it."""

    __slots__ = ("_headers", "_input", "_reason", "_received_bytes")

    def __init__(self) -> None:
        self._input = self._reason = b""
        self._received_bytes = 0
        self._headers: list[tuple[bytes, bytes]] = []

    def feed(self, data: bytes) -> tuple[ResponseHead, bytes] | None:
        """The head and the bytes behind it, once it is whole. Raises UpstreamError."""
        self._received_bytes += len(data)
        start, data = max(0, len(self._input) - 2), (self._input + data).lstrip(b"\r\n")
        while end := END_OF_HEAD.search(data, start):
            whole, data, start = data[: end.end()], data[end.end() :], 0
            self._check_size(self._received_bytes - len(data))
            head = self._parse(whole)
            if head.status >= 200 or head.status == SWITCHING_PROTOCOLS:
                return head, data
            data = data.lstrip(b"\r\n")
        self._check_size(self._received_bytes)
        if not b"HTTP/".startswith(data[:5]):
            raise _malformed("it is not HTTP")
        self._input = data
        return None

    def _check_size(self, size_bytes: int) -> None:
        if size_bytes > MAX_HEAD_BYTES:
            raise UpstreamError(502, "the head of its answer is too large")

    def _parse(self, head: bytes) -> ResponseHead:
        self._reason, self._headers = b"", []
        parser = HttpResponseParser(self)
        try:
            parser.feed_data(head)
        except HttpParserUpgrade:
            pass
        except HttpParserError as error:
            raise _malformed(error) from None
        if (status := parser.get_status_code()) < 100:
            raise _malformed(f"its status is {status}")
        codings = [value for name, value in self._headers if name.lower() == b"transfer-encoding"]
        if codings and b",".join(codings).lower() != b"chunked":
            raise _malformed("its transfer coding is not chunked")
        return ResponseHead(
            status,
            b"HTTP/1.1 %d %b\r\n" % (status, self._reason),
            parser.get_http_version() == "1.1",
            b"".join([b"%b: %b\r\n" % header for header in self._headers]),
        )

    # Called by the parser.

    def on_status(self, reason: bytes) -> None:
        self._reason += reason

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name, value.rstrip(b" \t")))


class ChunkedResponseBody:
    """Decodes one chunked body, and drops its trailers."""

    __slots__ = ("_idle_bytes", "_parser", "_pieces", "has_ended", "has_surplus")

    def __init__(self) -> None:
        self.has_ended = self.has_surplus = False
        self._pieces: list[bytes] = []
        # Received since the last byte of the body.
        self._idle_bytes = 0
        self._parser: HttpResponseParser | None = HttpResponseParser(self)
        self._parser.feed_data(CHUNKED_STAND_IN)

    def feed(self, data: bytes) -> bytes:
        """The body's next bytes. Raises UpstreamError."""
        assert self._parser
        try:
            self._parser.feed_data(data)
        except HttpParserError as error:
            if not self.has_ended:
                raise _malformed(error) from None
            self.has_surplus = True
        decoded, self._pieces = b"".join(self._pieces), []
        self._idle_bytes = 0 if decoded else self._idle_bytes + len(data)
        if self._idle_bytes > MAX_HEAD_BYTES and not self.has_ended:
            raise _malformed("its trailers are too large")
        return decoded

    def close(self) -> None:
        """Breaks the cycle with the parser, which refers back to this object."""
        self._parser = None

    # Called by the parser.

    def on_message_begin(self) -> None:
        if self.has_ended:
            raise ValueError("a second answer follows it")

    def on_body(self, data: bytes) -> None:
        self._pieces.append(data)

    def on_message_complete(self) -> None:
        self.has_ended = True
