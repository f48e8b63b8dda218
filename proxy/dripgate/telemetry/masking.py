"""What the access log hides behind a hash: whatever feeds a key or a map may be a secret."""

from dripgate.engine.policy import Policy, variables_behind


def secret_variables(policy: Policy) -> set[str]:
    sources = {name for each in policy.maps.values() for name in each.source.variables}
    return _in_keys(policy) | variables_behind(sources, policy.maps)


def masks_every_argument(policy: Policy) -> bool:
    return bool(_in_keys(policy) & {"args", "request_uri"})


def _in_keys(policy: Policy) -> set[str]:
    names = {name for zone in policy.zones.values() for name in zone.key_variables}
    return variables_behind(names, policy.maps)
