"""Why a request gets its route, and not another."""

from collections.abc import Iterator
from itertools import takewhile

from dripgate.config.routes import Route
from dripgate.config.settings import Config
from dripgate.engine.request import Request
from dripgate.engine.routing import Location, Locations, Router
from dripgate.offline.check import describe_destination

MAX_OTHER_ROUTES = 20

_WHY_IT_WINS = {
    "exact": "Its path is exactly the request's.",
    "priority_prefix": "It is the longest prefix, and with ^~ no regex is tried.",
    "regex": "It is the first regex that matches.",
    "prefix": "It is the longest prefix, and no regex matches.",
}


class Routing:
    def __init__(self, config: Config, request: Request) -> None:
        self._config = config
        self._request = request

    def lines(self, winner: Route | None) -> Iterator[str]:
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
