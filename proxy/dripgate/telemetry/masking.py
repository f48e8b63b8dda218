"""What the access log hides behind a hash: what feeds a key, a condition or a map may be secret."""

from dripgate.engine.policy import Policy, variables_behind


def secret_variables(policy: Policy) -> set[str]:
    sources = {name for each in policy.maps.values() for name in each.source.variables}
    return _in_zones(policy) | variables_behind(sources, policy.maps)


def masks_every_argument(policy: Policy) -> bool:
    return bool(_in_zones(policy) & {"args", "request_uri"})


def _in_zones(policy: Policy) -> set[str]:
    names = (zone.key_variables | zone.condition_variables for zone in policy.zones.values())
    return variables_behind(set().union(*names), policy.maps)
