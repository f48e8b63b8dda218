"""Listeners, the servers behind them, and who the client is.

nginx has a set of servers for each address, and dripgate one set of routes for all. So one import
takes one set, with the addresses that have exactly it: a server on a private port never appears on
a public one.
"""

from dataclasses import dataclass
from pathlib import Path

from dripgate.config.addresses import parse_address, parse_host, parse_network
from dripgate.config.problems import BadValueError, one_of
from dripgate.config.values import parse_header_name
from dripgate.offline.nginx.access import denies_some_requests
from dripgate.offline.nginx.tree import (
    Directive,
    ImportReport,
    NginxError,
    Settings,
    UntranslatableError,
)
from dripgate.offline.nginx.writer import config_error_in
from dripgate.sockets import SocketAddress

_EVERY_INTERFACE = ("0.0.0.0", "::")
_REAL_IP = ("set_real_ip_from", "real_ip_header")

# For each server at an address, the directive that puts it there.
Listens = dict[Directive, Directive]


@dataclass
class Site:
    addresses: dict[SocketAddress, Listens]
    servers: list[Directive]
    default: Directive


def choose_site(http: Directive, wanted: SocketAddress | None, report: ImportReport) -> Site:
    """Returns the servers at the wanted address, or else those with the most limits."""
    by_address = _listens(http, report)
    if wanted and wanted not in by_address:
        choices = one_of(map(str, by_address))
        raise NginxError(f"--listen: no server listens on {wanted}; use {choices}.")
    chosen = by_address[wanted] if wanted else max(by_address.values(), key=_importance)
    site = Site({}, list(chosen), _default_server(chosen))
    for address, listens in by_address.items():
        if list(listens) == site.servers and _default_server(listens) is site.default:
            site.addresses[address] = listens
        else:
            report.note(
                next(iter(listens.values())),
                f"{address} has other servers, so it is left out. "
                f"For a dripgate of its own, import again with --listen {address}.",
            )
    return site


def _listens(http: Directive, report: ImportReport) -> dict[SocketAddress, Listens]:
    by_address: dict[SocketAddress, Listens] = {}
    for server in http.own("server"):
        implied = Directive("server", ["80"], server.file, server.line)
        for listen in server.own("listen") or [implied]:
            text = listen.args[0]
            if text.startswith("unix:"):
                report.note(listen, "dripgate listens only on TCP, so this socket is left out.")
            elif "quic" not in listen.args:
                has_port = text.rpartition(":")[2].isdigit()
                address = listen.parsed(text if has_port else f"{text}:80", parse_address)
                by_address.setdefault(address, {}).setdefault(server, listen)
    if not by_address:
        raise http.error("no server listens on TCP")
    return by_address


def _importance(listens: Listens) -> tuple[int, int, int]:
    names = [each.name for server in listens for each in server.walk()]
    limits = names.count("limit_req") + names.count("limit_conn")
    return limits, names.count("proxy_pass"), names.count("location")


def _default_server(listens: Listens) -> Directive:
    marked = (s for s, listen in listens.items() if {"default_server", "default"} & {*listen.args})
    return next(marked, next(iter(listens)))


def hosts_of(site: Site, report: ImportReport) -> dict[Directive, list[str]]:
    """Returns each server's names. As in nginx, a repeated name belongs to the first server."""
    owners: dict[str, Directive] = {}
    for server in site.servers:
        for directive in server.own("server_name"):
            for name in (name for name in directive.args if name not in ("", "_")):
                try:
                    for host in [name[1:], f"*{name}"] if name.startswith(".") else [name]:
                        owners.setdefault(parse_host(host), server)
                except BadValueError:
                    if server is not site.default:
                        lost = "the default server gets its requests, without these limits"
                        report.note(directive, f"{name} is no name or *.name, so {lost}.")
    hosts: dict[Directive, list[str]] = {server: [] for server in site.servers}
    for host, server in owners.items():
        hosts[server].append(host)
    return hosts


def unsupported_protected_name(site: Site) -> Directive | None:
    """Returns a `server_name` that dripgate cannot match, if its server denies some requests."""
    for server in site.servers:
        if server is not site.default and denies_some_requests(server):
            for directive in server.own("server_name"):
                if any(
                    name.startswith(("~", "$")) or name.endswith("*") for name in directive.args
                ):
                    return directive
    return None


def client_settings(site: Site, report: ImportReport) -> Settings:
    """Returns `trusted_proxies` and its header. dripgate has one pair for all its routes."""
    reference = next((each for each in site.servers if each.inherited(*_REAL_IP)), site.default)
    _report_other_real_ip(site, reference, report)
    trusted = []
    for directive in reference.inherited("set_real_ip_from"):
        try:
            trusted.append(str(parse_network(directive.args[0])))
        except BadValueError:
            report.note(directive, "only addresses and ranges can be trusted, so it is left out.")
    if not trusted:
        return {}
    given = reference.setting("real_ip_header")
    header = given.parsed(given.args[0], parse_header_name) if given else "X-Real-IP"
    if header == "proxy_protocol":
        return {"trusted_proxies": trusted}
    if given and header.lower() == "x-forwarded-for" and not reference.is_on("real_ip_recursive"):
        risk = "A client inside a trusted range can then choose its address."
        report.note(
            given, f"dripgate skips every trusted hop, as real_ip_recursive on does. {risk}"
        )
    return {"trusted_proxies": trusted, "client_ip_header": header}


def _report_other_real_ip(site: Site, reference: Directive, report: ImportReport) -> None:
    def real_ip(block: Directive) -> list[list[str]]:
        return [each.args for name in _REAL_IP for each in block.inherited(name)]

    for server in site.servers:
        for block in (server, *(each for each in server.walk() if each.name == "location")):
            if (block is server or block.own(*_REAL_IP)) and real_ip(block) != real_ip(reference):
                report.note(
                    block, f"it now trusts the same proxies as the server at {reference.place}."
                )


def listeners(site: Site, folder: Path, trusts_proxies: bool, report: ImportReport) -> list[object]:
    """Returns the entries of `listen`.

    One that cannot be set up as it was is left out, and never opened in plain text.
    """
    found: list[object] = []
    for address, listens in site.addresses.items():
        wildcard = SocketAddress(_EVERY_INTERFACE[":" in address.host], address.port)
        if address != wildcard and wildcard in site.addresses:
            continue
        listen = listens[site.default]
        flags = {flag for each in listens.values() for flag in each.args[1:]}
        settings: Settings = {}
        if "ipv6only=off" in flags:
            report.note(listen, f"{address} takes only IPv6 now; add 0.0.0.0:{address.port}.")
        if "proxy_protocol" in flags:
            if not trusts_proxies:
                report.note(listen, f"{address} is left out: PROXY headers need set_real_ip_from.")
                continue
            if site.default.value("real_ip_header", "") != "proxy_protocol":
                report.note(listen, "dripgate takes the address in a PROXY header for the peer's.")
            settings["proxy_protocol"] = True
        if "ssl" in flags or site.default.is_on("ssl"):
            try:
                settings["tls"] = _certificate(site, folder, report)
            except UntranslatableError as error:
                report.note(listen, f"{address} is left out until you add it with its tls. {error}")
                continue
        found.append({"address": str(address), **settings} if settings else str(address))
    return found


def _certificate(site: Site, folder: Path, report: ImportReport) -> Settings:
    cert, key = (
        site.default.value(name, "") for name in ("ssl_certificate", "ssl_certificate_key")
    )
    if not (cert and key) or "$" in cert + key or key.startswith(("data:", "engine:")):
        raise UntranslatableError("Its default server names no certificate and key files.")
    tls: Settings = {"cert": str(folder / cert), "key": str(folder / key)}
    if config_error := config_error_in({"listen": [{"address": "443", "tls": tls}]}):
        raise UntranslatableError(config_error)
    for server in site.servers:
        for other in server.inherited("ssl_certificate"):
            if other.args[0] != cert:
                report.note(other, "a listener has one certificate, which is the default server's.")
    return tls
