"""The routes of a full import: what nginx does with a request once it has a location.

nginx runs `if` and `return` first, so no limit applies to what they answer. Then come the limits,
then `deny` and the other checks, and last the content.
"""

from dataclasses import replace

from dripgate.offline.nginx.access import FORBIDDEN, NO_REWRITES, AccessRule, AccessTranslator
from dripgate.offline.nginx.conditions import EVERYBODY
from dripgate.offline.nginx.http_settings import max_body_size_of
from dripgate.offline.nginx.locations import RouteBlock, route_blocks_of
from dripgate.offline.nginx.mode import Draft, Source
from dripgate.offline.nginx.proxying import Proxying
from dripgate.offline.nginx.sites import servers_that_keep_their_name
from dripgate.offline.nginx.tree import (
    PASSES,
    REDIRECTS,
    Directive,
    Settings,
    UntranslatableError,
    status_and_text,
)
from dripgate.offline.nginx.zones import followed_by

_BODILESS = (204, 205, 304)


class RouteTranslator:
    def __init__(self, source: Source, proxying: Proxying, fallback_url: str | None) -> None:
        self._zones, self._report = source.zones, source.report
        named = servers_that_keep_their_name(source.site, source.hosts)
        self._access = AccessTranslator(source.variables, source.report, named)
        self._usual_body_size = max_body_size_of(source.http, source.report)
        self._proxying = proxying
        self._fallback_url = fallback_url

    def of(self, server: Directive) -> list[Draft]:
        rules = self._access.rules_before_limits(server)
        if returns := server.own("return"):
            draft = Draft("/", [returns[0].place], rules=rules)
            self._return(draft, returns[0])
            return [draft]
        places = route_blocks_of(server, server.own("rewrite"), self._report)
        return [self._draft(place, server, rules) for place in places]

    def closed_copy(self, draft: Draft, server_name: Directive) -> Draft:
        if "upstream" not in draft.answer:
            return draft
        rule = self._access.closing_rule(
            server_name, "dripgate cannot tell which hosts are its own"
        )
        return replace(draft, rules=[*draft.rules, rule])

    def _draft(self, place: RouteBlock, server: Directive, server_rules: list[AccessRule]) -> Draft:
        block = place.block
        draft = Draft(place.path, [block.place], rules=list(server_rules))
        self._report.carry(block)
        if internal := block.setting("internal"):
            self._report.carry(internal)
            draft.answer = {"respond": {"status": 404}}
            draft.comments.append("It is internal, and dripgate makes no internal redirects.")
        elif place.redirect_to:
            draft.answer = {"respond": {"status": 301, "headers": {"Location": place.redirect_to}}}
            draft.comments = ["nginx adds the missing slash. Unlike nginx, this drops the query."]
        elif returns := block.own("return"):
            draft.rules += self._access.rules_before_limits(block)
            draft.rules += self._access.rules_beside_return(block)
            self._return(draft, returns[0])
        else:
            self._serve(draft, place, server)
        if place.rewrite or place.unreadable:
            self._close_stand_in(draft, place)
        if (size := max_body_size_of(block, self._report)) != self._usual_body_size:
            draft.answer["max_body_size"] = size
        return draft

    def _close_stand_in(self, draft: Draft, place: RouteBlock) -> None:
        """Closes a route that takes other locations' paths, and so lacks their checks.

        It gets no backend, so that deleting its rule exposes none of those paths.
        """
        why = f"{place.unreadable} and might match any path" if place.unreadable else NO_REWRITES
        self._close(draft, place.rewrite or place.block, why)
        if upstream := draft.answer.get("upstream"):
            draft.comments.append(f"Its backend is {upstream}.")
        draft.comments.append("It also takes paths of other routes, without their checks.")
        draft.answer = {"respond": {"status": FORBIDDEN}}

    def _serve(self, draft: Draft, place: RouteBlock, server: Directive) -> None:
        """Sets a draft's limits, checks and destination."""
        blocks = [place.block, *self._named_fallback(place.block, server)]
        for block in blocks:
            draft.uses = followed_by(draft.uses, self._zones.uses_in(block))
            before = [] if block is server else self._access.rules_before_limits(block)
            rules = before + self._access.rules_after_limits(block)
            draft.rules += [rule for rule in rules if rule not in draft.rules]
        by_address = [rule for rule in draft.rules if rule.source.name in ("allow", "deny")]
        if by_address and by_address[-1].condition == EVERYBODY:
            # Unlike a rule, this is counted first, as in nginx.
            draft.rules.remove(by_address.pop())
            draft.answer = {"respond": {"status": FORBIDDEN}}
        elif place.rewrite:
            draft.comments = [place.rewrite.place]
        elif passes := blocks[-1].own("proxy_pass"):
            self._forward(draft, passes[0], place)
        else:
            self._replace_own_content(draft, blocks[-1])
        for rule in by_address if any(use.status for use in draft.uses) else ():
            text = "nginx charges a request to the limits before it denies it; a rule charges none."
            self._report.note(rule.source, text)

    def _forward(self, draft: Draft, proxy_pass: Directive, place: RouteBlock) -> None:
        draft.answer = {"respond": {"status": 502}}
        try:
            draft.answer = self._proxying.settings(proxy_pass)
            if self._proxying.strips_prefix(proxy_pass, place):
                draft.answer["strip_prefix"] = True
        except UntranslatableError as error:
            self._close(draft, proxy_pass, str(error))

    def _named_fallback(self, block: Directive, server: Directive) -> list[Directive]:
        """Returns the named location that `try_files` falls back to, if that has a backend."""
        for try_files in block.own("try_files"):
            last = try_files.args[-1]
            named = [each for each in server.own("location") if each.args == [last]]
            if named and last.startswith("@") and _only_passes(named[0]):
                self._report.note(try_files, f"dripgate serves no files, so all goes to {last}.")
                self._report.carry(named[0])
                return named[:1]
            if not last.startswith("="):
                lost = "the limits and checks of the location that it falls back to"
                self._report.note(try_files, f"it is not followed, so this route lacks {lost}.")
            elif block.own("proxy_pass"):
                self._report.note(try_files, "dripgate looks for no files, so all is forwarded.")
        return []

    def _replace_own_content(self, draft: Draft, block: Directive) -> None:
        if self._fallback_url:
            draft.answer = {"upstream": self._fallback_url}
            draft.comments.append("nginx serves this itself.")
        elif block.name == "server" and block.own("location") and not block.setting("root"):
            draft.answer = {"respond": {"status": 404}}
            draft.comments = ["No location matches."]
        else:
            draft.answer = {"respond": {"status": 502}}
            draft.comments.append("NO BACKEND: nginx serves this itself.")
            self._report.note(
                block, "it has no proxy_pass, so it gets 502 until you give --upstream."
            )

    def _return(self, draft: Draft, directive: Directive) -> None:
        status, text = status_and_text(directive)
        respond: Settings = {"status": FORBIDDEN}
        draft.answer = {"respond": respond}
        if not 200 <= status <= 599:
            self._close(draft, directive, "a status must be from 200 to 599")
            return
        if status in REDIRECTS and ("$" in text or not text.isprintable()):
            self._close(draft, directive, "a redirect's target must be plain text")
            return
        self._report.carry(directive)
        respond["status"] = status
        if "$" in text:
            self._report.note(directive, "a body cannot hold variables, so it is left out.")
        elif text and status in REDIRECTS:
            respond["headers"] = {"Location": text}
        elif text and status not in _BODILESS:
            respond["body"] = text
            content_type = (directive.parent or directive).value("default_type", "text/plain")
            if content_type != "text/plain" and content_type.isprintable():
                respond["headers"] = {"Content-Type": content_type}

    def _close(self, draft: Draft, unsupported: Directive, why: str) -> None:
        draft.rules.append(self._access.closing_rule(unsupported, why))


def _only_passes(location: Directive) -> bool:
    return bool(location.own(*PASSES)) and not location.own("return")
