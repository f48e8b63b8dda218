"""The whole import, from a file to YAML that is known to load."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import TypeVar

from dripgate.config import ConfigError, parse_config
from dripgate.config.addresses import ServerUrl, parse_address, parse_server_url
from dripgate.config.problems import BadValueError
from dripgate.offline.nginx import writer
from dripgate.offline.nginx.access import AccessRule
from dripgate.offline.nginx.deciding import Deciding
from dripgate.offline.nginx.full import FullImport
from dripgate.offline.nginx.in_front import InFront
from dripgate.offline.nginx.leftovers import report_leftovers, report_lost_limits
from dripgate.offline.nginx.mode import Draft, Mode, Source
from dripgate.offline.nginx.reader import prefix_of, read_configuration
from dripgate.offline.nginx.report import ImportReport
from dripgate.offline.nginx.sites import choose_site, hosts_of
from dripgate.offline.nginx.tree import LIMITS, CommentedEntry, NginxError, Settings
from dripgate.offline.nginx.variables import VariableTranslator
from dripgate.offline.nginx.zones import Zones

T = TypeVar("T")

MAX_ROUTES = 10_000


@dataclass(frozen=True)
class Imported:
    yaml: str
    # What was not carried over, or not exactly, each with its file and line.
    notes: list[str]
    # What to do next, such as the changes to an nginx that stays.
    advice: str
    # How many limits were found, and how many were carried over.
    summary: str


def import_nginx(
    path: Path,
    upstream: str | None = None,
    listen: str | None = None,
    *,
    limits_only: bool = False,
    decide: bool = False,
) -> Imported:
    """Converts an nginx configuration. The arguments are the command's options."""
    _check_options(upstream, limits_only, decide)
    url = _option("--upstream", upstream, parse_server_url)
    address = _option("--listen", listen, parse_address)
    report = ImportReport()
    http, outside = read_configuration(path, report)
    site = choose_site(http, address, report)
    variables = VariableTranslator(http, report)
    zones = Zones(http, variables, report)
    hosts = hosts_of(site, report)
    source = Source(http, prefix_of(path).absolute(), site, hosts, variables, zones, report)
    mode = _mode(source, url, limits_only)

    hosted = _drafts(source, mode)
    drafts = [draft for _, draft in hosted]
    zones.adopt([use for draft in drafts for use in draft.uses])
    shared_rules = _shared_rules(drafts)
    routes = [_route(names, draft, zones, len(shared_rules)) for names, draft in hosted]
    top = {**mode.settings(), "status": zones.status}
    advice = mode.advice(drafts)
    if mode.keeps_nginx:
        report_lost_limits(http, report)
    else:
        report_leftovers([*outside, *http.children], report)

    notes, summary = report.lines(), _summary(source)
    sections = [
        _heading(path, summary, notes, mode),
        writer.block(top),
        writer.named_section("upstreams", mode.upstreams),
        writer.named_section("maps", variables.maps),
        writer.block({"deny": [rule.entry for rule in shared_rules]} if shared_rules else {}),
        writer.named_section("zones", zones.entries),
        writer.listed_section("routes", routes),
    ]
    yaml = "\n".join(filter(None, sections))
    try:
        parse_config(yaml, origin=Path("the result"))
    except ConfigError as error:
        raise NginxError(f"{path}: dripgate would not accept what it becomes.\n{error}") from None
    return Imported(yaml, notes, advice, summary)


def _check_options(upstream: str | None, limits_only: bool, decide: bool) -> None:
    if decide and not limits_only:
        raise NginxError("--decide needs --limits-only.")
    if limits_only and decide == (upstream is not None):
        raise NginxError(
            "--limits-only needs exactly one of --upstream URL, to stand in front of the nginx at "
            "that URL, and --decide, to answer nginx's auth_request."
        )


def _option(name: str, text: str | None, parse: Callable[[str], T]) -> T | None:
    try:
        return None if text is None else parse(text)
    except BadValueError as error:
        raise NginxError(f"{name}: the value {error.reason}.") from None


def _mode(source: Source, url: ServerUrl | None, limits_only: bool) -> Mode:
    if not limits_only:
        return FullImport(source, str(url) if url else None)
    return InFront(source, url) if url else Deciding(source)


def _drafts(source: Source, mode: Mode) -> list[tuple[list[str], Draft]]:
    """Returns each route with its hosts. The default server's have none, so they match any."""
    site, report = source.site, source.report
    hosts = dict(source.hosts)
    default_hosts = hosts.pop(site.default)
    defaults = mode.routes_of(site.default)
    report.carry(site.default)
    hostless = [mode.for_other_hosts(draft) for draft in defaults]
    drafts: list[tuple[list[str], Draft]] = [([], draft) for draft in hostless]

    wildcards = tuple(host[1:] for names in hosts.values() for host in names if host[0] == "*")
    is_shadowed = any(host.endswith(wildcards) for host in default_hosts)
    maps = source.variables.maps.values()
    is_looked_up = any("server_name" in str(each.settings) for each in maps)
    if default_hosts and (hostless != defaults or is_shadowed or is_looked_up):
        drafts += [(default_hosts, draft) for draft in defaults]

    for server, names in hosts.items():
        if names:
            drafts += [(names, draft) for draft in mode.routes_of(server)]
            report.carry(server)
        else:
            text = "no host that dripgate can name leads to it, so it is left out."
            report.note_whole(server, text)
        if len(drafts) > MAX_ROUTES:
            raise server.error(f"with it there are more than {MAX_ROUTES:,} routes")
    return drafts


def _shared_rules(drafts: list[Draft]) -> list[AccessRule]:
    """Returns the rules that every route starts with. One that closes stays on its route."""
    columns = zip(*(draft.open_rules for draft in drafts), strict=False)
    shared = takewhile(lambda rules: all(rule == rules[0] for rule in rules), columns)
    return [rules[0] for rules in shared] if len(drafts) > 1 else []


def _route(hosts: list[str], draft: Draft, zones: Zones, shared_rules: int) -> CommentedEntry:
    settings: Settings = {"host": hosts} if hosts else {}
    settings |= {"path": draft.path, **draft.answer}
    if rules := draft.open_rules[shared_rules:] + draft.closing_rules:
        settings["deny"] = [rule.entry for rule in rules]
    return CommentedEntry(settings | zones.route_settings(draft.uses), draft.comments)


def _summary(source: Source) -> str:
    limits = [each for each in source.http.walk() if each.name in LIMITS]
    carried = sum(each in source.report.carried for each in limits)
    return f"Limits (limit_req and limit_conn): {len(limits):,} found, {carried:,} carried over."


def _heading(path: Path, summary: str, notes: list[str], mode: Mode) -> str:
    lines = [
        f"Imported from {path}.",
        summary,
        *["nginx does all the rest, once it is changed as the import said."] * mode.keeps_nginx,
        "As in nginx, each IPv6 address is a client. Remove ipv6_prefix to count by /64.",
    ]
    heading = "".join(map(writer.comment, lines))
    if notes:
        heading += "#\n" + writer.comment("Not carried over, or not exactly:")
        heading += "".join(writer.comment(f"- {note}", hang="  ") for note in notes)
    return heading
