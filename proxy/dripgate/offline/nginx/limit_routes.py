"""The routes of `--limits-only`: each has its limits, and nothing else.

dripgate sees a request once, as the client sent it, while nginx may pass it on to another location.
Where the file says which location that is, the route gets its limits. A limit that dripgate might
miss for some requests stays in nginx too, so following the printed steps never loses one.
"""

from collections.abc import Callable, Iterable
from functools import cache

from dripgate.offline.nginx.locations import RouteBlock, blocks_in, route_blocks_of
from dripgate.offline.nginx.mode import Draft, Source
from dripgate.offline.nginx.redirects import (
    Targets,
    always_returns,
    redirects_after_limits,
    redirects_before_limits,
)
from dripgate.offline.nginx.sites import hostless_server, unmatched_name_of
from dripgate.offline.nginx.tree import Directive
from dripgate.offline.nginx.zones import Use, followed_by

# nginx gives up after this many.
_MAX_REDIRECTS = 10
_AS_SENT = "A key reads the path and the query as the client sent them."
_ANSWERED = "nginx answers this before it counts."


class LimitRoutes:
    """The routes of one server.

    `kinds` names the directives to carry over. `obstacle_to` says why a limit cannot be applied.
    """

    def __init__(
        self,
        server: Directive,
        source: Source,
        kinds: tuple[str, ...],
        obstacle_to: Callable[[Use], str] = lambda _: "",
    ) -> None:
        self._server, self._obstacle_to = server, obstacle_to
        self._site, self._variables, self._report = source.site, source.variables, source.report
        self._targets = Targets(server, source.report)
        self._own_uses = cache(lambda block: source.zones.uses_in(block, kinds))

    def drafts(self) -> list[Draft]:
        server = self._server
        if always_returns(server):
            return [Draft("/", [server.place, _ANSWERED])]
        drafts = []
        for place in route_blocks_of(server, list(self._targets.of_rewrites(server)), self._report):
            if place.unreadable:
                lost = "so its requests get the limits of another route"
                self._report.note(place.rewrite or place.block, f"{place.unreadable}, {lost}.")
                self._keep_in_nginx(self._uses_of(place))
            else:
                drafts.append(self._draft(place))
        self._check_redirects()
        has_other_hosts = unmatched_name_of(server) or server is hostless_server(self._site)
        if self._keeps_slashes() or (has_other_hosts and server is not self._site.default):
            self._keep_in_nginx(use for draft in drafts for use in draft.uses)
        return drafts

    def _keeps_slashes(self) -> bool:
        given = self._site.default.setting("merge_slashes")
        if not given or given.args[0].lower() == "on":
            return False
        self._report.note(given, "dripgate merges slashes, so it may choose another route.")
        return True

    def _draft(self, place: RouteBlock) -> Draft:
        draft = Draft(place.path, [(place.rewrite or place.block).place])
        if place.redirect_to or (not place.rewrite and _is_answered(place.block)):
            draft.comments.append(_ANSWERED)
            return draft
        for use in self._uses_of(place):
            if use.has_another_key:
                self._report.keep(use.directive, "dripgate lacks its key, so it stays in nginx.")
            elif obstacle := self._obstacle_to(use):
                self._report.keep(use.directive, f"{obstacle}, so it stays in nginx.")
            else:
                draft.uses.append(use)
        return draft

    def _uses_of(self, place: RouteBlock) -> list[Use]:
        if place.rewrite:
            return self._follow_rewrite(place.rewrite, self._server, depth=0)
        return self._uses_in(place.block)

    def _uses_in(self, block: Directive, depth: int = 0) -> list[Use]:
        """Returns the limits on a request that has reached this block."""
        if depth == _MAX_REDIRECTS or always_returns(block):
            return []
        if rewrite := self._targets.total_rewrite(block):
            return self._follow_rewrite(rewrite, block, depth)
        own = self._own_uses(block)
        for try_files in block.own("try_files"):
            if target := self._targets.at(try_files.args[-1]):
                uses = followed_by(own, self._uses_in(target, depth + 1))
                if uses != own:
                    text = (
                        f"this route gets the limits of {target.place}, where it falls back to. "
                        "A file that exists now counts too, unless it has a location of its own."
                    )
                    self._report.note(try_files, f"{text} {_AS_SENT}")
                return uses
        return own

    def _follow_rewrite(self, rewrite: Directive, block: Directive, depth: int) -> list[Use]:
        target = self._targets.of_rewrites(block)[rewrite]
        uses = self._uses_in(target, depth + 1)
        before = [] if block is self._server else self._own_uses(block)
        if _effects(uses) != _effects(before):
            text = f"the requests that it rewrites get the limits of {target.place}. {_AS_SENT}"
            self._report.note(rewrite, text)
        return uses

    def _check_redirects(self) -> None:
        """Reports each redirect that is not followed, if limits depend on it."""
        server = self._server
        locations = [each for each in blocks_in(server) if each is not server]
        has_root = any(each.args in (["/"], ["^~", "/"]) for each in locations)
        blocks = locations if has_root else [*locations, server]
        served = [self._uses_in(each) for each in blocks if not always_returns(each)]
        anywhere = list({use.directive: use for uses in served for use in uses}.values())
        everywhere = set.intersection(*map(_effects, served)) if served else set()

        def reached_at(uri: str) -> list[Use]:
            target = self._targets.at(uri)
            return self._uses_in(target) if target else anywhere

        for block in (server, *locations):
            is_server = block is server
            applied = everywhere if is_server else _effects(self._uses_in(block))
            total = self._targets.total_rewrite(block)
            followed = self._targets.of_rewrites(server) if is_server else [total]
            for step, uri in redirects_before_limits(block):
                reached = reached_at(uri)
                self._check(step, reached, _effects(reached) if step in followed else applied)
                if step.name == "rewrite" and step not in followed and applied - _effects(reached):
                    self._note_not_followed(step)
        for block in (each for each in blocks if not self._targets.total_rewrite(each)):
            # nginx goes on to the next location's limits if no key here had a value.
            done = {use.directive.name for use in self._own_uses(block) if use.counts_everybody}
            for step, uri in redirects_after_limits(block):
                later = [use for use in reached_at(uri) if use.directive.name not in done]
                self._check(step, later, _effects(self._uses_in(block)))

    def _check(self, step: Directive, reached: list[Use], applied: set[str]) -> None:
        if missed := [use for use in reached if use.effect not in applied]:
            self._note_not_followed(step)
            self._keep_in_nginx(missed)
        if step.name in ("rewrite", "try_files"):
            self._keep_in_nginx(filter(self._depends_on_the_target, reached))

    def _depends_on_the_target(self, use: Use) -> bool:
        """Returns whether the path or the query decides if a limit applies."""
        inputs = () if use.counts_everybody else self._variables.inputs_of(use.key or "")
        return any(name in ("uri", "args") or name.startswith("arg_") for name in inputs)

    def _note_not_followed(self, step: Directive) -> None:
        self._report.note(
            step,
            "it can lead a request to a location with other limits. dripgate applies those of the "
            "path that the client sent, so add the others to that route if it needs them.",
        )

    def _keep_in_nginx(self, uses: Iterable[Use]) -> None:
        for use in uses:
            text = "some requests reach it by a way that dripgate cannot see, so nginx keeps it."
            self._report.keep(use.directive, text)


def _is_answered(block: Directive) -> bool:
    return bool(block.setting("internal")) or always_returns(block)


def _effects(uses: list[Use]) -> set[str]:
    return {use.effect for use in uses}
