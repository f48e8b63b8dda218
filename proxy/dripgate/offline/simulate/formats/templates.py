"""Compiles a text format, written as nginx's `log_format` is, into a regular expression.

Each variable is matched once, together with the text that follows it, and is never tried again. So
the time to match grows only with a line's length. The exception is free text whose end is not
marked. Its end is searched for only if no later variable can run on to the end of the line.
"""

import re
from dataclasses import dataclass
from itertools import zip_longest

from dripgate.offline.simulate.formats.records import LogRecord, Traits
from dripgate.offline.simulate.formats.values import DATE_AND_TIME, Unescape, without_backslashes

VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))", re.ASCII)

QUOTED = r'[^"\\]*+(?:\\.[^"\\]*+)*+'
_ANYTHING = ".*?"
_WORD = r"\S*+"
_LIST = r"[^\s,]*+(?:(?:, ?| : )[^\s,]++){0,32}+"
_NUMBER = r"[+-]?\d{0,20}+(?:\.\d{1,9}+)?"
# Variables for the table of formats, which nginx does not have.
TABLE_FORMS = {
    "client_list": _LIST,
    "captured_headers": r"(?:\{[^}]*+\} ){0,2}",
    "no_quotes": r'[^"]*+',
}
# The variables that have one form, whatever follows them.
FORMS = {
    **dict.fromkeys(
        ["start_time", "end_time", "time_local", "time_iso8601"], DATE_AND_TIME.pattern
    ),
    **dict.fromkeys(["msec", "request_time", "duration_ms", "status", "remote_port"], _NUMBER),
    "remote_addr": r"[\w.:%\[\]-]{1,255}",
    **TABLE_FORMS,
}
# Those that may hold spaces, and are not always put in quotes.
LISTS = re.compile(r"\w+_forwarded_for|upstream_(?!http_)\w+")
BARE_REQUEST = r"\S*+(?: \S++ HTTP/[\d.]++)?"
FREE_TEXT = re.compile(r"http_(user_agent|cookie|authorization|accept\w*)|remote_user|request_body")
# Free text may itself hold these. They end in a space, so each try at them stops within a word.
SEARCHED_SEPARATORS = (" ", '" ')
# These start with a slash, which ends a host before them.
PATHS = ("request_uri", "uri")
HOSTS = ("host", "http_host", "server_name", "server_port")

# For each variable of a record, those of a template that can stand for it, the best first.
SOURCES = {
    "end_time": ("msec", "time_iso8601", "time_local"),
    "remote_addr": ("client_list", "proxy_protocol_addr", "realip_remote_addr"),
    "http_x_forwarded_for": ("proxy_add_x_forwarded_for",),
    "host": ("http_host",),
    "args": ("query_string",),
    "decoded_path": ("uri", "document_uri"),
}


class AmbiguousFormatError(Exception):
    """A line of this format could be split in more than one way."""


@dataclass(frozen=True)
class Field:
    name: str
    # The text between it and the next variable.
    separator: str


class TextFormat:
    def __init__(
        self,
        template: str,
        traits: Traits = Traits(),  # noqa: B008 - it is frozen
        unescape: Unescape | None = without_backslashes,
        may_go_on: bool = False,
    ) -> None:
        """`$_` is a value of no interest. With `may_go_on`, a line may have more at its end."""
        start, fields = _split(template.replace("$uri$is_args$args", "$request_uri"))
        self._traits, self._unescape = traits, unescape
        patterns = _patterns(fields, has_escapes=unescape is without_backslashes)
        end = "" if may_go_on else r"\s{0,8}\Z"
        self._match = re.compile(re.escape(start) + "".join(patterns) + end, re.ASCII).match

        places: dict[str, int] = {}
        for place, field in enumerate(fields):
            places.setdefault(field.name, place)
        self._names = {name: name for name in places if name != "_"}
        for variable, sources in SOURCES.items():
            if source := next((each for each in (variable, *sources) if each in places), None):
                self._names[variable] = source
        self._places = {variable: places[name] for variable, name in self._names.items()}
        self.variables = self._names.keys()

    def record_of(self, line: str) -> LogRecord | None:
        if not (found := self._match(line)):
            return None
        texts, unescape = found.groups(), self._unescape or str
        values = {variable: unescape(texts[place]) for variable, place in self._places.items()}
        return LogRecord(self._traits, values, self._names, values)


def _split(template: str) -> tuple[str, list[Field]]:
    start, *parts = VARIABLE.split(template)
    triples = zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    return start, [Field((braced or bare).lower(), text) for braced, bare, text in triples]


def _patterns(fields: list[Field], has_escapes: bool) -> list[str]:
    forms = [_form(*pair, has_escapes) for pair in zip_longest(fields, fields[1:])]
    _check_free_text(fields, forms)
    patterns = [
        f"({form}){re.escape(field.separator)}" for form, field in zip(forms, fields, strict=True)
    ]
    free = [field for field, form in zip(fields, forms, strict=True) if form == _ANYTHING]
    for place, field in enumerate(fields[:-1]):
        is_searched = free and field is free[-1] and field.separator in SEARCHED_SEPARATORS
        if not is_searched:
            patterns[place] = f"(?>{patterns[place]})"
    return patterns


def _check_free_text(fields: list[Field], forms: list[str]) -> None:
    """After free text that ends at a space, other free text needs its own pair of quotes."""
    unmarked: Field | None = None
    has_met_quote = False
    for field, form in zip(fields, forms, strict=True):
        if unmarked and (form == _ANYTHING or (form == QUOTED and not has_met_quote)):
            raise AmbiguousFormatError(
                f"${unmarked.name} may hold spaces and has no quotes of its own, so nothing shows "
                f"where it ends and ${field.name} begins"
            )
        if form == _ANYTHING and field.separator == " ":
            unmarked, has_met_quote = field, False
        has_met_quote = has_met_quote or '"' in field.separator


def _form(field: Field, following: Field | None, has_escapes: bool) -> str:
    name, separator = field.name, field.separator
    if following and not separator:
        if name in HOSTS and following.name in PATHS:
            return r'[^/\s"]*+'
        raise AmbiguousFormatError(f"nothing stands between ${name} and ${following.name}")
    if name in FORMS:
        return FORMS[name]
    if separator.startswith('"') and has_escapes:
        return QUOTED
    if separator[:1] not in ("", " ") or FREE_TEXT.fullmatch(name):
        return _ANYTHING
    return BARE_REQUEST if name == "request" else _LIST if LISTS.fullmatch(name) else _WORD
