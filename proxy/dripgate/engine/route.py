"""A route, ready for requests."""

from dripgate.engine.policy import RoutePolicy
from dripgate.engine.selectors import ActiveUse
from dripgate.limits.rule import Lifetime

# nginx's conventional name for the server that takes whatever host is left.
CATCH_ALL_SERVER = "_"


class ActiveRoute:
    __slots__ = (
        "index",
        "is_metered",
        "max_body_bytes",
        "name",
        "server_name",
        "stripped_prefix",
        "uses",
    )

    def __init__(self, index: int, policy: RoutePolicy, uses: tuple[ActiveUse, ...]) -> None:
        # Its place in the policy's routes, by which callers find what they keep for it.
        self.index = index
        self.name = policy.name
        self.server_name = policy.hosts[0] if policy.hosts else CATCH_ALL_SERVER
        # Zero is no limit.
        self.max_body_bytes = policy.max_body_bytes or 0
        self.stripped_prefix = policy.stripped_prefix
        self.uses = uses
        self.is_metered = Lifetime.METERED in [use.rule.lifetime for use in policy.uses]

    def splits_a_segment(self, uri: str) -> bool:
        """`/apilogin` without `/api` would reach `/login`, past the limits on `/api/login`."""
        return uri[len(self.stripped_prefix) :][:1] not in ("", "/")

    def status_of(self, zone: str) -> int:
        """The status of that zone's refusals on this route."""
        for each in self.uses:
            if each.zone.name == zone:
                return each.status
        raise LookupError(zone)
