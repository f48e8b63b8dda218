"""The status page: one document, put together from `static/`, that may load nothing else."""

from base64 import b64encode
from collections.abc import Mapping
from functools import cache
from hashlib import sha256
from importlib.resources import files

from aiohttp import web

# They become one script, so each may use what those before it define.
SCRIPTS = (
    *("words.js", "requests.js", "elements.js", "actions.js", "verdicts.js", "overrides.js"),
    *("look-up.js", "charts.js", "bans.js", "zones.js", "queues.js", "health.js", "session.js"),
    "polling.js",
)


def status_page(status: int, headers: Mapping[str, str]) -> web.Response:
    document, policy = _assemble()
    headers = {**headers, "Content-Security-Policy": policy, "Cache-Control": "no-store"}
    return web.Response(status=status, text=document, content_type="text/html", headers=headers)


@cache
def _assemble() -> tuple[str, str]:
    """Returns the document, and a Content-Security-Policy that allows only its script and style."""
    document, style = _read("status.html"), _read("status.css")
    script = "\n".join(['"use strict";', *map(_read, SCRIPTS)])
    document = document.replace("<style></style>", f"<style>{style}</style>")
    document = document.replace("<script></script>", f"<script>{script}</script>")
    policy = (
        f"default-src 'none'; script-src {_hash_source(script)}; style-src {_hash_source(style)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    )
    return document, policy


def _read(name: str) -> str:
    return (files(__package__) / "static" / name).read_text(encoding="utf-8")


def _hash_source(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
