"""`dripgate explain`: the route, the zones and the keys that one request gets, and why.

Every answer comes from the limiter that decides live traffic. This module asks it some narrower
questions too, such as whether one route alone would match, and puts the answers into words.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from multidict import CIMultiDict

from dripgate.config.policy import policy_of
from dripgate.config.routes import Route
from dripgate.config.settings import Config
from dripgate.engine.address import Address, TrustedProxies, parse_address
from dripgate.engine.conditions import Condition
from dripgate.engine.limiter import Limiter
from dripgate.engine.policy import ZoneUse
from dripgate.engine.request import BadRequestError, Request, host_of
from dripgate.engine.route import ActiveRoute
from dripgate.engine.routing import Location, Locations, Router
from dripgate.engine.selectors import Selector
from dripgate.engine.ticket import Ticket
from dripgate.errors import OperatorError
from dripgate.http.heads import RequestHead
from dripgate.http.underscores import NamesWithUnderscores
from dripgate.limits.units import format_size
from dripgate.offline.check import describe_conditions, describe_destination, describe_use
from dripgate.printing import printable
from dripgate.stores.empty import EmptyStore
from dripgate.stores.store import split_key

MAX_OTHER_ROUTES = 20

_URL = re.compile(r"(?:(https?)://)?([^/?#]*)([^#]*)(?:#.*)?", re.IGNORECASE)
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class UsageError(OperatorError):
    exit_status = 2


def explain(
    config: Config,
    url: str,
    method: str,
    header_lines: Sequence[str],
    ip: str,
    data: str | None = None,
) -> str:
    """Returns the explanation for one request. `ip` is the peer's address."""
    headers = CIMultiDict(map(_header, header_lines))
    if not (peer := parse_address(ip)):
        raise UsageError(f"--ip: {_quoted(ip)} is not an IP address.")
    if not _TOKEN.fullmatch(method):
        raise UsageError(f"-X: {_quoted(method)} is not a method, such as POST.")
    scheme, authority, target = _split(url.strip())
    client, origin_note = _client(config, peer, headers)
    try:
        host = host_of(headers.setdefault("Host", authority or "localhost"))
        head = _head_of(method.upper(), target, headers)
        seen = head
        if config.allow_underscores:
            seen = NamesWithUnderscores(config.client_ip_header).admit(head)
        request = Request(client, head.method, scheme, host, target, seen, max(0, head.body_bytes))
    except BadRequestError as error:
        return f"It gets 400 before any route is chosen: {error}."

    lines = [f"{request.method} {scheme}://{host}{target}", f"  From {client.text}{origin_note}."]
    if request.uri != target.partition("?")[0]:
        lines.append(f"  Its path is matched as {_quoted(request.uri)}.")
    if not config.allow_underscores:
        lines += [
            f"  Its header {name} is not limited or forwarded: the name has an underscore, "
            "and allow_underscores is false."
            for name in dict.fromkeys(headers)
            if "_" in name
        ]
    return "\n".join([*lines, "", *_Explanation(config, request).lines()])


def _head_of(method: str, target: str, headers: CIMultiDict[str]) -> RequestHead:
    if not re.fullmatch("[0-9]{1,19}", headers.get("Content-Length", "0")):
        raise BadRequestError("its Content-Length is not a number")
    fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    head = RequestHead(method, target, True, fields.encode("utf-8", "surrogateescape"))
    head.drop_connection_headers()
    return head


def _header(line: str) -> tuple[str, str]:
    name, colon, value = line.partition(":")
    if not (colon and _TOKEN.fullmatch(name)) or re.search("[\r\n]", value.strip()):
        raise UsageError("-H: write a header as 'Name: value'.")
    return name, value.strip()


def _split(url: str) -> tuple[str, str, str]:
    """Returns the scheme, the authority and the target. As in a browser, a fragment is dropped."""
    found = _URL.fullmatch(url)
    if not (url and found and url.isprintable()) or " " in url or found[2].endswith(":"):
        raise UsageError(f"{_quoted(url)} is not a URL; write https://example.com/path or /path.")
    if "@" in found[2]:
        raise UsageError("The URL has a user name; give it with -H 'Authorization: Basic ...'.")
    return (found[1] or "http").lower(), found[2], "/" + found[3].removeprefix("/")


def _client(config: Config, peer: Address, headers: CIMultiDict[str]) -> tuple[Address, str]:
    proxies = TrustedProxies(config.trusted_proxies, config.client_ip_header)
    claimed = headers.getall(proxies.header, [])
    if not claimed:
        return peer, ""
    if not proxies.has(peer):
        return peer, f", which is not a trusted proxy, so {proxies.header} is ignored"
    origin_note = f", by the {proxies.header} of the trusted proxy {peer.text}"
    return proxies.client_behind(peer, claimed), origin_note


def _quoted(text: str) -> str:
    return f'"{printable(text)}"'


class _Explanation:
    def __init__(self, config: Config, request: Request) -> None:
        self._config = config
        self._request = request
        self._limiter = Limiter(policy_of(config), EmptyStore())
        self._readers = self._limiter.readers

    def lines(self) -> Iterator[str]:
        ticket = self._limiter.check(self._request, now_ms=0)
        ticket.settle(now_ms=0)
        yield from self._routing(self._config.routes[ticket.route.index] if ticket.route else None)
        yield ""
        if ticket.route:
            yield from self._limiting(ticket.route, ticket)
        else:
            yield "It gets 404, and no limit applies."

    def _routing(self, winner: Route | None) -> Iterator[str]:
        host = self._chosen_host()
        if winner:
            yield f"Route {winner.name} -> {describe_destination(self._config, winner)}"
        else:
            yield "No route matches."
        if host:
            name = "this host" if host == self._request.host else host
            yield f"  Only the routes that name {name} are tried."
        elif any(route.host for route in self._config.routes):
            yield "  No route names this host, so those without a host are tried."
        if winner:
            yield f"  {_WHY_IT_WINS[winner.path.kind]}"

        others = [
            f"    {route.name}: {why}{self._own_limits(route)}."
            for route in self._likeliest_first()
            if route is not winner and (why := self._why_it_loses(route, winner, host))
        ]
        if others:
            yield "  Passed over:"
            yield from others[:MAX_OTHER_ROUTES]
        if len(others) > MAX_OTHER_ROUTES:
            yield f"    and {len(others) - MAX_OTHER_ROUTES} more."

    def _chosen_host(self) -> str | None:
        hosts = {host for route in self._config.routes for host in route.host}
        router = Router(((host,), Location("/", "prefix", "/"), host) for host in hosts)
        chosen: str | None = router.find(self._request.host, "/")
        return chosen

    def _matches(self, path: Location) -> bool:
        return bool(Locations([(path, True)]).find(self._request.uri))

    def _likeliest_first(self) -> list[Route]:
        """Returns all routes, starting with those that match or nearly match."""

        def shared_length(route: Route) -> int:
            path = route.path.path.removeprefix("^")
            pairs = zip(path, self._request.uri, strict=False)
            return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))

        return sorted(
            self._config.routes,
            key=lambda each: (not self._matches(each.path), -shared_length(each)),
        )

    def _why_it_loses(self, route: Route, winner: Route | None, host: str | None) -> str | None:
        """Returns why a route was not chosen, or None if it is not worth listing."""
        matches = self._matches(route.path)
        if host not in (route.host or [None]):
            return "it serves other hosts" if matches and (route.limits or not winner) else None
        if not (matches and winner):
            return "it does not match" if route.limits or not winner else None
        if winner.path.kind == "exact":
            return "an exact path comes first"
        if route.path.regex:
            return "an earlier regex matches" if winner.path.regex else "^~ keeps regexes out"
        if winner.path.regex:
            is_priority_prefix = route.path.kind == "priority_prefix"
            return (
                "its ^~ counts only as the longest prefix"
                if is_priority_prefix
                else "a regex beats it"
            )
        return "it is a shorter prefix"

    @staticmethod
    def _own_limits(route: Route) -> str:
        names = ", ".join(limit.zone for limit in route.limits)
        return f" (limits: {names})" if names else ""

    def _limiting(self, route: ActiveRoute, ticket: Ticket) -> Iterator[str]:
        if ticket.refusal == "too_large":
            most = format_size(route.max_body_bytes)
            yield f"It gets 413 and is not counted: the body may have {most}."
            return
        if ticket.refusal == "split_segment":
            yield (
                "It gets 404 and is not counted: "
                f"stripping {route.stripped_prefix} would cut a segment of its path in two."
            )
            return
        if ticket.detail:
            yield f"It gets {ticket.status} and is not counted: {ticket.detail}."
            return

        keys = {charge.zone.name: charge.key for charge in ticket.charges}
        uses = [each.use for each in route.uses]
        for use, selector in ((each.use, each.selector) for each in route.uses):
            if use.name in keys:
                yield from self._applied(use, selector, keys[use.name])
            else:
                yield f"Zone {use.name} is skipped."
                yield from (f"  {line}" for line in self._why_skipped(use, selector))
            yield ""
        used = {use.name for use in uses}
        if dropped := [limit.zone for limit in self._config.limits if limit.zone not in used]:
            yield f"The route has inherit: false, which drops {', '.join(dropped)}."
        yield _summary([use for use in uses if use.name in keys])

    def _applied(self, use: ZoneUse, selector: Selector, stored_key: str) -> Iterator[str]:
        entry, key = split_key(stored_key)
        template = use.zone.key[entry]
        yield f"Zone {use.name} applies{', as a dry run' if use.dry_run else ''}."
        if template.variables:
            yield f"  Its key is {_quoted(key)}, from {template.text}."
        else:
            yield f"  Its key is {_quoted(key)}, which all requests share."
        yield from (f"  {line}" for line in self._lookups(template.variables))
        for condition in selector.conditions:
            yield from (f"  {line}" for line in self._condition_values(condition))
        yield from (f"  {line.strip()}" for line in describe_use(self._config, use)[1:])

    def _why_skipped(self, use: ZoneUse, selector: Selector) -> Iterator[str]:
        try:
            selector.key(self._request)
        except BadRequestError as error:
            yield f"It is a dry run, and {error}."
            return
        for condition in selector.conditions:
            if not condition.holds(self._request):
                patterns = (use.zone.unless if condition.exempts else use.zone.when)[condition.name]
                rule = describe_conditions(self._config, {condition.name: patterns}, "")
                yield f"It {'does not apply' if condition.exempts else 'applies only'} when {rule}."
                yield from self._condition_values(condition)
                return
        keys = use.zone.key
        yield f"Its key, {' or else '.join(key.text for key in keys)}, is empty."
        yield from self._lookups({name for key in keys for name in key.variables})

    def _condition_values(self, condition: Condition) -> Iterator[str]:
        if condition.name in self._config.maps:
            yield from self._lookups({condition.name})
            return
        values = self._readers.values(condition.name)(self._request) or [""]
        yield f"Here ${condition.name} is {' and '.join(map(_quoted, values))}."

    def _lookups(self, names: set[str]) -> Iterator[str]:
        """Yields the result of each map among these names, and of each map that they read."""
        pending = sorted(names & self._config.maps.keys())
        for name in pending:
            source = self._config.maps[name].source
            looked_up = _quoted(self._readers.template(source)(self._request))
            yield f"Here ${name} is {_quoted(self._value(name))}, as {source.text} is {looked_up}."
            pending += sorted((source.variables & self._config.maps.keys()) - set(pending))

    def _value(self, name: str) -> str:
        return self._readers.variable(name)(self._request)


_WHY_IT_WINS = {
    "exact": "Its path is exactly the request's.",
    "priority_prefix": "It is the longest prefix, and with ^~ no regex is tried.",
    "regex": "It is the first regex that matches.",
    "prefix": "It is the longest prefix, and no regex matches.",
}


def _summary(applied: list[ZoneUse]) -> str:
    if enforced := [use.name for use in applied if not use.dry_run]:
        return f"It is limited by {', '.join(enforced)}."
    return "No limit is enforced: only dry runs apply." if applied else "No limit applies."
