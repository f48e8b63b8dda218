"""How nginx passes a request on from one location to another."""

import re
from collections.abc import Iterator
from functools import cache, cached_property

from dripgate.config.syntax import parse_location
from dripgate.engine.routing import Locations
from dripgate.offline.nginx.locations import modifier_and_path, route_blocks_of
from dripgate.offline.nginx.report import ImportReport
from dripgate.offline.nginx.tree import PASSES, URL_STARTS, Directive

_MATCHES_EVERY_PATH = re.compile(r"\^?/?(\.\*|\(\.\*\))\$?|\^/?")

# A directive, and the URI or the `@name` that it leads to.
Redirect = tuple[Directive, str]


def is_redirect(rewrite: Directive) -> bool:
    """Returns whether a `rewrite` answers the client, and so leads to no location."""
    return rewrite.args[1].startswith(URL_STARTS) or rewrite.args[-1] in ("redirect", "permanent")


def always_returns(block: Directive) -> bool:
    if not block.own("return") or steps_in(block, "break"):
        return False
    return all(map(is_redirect, steps_in(block, "rewrite")))


def steps_in(block: Directive, *names: str) -> list[Directive]:
    """Returns a block's own directives with these names, and those in its `if`s."""
    return [step for level in (block, *block.own("if")) for step in level.own(*names)]


def redirects_before_limits(block: Directive) -> Iterator[Redirect]:
    """Yields each `rewrite` that leads to a location, and each `error_page` of a `return`."""
    for rewrite in filter(_chooses_a_location, steps_in(block, "rewrite")):
        yield rewrite, rewrite.args[1]
    for step in steps_in(block, "return"):
        for page in (step.parent or block).inherited("error_page"):
            if step.args[0] in page.args[:-1] and _is_internal(page.args[-1]):
                yield page, page.args[-1]


def redirects_after_limits(block: Directive) -> Iterator[Redirect]:
    if always_returns(block):
        return
    for each in (*block.own("try_files"), *block.inherited("error_page")):
        if _is_internal(each.args[-1]):
            yield each, each.args[-1]
    modifier, path = modifier_and_path(block) if block.name == "location" else ("", "/")
    is_folder = modifier in ("", "^~") or (modifier == "=" and path.endswith("/"))
    for index in block.inherited("index") if is_folder and not block.own(*PASSES) else ():
        for name in index.args:
            yield index, name if name.startswith("/") else f"{path.rstrip('/')}/{name}"


def _is_internal(target: str) -> bool:
    return target.startswith(("/", "@", "$")) and not target.startswith(URL_STARTS)


def _chooses_a_location(step: Directive) -> bool:
    """Returns whether nginx looks for a location after this `rewrite`."""
    if is_redirect(step):
        return False
    level = step.parent.parent if step.parent and step.parent.name == "if" else step.parent
    return step.args[2:] != ["break"] or (level is not None and level.name == "server")


class Targets:
    """Where the redirects of one server lead, as far as the file can tell."""

    def __init__(self, server: Directive, report: ImportReport) -> None:
        self._server, self._report = server, report
        self.of_rewrites = cache(self._fixed_rewrites)

    def at(self, target: str) -> Directive | None:
        """Returns the block that takes a URI or a `@name`, or None if only a request can tell."""
        if target.startswith("@"):
            named = (each for each in self._server.own("location") if each.args == [target])
            return next(named, None)
        path = re.split(r"\?|\$is_args", target)[0]
        if "$" in path or not path.startswith("/"):
            return None
        found: Directive | None = self._locations.find(path)
        return found

    def total_rewrite(self, block: Directive) -> Directive | None:
        """Returns the `rewrite` that sends all of a location's requests to a known location."""
        for first in block.own("rewrite")[:1] if block.name == "location" else ():
            modifier, path = modifier_and_path(block)
            is_own_path = modifier == "=" and first.args[0].strip("^$") == path
            is_total = is_own_path or _MATCHES_EVERY_PATH.fullmatch(first.args[0])
            if is_total and first in self.of_rewrites(block):
                return first
        return None

    def _fixed_rewrites(self, block: Directive) -> dict[Directive, Directive]:
        """Returns where a block's own rewrites lead, if no other step can change that."""
        if steps_in(block, "break"):
            return {}
        last = steps_in(block, "rewrite")[-1:]
        final = (each for each in block.own("rewrite") if each.args[2:] or each in last)
        targets = {each: self.at(each.args[1]) for each in filter(_chooses_a_location, final)}
        return {rewrite: target for rewrite, target in targets.items() if target}

    @cached_property
    def _locations(self) -> Locations:
        places = route_blocks_of(self._server, [], self._report)
        return Locations((parse_location(p.path), p.block) for p in places if not p.unreadable)
