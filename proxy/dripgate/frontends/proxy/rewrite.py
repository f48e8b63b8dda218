"""A route's own changes to the request that the backend gets."""

import re
from dataclasses import dataclass
from urllib.parse import quote, unquote

from dripgate.config.routes import Route
from dripgate.engine.readers import Readers
from dripgate.engine.request import Request
from dripgate.engine.templates import Template
from dripgate.http.errors import HttpError

CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")
PATH_PUNCTUATION = "/!$&'()*+,;=:@"


@dataclass(frozen=True)
class RewriteSettings:
    stripped_prefix: str
    added_headers: tuple[tuple[str, Template], ...]
    removed_headers: tuple[str, ...]

    @classmethod
    def of(cls, route: Route) -> "RewriteSettings | None":
        if not (route.strip_prefix or route.request_headers):
            return None
        changes = route.request_headers
        added, removed = (changes.set, changes.remove) if changes else ({}, ())
        prefix = route.path.path.removesuffix("/") if route.strip_prefix else ""
        return cls(prefix, tuple(added.items()), removed)


class Rewrite:
    def __init__(self, settings: RewriteSettings, readers: Readers) -> None:
        self._prefix = settings.stripped_prefix
        self._added = [(name, readers.template(value)) for name, value in settings.added_headers]
        replaced = (*dict(settings.added_headers), *settings.removed_headers)
        self._dropped = {name.lower().encode() for name in replaced}

    def apply(self, head: bytes, request: Request) -> bytes:
        lines = [f"{request.method} {self._target(request)} HTTP/1.1"]
        dropped = self._dropped
        for name, read in self._added:
            # A decoded variable may hold a line break, which must not end the header.
            if value := CONTROL_CHARACTER.sub(lambda found: quote(found[0]), read(request)):
                lines.append(f"{name}: {value}")
            elif name.lower() == "host":
                dropped = dropped - {b"host"}
        ours = "\r\n".join(lines).encode("utf-8", "surrogateescape")
        kept = [
            line
            for line in head.split(b"\r\n")[1:]
            if line.partition(b":")[0].lower() not in dropped
        ]
        return b"\r\n".join([ours, *kept])

    def _target(self, request: Request) -> str:
        if not self._prefix:
            return request.target
        rest = request.uri.removeprefix(self._prefix)
        # Else `/apilogin` under `/api` would reach `/login`, past the limits on `/api/login`.
        if rest and not rest.startswith("/"):
            raise HttpError(404)
        path, mark, args = request.target.partition("?")
        raw_rest = path.removeprefix(self._prefix)
        if not raw_rest.startswith("/") or unquote(raw_rest, errors="surrogateescape") != rest:
            # It took decoding or resolving to match, so the original bytes have no prefix to cut.
            raw_rest = quote(rest, PATH_PUNCTUATION, errors="surrogateescape")
        return (raw_rest or "/") + mark + args
