"""Settings that are each valid but wrong together.

These checks read the text, not the finished settings, so they run however many other problems the
file has. A value that does not parse is skipped here: its own field reports it.
"""

from collections.abc import Callable, Collection, Hashable, Iterable
from contextlib import suppress
from typing import TypeVar

from dripgate.config.addresses import (
    DEFAULT_ADMIN,
    DEFAULT_LISTEN,
    parse_address,
    parse_host,
    parse_server_url,
)
from dripgate.config.nodes import Items, Node, Table, Text, entries_of, is_emptied
from dripgate.config.problems import BadValueError, Problems, closest
from dripgate.config.syntax import parse_location, parse_template
from dripgate.config.units import parse_switch
from dripgate.engine.templates import Variable

T = TypeVar("T")

_DESTINATIONS = ["upstream", "respond"]


def check_delay_or_nodelay(table: Table, problems: Problems) -> None:
    delay = table.given("delay")
    if delay is not None and _parsed(table.given("nodelay"), parse_switch):
        problems.add(delay, "conflicts with nodelay, which is delay equal to burst; keep one")


def check_limits(table: Table, problems: Problems) -> None:
    limits = table.get(Text("limits"))
    if limits is None:
        return
    for entry in limits if isinstance(limits, Items) else [limits]:
        if isinstance(entry, Text) and entry.env and not all(map(str.strip, entry.split(","))):
            problems.add(entry, "would drop a limit; name a zone, or give ${env:NAME:-zone}")
    zones = (_shorthand_value(entry, "zone") for entry in entries_of(limits, commas=True))
    named = ((zone, zone) for zone in zones if isinstance(zone, Text))
    for zone, _ in _duplicates(named):
        problems.add(zone, "is named twice in these limits; keep one use of it")


def check_everywhere_has_address(zone: Table, maps: Collection[str], problems: Problems) -> None:
    ban = zone.given("ban")
    switch = ban.given("everywhere") if isinstance(ban, Table) else None
    if not (switch and _parsed(switch, parse_switch)):
        return
    entries = entries_of(zone.given("key"))
    keys = [_parsed(each, lambda text: parse_template(text.strip(), maps)) for each in entries]
    if len(keys) > 1 or any(key and key.parts != (Variable("remote_addr"),) for key in keys):
        problems.add_at(
            switch.place,
            "this bans an address, so the zone's key must be $remote_addr alone. "
            "Change the key, or remove everywhere.",
        )


def check_result_not_emptied(result: Node | None, problems: Problems) -> None:
    """Reports a map result that an empty environment variable has emptied.

    An empty result exempts a request, which must not happen by accident.
    """
    if result is not None and is_emptied(result):
        problems.add(result, 'could drop a limit; give ${env:NAME:-text}, or "" if that is meant')


def check_destinations(root: Table, route_keys: Collection[str], problems: Problems) -> None:
    """A route needs none when no listener proxies."""
    listeners = entries_of(root.given("listen"))
    deciding = [each for each in listeners if isinstance(each, Table) and each.given("decide_for")]
    is_needed = not listeners or len(deciding) < len(listeners)
    for route in entries_of(root.given("routes")):
        if isinstance(route, Table):
            unknown = [key for key in route if key not in route_keys]
            is_misspelt = any(closest(key, _DESTINATIONS) for key in unknown)
            _check_one_destination(route, is_needed and not is_misspelt, problems)


def _check_one_destination(route: Table, is_needed: bool, problems: Problems) -> None:
    given = [name for name in _DESTINATIONS if route.given(name) is not None]
    advice = "Give one: upstream to forward, or respond to answer here."
    if len(given) == 2:
        problems.add_at(route.place, f"the route has both upstream and respond. {advice}")
    elif given or not is_needed:
        return
    elif (upstream := route.get(Text("upstream"))) is not None:
        problems.add(upstream, "is not an upstream; give an upstream's name or a URL")
    else:
        problems.add_at(route.place, f"the route has neither upstream nor respond. {advice}")


def check_no_body_where_forbidden(respond: Table, problems: Problems) -> None:
    body = respond.given("body")
    if body and _parsed(respond.given("status"), str.strip) in ("204", "205", "304"):
        problems.add(body, "cannot be sent, as 204, 205 and 304 have no body; remove it")


def check_stores_exist(root: Table, problems: Problems) -> None:
    zones = root.given("zones")
    if isinstance(zones, Table) and Text("redis") not in root:
        for zone in zones.values():
            if isinstance(zone, Table) and (store := zone.given("store")) == "redis":
                problems.add(store, "needs a top-level redis; add one, or write local")


def check_distinct_listeners(root: Table, problems: Problems) -> None:
    listeners = entries_of(root.given("listen"), commas=True)
    nodes = (_shorthand_value(entry, "address") for entry in listeners)
    addresses = ((node, _parsed(node, parse_address)) for node in nodes if node is not None)
    # Each port 0 becomes a different port.
    for node, first in _duplicates(
        (node, found) for node, found in addresses if found and found.port
    ):
        problems.add(node, f"is repeated; it is first given on line {first.place.line}")


def check_admin_has_own_port(root: Table, problems: Problems) -> None:
    if (admin := root.given("admin")) is None:
        return
    node = _shorthand_value(admin, "listen")
    address = DEFAULT_ADMIN if node is None else _parsed(node, parse_address)
    listeners = entries_of(root.given("listen"), commas=True)
    public = [_parsed(_shorthand_value(entry, "address"), parse_address) for entry in listeners]
    if address and any(map(address.overlaps, filter(None, public or [DEFAULT_LISTEN]))):
        problems.add_at(admin.place, "clients connect at this address. Give admin another port.")


def check_proxy_protocol_has_peers(root: Table, problems: Problems) -> None:
    for listener in entries_of(root.given("listen")):
        switch = listener.given("proxy_protocol") if isinstance(listener, Table) else None
        if switch and _parsed(switch, parse_switch) and not root.given("trusted_proxies"):
            problems.add(
                switch, "would refuse every connection; list the balancers in trusted_proxies"
            )


def check_decides_without_proxy_protocol(listener: Table, problems: Problems) -> None:
    switch = listener.given("proxy_protocol")
    if switch and _parsed(switch, parse_switch) and listener.given("decide_for"):
        problems.add(switch, "conflicts with decide_for, as a check names its client; remove it")


def check_distinct_servers(upstream: Table, problems: Problems) -> None:
    servers = entries_of(upstream.given("servers"), commas=True)
    nodes = (_shorthand_value(entry, "url") for entry in servers)
    urls = ((node, _parsed(node, parse_server_url)) for node in nodes if node is not None)
    for node, _ in _duplicates((node, url) for node, url in urls if url):
        problems.add(node, "is repeated; give it once, with a weight")


def check_forwarding_settings(route: Table, problems: Problems) -> None:
    strip, path = route.given("strip_prefix"), _parsed(route.given("path"), parse_location)
    if strip and _parsed(strip, parse_switch) and path and path.regex:
        problems.add(strip, "needs a prefix to strip, and this route's path is a regex")
    for name in ("strip_prefix", "request_headers", "upgrades"):
        if (node := route.given(name)) is not None and route.given("respond") is not None:
            problems.add_at(node.place, f"{name} does nothing, as this route forwards nothing.")


def check_distinct_routes(root: Table, problems: Problems) -> None:
    served = [
        (route, host_and_path)
        for route in entries_of(root.given("routes"))
        if isinstance(route, Table)
        for host_and_path in _hosts_and_paths(route)
    ]
    for route, first in _duplicates(served):
        problems.add_at(
            route.place,
            f"the route on line {first.place.line} already serves this host and path. "
            "Change or remove one of the two.",
        )


def _hosts_and_paths(route: Table) -> set[Hashable]:
    """Returns the hosts and paths that a route serves. As in nginx, `/a` equals `^~ /a`."""
    path = route.given("path")
    location = parse_location("/") if path is None else _parsed(path, parse_location)
    # A misspelt path or host would make the route look like another.
    keys = ["path", "host"]
    if location is None or any(key not in keys and closest(key, keys) for key in route):
        return set()
    place = location.regex or (location.kind == "exact", location.path)
    hosts = [_parsed(host, parse_host) for host in entries_of(route.given("host"), commas=True)]
    return {(host, place) for host in hosts or [""] if host is not None}


def _duplicates(entries: Iterable[tuple[Node, Hashable]]) -> Iterable[tuple[Node, Node]]:
    """Yields each node whose identity was seen before, with the node that had it first."""
    first: dict[Hashable, Node] = {}
    for node, identity in entries:
        if identity in first:
            yield node, first[identity]
        first.setdefault(identity, node)


def _shorthand_value(entry: Node, shorthand: str) -> Node | None:
    return entry.given(shorthand) if isinstance(entry, Table) else entry


def _parsed(node: Node | None, parse: Callable[[str], T]) -> T | None:
    if isinstance(node, Text):
        with suppress(BadValueError):
            return parse(node)
    return None
