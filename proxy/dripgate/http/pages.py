"""Responses of our own, as ready bytes."""

from collections.abc import Mapping
from email.utils import formatdate
from functools import cache
from http.client import responses
from typing import Final

from dripgate.http.heads import STATUSES_WITHOUT_BODY

PLAIN_TEXT = "text/plain; charset=utf-8"
USUAL_METHODS = "GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS"
# nginx's status for closing the connection without a reply.
CLOSE_WITHOUT_REPLY = 444


class Page:
    __slots__ = ("body", "fields", "status", "status_line")

    def __init__(self, status: int, fields: bytes, body: bytes) -> None:
        self.status: Final = status
        self.status_line: Final = f"HTTP/1.1 {status} {responses.get(status, '')}\r\n".encode()
        self.fields: Final = fields
        self.body: Final = body


def make_page(status: int, body: str, headers: Mapping[str, str]) -> Page:
    content = b"" if status in STATUSES_WITHOUT_BODY else body.encode()
    lines = [f"{name}: {value}" for name, value in headers.items()]
    if content and "content-type" not in map(str.lower, headers):
        lines.append(f"Content-Type: {PLAIN_TEXT}")
    if status == 405 and "allow" not in map(str.lower, headers):
        # RFC 9110 requires it. Empty, it says that no method is allowed.
        lines.append("Allow: ")
    if status not in STATUSES_WITHOUT_BODY:
        lines.append(f"Content-Length: {len(content)}")
    return Page(status, "".join([f"{line}\r\n" for line in lines]).encode(), content)


@cache
def status_page(status: int) -> Page:
    headers = {"Allow": USUAL_METHODS} if status == 405 else {}
    return make_page(status, f"{status} {responses.get(status, 'Refused')}\n", headers)


def explained_page(status: int, reason: str) -> Page:
    return make_page(status, f"{status} {responses.get(status, 'Refused')}: {reason}\n", {})


class DateLine:
    """The `Date` header, formatted once a second."""

    __slots__ = ("_line", "_unix_s")

    def __init__(self) -> None:
        self._unix_s, self._line = -1, b""

    def at(self, now_ms: int) -> bytes:
        if (unix_s := now_ms // 1000) != self._unix_s:
            self._unix_s = unix_s
            self._line = f"Date: {formatdate(unix_s, usegmt=True)}\r\n".encode()
        return self._line
