"""The text of `--log-format`: nginx's `log_format`, as it is pasted."""

import re

from dripgate.offline.simulate.formats.records import CLIENTS, REQUESTS, TIMES
from dripgate.offline.simulate.formats.templates import (
    TABLE_FORMS,
    AmbiguousFormatError,
    TextFormat,
)
from dripgate.offline.simulate.formats.values import without_backslashes

MAX_LENGTH = 16 * 1024
ESCAPINGS = {"default": without_backslashes, "json": without_backslashes, "none": None}
HEAD = re.compile(r"(log_format\s+\S+\s+|[\w-]+\s+(?='|escape=))?(?:escape=(\S*)\s+)?")
PIECE = re.compile(
    r"""\s*+(?:'((?:[^'\\]|\\.)*+)'|"((?:[^"\\]|\\.)*+)"|\#.*+|([^\s'";]++)|(;))""", re.ASCII
)
# Without a name before them, `"$a" "$b"` is a bare format. Pieces would stand on several lines.
DOUBLE_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*+"\s*+(?:;|\Z)|"(?:[^"\\]|\\.)*+" *+\r?\n')
ESCAPE = re.compile(r"""\\([\\'"tnr])""")
CONTROLS = {"t": "\t", "n": "\n", "r": "\r"}
# Names that mean something to a record, and not to nginx. A site may `set` them to anything.
OWN_NAMES = (
    *("target", "headers", "decoded_path", "duration_ms", "duration_ns", "limit_status", "deny"),
    *TIMES,
    *TABLE_FORMS,
)
OWN_VARIABLE = re.compile(rf"\$(\{{)?(?:{'|'.join(OWN_NAMES)})\b(?(1)\}})", re.IGNORECASE)
NEEDED = {
    TIMES: "time: it needs $time_local, $time_iso8601 or $msec",
    CLIENTS: "client: write $remote_addr in place of the variable that has the client's address",
    REQUESTS: "request: it needs $request, $request_uri or $uri",
}


class LogFormatError(Exception):
    """The text says what is wrong with the format."""


def compile_log_format(text: str) -> TextFormat:
    if len(text) > MAX_LENGTH:
        raise LogFormatError(f"it is over {MAX_LENGTH:,} characters long")
    template, escaping = _template_of(text.strip())
    if escaping not in ESCAPINGS:
        raise LogFormatError("escape= takes default, json or none")
    if "$" not in template:
        raise LogFormatError(
            "it has no variable of nginx, such as $remote_addr. A shell replaces those, unless "
            "the text is in single quotes"
        )
    if "\n" in template:
        raise LogFormatError("it has a line break outside quotes, or writes several lines")
    try:
        form = TextFormat(OWN_VARIABLE.sub("${_}", template), unescape=ESCAPINGS[escaping])
    except AmbiguousFormatError as error:
        raise LogFormatError(f"it is ambiguous: {error}") from None
    for variables, need in NEEDED.items():
        if form.variables.isdisjoint(variables):
            raise LogFormatError(f"it has no {need}")
    return form


def _template_of(text: str) -> tuple[str, str]:
    """Returns the format as nginx would hold it, and its `escape=`."""
    head = HEAD.match(text)
    assert head is not None
    text = text[head.end() :]
    if head[1] or text.startswith("'") or DOUBLE_QUOTED.match(text):
        text = _joined_pieces(text)
    else:
        text = text.removesuffix(";")
    template = ESCAPE.sub(lambda escape: CONTROLS.get(escape[1], escape[1]), text)
    return template.rstrip("\r\n"), "default" if head[2] is None else head[2]


def _joined_pieces(text: str) -> str:
    pieces, place, has_ended = [], 0, False
    while place < len(text):
        if not (found := PIECE.match(text, place)):
            raise LogFormatError("a quote is not closed")
        piece = found[1] or found[2] or found[3]
        if piece and has_ended:
            raise LogFormatError("it goes on after its semicolon. Give one log_format")
        pieces.append(piece or "")
        place, has_ended = found.end(), has_ended or bool(found[4])
    return "".join(pieces)
