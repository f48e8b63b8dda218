"""The general way to read a response: any head that is not plain, and chunks.

What is sloppy but has one meaning is accepted, as in nginx. The client never sees those bytes, as
the head and the chunks are written afresh. llhttp refuses much of it, even at its most lenient.
"""

import re
from typing import Literal

from dripgate.http.errors import UpstreamError
from dripgate.http.heads import ResponseHead

# Covers a head with its 1xx preludes, and trailers.
MAX_HEAD_BYTES = 64 * 1024
SWITCHING_PROTOCOLS = 101

END_OF_HEAD = re.compile(rb"\n\r?\n")
# IIS may add a substatus, as in `403.1`.
STATUS_LINE = re.compile(rb"HTTP/(\d\.\d) +([1-9]\d\d)(?!\d)(?:\.\d+)?[ \t]*+([^\0\r]*)")
FIELD = re.compile(rb"([\w!#$%&'*+.^`|~-]+):([^\0\r]*)")
# Dropped: a name that is not a token, a lone word, or the status line again. Whitespace in or
# before a name is refused, since the line may be meant as framing, or continue the one above.
STRAY_LINE = re.compile(rb"[^\0- :\x7f]+(?::[^\0\r]*)?|HTTP/[^\0\r]*")
LENGTH = re.compile(rb"0*(\d{1,19})")
CHUNK_SIZE = re.compile(rb"0*([0-9A-Fa-f]{1,16})[ \t]*(?:;[^\r]*)?")

Field = tuple[bytes, bytes]


def _malformed(reason: str) -> UpstreamError:
    return UpstreamError(502, f"its answer is malformed: {reason}")


class ResponseHeadReader:
    """Collects one response's head from pieces, and skips the 1xx responses before it."""

    __slots__ = ("_input", "_received_bytes")

    def __init__(self) -> None:
        self._input = b""
        self._received_bytes = 0

    def feed(self, data: bytes) -> tuple[ResponseHead, bytes] | None:
        """The head and the bytes behind it, once it is whole. Raises UpstreamError."""
        self._received_bytes += len(data)
        start, data = max(0, len(self._input) - 2), (self._input + data).lstrip(b"\r\n")
        while end := END_OF_HEAD.search(data, start):
            whole, data, start = data[: end.end()], data[end.end() :], 0
            self._check_size(self._received_bytes - len(data))
            head = _parse_head(whole)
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


def _parse_head(head: bytes) -> ResponseHead:
    first_line, *lines = [line.rstrip(b"\r") for line in head.split(b"\n")[:-2]]
    if not (found := STATUS_LINE.fullmatch(first_line)):
        raise _malformed("its status line is not valid")
    version, status, reason = found.groups()
    fields = []
    for line in lines:
        if field := FIELD.fullmatch(line):
            fields.append((field[1], field[2].strip(b" \t")))
        elif not STRAY_LINE.fullmatch(line):
            raise _malformed("a header is not valid")
    return ResponseHead(
        int(status),
        b"HTTP/1.1 %b %b\r\n" % (status, reason),
        b"1.1" <= version < b"2.0",
        b"".join([b"%b: %b\r\n" % field for field in _with_one_framing(fields)]),
    )


def _with_one_framing(fields: list[Field]) -> list[Field]:
    """Leaves at most one field that frames the body. Raises UpstreamError if they conflict."""
    kept: list[Field] = []
    length = coding = None
    for name, value in fields:
        lower_name = name.lower()
        if lower_name == b"content-length":
            for digits in [each.strip(b" \t") for each in value.split(b",")]:
                if not (found := LENGTH.fullmatch(digits)) or length not in (None, found[1]):
                    raise _malformed("its Content-Length is not one number")
                if length is None:
                    length = found[1]
                    kept.append((name, digits))
        elif lower_name != b"transfer-encoding":
            kept.append((name, value))
        elif value.lower() != b"identity":
            if coding or value.lower() != b"chunked":
                raise _malformed("its transfer coding is not chunked")
            coding = value
            kept.append((name, value))
    if length and coding:
        raise _malformed("it has both Content-Length and Transfer-Encoding")
    return kept


class ChunkedResponseBody:
    """Decodes one chunked body, and drops its extensions and trailers."""

    __slots__ = ("_data_left", "_framing_bytes", "_input", "_next_line", "has_ended", "has_surplus")

    def __init__(self) -> None:
        self.has_ended = self.has_surplus = False
        self._next_line: Literal["size", "end of data", "trailer"] = "size"
        # The start of a line that has yet to end.
        self._input = b""
        # What is to come of the current chunk, and what has come since the last one.
        self._data_left = self._framing_bytes = 0

    def feed(self, data: bytes) -> bytes:
        """The body's next bytes. Raises UpstreamError."""
        data, self._input = self._input + data, b""
        pieces, at = [], 0
        while at < len(data) and not self.has_ended:
            if self._data_left:
                pieces.append(piece := data[at : at + min(self._data_left, len(data))])
                self._data_left, self._framing_bytes = self._data_left - len(piece), 0
                at += len(piece)
            elif end := data.find(b"\n", at) + 1:
                self._read_line(data[at:end].rstrip(b"\r\n"))
                self._framing_bytes, at = self._framing_bytes + end - at, end
            else:
                self._input, at = data[at:], len(data)
        self.has_surplus = at < len(data)
        if self._framing_bytes + len(self._input) > MAX_HEAD_BYTES and not self.has_ended:
            raise _malformed("its trailers are too large")
        return b"".join(pieces)

    def _read_line(self, line: bytes) -> None:
        if self._next_line == "size":
            if not (found := CHUNK_SIZE.fullmatch(line)):
                raise _malformed("a chunk's size is not valid")
            self._data_left = int(found[1], 16)
            self._next_line = "end of data" if self._data_left else "trailer"
        elif self._next_line == "end of data":
            if line:
                raise _malformed("a chunk is longer than its size")
            self._next_line = "size"
        else:
            self.has_ended = not line
