"""Says whether any of many regexes matches, in about the time that one of them takes.

Simple regexes run together, as RE2 sets. Those that repeat something would multiply a set's
states: against a thousand like `a.*b`, a header made for the purpose takes seconds. So they go to
RE2's filter, which looks for their plain text in one pass and then runs only the candidates.
"""

from collections.abc import Callable, Sequence
from typing import Any

from dripgate.engine.regex import Regex, text_for_re2

# RE2 keeps the interpreter's lock while it compiles a set, so each is kept small.
REGEXES_PER_SET = 2500
# For a set's program and the states that it caches. It is taken only as it is needed.
SET_MEMORY_BYTES = 32 * 1024 * 1024

Match = Callable[[bytes], object]


class RegexSet:
    def __init__(
        self, simple: Sequence[str], repeating: Sequence[str], others: Sequence[Regex]
    ) -> None:
        """The first two are in RE2's syntax. Raises ValueError if they are too large for it."""
        self._simple, self._repeating, self._others = simple, repeating, others
        self._groups = _compile(simple, repeating)

    @classmethod
    def of(cls, regexes: Sequence[Regex]) -> "RegexSet":
        # In order, so that those with a common start share a set, and states within it.
        return cls(
            sorted({each.for_re2 for each in regexes if each.for_re2 and each.is_simple}),
            sorted({each.for_re2 for each in regexes if each.for_re2 and not each.is_simple}),
            [each for each in regexes if not each.for_re2],
        )

    def matches(self, text: str) -> bool:
        data = text_for_re2(text).encode()
        for match in self._groups:
            if match(data):
                return True
        return any(regex.matches(text) for regex in self._others) if self._others else False

    def __reduce__(self) -> tuple[Any, ...]:
        return RegexSet, (self._simple, self._repeating, self._others)


def _compile(simple: Sequence[str], repeating: Sequence[str]) -> list[Match]:
    import re2

    for_sets, for_filter = re2.Options(), re2.Options()
    for_sets.log_errors = for_filter.log_errors = False
    for_sets.max_mem = SET_MEMORY_BYTES
    groups = []
    try:
        for start in range(0, len(simple), REGEXES_PER_SET):
            groups.append(re2.Set.SearchSet(for_sets))
            for source in simple[start : start + REGEXES_PER_SET]:
                groups[-1].Add(source)
        if repeating:
            groups.append(re2.Filter())
            for source in repeating:
                groups[-1].Add(source, for_filter)
        for group in groups:
            group.Compile()
    except re2.error:
        raise ValueError("the regexes are too large for RE2") from None
    return [group.Match for group in groups]
