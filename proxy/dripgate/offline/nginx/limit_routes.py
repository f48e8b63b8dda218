"""The routes of `--limits-only`: each has its limits, and nothing else.

dripgate sees a request once, as the client sent it, while nginx may pass it on to another location.
Where the file says which location that is, the route gets its limits. Any other such step is
reported, if limits depend on it.
"""

import re
from collections.abc import Iterator
from functools import cached_property

from dripgate.config.syntax import parse_location
from dripgate.engine.routing import Locations
from dripgate.offline.nginx.locations import RouteBlock, modifier_and_path, route_blocks_of
from dripgate.offline.nginx.mode import Draft, Source
from dripgate.offline.nginx.tree import PASSES, URL_STARTS, Directive
from dripgate.offline.nginx.zones import Use, followed_by

# nginx gives up after this many.
_MAX_REDIRECTS = 10
_MATCHES_EVERY_PATH = re.compile(r"\^?/?(\.\*|\(\.\*\))\$?|\^/?")
_AS_SENT = "A key reads the path and the query as the client sent them."


def is_redirect(rewrite: Directive) -> bool:
    """Returns whether a `rewrite` answers the client, and so leads to no location."""
    return rewrite.args[1].startswith(URL_STARTS) or rewrite.args[-1] in ("redirect", "permanent")


def always_returns(block: Directive) -> bool:
    if not block.own("return"):
        return False
    return all(step.name == "rewrite" and is_redirect(step) for step in _rewrite_steps(block))


def _rewrite_steps(block: Directive) -> list[Directive]:
    return [step for level in (block, *block.own("if")) for step in level.own("rewrite", "break")]


def _chooses_a_location(step: Directive) -> bool:
    """Returns whether this is a `rewrite` after which nginx looks for a location."""
    if step.name != "rewrite" or is_redirect(step):
        return False
    level = step.parent.parent if step.parent and step.parent.name == "if" else step.parent
    return step.args[2:] != ["break"] or (level is not None and level.name == "server")


def _inner_rewrites(block: Directive) -> list[Directive]:
    return list(filter(_chooses_a_location, _rewrite_steps(block)))


class LimitRoutes:
    """The routes of one server. `kinds` names the directives to carry over."""

    def __init__(self, server: Directive, source: Source, kinds: tuple[str, ...]) -> None:
        self._server, self._kinds = server, kinds
        self._zones, self._report = source.zones, source.report

    def drafts(self) -> list[Draft]:
        server = self._server
        if always_returns(server):
            return [Draft("/", [server.place, "nginx answers this before it counts."])]
        rewrites = [each for each in server.own("rewrite") if self._final_target(each)]
        places = []
        for place in route_blocks_of(server, rewrites, self._report):
            if place.unreadable:
                lost = "so its requests get the limits of another route"
                self._report.note(place.rewrite or place.block, f"{place.unreadable}, {lost}.")
            else:
                places.append(place)
        drafts = list(map(self._draft, places))
        limits_vary = any(_differ(draft.uses, drafts[0].uses) for draft in drafts)
        named = [each for each in server.own("location") if each.args[0].startswith("@")]
        followed = {*rewrites, *map(self._total_rewrite, named)}
        for rewrite in (each for block in (server, *named) for each in _inner_rewrites(block)):
            if limits_vary and rewrite not in followed:
                self._note_not_followed(rewrite)
        for place, draft in zip(places, drafts, strict=True):
            if not (place.rewrite or place.redirect_to or always_returns(place.block)):
                self._note_other_ways_out(place, draft.uses, limits_vary)
        return drafts

    def _draft(self, place: RouteBlock) -> Draft:
        draft = Draft(place.path, [(place.rewrite or place.block).place])
        if place.rewrite:
            draft.uses = self._follow_rewrite(place.rewrite, [], depth=0)
        elif place.redirect_to or place.block.setting("internal") or always_returns(place.block):
            draft.comments.append("nginx answers this before it counts.")
        else:
            draft.uses = self._uses_in(place.block)
        return draft

    def _uses_in(self, block: Directive, depth: int = 0) -> list[Use]:
        """Returns the limits on a request that has reached this block."""
        if depth == _MAX_REDIRECTS or always_returns(block):
            return []
        own = self._zones.uses_in(block, self._kinds)
        if rewrite := self._total_rewrite(block):
            return self._follow_rewrite(rewrite, own, depth)
        for try_files in block.own("try_files"):
            if target := self._location_at(try_files.args[-1]):
                uses = followed_by(own, self._uses_in(target, depth + 1))
                if uses != own:
                    text = (
                        f"this route gets the limits of {target.place}, where it falls back to. "
                        "A file that exists now counts too, unless it has a location of its own."
                    )
                    self._report.note(try_files, f"{text} {_AS_SENT}")
                return uses
        return own

    def _follow_rewrite(self, rewrite: Directive, own: list[Use], depth: int) -> list[Use]:
        target = self._final_target(rewrite) or self._server
        uses = self._uses_in(target, depth + 1)
        if _differ(uses, own):
            text = f"the requests that it rewrites get the limits of {target.place}. {_AS_SENT}"
            self._report.note(rewrite, text)
        return uses

    def _total_rewrite(self, block: Directive) -> Directive | None:
        """Returns the `rewrite` that sends all of a location's requests to a known location."""
        for first in _rewrite_steps(block)[:1] if block.name == "location" else ():
            if first.parent is block and self._final_target(first):
                modifier, path = modifier_and_path(block)
                is_own_path = modifier == "=" and first.args[0].strip("^$") == path
                if is_own_path or _MATCHES_EVERY_PATH.fullmatch(first.args[0]):
                    return first
        return None

    def _final_target(self, rewrite: Directive) -> Directive | None:
        """Returns where a `rewrite` leads, if that is fixed and no other step can change it."""
        if not (_chooses_a_location(rewrite) and rewrite.parent):
            return None
        steps = _rewrite_steps(rewrite.parent)
        is_final = rewrite.args[2:] or rewrite is steps[-1]
        can_be_skipped = any(step.name == "break" for step in steps)
        return self._location_at(rewrite.args[1]) if is_final and not can_be_skipped else None

    def _location_at(self, target: str) -> Directive | None:
        """Returns the block that takes a URI or a `@name`, or None if only a request can tell."""
        if target.startswith("@"):
            named = (each for each in self._server.own("location") if each.args == [target])
            return next(named, None)
        path = re.split(r"\?|\$is_args", target)[0]
        if "$" in path or not path.startswith("/"):
            return None
        found: Directive | None = self._locations.find(path)
        return found

    @cached_property
    def _locations(self) -> Locations:
        places = route_blocks_of(self._server, [], self._report)
        return Locations((parse_location(p.path), p.block) for p in places if not p.unreadable)

    def _note_other_ways_out(self, place: RouteBlock, uses: list[Use], limits_vary: bool) -> None:
        block = place.block
        is_followed = block is self._server or self._total_rewrite(block)
        for rewrite in () if is_followed else _inner_rewrites(block):
            target = self._location_at(rewrite.args[1])
            if _differ(self._uses_in(target), uses) if target else limits_vary:
                self._note_not_followed(rewrite)
        has_every_kind = {use.directive.name for use in uses} >= self._kinds_in_server
        for directive, uri in () if has_every_kind else _later_redirects(place):
            target = self._location_at(uri)
            if followed_by(uses, self._uses_in(target)) != uses if target else limits_vary:
                self._note_not_followed(directive)

    @cached_property
    def _kinds_in_server(self) -> set[str]:
        names = self._server.names_in_force | {each.name for each in self._server.walk()}
        return names & set(self._kinds)

    def _note_not_followed(self, directive: Directive) -> None:
        self._report.note(
            directive,
            "it can lead a request to a location with other limits. dripgate applies those of the "
            "path that the client sent, so add the others to that route if it needs them.",
        )


def _later_redirects(place: RouteBlock) -> Iterator[tuple[Directive, str]]:
    """Yields what may redirect a request after its location's limits, each with its target."""
    block = place.block
    for each in (*block.own("try_files"), *block.inherited("error_page")):
        if each.args[-1].startswith(("/", "@", "$")) and not each.args[-1].startswith(URL_STARTS):
            yield each, each.args[-1]
    location = parse_location(place.path)
    is_folder = location.kind != "regex" and (location.kind != "exact" or location.path[-1] == "/")
    for index in block.inherited("index") if is_folder and not block.own(*PASSES) else ():
        for name in index.args:
            yield index, name if name.startswith("/") else f"{location.path.rstrip('/')}/{name}"


def _differ(some: list[Use], others: list[Use]) -> bool:
    first, second = ([(u.zone, u.settings, u.status) for u in uses] for uses in (some, others))
    return first != second
