"""Translates a regex for Python's `re` and for RE2, so that on both it means what it does in nginx.

nginx's PCRE matches bytes. So both engines get patterns and text with one character for each byte,
and RE2 gets each class spelt out as the bytes that `re` finds in it.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

# Without repetition, backtracking tries at most 2 ** this many ways at each place in the text.
MAX_HARMLESS_CHOICES = 4
# In RE2's text, this replaces each line break but a final one. `(?m:$)` is then PCRE's `$`.
INNER_LINE_BREAK = "\u0100"

_TOKEN = re.compile(
    r"""
      \(\?P?<(?P<group>\w+)>
    | (?:\\k<|\(\?P=)(?P<reference>\w+)[>)]
    | \(\?(?P<on>[a-z]*)(?:-(?P<off>[a-z]+))?[:)]
    | (?P<comment>\(\?\#[^)]*\))
    | (?P<open>\((?:\?(?:<?[=!]|>)?)?)
    | (?P<repeat>(?:[*+]|\{(?:[0-9]+,?[0-9]*|,[0-9]+)\})[?+]?)
    | (?P<choice>\||\?[?+]?)
    | (?P<anchor>[$^]|\\[AbBzZ])
    | (?P<close>\))
    | (?P<numbered>\\(?![0-7]{3})[1-9][0-9]?)
    | \[\^?\]?(?:\\.|[^\]\\])*+\]?
    | \\(?:x[0-9A-Fa-f]{2}|[0-7]{1,3}|u[0-9A-Fa-f]{4}|U[0-9A-Fa-f]{8}|N\{[^}]*\}|.)
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"\\(?:(u[0-9A-Fa-f]{4}|U[0-9A-Fa-f]{8}|N\{[^}]*\})|.)", re.DOTALL)
_EVERY_BYTE = "".join(map(chr, range(256)))


class Translation(NamedTuple):
    for_re: str
    # None if RE2 cannot run it.
    for_re2: str | None


_ANCHORS = {
    "^": Translation("^", "^"),
    "$": Translation("$", "(?m:$)"),
    r"\A": Translation(r"\A", r"\A"),
    r"\Z": Translation(r"(?=\n?\Z)", "(?m:$)"),
    r"\z": Translation(r"\Z", r"\z"),
    r"\b": Translation(r"\b", r"\b"),
    # Python's own does not match in empty text.
    r"\B": Translation(r"(?!\b)", r"\B"),
}
# In PCRE, no line starts after a final line break.
_START_OF_LINE = Translation(r"(?:\A|^(?!\Z))", None)


def as_bytes(text: str) -> str:
    """Returns one character for each byte of the text in UTF-8."""
    try:
        return text.encode("utf-8", "surrogateescape").decode("latin-1")
    except UnicodeEncodeError:
        # Half of a surrogate pair, which a log in JSON can hold.
        return text.encode("utf-8", "surrogatepass").decode("latin-1")


def translate(source: str, ignore_case: bool) -> Translation:
    """Both results hold their own flags. Group names are lower-cased, like variables."""
    tokens = list(_translated_tokens(source, {"i"} if ignore_case else set()))
    for_re = ("(?ai)" if ignore_case else "(?a)") + "".join(token.for_re for token in tokens)
    if any(token.for_re2 is None for token in tokens):
        return Translation(for_re, None)
    for_re2 = "".join(token.for_re2 or "" for token in tokens)
    if _ANCHORS[r"\B"] in tokens:
        # RE2 would also try it inside its own encoding of a character.
        for_re2 = rf"\A(?s:.)*?(?:{for_re2})"
    return Translation(for_re, for_re2)


def may_backtrack_far(source: str) -> bool:
    kinds = [token.lastgroup for token in _TOKEN.finditer(source)]
    return "repeat" in kinds or kinds.count("choice") > MAX_HARMLESS_CHOICES


def splits_a_character(source: str) -> bool:
    """Returns whether a set or a repeat takes the bytes of one character apart, as in `é+`."""
    is_after_several_bytes = False
    for token in _TOKEN.finditer(source):
        if is_after_several_bytes and token.lastgroup in ("repeat", "choice") and token[0] != "|":
            return True
        is_after_several_bytes = not token.lastgroup and not _atom(token[0]).isascii()
        if is_after_several_bytes and token[0].startswith("["):
            return True
    return False


def _translated_tokens(source: str, flags: set[str]) -> Iterator[Translation]:
    outer_flags = []
    for token in _TOKEN.finditer(source):
        if token[0].startswith("(") and not token[0].endswith(")"):
            outer_flags.append(flags)
        elif token["close"] and outer_flags:
            flags = outer_flags.pop()
        if token["on"] is not None:
            flags = (flags | set(token["on"])) - set(token["off"] or "")
        for_re, for_re2 = _translated(token, flags)
        yield Translation(for_re, for_re2 if flags <= {"i", "s"} else None)


def _translated(token: re.Match[str], flags: set[str]) -> Translation:
    text = token[0]
    match token.lastgroup:
        case "group":
            text = f"(?P<{token['group'].lower()}>"
        case "reference":
            return Translation(f"(?P={token['reference'].lower()})", None)
        case "numbered":
            return Translation(text, None)
        case "comment":
            return Translation(text, "")
        case "on" | "off":
            return Translation(text, "(?:" if text.endswith(":") else "")
        case "repeat":
            text = text.replace("{,", "{0,")
        case "anchor":
            return _START_OF_LINE if text == "^" and "m" in flags else _ANCHORS[text]
        case None:
            return _translated_atom(text, "".join(sorted(flags & {"i", "s"})))
    return Translation(text, text)


@lru_cache(maxsize=1024)
def _translated_atom(text: str, flags: str) -> Translation:
    """Translates a character, an escape or a set."""
    atom = _atom(text)
    if not (atom.isascii() or atom.startswith("[")):
        return Translation(spelt := as_bytes(atom.removeprefix("\\")), spelt)
    try:
        members = re.findall(f"(?a{flags}){as_bytes(atom)}", _EVERY_BYTE)
    except re.error:
        # Compiling the whole regex reports it, unless it is in a comment.
        return Translation(as_bytes(atom), None)
    return Translation(as_bytes(atom), _class_of(members))


def _atom(text: str) -> str:
    """Rewrites what `re` would misread: a brace, PCRE's class `\\v`, and escapes like `\\u00e9`."""

    def rewrite(escape: re.Match[str]) -> str:
        if escape[1]:
            return re.escape(escape[0].encode().decode("unicode_escape"))
        if escape[0] == r"\v":
            return r"\n\v\f\r\x85" if text.startswith("[") else r"[\n\v\f\r\x85]"
        return escape[0]

    return r"\{" if text == "{" else _ESCAPE.sub(rewrite, text)


def _class_of(members: list[str]) -> str:
    codes = [*map(ord, members), *([ord(INNER_LINE_BREAK)] if "\n" in members else [])]
    ranges = ""
    for _, pairs in groupby(enumerate(codes), lambda pair: pair[1] - pair[0]):
        run = [code for _, code in pairs]
        ranges += rf"\x{{{run[0]:x}}}-\x{{{run[-1]:x}}}"
    return f"[{ranges}]" if ranges else r"[^\x00-\x{10ffff}]"
