"""`--limits-only --upstream URL`: dripgate takes nginx's addresses, and forwards to nginx.

It passes each request on as it came, and its own sizes and timeouts are never below nginx's.
"""

import re
from dataclasses import replace
from ipaddress import ip_address

from dripgate.config.addresses import DEFAULT_LISTEN, ServerUrl
from dripgate.limits.units import format_size
from dripgate.offline.nginx.access import is_off
from dripgate.offline.nginx.changes import Changes, note_own_refusal_pages, turn_limits_off
from dripgate.offline.nginx.http_settings import duration_ms_of, head_bytes_of, timeout_text
from dripgate.offline.nginx.limit_routes import LimitRoutes
from dripgate.offline.nginx.listeners import REAL_IP, client_settings, has_tls, listeners
from dripgate.offline.nginx.locations import blocks_in
from dripgate.offline.nginx.mode import Draft, Source
from dripgate.offline.nginx.redirects import always_returns, is_redirect, steps_in
from dripgate.offline.nginx.sites import Site, unused_port
from dripgate.offline.nginx.tree import (
    LIMITS,
    PASSES,
    CommentedEntry,
    Directive,
    NginxError,
    Settings,
)
from dripgate.sockets import SocketAddress

_UPSTREAM = "nginx"
_NGINX_TIMEOUT_MS = 60_000
_NGINX_IDLE_MS = 75_000
_USUAL_TUNNEL_MS = 3_600_000
_USUAL_HEAD_BYTES = 64 << 10
_BETWEEN_CLIENT_AND_NGINX = re.compile(r"http[23]|ssl_(protocols|ciphers)")
# These tell of the connection or the headers that nginx gets, which are now dripgate's.
_CHANGED_VARIABLE = re.compile(
    r"\$\{?(server_(port|addr|protocol)|realip_remote_addr|proxy_protocol_addr|ssl_\w+"
    r"|http_x_(real_ip|forwarded_(for|proto|host)))\b"
)


class InFront:
    keeps_nginx = True

    def __init__(self, source: Source, url: ServerUrl) -> None:
        self._source, self._url = source, url
        self._report = source.report
        _check_port_is_free(source, url)
        for server in source.site.servers:
            # Over plain HTTP nginx asks for no certificate, and so would let everybody in.
            if (check := server.setting("ssl_verify_client")) and not is_off(check):
                raise check.error("dripgate in front cannot check a certificate; use --decide")
        # nginx's certificate is for the site's names, not for this address.
        tls = {"tls": {"verify": False}} if url.scheme == "https" else {}
        self.upstreams = {_UPSTREAM: CommentedEntry({"servers": [str(url)], **tls})}
        self._in_force = [
            *(each for each in source.http.children if each.name != "server"),
            *(each for server in source.site.servers for each in server.walk()),
        ]

    def routes_of(self, server: Directive) -> list[Draft]:
        drafts = LimitRoutes(server, self._source, LIMITS).drafts()
        return [replace(draft, answer={"upstream": _UPSTREAM}) for draft in drafts]

    def for_other_hosts(self, draft: Draft) -> Draft:
        return draft

    def settings(self) -> Settings:
        source = self._source
        clients = client_settings(source.site, self._report)
        addresses = listeners(self._site_beside_nginx(), source.folder, bool(clients), self._report)
        settings: Settings = {"listen": addresses or [str(self._beside_nginx(DEFAULT_LISTEN))]}
        head_bytes = max(map(head_bytes_of, self._all("large_client_header_buffers")), default=0)
        if head_bytes > _USUAL_HEAD_BYTES:
            settings["max_head_size"] = format_size(head_bytes)
        if any(each.args[0].lower() == "on" for each in self._all("underscores_in_headers")):
            settings["allow_underscores"] = True
        return {**settings, **clients, "timeouts": self._timeouts()}

    def _all(self, names: str) -> list[Directive]:
        return [each for each in self._in_force if re.fullmatch(names, each.name)]

    def _timeouts(self) -> Settings:
        def longest_ms(names: str, default_ms: int = _NGINX_TIMEOUT_MS) -> int:
            return max([default_ms, *map(duration_ms_of, self._all(names))])

        connect, send, read = (
            longest_ms(rf"(proxy|fastcgi|uwsgi|scgi|grpc|memcached)_{step}_timeout")
            for step in ("connect", "send", "read")
        )
        timeouts_ms = {
            "head": longest_ms("client_header_timeout"),
            "idle": longest_ms("keepalive_timeout", _NGINX_IDLE_MS),
            "body": longest_ms("client_body_timeout"),
            "send": max(send, longest_ms("send_timeout")),
            # nginx may use up all three before it answers.
            "read": connect + send + read,
            "tunnel": max(read, _USUAL_TUNNEL_MS),
        }
        return {name: timeout_text(each) for name, each in timeouts_ms.items()}

    def _site_beside_nginx(self) -> Site:
        site = self._source.site
        for address, listens in site.addresses.items():
            if (ours := self._beside_nginx(address)) != address:
                self._report.note(
                    listens[site.default],
                    f"--upstream leaves port {address.port} to nginx, so dripgate listens on "
                    f"{ours}. Send the clients there, or give --upstream another port.",
                )
        moved = {self._beside_nginx(address): each for address, each in site.addresses.items()}
        return replace(site, addresses=moved)

    def _beside_nginx(self, address: SocketAddress) -> SocketAddress:
        if address.port != self._url.port or not _is_local(self._url):
            return address
        first = DEFAULT_LISTEN.port + (address.port == DEFAULT_LISTEN.port)
        return SocketAddress(address.host, unused_port(self._source.http, first))

    def advice(self, drafts: list[Draft]) -> str:
        site, changes = self._source.site, Changes()
        blocks = [each for server in site.servers for each in blocks_in(server)]
        statuses = {use.status for draft in drafts for use in draft.uses if use.status}
        note_own_refusal_pages(self._source, blocks, statuses)
        self._note_listeners()
        self._note_early_answers(blocks)
        turn_limits_off(self._source, LIMITS, self._has_another_address, changes)
        listens = [each for found in site.addresses.values() for each in found.values()]
        listens = [each for each in listens if each.name == "listen"]
        replaced = [
            *(each for block in blocks for each in block.own(*REAL_IP)),
            *(each for server in site.servers for each in server.own("absolute_redirect")),
        ]
        places = {(each.place, each.name) for each in (*listens, *replaced)}
        staying = (each for each in self._source.http.own("server") if each not in site.servers)
        for block in (each for server in staying for each in blocks_in(server)):
            shared = (each for each in block.children if (each.place, each.name) in places)
            changes.copy(shared, block, "which includes them too and must keep them")
        changes.delete(listens, "since dripgate takes the clients")
        changes.delete(replaced, "which the next step replaces")
        why = "so that nginx serves dripgate alone, and still knows each client's address"
        changes.add(self._server_lines(" default_server"), [site.default], why)
        others = (each for each in site.servers if each is not site.default)
        changes.add(self._server_lines(""), others, "for the same reason")
        return changes.text()

    def _server_lines(self, flags: str) -> str:
        url = self._url
        if url.scheme == "unix":
            address, peers = str(url), ["unix:"]
        elif _is_local(url):
            address = url.authority
            peers = ["127.0.0.1"] * (":" not in url.host) + ["::1"] * ("." not in url.host)
        else:
            address, peers = str(url.port), ["DRIPGATE_ADDRESS"]
        lines = [
            *["# Fill in dripgate's address, and close this port to others."]
            * (not _is_local(url)),
            f"listen {address}{' ssl' * (url.scheme == 'https')}{flags};",
            *(f"set_real_ip_from {peer};" for peer in peers),
            "real_ip_header X-Real-IP;",
            "# Otherwise nginx's redirects would name its new port.",
            "absolute_redirect off;",
        ]
        return "".join(f"{line}\n" for line in lines)

    def _has_another_address(self, block: Directive) -> bool:
        taken = [listens.get(block) for listens in self._source.site.addresses.values()]
        return any(listen not in taken for listen in block.own("listen"))

    def _note_listeners(self) -> None:
        site = self._source.site
        for listens in site.addresses.values():
            if has_tls(listens, site) != (self._url.scheme == "https"):
                self._report.note(
                    listens[site.default],
                    "nginx's $scheme now follows --upstream, not this listener, so a check of it "
                    "may loop or let plain HTTP in. Read $http_x_forwarded_proto, or use --decide.",
                )
        for server in filter(self._has_another_address, site.servers):
            text = "it also has an address that dripgate does not take, so nginx keeps its limits."
            self._report.note(server, text)
            for each in server.inherited("set_real_ip_from")[:1]:
                self._report.note(each, "nginx will no longer trust it on its other addresses.")
        ports = {address.port for address in site.addresses}
        for address, listens in site.left_out.items():
            for listen in listens.values() if address.port in ports else ():
                text = "nginx and dripgate may not both get this port; if so, give this another."
                self._report.note(listen, text)
        for each in self._in_force:
            if _BETWEEN_CLIENT_AND_NGINX.fullmatch(each.name) and each.args != ["off"]:
                text = "clients now connect to dripgate, which lacks this. --decide keeps it."
                self._report.note(each, text)
            if each.name != "log_format" and (found := _CHANGED_VARIABLE.search(str(each.args))):
                text = f"${found[1]} now comes from dripgate, so check this. --decide keeps it."
                self._report.note(each, text)

    def _note_early_answers(self, blocks: list[Directive]) -> None:
        for block in blocks:
            has_no_limits = always_returns(block)
            for step in steps_in(block, "return", "rewrite"):
                if step.name == "return" and step.args[0] == "444":
                    text = "when nginx closes the connection, dripgate answers 502."
                    self._report.note(step, text)
                is_answer = step.name == "return" or is_redirect(step)
                if is_answer and not has_no_limits:
                    text = "nginx answered these requests before it counted; dripgate counts them."
                    self._report.note(step, text)


def _check_port_is_free(source: Source, url: ServerUrl) -> None:
    backends = (
        each.args[0]
        for each in source.http.walk()
        if each.name in ("server", *PASSES) and each.args
    )
    on_this_port = re.compile(
        rf"(//|^)(localhost|{re.escape(url.authority.rpartition(':')[0])}):{url.port}\b"
    )
    if url.port in {each.port for each in source.site.left_out}:
        taken_by = "other servers"
    elif any(map(on_this_port.search, backends)):
        taken_by = "a backend"
    else:
        return
    raise NginxError(
        f"--upstream: nginx has {taken_by} on port {url.port}. Give a port that the imported "
        f"servers can move to, such as {unused_port(source.http, 8081)}."
    )


def _is_local(url: ServerUrl) -> bool:
    try:
        return ip_address(url.host).is_loopback
    except ValueError:
        return url.scheme == "unix" or url.host == "localhost"
