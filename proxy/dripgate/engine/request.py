"""A request as limits see it: one spelling of its host and of its path."""

import os
import re
from binascii import unhexlify
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

from dripgate.engine.address import Address
from dripgate.payloads.llm_usage import Usage
from dripgate.tokens.claims import Claims

AUTHORITY = re.compile(r"((?:[\w~-]+\.)*[\w~-]+|\[[0-9a-f:.]+\])\.?(?::\d{0,5})?", re.ASCII)
MAX_AUTHORITY_LENGTH = 260
ABSOLUTE_FORM = re.compile(r"(?:http|ws)s?://([^/?]*)/?(.*)", re.IGNORECASE)
BAD_ESCAPE = re.compile(r"%(?:00|(?![0-9A-Fa-f]{2}))")
ESCAPES = re.compile(rb"%[0-9A-Fa-f]{2}(?:%[0-9A-Fa-f]{2})*+")


class BadRequestError(Exception):
    """The request could be read in more than one way. The text quotes nothing from it."""


class NotYetKnownError(Exception):
    """A variable comes from a body or a response that is not at hand."""


class Headers(Protocol):
    def getall(self, name: str, default: tuple[()], /) -> Sequence[str]:
        """The value of each header of that name, which is given in lower case."""


class Response(NamedTuple):
    status: int
    headers: Headers
    # What a language model's answer has used. None until its body has ended.
    usage: Usage | None = None


class Request:
    __slots__ = (
        "address",
        "args",
        "body",
        "claims",
        "declared_bytes",
        "headers",
        "host",
        "id",
        "is_check",
        "method",
        "prompt_tokens",
        "response",
        "scheme",
        "server_name",
        "target",
        "uri",
    )

    def __init__(
        self,
        address: Address,
        method: str,
        scheme: str,
        host: str,
        target: str,
        headers: Headers,
        declared_bytes: int = 0,
    ) -> None:
        self.address = address
        self.method = method
        self.scheme = scheme
        self.host = host
        self.target = target
        self.headers = headers
        # Known once a route is chosen.
        self.server_name = ""
        # Empty until something needs it.
        self.id = ""
        # Whether another gateway serves it, and only asks.
        self.is_check = False
        # The length of the body, if the request says it.
        self.declared_bytes = declared_bytes
        # The values of the body's variables, by name, once it has been read.
        self.body: Mapping[str, Sequence[str]] | None = None
        # The prompt's part of `$llm_estimate`, if that has been read.
        self.prompt_tokens: int | None = None
        self.response: Response | None = None
        # Those of its token. None until a route needs them.
        self.claims: Claims | None = None
        if "#" in target:
            raise BadRequestError("the target has a fragment")
        path, self.args = target, ""
        if "?" in target:
            path, _, self.args = target.partition("?")
        self.uri = normalize_path(path) if "%" in path or "//" in path or "/." in path else path


def make_request_id() -> str:
    """As in nginx: sixteen random bytes, in hex."""
    return os.urandom(16).hex()


@lru_cache(maxsize=1024)
def host_of(authority: str) -> str:
    """`Example.COM.:8080` is `example.com`."""
    if len(authority) > MAX_AUTHORITY_LENGTH or not authority.isascii():
        raise BadRequestError("the host is malformed")
    found = AUTHORITY.fullmatch(authority.lower())
    if not found:
        raise BadRequestError("the host is malformed")
    return found[1]


def split_absolute(target: str) -> tuple[str, str]:
    """`http://example.com/a?b` is `example.com` and `/a?b`."""
    if not (found := ABSOLUTE_FORM.fullmatch(target)):
        raise BadRequestError("the target is not an http URL")
    return found[1], "/" + found[2]


def percent_decode(text: str) -> str:
    """Unlike `unquote`, it joins the raw and the escaped bytes of one character."""
    if "%" not in text:
        return text
    data = ESCAPES.sub(_unescaped, text.encode("utf-8", "surrogateescape"))
    return data.decode("utf-8", "surrogateescape")


def _unescaped(escapes: re.Match[bytes]) -> bytes:
    return unhexlify(escapes[0].replace(b"%", b""))


def normalize_path(path: str) -> str:
    """Decodes once, merges slashes and resolves dots, as nginx does before it picks a location."""
    if BAD_ESCAPE.search(path):
        raise BadRequestError("the path has a bad escape")
    segments = percent_decode(path).split("/")
    kept: list[str] = []
    for segment in segments:
        if segment == "..":
            if not kept:
                raise BadRequestError("the path climbs above the root")
            kept.pop()
        elif segment not in ("", "."):
            kept.append(segment)
    if segments[-1] in ("", ".", ".."):
        kept.append("")
    return "/" + "/".join(kept)
