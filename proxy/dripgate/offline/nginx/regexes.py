"""PCRE's regular expressions, as dripgate reads them."""

import re

from dripgate.config.problems import BadValueError
from dripgate.config.regex import compile_regex
from dripgate.offline.nginx.tree import UntranslatableError

_POSIX_CLASSES = {
    "alnum": "A-Za-z0-9",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": r"\x20-~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\s",
    "upper": "A-Z",
    "word": r"\w",
    "xdigit": "0-9A-Fa-f",
}
_PCRE_ONLY = re.compile(r"\[:(?P<posix>\^?\w+):\]|\\Q(?P<quoted>.*?)(?:\\E|$)|\\.")


def escaped(text: str) -> str:
    """Like `re.escape`, which also escapes what needs none and so is harder to read."""
    return re.sub(r"[.^$*+?{}\[\]\\|() ]", r"\\\g<0>", text)


def translate_regex(source: str, ignore_case: bool) -> tuple[str, bool]:
    """Returns the regex in Python's syntax, and whether it ignores case."""
    if source.startswith("(?i)"):
        source, ignore_case = source.removeprefix("(?i)"), True
    # dripgate strips the spaces around a regex, and refuses an empty one.
    source = _PCRE_ONLY.sub(_in_python_syntax, source)
    source = re.sub(r"^\s|\\?\s\Z", lambda space: f"[{space[0][-1]}]", source) or "^"
    try:
        compile_regex(source, ignore_case)
    except BadValueError:
        raise UntranslatableError("its regex has syntax that Python's lacks") from None
    return source, ignore_case


def regex_pattern(source: str, ignore_case: bool) -> str:
    """Returns the regex as a pattern of a map or of a condition."""
    source, ignore_case = translate_regex(source, ignore_case)
    return f"~*{source}" if ignore_case else f"~{source}"


def _in_python_syntax(token: re.Match[str]) -> str:
    if token["posix"]:
        if token["posix"] not in _POSIX_CLASSES:
            raise UntranslatableError(f"its regex has the class {token[0]}")
        return _POSIX_CLASSES[token["posix"]]
    if token["quoted"] is not None:
        return escaped(token["quoted"])
    return token[0]
