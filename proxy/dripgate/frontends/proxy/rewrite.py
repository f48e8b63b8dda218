"""A route's own changes to the request that the backend gets."""

import re
from urllib.parse import quote

from dripgate.engine.readers import Readers
from dripgate.engine.request import Request, percent_decode
from dripgate.engine.route import CATCH_ALL_SERVER
from dripgate.frontends.proxy.settings import ForwardSettings
from dripgate.http.underscores import dashed

CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")
PATH_PUNCTUATION = "/!$&'()*+,;=:@"


class Rewrite:
    def __init__(self, settings: ForwardSettings, readers: Readers) -> None:
        self._prefix = settings.stripped_prefix
        self._added = [(name, readers.template(value)) for name, value in settings.added_headers]
        replaced = (*dict(settings.added_headers), *settings.removed_headers)
        self._dropped = {dashed(name.encode()) for name in replaced}

    @classmethod
    def of(cls, settings: ForwardSettings, readers: Readers) -> "Rewrite | None":
        changes = settings.stripped_prefix or settings.added_headers or settings.removed_headers
        return cls(settings, readers) if changes else None

    def apply(self, head: bytes, request: Request) -> bytes:
        lines = [f"{request.method} {self._target(request)} HTTP/1.1"]
        dropped = self._dropped
        for name, read in self._added:
            # A decoded variable may hold a line break, which must not end the header.
            value = CONTROL_CHARACTER.sub(lambda found: quote(found[0]), read(request))
            if name.lower() == "host" and value in ("", CATCH_ALL_SERVER):
                dropped = dropped - {b"host"}
            elif value:
                lines.append(f"{name}: {value}")
        ours = "\r\n".join(lines).encode("utf-8", "surrogateescape")
        kept = [
            line
            for line in head.split(b"\r\n")[1:]
            if dashed(line.partition(b":")[0]) not in dropped
        ]
        return b"\r\n".join([ours, *kept])

    def _target(self, request: Request) -> str:
        if not self._prefix:
            return request.target
        rest = request.uri.removeprefix(self._prefix)
        path, mark, args = request.target.partition("?")
        raw_rest = path.removeprefix(self._prefix)
        if not raw_rest.startswith("/") or percent_decode(raw_rest) != rest:
            # It took decoding or resolving to match, so the original bytes have no prefix to cut.
            raw_rest = quote(rest, PATH_PUNCTUATION, errors="surrogateescape")
        return (raw_rest or "/") + mark + args
