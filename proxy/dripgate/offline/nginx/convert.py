"""The whole import, from a file to YAML that is known to load."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from dripgate.config import ConfigError, parse_config
from dripgate.config.addresses import parse_address, parse_server_url
from dripgate.config.problems import BadValueError
from dripgate.offline.nginx import writer
from dripgate.offline.nginx.leftovers import report_leftovers
from dripgate.offline.nginx.proxying import Proxying
from dripgate.offline.nginx.reader import prefix_of, read_http
from dripgate.offline.nginx.routes import Draft, RouteTranslator, max_body_size_of
from dripgate.offline.nginx.sites import (
    Site,
    choose_site,
    client_settings,
    hosts_of,
    listeners,
    unsupported_protected_name,
)
from dripgate.offline.nginx.tree import CommentedEntry, ImportReport, NginxError, Settings
from dripgate.offline.nginx.variables import VariableTranslator
from dripgate.offline.nginx.zones import Zones

T = TypeVar("T")

MAX_ROUTES = 10_000


@dataclass(frozen=True)
class Imported:
    yaml: str
    # What was not carried over, or not exactly, each with its file and line.
    notes: list[str]


def import_nginx(path: Path, upstream: str | None = None, listen: str | None = None) -> Imported:
    """Converts an nginx configuration.

    `upstream` gets what nginx serves itself, and `listen` picks the servers to import.
    """
    fallback_url = _option("--upstream", upstream, lambda text: str(parse_server_url(text)))
    address = _option("--listen", listen, parse_address)
    folder = prefix_of(path).absolute()
    report = ImportReport()
    http = read_http(path, report)
    site = choose_site(http, address, report)
    variables = VariableTranslator(http, report)
    zones = Zones(http, variables, report)
    proxying = Proxying(http, folder, variables, report)
    drafts = _drafts(
        site, RouteTranslator(zones, proxying, fallback_url, report), variables, report
    )
    uses = [use for _, draft in drafts for use in draft.uses]
    zones.merge_common_settings(uses)
    max_body_size = max_body_size_of(http)
    routes = [_route(hosts, draft, zones, max_body_size) for hosts, draft in drafts]

    clients = client_settings(site, report)
    addresses = listeners(site, folder, bool(clients), report)
    top: Settings = {"listen": addresses} if addresses else {}
    top |= {**clients, "status": zones.status, "max_body_size": max_body_size}
    report_leftovers(http, site.servers, {use.directive for use in uses}, report)

    notes = report.lines()
    sections = [
        _heading(path, notes),
        writer.block(top),
        writer.named_section("upstreams", proxying.upstreams),
        writer.named_section("maps", variables.maps),
        writer.named_section("zones", zones.entries),
        writer.listed_section("routes", routes),
    ]
    yaml = "\n".join(filter(None, sections))
    try:
        parse_config(yaml, origin=Path("the result"))
    except ConfigError as error:
        raise NginxError(f"{path}: dripgate would not accept what it becomes.\n{error}") from None
    return Imported(yaml, notes)


def _option(name: str, text: str | None, parse: Callable[[str], T]) -> T | None:
    try:
        return None if text is None else parse(text)
    except BadValueError as error:
        raise NginxError(f"{name}: the value {error.reason}.") from None


def _drafts(
    site: Site, routes: RouteTranslator, variables: VariableTranslator, report: ImportReport
) -> list[tuple[list[str], Draft]]:
    """Returns each route with its hosts. The default server's have none, so they match any."""
    hosts = hosts_of(site, report)
    default_hosts = hosts.pop(site.default)
    defaults = routes.of(site.default)
    # What that server would have denied must not reach the default one's backend.
    pattern = unsupported_protected_name(site)
    drafts: list[tuple[list[str], Draft]] = [
        ([], routes.closed_copy(draft, pattern) if pattern else draft) for draft in defaults
    ]

    wildcards = tuple(host[1:] for names in hosts.values() for host in names if host[0] == "*")
    is_shadowed = any(host.endswith(wildcards) for host in default_hosts)
    is_looked_up = any("server_name" in str(each.settings) for each in variables.maps.values())
    if default_hosts and (pattern or is_shadowed or is_looked_up):
        drafts += [(default_hosts, draft) for draft in defaults]

    for server, names in hosts.items():
        if names:
            drafts += [(names, draft) for draft in routes.of(server)]
        else:
            report.note(server, "no host that dripgate can name leads to it, so it is left out.")
        if len(drafts) > MAX_ROUTES:
            raise server.error(f"with it there are more than {MAX_ROUTES:,} routes")
    return drafts


def _route(hosts: list[str], draft: Draft, zones: Zones, usual_body_size: str) -> CommentedEntry:
    settings: Settings = {"host": hosts} if hosts else {}
    settings |= {"path": draft.path, **draft.answer, **zones.route_settings(draft.uses)}
    if draft.max_body_size != usual_body_size:
        settings["max_body_size"] = draft.max_body_size
    return CommentedEntry(settings, draft.comments)


def _heading(path: Path, notes: list[str]) -> str:
    heading = writer.comment(f"Imported from {path}.") + writer.comment(
        "As in nginx, each IPv6 address is a client. Remove ipv6_prefix to count by /64."
    )
    if notes:
        heading += "#\n" + writer.comment("Not carried over, or not exactly:")
        heading += "".join(writer.comment(f"- {note}", hang="  ") for note in notes)
    return heading
