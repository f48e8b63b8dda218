"""`--limits-only --decide`: nginx stays at the edge, and asks dripgate with `auth_request`.

The printed changes must never weaken a check of the site's own. So dripgate is not asked where
that would replace such a check, or would count as passing it, and nginx keeps its limits there.
"""

from dripgate.config.warnings.gateways import WAIT_MS
from dripgate.limits.units import format_duration
from dripgate.offline.nginx import auth_request
from dripgate.offline.nginx.access import checks_in_force, is_off
from dripgate.offline.nginx.changes import Changes, note_own_refusal_pages, turn_limits_off
from dripgate.offline.nginx.limit_routes import LimitRoutes
from dripgate.offline.nginx.locations import blocks_in
from dripgate.offline.nginx.mode import Draft, Source
from dripgate.offline.nginx.redirects import always_returns, steps_in
from dripgate.offline.nginx.sites import unused_port
from dripgate.offline.nginx.tree import CommentedEntry, Directive, Settings
from dripgate.offline.nginx.zones import Use

_KINDS = ("limit_req",)
_FIRST_PORT = 8081
_KEPT = "so dripgate is not asked there, and nginx keeps its limits."
_WHY_ASK = (
    "so that nginx asks dripgate. Make sure that no file outside this import gives them an "
    "auth_request or satisfy any, or these lines would turn a check off"
)
_WHY_NOT_ASKED = {
    "satisfy": f"with satisfy any, an admitted request would pass every other check, {_KEPT}",
    "auth_request": f"a location has only one auth_request, {_KEPT}",
    "auth_request_set": f"it would replace the variables that tell a refusal's status, {_KEPT}",
}


class Deciding:
    keeps_nginx = True

    def __init__(self, source: Source) -> None:
        self.upstreams: dict[str, CommentedEntry] = {}
        self._source, self._report = source, source.report
        self._address = f"127.0.0.1:{unused_port(source.http, _FIRST_PORT)}"

    def routes_of(self, server: Directive) -> list[Draft]:
        return LimitRoutes(server, self._source, _KINDS, self._obstacle_to).drafts()

    def _obstacle_to(self, use: Use) -> str:
        if use.longest_delay_ms >= WAIT_MS:
            return f"it can delay a request beyond the {format_duration(WAIT_MS)} of a check"
        inputs = self._source.variables.inputs_of(use.key or "")
        replaced = min(inputs & auth_request.REPLACED_VARIABLES, default=None)
        return f"its key reads ${replaced}, which a check replaces" if replaced else ""

    def for_other_hosts(self, draft: Draft) -> Draft:
        return draft

    def settings(self) -> Settings:
        return {"listen": [{"address": self._address, "decide_for": "nginx"}]}

    def advice(self, drafts: list[Draft]) -> str:
        source, changes = self._source, Changes()
        imported = [each for each in source.site.servers if each in self._report.carried]
        blocks = [each for server in imported for each in blocks_in(server)]
        asking = [each for each in blocks if not _obstacle_in(each)]
        servers = [each for each in asking if each.name == "server" and not always_returns(each)]
        statuses = {use.status for draft in drafts for use in draft.uses if use.status}
        self._note_gaps(blocks)
        note_own_refusal_pages(source, asking, statuses | {403})
        turn_limits_off(source, _KINDS, _needs_own_limits, changes)
        if not servers:
            return changes.text()
        changes.add_to_http(auth_request.http_lines(self._address))
        by_lines: dict[str, list[Directive]] = {}
        for server in servers:
            by_lines.setdefault(auth_request.server_lines(server, statuses), []).append(server)
            names = [name for name in ("add_header", "error_page") if not server.own(name)]
            inherited = (each for name in names for each in source.http.own(name))
            changes.copy(inherited, server, "which will no longer inherit them")
        for lines, alike in by_lines.items():
            changes.add(lines, alike, _WHY_ASK)
        locations = [each for server in servers for each in blocks_in(server) if each is not server]
        self._change_locations(locations, changes)
        return changes.text()

    def _change_locations(self, locations: list[Directive], changes: Changes) -> None:
        with_own_pages, unasked, asking_another = [], [], []
        for location in locations:
            if not _obstacle_in(location):
                for page in location.own("error_page")[:1]:
                    text = "it would turn refusals into 403, so its location needs a line more."
                    self._report.note(page, text)
                    with_own_pages.append(location)
            elif location.own("auth_request"):
                if not location.inherited("auth_request_set"):
                    asking_another.append(location)
            elif not _obstacle_in(location.parent):
                unasked.append(location)
        why = "whose own error_page hides the server's"
        changes.add(auth_request.ERROR_PAGE, with_own_pages, why)
        changes.add("auth_request off;\n", unasked, "where asking dripgate would not be safe")
        why = "so that the headers of their own auth_request are not taken for dripgate's"
        changes.add('auth_request_set $dripgate_status "";\n', asking_another, why)

    def _note_gaps(self, blocks: list[Directive]) -> None:
        for block in blocks:
            if obstacle := _obstacle_in(block):
                self._report.note(obstacle, _WHY_NOT_ASKED[obstacle.name])
            elif password := _password_in(block):
                text = "nginx refuses a wrong password before it asks, so it keeps its limits too."
                self._report.note(password, text)
            for each in steps_in(block, "return"):
                self._report.note(each, "it answers before nginx asks, so it is still not limited.")
            for each in block.inherited("deny")[:1]:
                self._report.note(each, "nginx denies before it asks, so a denial costs nothing.")
            for each in block.inherited("limit_conn"):
                self._report.note(each, "a check cannot tell when a request ends; nginx keeps it.")


def _obstacle_in(block: Directive | None) -> Directive | None:
    """Returns the directive for which a block, and all inside it, must not ask dripgate."""
    if not block:
        return None
    for each in block.own(*_WHY_NOT_ASKED):
        is_default = each.args == ["all"] or (each.args == ["off"] and block.name == "http")
        if not is_default:
            return each
    return _obstacle_in(block.parent)


def _password_in(block: Directive) -> Directive | None:
    levels = (block, *block.own("limit_except"))
    checks = (each for level in levels for each in checks_in_force(level) if not is_off(each))
    return next((each for each in checks if each.name.startswith("auth_")), None)


def _needs_own_limits(block: Directive) -> bool:
    return bool(_obstacle_in(block) or _password_in(block))
