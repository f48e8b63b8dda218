"""What the access log hides behind a hash: what feeds a key, a condition or a map may be secret."""

import re

from dripgate.engine.policy import Policy, variables_behind, variables_shown_in
from dripgate.engine.variables import BODY_FIELDS, CLAIMS, LIKE_A_CREDENTIAL, built_in

# They hold the query, which is masked argument by argument.
TARGET_VARIABLES = frozenset({"args", "request_uri"})
# A page's own query comes back in `Referer`, and a gateway's check has the target in a header.
URL_HEADER = re.compile(r"(upstream_)?http_(\w*_)?(referer|location|path|uri|url)")


def secret_variables(policy: Policy) -> set[str]:
    sources = {name for each in policy.maps.values() for name in each.source.variables}
    logged = variables_behind(policy.log_variables, policy.maps)
    credentials = set(filter(_may_be_a_credential, logged))
    return _in_limits(policy) | variables_behind(sources, policy.maps) | credentials


def masked_in_fields(policy: Policy) -> set[str]:
    """The variables and maps in the log's own fields whose text may have a secret in it."""
    secrets, masks_arguments = secret_variables(policy), masks_every_argument(policy)

    def is_secret(name: str) -> bool:
        if name in TARGET_VARIABLES or (masks_arguments and name.startswith("arg_")):
            return True
        return _may_be_a_credential(name) or (name in secrets and built_in(name).is_hidden(name))

    return {
        name
        for name in policy.log_variables
        for shown in variables_shown_in([name], policy.maps)
        if is_secret(shown) or (name in policy.maps and URL_HEADER.fullmatch(shown))
    }


def _may_be_a_credential(variable: str) -> bool:
    """Whether it is masked even if nothing else reads it."""
    if (found := built_in(variable)) is BODY_FIELDS:
        return found.is_hidden(variable)
    return found is not CLAIMS and LIKE_A_CREDENTIAL.search(variable) is not None


def masks_every_argument(policy: Policy) -> bool:
    return bool(_in_limits(policy) & TARGET_VARIABLES)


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
