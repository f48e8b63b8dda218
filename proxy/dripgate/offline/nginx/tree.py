"""nginx directives and their inheritance.

Messages name a directive and its line. They quote names and never values, which may be secrets.
"""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import TypeVar

from dripgate.config.problems import BadValueError
from dripgate.config.units import parse_integer
from dripgate.errors import OperatorError
from dripgate.printing import excerpt

T = TypeVar("T")
Settings = dict[str, object]

# Those that hold HTTP's directives. Any other block has rows of data, or another protocol.
BLOCKS = ("http", "server", "location", "if", "limit_except", "upstream")
# These hand a request to a backend.
PASSES = ("proxy_pass", "fastcgi_pass", "uwsgi_pass", "scgi_pass", "grpc_pass", "memcached_pass")
LIMITS = ("limit_req", "limit_conn")
REDIRECTS = (301, 302, 303, 307, 308)
# A target of `return` or `rewrite` that starts so is a redirect.
URL_STARTS = ("http://", "https://", "$scheme")
UNFILLED = "This looks like an unfilled template; fill it in, then import the result."

_MAX_LINE_LENGTH = 400
_PLACEHOLDER = re.compile(r"\$\{?[A-Z][A-Z_0-9]+\b")


class NginxError(OperatorError):
    """Input that nginx would not accept either, or that is past a limit."""

    exit_status = 2


class UntranslatableError(Exception):
    """Valid nginx that dripgate cannot express. Its text is a clause that says why."""


def one_line(text: str) -> str:
    """Makes text from the input safe for a terminal and for a YAML comment."""
    return excerpt(text, _MAX_LINE_LENGTH)


@dataclass(eq=False)
class Directive:
    name: str
    args: list[str]
    file: str
    line: int
    parent: "Directive | None" = None
    children: list["Directive"] = field(default_factory=list)
    _found: dict[tuple[str, ...], list["Directive"]] = field(default_factory=dict, repr=False)

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def server(self) -> "Directive":
        """The `server` that it stands in."""
        return self.parent.server if self.parent and self.name != "server" else self

    @cached_property
    def holds_directives(self) -> bool:
        return self.name in BLOCKS and (not self.parent or self.parent.holds_directives)

    def own(self, *names: str) -> list["Directive"]:
        """Returns the children with these names. It caches, so call it only on a complete tree."""
        if names not in self._found:
            self._found[names] = [child for child in self.children if child.name in names]
        return self._found[names]

    def inherited(self, *names: str) -> list["Directive"]:
        """Returns these directives from the nearest level that has any, as nginx does."""
        return self.own(*names) or (self.parent.inherited(*names) if self.parent else [])

    @cached_property
    def names_in_force(self) -> set[str]:
        above = self.parent.names_in_force if self.parent else set()
        return above | {child.name for child in self.children}

    def setting(self, name: str) -> "Directive | None":
        return next(iter(self.inherited(name)), None)

    def value(self, name: str, default: str) -> str:
        found = self.setting(name)
        return found.args[0] if found else default

    def is_on(self, name: str) -> bool:
        return self.value(name, "off").lower() == "on"

    def walk(self) -> Iterator["Directive"]:
        """Yields every directive below this one, but not the rows of a table such as `map`."""
        for child in self.children:
            yield child
            if child.name in BLOCKS:
                yield from child.walk()

    def options(self, first: int = 0) -> dict[str, str]:
        """Returns arguments such as `burst=5`, by name. A lone word has an empty value."""
        return {name: value for name, _, value in (arg.partition("=") for arg in self.args[first:])}

    def parsed(self, text: str, parse: Callable[[str], T]) -> T:
        """Parses a value that has the same syntax in nginx and dripgate."""
        try:
            return parse(text)
        except BadValueError as error:
            raise self.error(f'"{text}" {error.reason}') from None

    def error(self, reason: str) -> NginxError:
        hint = f" {UNFILLED}" if _PLACEHOLDER.search(" ".join([self.name, *self.args])) else ""
        return NginxError(one_line(f"{self.place}: {self.name}: {reason}.{hint}"))


def status_and_text(directive: Directive) -> tuple[int, str]:
    """Returns the status of a `return`, and its body or its URL."""
    code, text = (*directive.args, "")[:2]
    if code.startswith(URL_STARTS):
        return 302, code
    return directive.parsed(code, lambda text: parse_integer(text, 0, 999)), text


def unique_name(wanted: str, taken: Collection[str]) -> str:
    """Returns the nearest name that dripgate accepts and that is not taken."""
    name = re.sub(r"^[.-]|[^\w.-]|^$", "_", wanted, flags=re.ASCII)[:56]
    numbered = (f"{name}_{number}" for number in range(2, len(taken) + 2))
    return next(each for each in chain([name], numbered) if each not in taken)


@dataclass
class CommentedEntry:
    """A zone, a map or a route, with the comments that stand above it."""

    settings: Settings
    comments: list[str] = field(default_factory=list)
