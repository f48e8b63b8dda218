"""The servers to import, and their addresses and names.

nginx has a set of servers for each address, and dripgate one set of routes for all. So one import
takes one set, with the addresses that have exactly it: a server on a private port never appears on
a public one.
"""

import re
from dataclasses import dataclass
from itertools import count

from dripgate.config.addresses import parse_address, parse_host
from dripgate.config.problems import BadValueError, one_of
from dripgate.offline.nginx.access import denies_some_requests
from dripgate.offline.nginx.report import ImportReport
from dripgate.offline.nginx.tree import PASSES, Directive, NginxError
from dripgate.sockets import SocketAddress

_WITH_A_PORT = ("listen", "server", *PASSES)

# For each server at an address, the directive that puts it there.
Listens = dict[Directive, Directive]


@dataclass
class Site:
    addresses: dict[SocketAddress, Listens]
    servers: list[Directive]
    default: Directive
    # The addresses that have another set of servers.
    left_out: dict[SocketAddress, Listens]

    def shared_setting(self, name: str, report: ImportReport) -> Directive | None:
        """Carries over a setting that dripgate has only once. The default server's comes first."""
        given = list(filter(None, (each.setting(name) for each in (self.default, *self.servers))))
        report.carry(*(each for each in given if each.args == given[0].args))
        return given[0] if given else None


def choose_site(http: Directive, wanted: SocketAddress | None, report: ImportReport) -> Site:
    """Returns the servers at the wanted address, or else those with the most limits."""
    by_address = _listens(http, report)
    if wanted and wanted not in by_address:
        choices = one_of(map(str, by_address)) if by_address else "no --listen"
        raise NginxError(f"--listen: no server listens on {wanted}; use {choices}.")
    if not by_address:
        servers = http.own("server")
        return Site({}, servers, servers[0], {})
    chosen = by_address[wanted] if wanted else max(by_address.values(), key=_importance)
    site = Site({}, list(chosen), _default_server(chosen), {})
    for address, listens in by_address.items():
        if list(listens) == site.servers and _default_server(listens) is site.default:
            site.addresses[address] = listens
        else:
            site.left_out[address] = listens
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
            elif "quic" in listen.args:
                report.note(listen, "dripgate has no HTTP/3, so this socket is left out.")
            else:
                has_port = text.rpartition(":")[2].isdigit()
                address = listen.parsed(text if has_port else f"{text}:80", parse_address)
                by_address.setdefault(address, {}).setdefault(server, listen)
    return by_address


def _importance(listens: Listens) -> tuple[int, int, int]:
    names = [each.name for server in listens for each in server.walk()]
    limits = names.count("limit_req") + names.count("limit_conn")
    return limits, names.count("proxy_pass"), names.count("location")


def _default_server(listens: Listens) -> Directive:
    marked = (s for s, listen in listens.items() if {"default_server", "default"} & {*listen.args})
    return next(marked, next(iter(listens)))


def unused_port(http: Directive, first: int) -> int:
    """Returns the first port from this one on that nginx neither listens on nor connects to."""
    addresses = (each.args[0] for each in http.walk() if each.name in _WITH_A_PORT and each.args)
    used = {port for text in addresses for port in re.findall(r"[0-9]+", text)}
    return next(port for port in count(first) if str(port) not in used)


def hosts_of(site: Site, report: ImportReport) -> dict[Directive, list[str]]:
    """Returns each server's names. As in nginx, a repeated name belongs to the first server."""
    owners: dict[str, Directive] = {}
    for server in site.servers:
        for directive in server.own("server_name"):
            report.carry(directive)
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


def servers_that_keep_their_name(site: Site, hosts: dict[Directive, list[str]]) -> set[Directive]:
    """nginx's `$server_name` is a server's first name. dripgate's is a route's first host, or `_`.

    The default server is never among them, since it has routes without a host.
    """
    return {
        server
        for server, names in hosts.items()
        if server is not site.default
        and names[:1] == [server.value("server_name", "").lower().removeprefix(".")]
    }


def unmatched_name_of(server: Directive) -> Directive | None:
    """Returns a `server_name` that takes hosts which no route can name, such as a regex."""
    for directive in server.own("server_name"):
        if any(name.startswith(("~", "$")) or name.endswith("*") for name in directive.args):
            return directive
    return None


def unsupported_protected_name(site: Site) -> Directive | None:
    """Returns a `server_name` that dripgate cannot match, if its server denies some requests."""
    others = (each for each in site.servers if each is not site.default)
    return next(filter(None, map(unmatched_name_of, filter(denies_some_requests, others))), None)


def hostless_server(site: Site) -> Directive:
    """Returns the server that takes a request without a `Host`: the first whose name is empty."""
    for server in site.servers:
        names = server.own("server_name")
        if not names or any("" in each.args for each in names):
            return server
    return site.default
