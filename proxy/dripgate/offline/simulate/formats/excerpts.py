"""The start of an unreadable line, without what may be a secret."""

import re

from dripgate.offline.simulate.formats.records import CLIENTS, REQUESTS, TIMES
from dripgate.offline.simulate.formats.table import JSON_FORMATS
from dripgate.printing import printable

EXCERPT_LENGTH = 80
# Masking shortens a line, so more than an excerpt is looked at.
MASKED_LENGTH = 1000

# The JSON fields whose values are shown, which are those that a line cannot do without.
SHOWN_FIELDS = frozenset(
    name.rpartition(".")[2]
    for form in JSON_FORMATS.values()
    for variable in (*TIMES, *CLIENTS, *REQUESTS, "request_method")
    for name in form.spellings.get(variable, "").split()
)
# A value that is text or a list. Quotes are escaped in a wrapper that is itself damaged.
JSON_FIELD = re.compile(r'"([^"\\]*+)\\?"\s*+:\s*+("(?:[^"\\]|\\.)*+"?|\[.*|\\".*)')
MAY_BE_SECRET = re.compile(
    r"""
    (\?)\S+?(?="?(?:\s|$)|",)     # a query
    | ("headers\\?").*
    | (=|\b(?:bearer|basic)\ )[^\s"]+  # a cookie, or credentials
    | (\ \{)(?!\\?").*            # the headers that HAProxy captures
    | (://)[^/\s]*@
    | [\w+-]{20,}                 # a token
    """,
    re.VERBOSE | re.IGNORECASE,
)


def excerpt_of(line: str, shape_only: bool) -> str:
    """With `shape_only`, letters become `x` and digits `0`: a secret may stand anywhere."""
    text = line.strip()[:MASKED_LENGTH]
    if shape_only:
        text = re.sub(r"[^\W\d]", "x", re.sub(r"\d", "0", text))
    else:
        text = MAY_BE_SECRET.sub(r"\1\2\3\4\5...", JSON_FIELD.sub(_masked_field, text))
    return printable(text if len(text) <= EXCERPT_LENGTH else text[:EXCERPT_LENGTH] + "...")


def _masked_field(field: re.Match[str]) -> str:
    return field[0] if field[1] in SHOWN_FIELDS else f'"{field[1]}":...'
