"""Conditions and deny rules in plain words. What a credential is compared with is not shown."""

from collections.abc import Iterable

from dripgate.config.settings import Config
from dripgate.engine.patterns import FilePattern, LiteralPattern, Pattern, RangePattern
from dripgate.engine.policy import Conditions, DenyRule, variables_shown_in
from dripgate.engine.variables import built_in


def describe_deny_rule(config: Config, rule: DenyRule) -> list[str]:
    subject = "A request" if rule.when else "Every request"
    closed = "has its connection closed (444)"
    sentence = f"{subject} {closed if rule.status == 444 else f'gets {rule.status}'}"
    if rule.when:
        sentence += f" when {describe_conditions(config, rule.when, ' and ')}"
    if rule.unless:
        sentence += f", unless {describe_conditions(config, rule.unless, ', or ')}"
    dry_run = ["Dry run: this is only recorded, and nothing is refused."] if rule.dry_run else []
    return [f"{sentence}.", *dry_run]


def describe_conditions(config: Config, conditions: Conditions, separator: str) -> str:
    descriptions = []
    for name, patterns in conditions.items():
        is_hidden = any(built_in(each).is_hidden(each) for each in passed_on_by(config, [name]))
        words = dict.fromkeys(_describe_pattern(pattern, is_hidden) for pattern in patterns)
        descriptions.append(f"${name} {' or '.join(words) or 'is in an empty list'}")
    return separator.join(descriptions)


def passed_on_by(config: Config, names: Iterable[str]) -> set[str]:
    """Returns the built-in variables whose text these variables and maps may have."""
    return variables_shown_in(names, {name: each.policy for name, each in config.maps.items()})


def _describe_pattern(pattern: Pattern, is_hidden: bool) -> str:
    if isinstance(pattern, RangePattern):
        return f"is in {pattern.network}"
    if isinstance(pattern, FilePattern):
        return f"is covered by {pattern.text}"
    if not pattern.text:
        return "is empty"
    if is_hidden:
        return "matches a pattern that is not shown"
    return (
        f"is {pattern.text}" if isinstance(pattern, LiteralPattern) else f"matches {pattern.text}"
    )
