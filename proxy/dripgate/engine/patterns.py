"""Matching a value against patterns, for maps and conditions alike."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from dripgate.engine.address import Address, Network, Ranges, parse_address
from dripgate.engine.pattern_list import PatternList
from dripgate.engine.regex import Regex

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class LiteralPattern:
    text: str


@dataclass(frozen=True, slots=True)
class RegexPattern:
    text: str
    regex: Regex


@dataclass(frozen=True, slots=True)
class RangePattern:
    text: str
    network: Network


@dataclass(frozen=True, slots=True)
class FilePattern:
    """Matches what any pattern in a file does. Only conditions have these."""

    # Such as `the 1,200 patterns in blocked.txt`.
    text: str
    patterns: PatternList


Pattern = LiteralPattern | RegexPattern | RangePattern | FilePattern


def captures_of(pattern: Pattern) -> frozenset[str]:
    """The variables that a match defines for its map entry's result."""
    if not isinstance(pattern, RegexPattern):
        return frozenset()
    return frozenset([*pattern.regex.group_names, *map(str, range(1, pattern.regex.groups + 1))])


class PatternTable(Generic[T]):
    """A literal wins, then the longest range, then the first regex."""

    def __init__(self, entries: Iterable[tuple[Pattern, T]]) -> None:
        self._literals: dict[str, T] = {}
        self._regexes: list[tuple[Regex, T]] = []
        ranges = []
        for pattern, value in entries:
            match pattern:
                case LiteralPattern():
                    self._literals.setdefault(pattern.text, value)
                case RangePattern():
                    ranges.append((pattern.network, value))
                case RegexPattern():
                    self._regexes.append((pattern.regex, value))
        self._ranges = Ranges(ranges) if ranges else None

    def find(self, text: str, address: Address | None = None) -> tuple[T, Regex | None] | None:
        """The winning entry's value and, if it is a regex, that.

        `address` is the text as an address, if the caller has that already.
        """
        if (value := self._literals.get(text)) is not None:
            return value, None
        if (
            self._ranges
            and (address := address or parse_address(text))
            and (value := self._ranges.find(address)) is not None
        ):
            return value, None
        for regex, value in self._regexes:
            if regex.matches(text):
                return value, regex
        return None
