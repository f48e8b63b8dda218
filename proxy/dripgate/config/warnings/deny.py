"""Deny rules that refuse everybody or nobody, or that any client can pass."""

from collections.abc import Iterator

from dripgate.engine.patterns import LiteralPattern
from dripgate.engine.policy import DenyRule, Policy, variables_behind
from dripgate.engine.routing import Location, Locations


def about_deny_rules(policy: Policy) -> Iterator[str]:
    for rule in policy.deny:
        if not (rule.when or rule.unless or rule.dry_run):
            yield (
                f"{rule.name}: it has no condition, so every request on every route gets "
                f"{rule.status}. Give it a when or an unless."
            )
    for rule in policy.deny_rules:
        found = [*_about_contradictions(rule), *_about_exemptions(rule, policy)]
        yield from (f"{rule.name}: {warning}" for warning in found)
    for route in policy.routes:
        for rule in route.deny[len(policy.deny) :]:
            if _names_only_other_paths(rule, route.path):
                yield (
                    f"{rule.name}: it never matches, as this route serves no $uri that it names. "
                    "$uri is the whole path, with the route's prefix."
                )


def _about_contradictions(rule: DenyRule) -> Iterator[str]:
    for name, patterns in rule.when.items():
        exempted = {pattern.text for pattern in rule.unless.get(name, ())}
        if not patterns:
            yield f"it never matches, as the environment leaves its list for ${name} empty."
        elif all(pattern.text in exempted for pattern in patterns):
            yield f"it never matches, as its unless exempts every ${name} that its when names."


def _about_exemptions(rule: DenyRule, policy: Policy) -> Iterator[str]:
    """Other headers may hold a secret, and a rule on user agents only ever stops honest bots."""
    selecting, exempting = (
        variables_behind(each, policy.maps) for each in (rule.when, rule.unless)
    )
    if "http_user_agent" in exempting - selecting:
        yield (
            "its unless reads $http_user_agent, so any client passes by claiming that name. "
            "Exempt by $remote_addr; search engines publish their crawlers' ranges."
        )


def _names_only_other_paths(rule: DenyRule, path: Location) -> bool:
    patterns, served = rule.when.get("uri", ()), Locations([(path, True)])
    return bool(patterns) and all(
        isinstance(pattern, LiteralPattern) and not served.find(pattern.text)
        for pattern in patterns
    )
