"""What the access log hides behind a hash: what feeds a key, a condition or a map may be secret."""

from dripgate.engine.policy import Policy, variables_behind


def secret_variables(policy: Policy) -> set[str]:
    sources = {name for each in policy.maps.values() for name in each.source.variables}
    return _in_limits(policy) | variables_behind(sources, policy.maps)


def masks_every_argument(policy: Policy) -> bool:
    return bool(_in_limits(policy) & {"args", "request_uri"})


def _in_limits(policy: Policy) -> set[str]:
    names = [rule.variables for rule in policy.deny_rules]
    names += [set(route.queue_variables) for route in policy.routes]
    for zone in policy.zones.values():
        names += [
            zone.key_variables,
            zone.condition_variables,
            {*zone.count_when, *zone.count_unless},
        ]
    if policy.jwt:
        names.append(policy.jwt.source.variables)
    return variables_behind(set().union(*names), policy.maps)
