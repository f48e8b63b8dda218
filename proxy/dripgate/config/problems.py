"""What is wrong with a configuration, gathered so that one run reports all of it.

A message gives the file, the line, the setting, the value and what would be accepted. Values are
formatted only here, which keeps those from the environment out of every message.
"""

import difflib
from collections.abc import Iterable, Iterator

from dripgate.config.nodes import Items, Node, Place, Table, Text
from dripgate.config.typos import is_start_of, is_typo_of
from dripgate.errors import OperatorError
from dripgate.printing import excerpt

MAX_PROBLEMS = 100
# Aliases can repeat one problem many times. It is listed once, but each repeat takes time.
_MAX_REPORTS = 10_000
_MAX_SHOWN_LENGTH = 80
_MAX_CANDIDATES = 10


class ConfigError(OperatorError):
    """Its text has one line for each problem."""

    exit_status = 2


class BadValueError(ValueError):
    """A value that a parser rejects.

    `reason` continues a sentence that begins with the value, and must not quote it. Whatever is
    derived from the value belongs in `hint`, which is dropped when the value is a secret.
    """

    def __init__(self, reason: str, hint: str = "", *, secret: bool = False) -> None:
        super().__init__(reason)
        self.reason = reason
        self.hint = hint
        self.secret = secret


class Problems:
    def __init__(self) -> None:
        self._found: dict[tuple[Place, str], None] = {}
        self._reports = 0
        self._warnings: dict[tuple[Place, str], None] = {}

    def __len__(self) -> int:
        return len(self._found)

    def add(self, node: Node, reason: str, hint: str = "") -> None:
        """Records that `node` is wrong, in a sentence that begins with its value."""
        self._count_report()
        if isinstance(node, Text):
            if node.reported:
                return
            node.reported = True
            if node.env or node.secret:
                hint = ""
        self.add_at(node.place, f"{_shown(node)} {reason}. {hint}".rstrip())

    def add_at(self, place: Place, message: str) -> None:
        self._count_report()
        self._found[place, message] = None

    def warn(self, node: Text, reason: str) -> None:
        """Like `add`, for a value that is accepted but whose spelling misleads."""
        if len(self._warnings) < MAX_PROBLEMS:
            self._warnings[node.place, f"{_shown(node)} {reason}."] = None

    def _count_report(self) -> None:
        self._reports += 1
        if len(self._found) == MAX_PROBLEMS or self._reports > _MAX_REPORTS:
            raise ConfigError(f"{self.error()}\nToo many problems; the rest are not listed.")

    def error(self) -> ConfigError:
        return ConfigError("\n".join(_lines(self._found)))

    def without_lines(self) -> str:
        """Returns them as one text, for settings that come from no file."""
        return " ".join(
            f"{place.setting}: {message}".removeprefix(": ") for place, message in self._found
        )

    def warnings(self) -> tuple[str, ...]:
        return tuple(_lines(self._warnings))


def _lines(found: Iterable[tuple[Place, str]]) -> Iterator[str]:
    for (file, line, setting), message in sorted(found, key=lambda each: each[0][:2]):
        yield ": ".join(filter(None, [f"{file}:{line}", _visible(setting), message]))


def closest(word: str, choices: Iterable[str]) -> str | None:
    """Returns the choice that `word` misspells or begins, and never one with another meaning."""
    word = word[:_MAX_SHOWN_LENGTH].lower()
    by_lower_case = {choice.lower(): choice for choice in choices}
    similar = difflib.get_close_matches(word, by_lower_case, n=_MAX_CANDIDATES)
    # The same letters first: `plasn` is `plans`, though it is more like `plan`.
    similar.sort(key=lambda each: sorted(each) != sorted(word))
    if typo_of := next((choice for choice in similar if is_typo_of(word, choice)), None):
        return by_lower_case[typo_of]
    completions = [choice for choice in by_lower_case if is_start_of(word, choice)]
    return by_lower_case[completions[0]] if len(completions) == 1 else None


def most_similar(word: str, choices: Iterable[str]) -> str | None:
    """Like `closest`, for the operator's own names: `api.v2` may well be a slip for `api.v1`."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    word = word[:_MAX_SHOWN_LENGTH].lower()
    completions = [choice for choice in by_lower_case if choice.startswith(f"{word}_")]
    matches = difflib.get_close_matches(word, by_lower_case, n=1) or completions
    return by_lower_case[matches[0]] if matches else None


def did_you_mean(suggestion: str | None) -> str:
    return f'Did you mean "{_visible(suggestion)}"?' if suggestion else ""


def one_of(choices: Iterable[str]) -> str:
    *others, last = choices
    if len(others) > 20:
        return f"{', '.join(others[:20])} or one of {len(others) - 19} more"
    return f"{', '.join(others)} or {last}" if others else last


def env_reference(text: Text) -> str:
    return " and ".join(f"${{env:{name}}}" for name in text.env)


def _shown(node: Node) -> str:
    if isinstance(node, Table):
        return "a mapping"
    if isinstance(node, Items):
        return "a list" if node else "an empty list"
    if node.env:
        return f"the {'' if node else 'empty '}value from {env_reference(node)}"
    if node.secret:
        return "the text here"
    return f'"{_visible(node)}"' if node else "an empty value"


def _visible(text: str) -> str:
    """Truncates text, and escapes control characters and unusual spaces."""
    return excerpt(text, _MAX_SHOWN_LENGTH)
