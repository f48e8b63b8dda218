"""`proxy_pass` and what goes with it: the backend, and the path and headers that it gets."""

import re
from collections import Counter
from functools import partial
from pathlib import Path

from dripgate.config.addresses import parse_server_url
from dripgate.config.problems import BadValueError
from dripgate.config.routes import FRAMING_HEADERS
from dripgate.config.units import parse_duration, parse_integer
from dripgate.config.values import parse_header_name, parse_header_value
from dripgate.limits.units import format_duration
from dripgate.offline.nginx.locations import RouteBlock, modifier_and_path
from dripgate.offline.nginx.tree import (
    CommentedEntry,
    Directive,
    ImportReport,
    Settings,
    UntranslatableError,
)
from dripgate.offline.nginx.variables import VariableTranslator
from dripgate.offline.nginx.writer import config_error_in
from dripgate.offline.nginx.zones import unique_name

_TARGET = re.compile(r"(?i:(https?))://(unix:[^:]+|[^/]+):?(/.*)?")
# Variables whose values are fixed by the configuration.
_FIXED = re.compile(r"\$(?:(proxy_host|server_name)\b|\{(proxy_host|server_name)\})")
_TIMEOUTS = {
    "proxy_connect_timeout": "connect",
    "proxy_read_timeout": "read",
    "proxy_send_timeout": "send",
}
# The headers that dripgate sends by default.
_USUAL_HEADERS = {
    "host": ("$host", "$http_host"),
    "x-real-ip": ("$remote_addr",),
    "x-forwarded-for": ("$proxy_add_x_forwarded_for",),
    "x-forwarded-proto": ("$scheme",),
    "x-forwarded-host": ("$host", "$http_host"),
}

_parse_weight = partial(parse_integer, least=1, most=1000)


class Proxying:
    def __init__(
        self, http: Directive, folder: Path, variables: VariableTranslator, report: ImportReport
    ) -> None:
        self.upstreams: dict[str, CommentedEntry] = {}
        self._groups = {block.args[0].lower(): block for block in http.own("upstream")}
        self._folder = folder
        self._variables = variables
        self._report = report

    def settings(self, proxy_pass: Directive, place: RouteBlock) -> Settings:
        """Returns a route's forwarding settings.

        Raises UntranslatableError unless the backend would get the path that nginx sends.
        """
        block = proxy_pass.parent or place.block
        url = proxy_pass.args[0].removesuffix("$request_uri")
        if "$" in url:
            raise UntranslatableError("a backend cannot come from a variable")
        if not (target := _TARGET.fullmatch(url)):
            raise proxy_pass.error("it needs an http:// or https:// URL")
        scheme, authority, uri = target[1].lower(), target[2], target[3]
        if uri and url != proxy_pass.args[0]:
            raise UntranslatableError("dripgate cannot add a prefix to a path")
        strips = bool(uri) and self._strips_prefix(proxy_pass, uri, place)
        proxy_host = "localhost" if authority.startswith("unix:") else authority
        settings = {
            "upstream": self._upstream(proxy_pass, block, scheme, authority),
            "strip_prefix": strips,
            "request_headers": self._headers(block, proxy_host),
            "timeouts": self._timeouts(block),
        }
        return {name: value for name, value in settings.items() if value}

    def _strips_prefix(self, proxy_pass: Directive, uri: str, place: RouteBlock) -> bool:
        block = place.block
        modifier, path = modifier_and_path(block) if block.name == "location" else ("", "/")
        if uri == path:
            return False
        if uri != "/" or place.path.startswith("~"):
            raise UntranslatableError("dripgate can strip a plain prefix, but not replace it")
        if modifier != "=" and not path.endswith("/"):
            text = f"{path}/x now reaches the backend as /x, not //x, and {path}x gets 404."
            self._report.note(proxy_pass, text)
        return True

    def _upstream(self, proxy_pass: Directive, block: Directive, scheme: str, name: str) -> str:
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
        elif not group:
            return _url(proxy_pass, scheme, name)
        for known, other in self.upstreams.items():
            if other == entry:
                return known
        name = unique_name(name, self.upstreams)
        self.upstreams[name] = entry
        return name

    def _group(self, group: Directive, scheme: str) -> Settings:
        weights: Counter[str] = Counter()
        for server in group.own("server"):
            options = server.options(1)
            if "backup" in options:
                self._report.note(server, "dripgate has no backup servers, so it is left out.")
            elif "down" not in options:
                # In an upstream block the port is 80 unless it is given, whatever the scheme.
                has_port = re.search(r"^unix:|:[0-9]+$", server.args[0])
                url = _url(server, scheme, server.args[0] + ("" if has_port else ":80"))
                weights[url] += server.parsed(options.get("weight", "1"), _parse_weight)
            if "max_conns" in options:
                self._report.note(
                    server, "max_conns is left out; see the upstream's max_in_flight."
                )
        if not weights:
            raise UntranslatableError(f"the upstream {group.args[0]} has no server in use")
        for method in group.own("ip_hash", "hash", "random", "sticky", "least_time"):
            self._report.note(method, "servers now take turns, and no client sticks to one.")
        servers = [url if n == 1 else {"url": url, "weight": n} for url, n in weights.items()]
        balance = {"balance": "least_connections"} if group.own("least_conn") else {}
        return {"servers": servers, **balance}

    def _tls(self, block: Directive, proxy_host: str) -> Settings:
        tls: Settings = {}
        name = block.value("proxy_ssl_name", "$proxy_host").replace("$proxy_host", proxy_host)
        if given := block.setting("proxy_ssl_name") if "$" in name else None:
            self._report.note(given, "it cannot be a variable, so each server's own name is used.")
        elif name != proxy_host or name.lower() in self._groups:
            tls["server_name"] = name.partition(":")[0]
        if not block.is_on("proxy_ssl_verify"):
            return {**tls, "verify": False}
        if roots := block.setting("proxy_ssl_trusted_certificate"):
            with_roots = {**tls, "ca": str(self._folder / roots.args[0])}
            trial = {"servers": "https://localhost", "tls": with_roots}
            if not (config_error := config_error_in({"upstreams": {"trial": trial}})):
                return with_roots
            self._report.note(roots, f"the system's roots are used in its place. {config_error}")
        return tls

    def _headers(self, block: Directive, proxy_host: str) -> Settings:
        given = block.inherited("proxy_set_header")
        has_host = any(each.args[0].lower() == "host" for each in given)
        added = {} if has_host else {"Host": proxy_host}
        removed = []
        server_name = block.value("server_name", "").removeprefix(".")
        fixed = {"proxy_host": proxy_host, "server_name": server_name}
        for directive in given:
            name, value = directive.parsed(directive.args[0], parse_header_name), directive.args[1]
            if name.lower() in FRAMING_HEADERS:
                continue
            if value in _USUAL_HEADERS.get(name.lower(), ()):
                continue
            try:
                value = _FIXED.sub(lambda found: fixed[found[1] or found[2]], value)
                value = parse_header_value(self._variables.template(value))
            except (UntranslatableError, BadValueError) as error:
                if name.lower() in _USUAL_HEADERS:
                    self._report.note(directive, f"{error}, so {name} has dripgate's own value.")
                    continue
                # Otherwise a client could forge a header that the backend trusts.
                self._report.note(directive, f"{error}, so {name} is removed.")
                value = ""
            if value:
                added[name] = value
            elif name.lower() != "host":
                removed.append(name)
        return {name: value for name, value in (("set", added), ("remove", removed)) if value}

    def _timeouts(self, block: Directive) -> Settings:
        timeouts: Settings = {}
        for name, ours in _TIMEOUTS.items():
            if given := block.setting(name):
                parts = re.findall(r"[0-9]+[^0-9]*", given.args[0]) or given.args
                try:
                    timeouts[ours] = format_duration(sum(map(parse_duration, parts)))
                except BadValueError:
                    self._report.note(
                        given, "dripgate has no such duration, and keeps its default."
                    )
        return timeouts


def _url(directive: Directive, scheme: str, authority: str) -> str:
    text = authority if authority.startswith("unix:") else f"{scheme}://{authority}"
    try:
        return str(parse_server_url(text))
    except BadValueError as error:
        raise UntranslatableError(f"the address at {directive.place} {error.reason}") from None
