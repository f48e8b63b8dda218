"""The backend of a `proxy_pass`: an `upstream` block, or a plain address."""

import re
from collections import Counter
from functools import partial

from dripgate.config.addresses import parse_server_url
from dripgate.config.problems import BadValueError
from dripgate.config.units import parse_integer
from dripgate.offline.nginx.mode import Source
from dripgate.offline.nginx.tree import (
    CommentedEntry,
    Directive,
    Settings,
    UntranslatableError,
    unique_name,
)
from dripgate.offline.nginx.writer import config_error_in

_MAX_WEIGHT = 1000
_MAX_IN_FLIGHT = 10_000
_PARAMETERS = ("weight", "max_conns", "down")

_parse_count = partial(parse_integer, least=0, most=1 << 62)


class Upstreams:
    def __init__(self, source: Source) -> None:
        self.entries: dict[str, CommentedEntry] = {}
        self._groups = {block.args[0].lower(): block for block in source.http.own("upstream")}
        self._folder, self._report = source.folder, source.report

    def name_or_url(self, proxy_pass: Directive, block: Directive, scheme: str, name: str) -> str:
        if group := self._groups.get(name.lower()):
            entry = CommentedEntry(self._group(group, scheme), [group.place])
        else:
            entry = CommentedEntry({"servers": [_url(proxy_pass, scheme, name)]})
            if re.fullmatch(r"[\w-]+", name) and name != "localhost":
                self._report.note(
                    proxy_pass, f"no upstream is named {name}; it is taken for a host."
                )
        if scheme == "https" and (tls := self._tls(block, name)):
            entry.settings["tls"] = tls
        self._report.carry(block.setting("proxy_ignore_client_abort"))
        waits = block.is_on("proxy_ignore_client_abort")
        if waits or "max_in_flight" in entry.settings:
            entry.settings["client_abort"] = "wait" if waits else "close"
        if not group and len(entry.settings) == 1:
            return _url(proxy_pass, scheme, name)
        for known, other in self.entries.items():
            if other == entry:
                return known
        name = unique_name(name, self.entries)
        self.entries[name] = entry
        return name

    def _group(self, group: Directive, scheme: str) -> Settings:
        weights: Counter[str] = Counter()
        in_use = []
        for server in group.own("server"):
            options = server.options(1)
            if "backup" in options:
                self._report.note(server, "dripgate has no backup servers, so it is left out.")
            elif "down" not in options:
                # In an upstream block the port is 80 unless it is given, whatever the scheme.
                has_port = re.search(r"^unix:|:[0-9]+$", server.args[0])
                url = _url(server, scheme, server.args[0] + ("" if has_port else ":80"))
                weights[url] += server.parsed(options.get("weight", "1"), _parse_count) or 1
                self._report.note_parameters(server, (o for o in options if o not in _PARAMETERS))
                in_use.append(server)
        if not weights:
            raise UntranslatableError(f"the upstream {group.args[0]} has no server in use")
        if (heaviest := max(weights.values())) > _MAX_WEIGHT:
            self._report.note(group, f"its weights are scaled down to {_MAX_WEIGHT:,} at most.")
            weights = Counter({u: n * _MAX_WEIGHT // heaviest or 1 for u, n in weights.items()})
        self._report.carry(group, *in_use, *group.own("least_conn", "keepalive"))
        servers = [url if n == 1 else {"url": url, "weight": n} for url, n in weights.items()]
        return {
            "servers": servers,
            **({"balance": "least_connections"} if group.own("least_conn") else {}),
            **({} if group.own("keepalive") else {"keepalive": False}),
            **self._max_in_flight(in_use),
        }

    def _max_in_flight(self, servers: list[Directive]) -> Settings:
        limits = {
            server: server.parsed(server.options(1).get("max_conns", "0"), _parse_count)
            for server in servers
        }
        limit = max(limits.values())
        is_carried = limit == min(limits.values()) and 0 < limit <= _MAX_IN_FLIGHT
        text = (
            "max_conns now holds for all workers together, and a request beyond it gets 503, "
            "not 502. Remove queue to let it wait."
            if is_carried
            else "max_conns is left out: max_in_flight is the same number for each server, "
            f"up to {_MAX_IN_FLIGHT:,}."
        )
        for server in filter(limits.get, servers):
            self._report.note(server, text)
        return {"max_in_flight": limit, "queue": {"size": 0}} if is_carried else {}

    def _tls(self, block: Directive, proxy_host: str) -> Settings:
        tls: Settings = {}
        given = block.setting("proxy_ssl_name")
        name = block.value("proxy_ssl_name", "$proxy_host").replace("$proxy_host", proxy_host)
        named: Settings = {"server_name": name.partition(":")[0]}
        if "$" in name or _tls_error_in(named):
            if given:
                self._report.note(given, "it must be a plain name, so each server's own is used.")
        elif name != proxy_host or name.lower() in self._groups:
            tls = named
        self._report.carry(given, block.setting("proxy_ssl_verify"))
        if block.is_on("proxy_ssl_server_name"):
            self._report.carry(block.setting("proxy_ssl_server_name"))
        if not block.is_on("proxy_ssl_verify"):
            return {**tls, "verify": False}
        if roots := block.setting("proxy_ssl_trusted_certificate"):
            with_roots = {**tls, "ca": str(self._folder / roots.args[0])}
            if not (config_error := _tls_error_in(with_roots)):
                self._report.carry(roots)
                return with_roots
            self._report.note(roots, f"the system's roots are used in its place. {config_error}")
        return tls


def _tls_error_in(tls: Settings) -> str | None:
    return config_error_in({"upstreams": {"trial": {"servers": "https://localhost", "tls": tls}}})


def _url(directive: Directive, scheme: str, authority: str) -> str:
    text = authority if authority.startswith("unix:") else f"{scheme}://{authority}"
    try:
        return str(parse_server_url(text))
    except BadValueError as error:
        raise UntranslatableError(f"the address at {directive.place} {error.reason}") from None
