"""Operators' regular expressions, which run on text that clients choose.

They match bytes, as in nginx. A simple one runs on Python's `re`. One that repeats anything is run
by RE2 instead, in time linear in the text, since backtracking could take a worker minutes. Only
what RE2 lacks, such as a backreference or a lookaround, is left to backtrack, and `check` warns of
those.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

from dripgate.engine.regex_syntax import INNER_LINE_BREAK, as_bytes, may_backtrack_far, translate

# RE2 keeps the interpreter's lock while it compiles a set, which this keeps short.
REGEXES_PER_SET = 2500
# For a set's program and the states that it caches. It is taken only as it is needed.
SET_MEMORY_BYTES = 32 * 1024 * 1024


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
        # None if RE2 cannot run it.
        self.for_re2 = for_re2
        compiled = re.compile(for_re)
        self.groups, self.group_names = compiled.groups, tuple(compiled.groupindex)
        search = compiled.search
        self.matches = self._search = lambda text: search(
            text if text.isascii() else as_bytes(text)
        )
        self.is_linear = not may_backtrack_far(source)
        if not self.is_linear and for_re2 is not None:
            self._use_re2(for_re2)

    def search(self, text: str) -> Captures | None:
        match = self._search(text)
        return Captures(match) if match else None

    def _use_re2(self, source: str) -> None:
        import re2

        options = re2.Options()
        options.log_errors = False
        try:
            capturing, plain = re2.compile(source, options), re2.Set.SearchSet(options)
            plain.Add(source)
            plain.Compile()
        except re2.error:
            self.for_re2 = None
            return
        self.matches = lambda text: plain.Match(_for_re2(text).encode())
        self._search = lambda text: capturing.search(_for_re2(text))
        self.is_linear = True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Regex) and self.__reduce__() == other.__reduce__()

    def __hash__(self) -> int:
        return hash(self.source)

    def __reduce__(self) -> tuple[Any, ...]:
        return Regex, (self.source, self.ignore_case)


class RegexSet:
    """Says whether any of many regexes matches. RE2 tries thousands in one pass over the text."""

    def __init__(self, for_re2: Sequence[str], others: Sequence[Regex]) -> None:
        """Raises ValueError if they are too large for RE2."""
        self._for_re2, self._others = for_re2, others
        starts = range(0, len(for_re2), REGEXES_PER_SET)
        self._sets = [_compile_set(for_re2[start : start + REGEXES_PER_SET]) for start in starts]

    @classmethod
    def of(cls, regexes: Sequence[Regex]) -> "RegexSet":
        # In order, so that those with a common start share a set, and states within it.
        for_re2 = sorted({each.for_re2 for each in regexes if each.for_re2 is not None})
        return cls(for_re2, [each for each in regexes if each.for_re2 is None])

    def matches(self, text: str) -> bool:
        data = _for_re2(text).encode()
        for match in self._sets:
            if match(data):
                return True
        return any(regex.matches(text) for regex in self._others)

    def __reduce__(self) -> tuple[Any, ...]:
        return RegexSet, (self._for_re2, self._others)


def _compile_set(sources: Sequence[str]) -> Callable[[bytes], object]:
    import re2

    options = re2.Options()
    options.log_errors = False
    options.max_mem = SET_MEMORY_BYTES
    compiled = re2.Set.SearchSet(options)
    try:
        for source in sources:
            compiled.Add(source)
        compiled.Compile()
    except re2.error:
        raise ValueError("the regexes are too large for RE2") from None
    match: Callable[[bytes], object] = compiled.Match
    return match


def _for_re2(text: str) -> str:
    if not text.isascii():
        text = as_bytes(text)
    return text[:-1].replace("\n", INNER_LINE_BREAK) + text[-1] if "\n" in text else text
