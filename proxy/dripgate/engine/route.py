"""A route, ready for requests."""

from collections.abc import Mapping

from dripgate.engine.policy import MapPolicy, RoutePolicy, claims_behind, variables_behind
from dripgate.engine.selectors import ActiveDenyRule, ActiveUse
from dripgate.engine.variables import BODY_FIELDS, Phase, built_in
from dripgate.limits.rule import Lifetime

# nginx's conventional name for the server that takes whatever host is left.
CATCH_ALL_SERVER = "_"


class ActiveRoute:
    __slots__ = (
        "body_variables",
        "cost_variables",
        "deny",
        "enforces_claims",
        "for_gateway",
        "has_variable_costs",
        "index",
        "is_metered",
        "logged_body_variables",
        "max_body_bytes",
        "max_inspected_bytes",
        "name",
        "reads_claims",
        "server_name",
        "stripped_prefix",
        "uses",
    )

    def __init__(
        self,
        index: int,
        policy: RoutePolicy,
        deny: tuple[ActiveDenyRule, ...],
        uses: tuple[ActiveUse, ...],
        maps: Mapping[str, MapPolicy],
    ) -> None:
        # Its place in the policy's routes, by which callers find what they keep for it.
        self.index = index
        self.name = policy.name
        self.server_name = policy.hosts[0] if policy.hosts else CATCH_ALL_SERVER
        # Zero is no limit.
        self.max_body_bytes = policy.max_body_bytes or 0
        self.max_inspected_bytes = policy.max_inspected_bytes
        self.stripped_prefix = policy.stripped_prefix
        self.deny = deny
        self.uses = uses
        self.is_metered = Lifetime.METERED in [use.rule.lifetime for use in policy.uses]
        self.has_variable_costs = False in [use.has_fixed_cost for use in policy.uses]
        behind = variables_behind(policy.variables, maps)
        self.body_variables = [name for name in behind if built_in(name).phase == Phase.BODY]
        logged = variables_behind(policy.log_variables, maps)
        # The log gets fields of a body that is read anyway, and never causes one to be read.
        self.logged_body_variables = [name for name in logged if built_in(name).phase == Phase.BODY]
        if self.body_variables:
            more = logged - behind
            self.body_variables += [name for name in more if built_in(name) is BODY_FIELDS]
        self.reads_claims = bool(claims_behind(behind | logged | policy.forwarding_variables, maps))
        self.enforces_claims = self.reads_claims and bool(
            claims_behind(policy.without_dry_runs().variables | policy.forwarding_variables, maps)
        )
        # What is kept of a body after the decision.
        of_costs = [name for use in policy.uses for name in use.cost_variables]
        self.cost_variables = variables_behind(of_costs, maps)
        # The route as it judges a gateway's checks, from the first of them.
        self.for_gateway: ActiveRoute | None = None

    def narrowed_to(self, policy: RoutePolicy, maps: Mapping[str, MapPolicy]) -> "ActiveRoute":
        """The same route, with only the rules and uses that `policy` has."""
        deny = tuple([each for each in self.deny if each.rule in policy.deny])
        uses = tuple([each for each in self.uses if each.use in policy.uses])
        return ActiveRoute(self.index, policy, deny, uses, maps)

    def splits_a_segment(self, uri: str) -> bool:
        """`/apilogin` without `/api` would reach `/login`, past the limits on `/api/login`."""
        return uri[len(self.stripped_prefix) :][:1] not in ("", "/")

    def use_of(self, zone: str) -> ActiveUse:
        for each in self.uses:
            if each.zone.name == zone:
                return each
        raise LookupError(zone)
