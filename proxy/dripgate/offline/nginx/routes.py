"""What nginx does with a request once it has a location, in the order of its phases.

`return` comes first, so no limit applies to it. Then come the limits, then `deny` and the other
checks, so a denied request is still counted, and last the content.
"""

from dataclasses import dataclass, field, replace

from dripgate.config.units import parse_integer, parse_size
from dripgate.limits.units import format_size
from dripgate.offline.nginx import access
from dripgate.offline.nginx.locations import RouteBlock, route_blocks_of
from dripgate.offline.nginx.proxying import Proxying
from dripgate.offline.nginx.tree import (
    PASSES,
    Directive,
    ImportReport,
    Settings,
    UntranslatableError,
)
from dripgate.offline.nginx.zones import Use, Zones

_REDIRECTS = (301, 302, 303, 307, 308)
_BODILESS = (204, 205, 304)
_FORBIDDEN: Settings = {"respond": {"status": 403}}


@dataclass
class Draft:
    """A route without its hosts, and with its limits not yet in their final form."""

    path: str
    answer: Settings
    comments: list[str]
    uses: list[Use] = field(default_factory=list)
    max_body_size: str = "0"


def max_body_size_of(block: Directive) -> str:
    given = block.setting("client_max_body_size")
    return format_size(given.parsed(given.args[0], parse_size)) if given else "1m"


class RouteTranslator:
    def __init__(
        self, zones: Zones, proxying: Proxying, fallback_url: str | None, report: ImportReport
    ) -> None:
        self._zones = zones
        self._proxying = proxying
        self._fallback_url = fallback_url
        self._report = report

    def of(self, server: Directive) -> list[Draft]:
        step = access.first_rewrite_step(server, self._report)
        if step and step.name == "return":
            draft = Draft("/", {}, [step.place])
            self._return(draft, step)
            return [draft]
        return [self._draft(place, server, step) for place in route_blocks_of(server, self._report)]

    def closed_copy(self, draft: Draft, unsupported: Directive) -> Draft:
        copy = replace(draft, comments=[*draft.comments])
        if "upstream" in draft.answer:
            self._close(copy, unsupported, access.why_closed(unsupported))
        return copy

    def _draft(self, place: RouteBlock, server: Directive, server_step: Directive | None) -> Draft:
        block = place.block
        draft = Draft(place.path, {}, [block.place], max_body_size=max_body_size_of(block))
        step = None if block is server else access.first_rewrite_step(block, self._report)
        check = None
        if place.unsupported:
            check = place.unsupported
        elif block.setting("internal"):
            draft.answer = {"respond": {"status": 404}}
            draft.comments.append("It is internal, and dripgate makes no internal redirects.")
        elif place.redirect_to:
            draft.answer = {"respond": {"status": 301, "headers": {"Location": place.redirect_to}}}
            draft.comments = ["nginx adds the missing slash. Unlike nginx, this drops the query."]
        elif step and step.name == "return":
            self._return(draft, step)
        else:
            check = step or self._serve(draft, place, server)
        if unsupported := server_step or check:
            self._close(draft, unsupported, access.why_closed(unsupported))
        return draft

    def _serve(self, draft: Draft, place: RouteBlock, server: Directive) -> Directive | None:
        """Sets a draft's limits and destination. Returns the access check on it, if any."""
        block = place.block
        fallback = self._named_fallback(block, server)
        draft.uses = self._zones.uses_in(block)
        if fallback:
            # nginx applies each kind of limit once, in the first location that has any.
            kinds = {use.directive.name for use in draft.uses}
            later = self._zones.uses_in(fallback)
            draft.uses += [use for use in later if use.directive.name not in kinds]
        blocks = [block, fallback] if fallback else [block]
        check = next(filter(None, map(access.first_access_check, blocks)), None)
        if any(map(access.is_denied_to_all, blocks)):
            draft.answer = _FORBIDDEN
        elif passes := blocks[-1].own("proxy_pass"):
            try:
                draft.answer = self._proxying.settings(passes[0], place)
            except UntranslatableError as error:
                self._close(draft, passes[0], str(error))
        else:
            self._replace_own_content(draft, blocks[-1])
        return check or (fallback and access.first_rewrite_step(fallback, self._report))

    def _named_fallback(self, block: Directive, server: Directive) -> Directive | None:
        """Returns the named location that `try_files` falls back to, if that has a backend."""
        for try_files in block.own("try_files"):
            last = try_files.args[-1]
            named = [each for each in server.own("location") if each.args == [last]]
            if last.startswith("@") and named and named[0].own(*PASSES):
                self._report.note(try_files, f"dripgate serves no files, so all goes to {last}.")
                return named[0]
            if not last.startswith("="):
                lost = "the limits and checks of the location that it falls back to"
                self._report.note(try_files, f"it is not followed, so this route lacks {lost}.")
            elif block.own("proxy_pass"):
                self._report.note(try_files, "dripgate looks for no files, so all is forwarded.")
        return None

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
        code, text = (*directive.args, "")[:2]
        if code.startswith(("http://", "https://", "$scheme")):
            code, text = "302", code
        status = directive.parsed(code, lambda text: parse_integer(text, 0, 999))
        if not 200 <= status <= 599:
            self._close(draft, directive, "a status must be from 200 to 599")
            return
        if status in _REDIRECTS and ("$" in text or not text.isprintable()):
            self._close(draft, directive, "a redirect's target must be plain text")
            return
        respond: Settings = {"status": status}
        if "$" in text:
            self._report.note(directive, "a body cannot hold variables, so it is left out.")
        elif text and status in _REDIRECTS:
            respond["headers"] = {"Location": text}
        elif text and status not in _BODILESS:
            respond["body"] = text
            content_type = (directive.parent or directive).value("default_type", "text/plain")
            if content_type != "text/plain":
                respond["headers"] = {"Content-Type": content_type}
        draft.answer = {"respond": respond}

    def _close(self, draft: Draft, unsupported: Directive, why: str) -> None:
        self._report.note(unsupported, f"{why}, so the routes that it governs are CLOSED with 403.")
        draft.comments.append(f"CLOSED by {unsupported.name} at {unsupported.place}: {why}.")
        if upstream := draft.answer.get("upstream"):
            draft.comments.append(f"Its backend is {upstream}.")
        draft.answer = _FORBIDDEN
