"""Operators' regular expressions, which run on text that clients choose.

Python's `re` defines what they mean. One that repeats anything is run by RE2 instead, in time
linear in the text, since backtracking could take a worker minutes. Only what RE2 lacks, such as a
backreference or a lookaround, is left to backtrack, and `check` warns of those.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

# Without repetition, backtracking tries at most 2 ** this many ways at each place in the text.
MAX_HARMLESS_CHOICES = 4

# Escapes and character sets are matched so that nothing inside them is taken for syntax.
TOKEN = re.compile(
    r"""
      \(\?P?<(?P<group>\w+)> | (?:\\k<|\(\?P=)(?P<reference>\w+)[>)]
    | \\. | \[\^?\]?(?:\\.|[^\]\\])*+\]?
    | (?P<multiline>\(\?[a-z-]*m) | \(\? | \{, | [$*+{|?]
    """,
    re.VERBOSE | re.DOTALL,
)
# Where RE2 would read Python's syntax differently. `$` also matches before a final line break.
_FOR_RE2 = {"$": r"(?:\n?\z)", r"\Z": r"\z", r"\s": r"[\s\v]", r"\S": r"[^\s\v]", "{,": "{0,"}


class Captures(Protocol):
    def __getitem__(self, group: int | str, /) -> str | None: ...


class Regex:
    # True if it matches anywhere in the text. Quicker than `search`, which also captures.
    matches: Callable[[str], object]
    search: Callable[[str], Captures | None]

    def __init__(self, compiled: re.Pattern[str]) -> None:
        self._compiled = compiled
        self.groups, self.group_names = compiled.groups, tuple(compiled.groupindex)
        self.matches = self.search = compiled.search
        tokens = [token[0] for token in TOKEN.finditer(compiled.pattern)]
        choices = tokens.count("|") + tokens.count("?")
        self.is_linear = choices <= MAX_HARMLESS_CHOICES and not {"*", "+", "{", "{,"} & {*tokens}
        if not self.is_linear:
            self._use_re2()

    def _use_re2(self) -> None:
        import re2

        source = self._compiled.pattern
        if any(token["multiline"] for token in TOKEN.finditer(source)):
            return
        source = TOKEN.sub(lambda token: _FOR_RE2.get(token[0], token[0]), source)
        options = re2.Options()
        options.case_sensitive = not self._compiled.flags & re.IGNORECASE
        options.log_errors = False
        with suppress(re2.error):
            capturing, plain = re2.compile(source, options), re2.Set.SearchSet(options)
            plain.Add(source)
            plain.Compile()
            self.matches = lambda text: plain.Match(_as_unicode(text).encode())
            self.search = lambda text: capturing.search(_as_unicode(text))
            self.is_linear = True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Regex) and self._compiled == other._compiled

    def __hash__(self) -> int:
        return hash(self._compiled)

    def __reduce__(self) -> tuple[Any, ...]:
        return Regex, (self._compiled,)


def _as_unicode(text: str) -> str:
    """A byte that is not UTF-8 becomes U+FFFD, so that `.` still matches it."""
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)
