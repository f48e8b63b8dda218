"""`proxy_pass` and what goes with it: the path and the headers that the backend gets."""

import re

from dripgate.config.problems import BadValueError
from dripgate.config.routes import FRAMING_HEADERS
from dripgate.config.values import parse_header_name, parse_header_value
from dripgate.offline.nginx.http_settings import timeout_ms_of, timeout_text
from dripgate.offline.nginx.locations import RouteBlock, modifier_and_path
from dripgate.offline.nginx.mode import Source
from dripgate.offline.nginx.tree import Directive, Settings, UntranslatableError
from dripgate.offline.nginx.upstreams import Upstreams

_TARGET = re.compile(r"(?i:(https?))://(unix:[^:]+|[^/]+):?(/.*)?")
# Variables whose values are fixed by the configuration.
_FIXED = re.compile(r"\$(?:(proxy_host|server_name)\b|\{(proxy_host|server_name)\})")
_TIMEOUTS = {
    "connect": ("proxy_connect_timeout",),
    "read": ("proxy_read_timeout",),
    "send": ("proxy_send_timeout", "send_timeout"),
    "body": ("client_body_timeout",),
}
# The headers that dripgate sends by default.
_USUAL_HEADERS = {
    "host": ("$host", "$http_host"),
    "x-real-ip": ("$remote_addr",),
    "x-forwarded-for": ("$proxy_add_x_forwarded_for",),
    "x-forwarded-proto": ("$scheme",),
    "x-forwarded-host": ("$host", "$http_host"),
}


class Proxying:
    def __init__(self, source: Source) -> None:
        self._upstreams = Upstreams(source)
        self.upstreams = self._upstreams.entries
        self._variables, self._report = source.variables, source.report

    def settings(self, proxy_pass: Directive) -> Settings:
        """Returns a route's forwarding settings. Raises UntranslatableError for their backend."""
        block = proxy_pass.parent or proxy_pass
        scheme, authority, _ = _parts_of(proxy_pass)
        proxy_host = "localhost" if authority.startswith("unix:") else authority
        settings = {
            "upstream": self._upstreams.name_or_url(proxy_pass, block, scheme, authority),
            "request_headers": self._headers(block, proxy_host),
            "timeouts": self._timeouts(block),
        }
        self._report.carry(proxy_pass)
        upgrades: Settings = {} if _forwards_upgrades(block) else {"upgrades": []}
        return {name: value for name, value in settings.items() if value} | upgrades

    def strips_prefix(self, proxy_pass: Directive, place: RouteBlock) -> bool:
        """Raises UntranslatableError unless the backend can get the path that nginx sends."""
        block, uri = place.block, _parts_of(proxy_pass)[2]
        modifier, path = modifier_and_path(block) if block.name == "location" else ("", "/")
        if uri and "$" in proxy_pass.args[0]:
            raise UntranslatableError("dripgate cannot build a path from variables")
        if uri in ("", path):
            return False
        if uri != "/" or place.path.startswith("~"):
            raise UntranslatableError("dripgate can strip a plain prefix, but not replace it")
        if modifier != "=" and not path.endswith("/"):
            text = f"{path}/x now reaches the backend as /x, not //x, and {path}x gets 404."
            self._report.note(proxy_pass, text)
        return True

    def _headers(self, block: Directive, proxy_host: str) -> Settings:
        by_name: dict[str, Directive] = {}
        for directive in filter(self._can_set, block.inherited("proxy_set_header")):
            if by_name.setdefault(directive.args[0].lower(), directive) is not directive:
                self._report.note(directive, "dripgate sets a header once, so this is left out.")
        added = {} if "host" in by_name else {"Host": proxy_host}
        removed = []
        server_name = block.value("server_name", "").removeprefix(".")
        fixed = {"proxy_host": proxy_host, "server_name": server_name}
        for directive in by_name.values():
            name, value = directive.args
            self._report.carry(directive)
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

    def _can_set(self, header: Directive) -> bool:
        try:
            name = parse_header_name(header.args[0]).lower()
        except BadValueError:
            text = "a header's name has no colon, space or the like, so this one is left out."
            self._report.note(header, text)
            return False
        if name in ("connection", "upgrade"):
            # They become the upstream's `keepalive` and the route's `upgrades`.
            self._report.carry(header)
        elif name in FRAMING_HEADERS:
            self._report.note(header, "dripgate frames messages itself, so it is left out.")
        return name not in FRAMING_HEADERS

    def _timeouts(self, block: Directive) -> Settings:
        longest_ms = {}
        for ours, names in _TIMEOUTS.items():
            given = list(filter(None, map(block.setting, names)))
            durations_ms = {each: timeout_ms_of(each, self._report) for each in given}
            longest_ms[ours] = max(durations_ms.values(), default=0)
            for each in (each for each in given if 0 < durations_ms[each] < longest_ms[ours]):
                self._report.note(each, "dripgate has one send timeout, and takes the longer.")
        if _forwards_upgrades(block):
            longest_ms["tunnel"] = longest_ms["read"]
        return {name: timeout_text(each) for name, each in longest_ms.items() if each}


def _parts_of(proxy_pass: Directive) -> tuple[str, str, str]:
    """Returns the scheme, the backend and the URI of a `proxy_pass`."""
    target = _TARGET.fullmatch(proxy_pass.args[0].removesuffix("$request_uri"))
    if "$" in (target[2] if target else proxy_pass.args[0]):
        raise UntranslatableError("a backend cannot come from a variable")
    if not target:
        raise proxy_pass.error("it needs an http:// or https:// URL")
    return target[1].lower(), target[2], target[3] or ""


def _forwards_upgrades(block: Directive) -> bool:
    headers = block.inherited("proxy_set_header")
    return any(each.args[0].lower() == "upgrade" and each.args[1] for each in headers)
