"""`dripgate explain`: the route, the deny rules, the zones and the keys that one request gets.

Every answer comes from the limiter that decides live traffic. These modules ask it some narrower
questions too, such as whether one route alone would match, and put the answers into words.

    arguments  the request that the command line describes
    routing    why one route wins
    limiting   what the deny rules and the zones make of the request
    token      the claims of its token, or why it has none
    values     the values of variables, as they are shown
"""

from collections.abc import Sequence

from dripgate.clock import Clock
from dripgate.config.policy import policy_of
from dripgate.config.settings import Config
from dripgate.engine.limiter import Limiter
from dripgate.engine.request import BadRequestError
from dripgate.offline.explain.arguments import read_body, read_request
from dripgate.offline.explain.limiting import Limiting
from dripgate.offline.explain.routing import Routing
from dripgate.offline.explain.token import read_token
from dripgate.stores.empty import EmptyStore


def explain(
    config: Config,
    url: str,
    method: str,
    header_lines: Sequence[str],
    ip: str,
    data: str | None = None,
) -> str:
    """Returns the explanation for one request. `ip` is the peer's address, and `data` is `-d`."""
    body = None if data is None else read_body(data)
    try:
        request, introduction = read_request(config, url, method, header_lines, ip, body)
    except BadRequestError as error:
        return f"It gets 400 before any route is chosen: {error}."
    limiter = Limiter(policy_of(config), EmptyStore())
    token = read_token(limiter, request, Clock().now_ms())
    limiting = Limiting(config, limiter, request, body)
    route = limiting.ticket.route
    routing = Routing(config, request).lines(config.routes[route.index] if route else None)
    return "\n".join([*introduction, "", *routing, "", *token, *limiting.lines()])
