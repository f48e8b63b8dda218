"""Operators' regular expressions, which run on text that clients choose.

They match bytes, as in nginx. A simple one runs on Python's `re`. One that repeats anything is run
by RE2 instead, in time linear in the text, since backtracking could take a worker minutes. Only
what RE2 lacks, such as a backreference or a lookaround, is left to backtrack, and `check` warns of
those.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from dripgate.engine.regex_syntax import INNER_LINE_BREAK, as_bytes, may_backtrack_far, translate


class Captures:
    """The groups of a match, as text again."""

    __slots__ = ("_match",)

    def __init__(self, match: re.Match[str]) -> None:
        self._match = match

    def __getitem__(self, group: int | str) -> str | None:
        found: str | None = self._match[group]
        if found is None or found.isascii():
            return found
        data = found.replace(INNER_LINE_BREAK, "\n").encode("latin-1")
        return data.decode("utf-8", "surrogateescape")


class Regex:
    # True if it matches anywhere in the text. Quicker than `search`, which also captures.
    matches: Callable[[str], object]
    _search: Callable[[str], re.Match[str] | None]

    def __init__(self, source: str, ignore_case: bool) -> None:
        """Raises what `re.compile` does."""
        self.source, self.ignore_case = source, ignore_case
        for_re, for_re2 = translate(source, ignore_case)
        compiled = re.compile(for_re)
        self.groups, self.group_names = compiled.groups, tuple(compiled.groupindex)
        search = compiled.search
        self.matches = self._search = lambda text: search(
            text if text.isascii() else as_bytes(text)
        )
        self.is_linear = self.is_simple = not may_backtrack_far(source)
        if not self.is_simple and for_re2 is not None:
            self._use_re2(for_re2)

    def search(self, text: str) -> Captures | None:
        match = self._search(text)
        return Captures(match) if match else None

    @cached_property
    def for_re2(self) -> str | None:
        """In RE2's syntax, for `text_for_re2`. None if RE2 cannot run it."""
        import re2

        source = translate(self.source, self.ignore_case).for_re2
        if self.is_linear and source:
            options = re2.Options()
            options.log_errors = False
            with suppress(re2.error):
                re2.Set.SearchSet(options).Add(source)
                return source
        return None

    def _use_re2(self, source: str) -> None:
        import re2

        options = re2.Options()
        options.log_errors = False
        with suppress(re2.error):
            capturing, plain = re2.compile(source, options), re2.Set.SearchSet(options)
            plain.Add(source)
            plain.Compile()
            self.matches = lambda text: plain.Match(text_for_re2(text).encode())
            self._search = lambda text: capturing.search(text_for_re2(text))
            self.is_linear = True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Regex) and self.__reduce__() == other.__reduce__()

    def __hash__(self) -> int:
        return hash(self.source)

    def __reduce__(self) -> tuple[Any, ...]:
        return Regex, (self.source, self.ignore_case)


def text_for_re2(text: str) -> str:
    if not text.isascii():
        text = as_bytes(text)
    return text[:-1].replace("\n", INNER_LINE_BREAK) + text[-1] if "\n" in text else text
