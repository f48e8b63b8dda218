"""A server's nested locations, as flat paths that choose the same block.

nginx takes the longest prefix of a level and descends into it. On the way back up it tries each
level's regexes, except where the prefix that it took is `^~`. dripgate has one level, so a nested
regex comes before the outer ones, with lookaheads that keep it to the prefixes for which nginx
would try it. Without nesting, every path stays as it was written.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote

from dripgate.config.problems import BadValueError
from dripgate.config.regex import compile_regex
from dripgate.config.syntax import parse_location
from dripgate.offline.nginx.regexes import escaped, translate_regex
from dripgate.offline.nginx.report import ImportReport
from dripgate.offline.nginx.tree import PASSES, Directive, UntranslatableError

MAX_LOCATIONS = 2000

# Its source, and whether it ignores case.
Regex = tuple[str, bool]


@dataclass(frozen=True)
class RouteBlock:
    """A route's `path`, and the block whose settings hold there."""

    path: str
    block: Directive
    # The server's `rewrite` that takes these requests before any location does.
    rewrite: Directive | None = None
    redirect_to: str | None = None
    # Why its regex cannot be translated. `path` then matches all that the regex might.
    unreadable: str = ""


@dataclass(frozen=True)
class _StaticLocation:
    """An exact or a prefix location."""

    kind: Literal["exact", "prefix", "redirect"]
    path: str
    block: Directive
    # The blocks whose regexes nginx tries after choosing it.
    regex_levels: tuple[Directive, ...] = ()


def modifier_and_path(location: Directive) -> tuple[str, str]:
    if len(location.args) == 2:
        if location.args[0] not in ("=", "^~", "~", "~*"):
            raise location.error(f"{location.args[0]} is not =, ^~, ~ or ~*")
        return location.args[0], location.args[1]
    text = location.args[0]
    modifier = next((sign for sign in ("=", "^~", "~*", "~", "@") if text.startswith(sign)), "")
    return modifier, text.removeprefix(modifier)


def blocks_in(block: Directive) -> Iterator[Directive]:
    """Yields a server or a location, and the locations in it."""
    yield block
    for location in block.own("location"):
        yield from blocks_in(location)


def route_blocks_of(
    server: Directive, rewrites: list[Directive], report: ImportReport
) -> list[RouteBlock]:
    """Returns a server's routes, with one for the paths of each of these `rewrites`."""
    if sum(each.name == "location" for each in server.walk()) > MAX_LOCATIONS:
        raise server.error(f"it has more than {MAX_LOCATIONS:,} locations")
    return _Flattener(server, rewrites, report).route_blocks()


def _regex_locations(level: Directive) -> list[Directive]:
    return [each for each in level.own("location") if modifier_and_path(each)[0].startswith("~")]


def _is_plain_path(path: str) -> bool:
    """Returns whether dripgate accepts this as a plain path. It rejects `*`, `?` and `%20`."""
    try:
        return parse_location(path).text == path
    except BadValueError:
        return False


class _Flattener:
    def __init__(self, server: Directive, rewrites: list[Directive], report: ImportReport) -> None:
        self._server = server
        self._report = report
        outermost = (server,) if _regex_locations(server) else ()
        self._statics = list(self._descend(server, "", [], ()))
        if not any(each.kind == "prefix" and each.path == "/" for each in self._statics):
            self._statics.append(_StaticLocation("prefix", "/", server, outermost))
        self._rewrites = rewrites
        self._unreadable: dict[Directive, str] = {}
        # A regex that replaces a path or a rewrite must not lose to a `^~`.
        has_generated_regexes = self._rewrites or not all(
            _is_plain_path(s.path) for s in self._statics
        )
        self._prefixes = [each for each in self._statics if each.kind == "prefix"]
        self._priority_paths = {
            each.path
            for each in self._prefixes
            if not (has_generated_regexes or each.regex_levels)
            and self._is_in_priority_prefix(each.block)
        }

    def route_blocks(self) -> list[RouteBlock]:
        rewrites = [(each, self._regex(each, each.args[0], False)) for each in self._rewrites]
        is_rewritten = [compile_regex(*(regex or ("^", False))).matches for _, regex in rewrites]
        plain, first, last = [], [], []
        for each in self._statics:
            redirect_to = quote(each.path + "/") if each.kind == "redirect" else None
            if each.kind == "prefix" and _is_plain_path(each.path):
                caret = "^~ " if each.path in self._priority_paths else ""
                plain.append(RouteBlock(caret + each.path, each.block))
            elif each.kind == "prefix":
                others = {other.path for other in self._prefixes} - {each.path}
                last.append(RouteBlock(f"~ ^{_guard(each.path, {each.path}, others)}", each.block))
            elif not _is_plain_path(each.path):
                first.append(
                    RouteBlock(rf"~ ^{escaped(each.path)}\z", each.block, None, redirect_to)
                )
            elif not any(matches(each.path) for matches in is_rewritten):
                plain.append(RouteBlock(f"= {each.path}", each.block, None, redirect_to))
        diverted = [
            RouteBlock(_path("", [regex]), self._server, by)
            if regex
            else RouteBlock(_path("", []), self._server, by, unreadable=self._unreadable[by])
            for by, regex in rewrites
        ]
        by_path: dict[str, RouteBlock] = {}
        for route_block in (*plain, *diverted, *first, *self._regex_blocks(), *last):
            by_path.setdefault(route_block.path, route_block)
        return list(by_path.values())

    def _descend(
        self, level: Directive, base: str, outer_paths: list[str], outer: tuple[Directive, ...]
    ) -> Iterator[_StaticLocation]:
        """Yields a level's exact and prefix locations, and those nested in them.

        `outer_paths` are the paths that an outer level gives to another location.
        """
        own = (level,) if _regex_locations(level) else ()
        found = self._static_locations(level, base)
        prefixes = [path for is_exact, path in found if not is_exact]
        exacts = [f"{path}\0" for is_exact, path in found if is_exact]
        for (is_exact, path), block in found.items():
            if (f"{path}\0" if is_exact else path).startswith(tuple(outer_paths)):
                self._report.note_whole(
                    block, "an outer location takes all its requests; it is left out."
                )
                continue
            if is_exact:
                yield _StaticLocation("exact", path, block)
            else:
                tried = outer if modifier_and_path(block)[0] == "^~" else own + outer
                longer = [each for each in prefixes if each.startswith(path) and each != path]
                nested = list(self._descend(block, path, [*outer_paths, *longer, *exacts], tried))
                if not any(each.kind == "prefix" and each.path == path for each in nested):
                    inner = (block,) if _regex_locations(block) else ()
                    yield _StaticLocation("prefix", path, block, inner + tried)
                yield from nested
            bare = path.removesuffix("/")
            is_taken = (True, bare) in found or (False, bare) in found or f"{bare}\0" in outer_paths
            if bare and bare.startswith(base) and not is_taken and block.own(*PASSES):
                yield _StaticLocation("redirect", bare, block)

    def _static_locations(self, level: Directive, base: str) -> dict[tuple[bool, str], Directive]:
        found: dict[tuple[bool, str], Directive] = {}
        for block in level.own("location"):
            modifier, path = modifier_and_path(block)
            if modifier in ("~", "~*", "@"):
                continue
            if not path.startswith(base):
                raise block.error(f"{path} is outside {base}")
            if re.search(r"^[^/]|/\.{0,2}/", path := path or "/"):
                text = "no normalised path can match it, so it is left out."
                self._report.note_whole(block, text)
            elif (first := found.setdefault((modifier == "=", path), block)) is not block:
                raise block.error(f"{path} is already at {first.place}")
        return found

    @staticmethod
    def _is_in_priority_prefix(block: Directive | None) -> bool:
        while block and block.name == "location":
            if modifier_and_path(block)[0] == "^~":
                return True
            block = block.parent
        return False

    def _regex_blocks(self) -> Iterator[RouteBlock]:
        levels = dict.fromkeys(level for each in self._prefixes for level in each.regex_levels)
        bases = {
            level: "" if level is self._server else modifier_and_path(level)[1] for level in levels
        }
        # Of two levels with one path, the inner was met first.
        for level in sorted(levels, key=lambda level: -len(bases[level])):
            tried = {each.path for each in self._prefixes if level in each.regex_levels}
            skipped = {each.path for each in self._prefixes} - tried - self._priority_paths
            yield from self._regexes_in(level, _guard(bases[level], tried, skipped), [])

    def _regexes_in(self, level: Directive, guard: str, outer: list[Regex]) -> Iterator[RouteBlock]:
        for block in _regex_locations(level):
            modifier, source = modifier_and_path(block)
            if regex := self._regex(block, source, modifier == "~*"):
                yield from self._regexes_in(block, guard, [*outer, regex])
                path = _path(guard, [*outer, regex])
                if self._regex(block, path.partition(" ")[2], False):
                    yield RouteBlock(path, block)
                    continue
            yield RouteBlock(_path(guard, outer), block, unreadable=self._unreadable[block])

    def _regex(self, directive: Directive, source: str, ignore_case: bool) -> Regex | None:
        try:
            return translate_regex(source, ignore_case)
        except UntranslatableError as error:
            self._unreadable[directive] = str(error)
            return None


def _guard(base: str, wanted: set[str], unwanted: set[str]) -> str:
    """Returns lookaheads for paths under `base`, less those whose longest prefix is unwanted."""
    below = sorted(path for path in unwanted if path.startswith(base))
    exceptions = ""
    last = None
    for path in below:
        if last is None or not path.startswith(last):
            last = path
            exceptions += f"(?!{_guard(path, unwanted, wanted - {base})})"
    return (f"(?={escaped(base)})" if base not in ("", "/") else "") + exceptions


def _path(guard: str, regexes: list[Regex]) -> str:
    if len(regexes) == 1 and not guard:
        source, ignore_case = regexes[0]
        return f"~* {source}" if ignore_case else f"~ {source}"
    anywhere = (f"(?=(?s:.*)(?{'i' if fold else ''}:{source}))" for source, fold in regexes)
    return f"~ ^{guard}{''.join(anywhere)}"
