"""The full import, whose result takes nginx's place."""

from dataclasses import replace

from dripgate.offline.nginx.access import AccessRule, denies_some_requests
from dripgate.offline.nginx.conditions import RequestFilter
from dripgate.offline.nginx.http_settings import connection_settings, max_body_size_of
from dripgate.offline.nginx.listeners import client_settings, listeners
from dripgate.offline.nginx.mode import Draft, Source
from dripgate.offline.nginx.proxying import Proxying
from dripgate.offline.nginx.routes import RouteTranslator
from dripgate.offline.nginx.sites import hostless_server, unsupported_protected_name
from dripgate.offline.nginx.tree import Directive, Settings

_NO_HOST = RequestFilter({"$http_host": [""]})


class FullImport:
    keeps_nginx = False

    def __init__(self, source: Source, fallback_url: str | None) -> None:
        proxying = Proxying(source)
        self.upstreams = proxying.upstreams
        self._source = source
        self._routes = RouteTranslator(source, proxying, fallback_url)
        self._protected_name = unsupported_protected_name(source.site)
        self._hostless_rules = _hostless_rules(source)

    def routes_of(self, server: Directive) -> list[Draft]:
        return self._routes.of(server)

    def for_other_hosts(self, draft: Draft) -> Draft:
        # What that name's server would have denied must not reach the default one's backend.
        name = self._protected_name
        hostless_rules = self._hostless_rules or self._rules_for_missing_host(draft)
        draft = replace(draft, rules=[*draft.rules, *hostless_rules])
        return self._routes.closed_copy(draft, name) if name else draft

    def _rules_for_missing_host(self, draft: Draft) -> list[AccessRule]:
        """Without a `Host`, nginx's `$host` is the server's name, and dripgate's is `_`."""
        for rule in draft.rules:
            if rule.condition.reads("host", self._source.variables):
                text = "$host differs for a request without a Host, so that is always refused here."
                self._source.report.note(rule.source, text)
                return [replace(rule, condition=_NO_HOST)]
        return []

    def settings(self) -> Settings:
        site, report = self._source.site, self._source.report
        clients = client_settings(site, report)
        addresses = listeners(site, self._source.folder, bool(clients), report)
        return {
            **({"listen": addresses} if addresses else {}),
            **clients,
            "max_body_size": max_body_size_of(self._source.http, report),
            **connection_settings(site, report),
        }

    def advice(self, drafts: list[Draft]) -> str:
        closed = sum(bool(draft.closing_rules) for draft in drafts)
        if not closed:
            return ""
        return (
            f"Routes that are CLOSED: {closed} of {len(drafts)}. To keep nginx for what dripgate "
            "cannot do, import again with --limits-only.\n"
        )


def _hostless_rules(source: Source) -> list[AccessRule]:
    """Keeps a request without a `Host` from the default server, if nginx may have denied it."""
    server = hostless_server(source.site)
    if server is source.site.default or not denies_some_requests(server):
        return []
    source.report.note(server, "it took the requests without a Host, which now all get 403.")
    return [AccessRule(server, _NO_HOST)]
