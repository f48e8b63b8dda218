"""Zones whose rate, key or conditions do not do what they seem to."""

import re
from collections.abc import Iterator

from dripgate.config.maps import Map
from dripgate.config.problems import closest, did_you_mean
from dripgate.config.settings import Config
from dripgate.engine.patterns import LiteralPattern, Pattern
from dripgate.engine.policy import Conditions, Policy, variables_behind
from dripgate.engine.templates import Template
from dripgate.engine.variables import Phase, find_built_in, header_behind

COMMON_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_FILE_NAME = re.compile(r"[\w./-]+\.(txt|list|csv)")
_PART_OF_A_USER_AGENT = re.compile(r".*\*.*|\w*(bot|crawler|spider)", re.IGNORECASE)


def about_rules(policy: Policy) -> Iterator[str]:
    uses = (use for route in policy.routes for use in route.uses)
    for name, rule in dict.fromkeys((use.name, use.rule) for use in uses):
        for warning in rule.warnings():
            yield f"zone {name}: {warning}"


def about_keys(config: Config, policy: Policy) -> Iterator[str]:
    for name, zone in config.zones.items():
        for key in zone.key:
            if meant := variable_meant_by(config, key):
                hint = did_you_mean(meant)
                yield f"zone {name}: the key {key.text} is text, one bucket for everybody. {hint}"
        if all(_is_always_empty(config, key) for key in zone.key):
            yield f"zone {name}: its key is always empty, so it limits nothing."
        behind = variables_behind(policy.zones[name].key_variables, policy.maps)
        if zone.ipv4_prefix < 32 and "remote_addr" not in behind:
            yield f"zone {name}: ipv4_prefix has no effect, as its key has no $remote_addr."
    for name, each in config.maps.items():
        if any(pattern == LiteralPattern("default") for pattern, _ in each.entries):
            yield (
                f'map {name}: "default" among its values matches only that word. '
                "The result for everything else is a setting beside values."
            )


def variable_meant_by(config: Config, key: Template) -> str | None:
    """Returns the variable, if the key is only its name without the `$`."""
    word = key.text.strip("{}%").lower()
    is_name = not key.variables and (_is_key_variable(word) or word in config.maps)
    return f"${word}" if is_name else None


def _is_key_variable(word: str) -> bool:
    """`status` and `body_uploads` are likelier to be the names of shared buckets."""
    found = find_built_in(word)
    return found is not None and found.phase == Phase.HEAD


def _is_always_empty(config: Config, key: Template) -> bool:
    return not any(isinstance(part, str) for part in key.parts) and all(
        name in config.maps and fixed_results(config.maps[name]) == {""} for name in key.variables
    )


def fixed_results(each: Map) -> set[str] | None:
    """Returns every result that a map can give, or None if one depends on a variable."""
    results = {each.default, *(result for _, result in each.entries)}
    if any(result.variables for result in results):
        return None
    return {"".join(map(str, result.parts)) for result in results}


def conditions_by_place(policy: Policy) -> dict[str, list[Conditions]]:
    """Returns the conditions of each zone and deny rule, by its name in a warning."""
    places = {
        f"zone {name}": [zone.when, zone.unless, zone.count_when, zone.count_unless]
        for name, zone in policy.zones.items()
    }
    return places | {rule.name: [rule.when, rule.unless] for rule in policy.deny_rules}


def about_conditions(config: Config, policy: Policy) -> Iterator[str]:
    for place, groups in conditions_by_place(policy).items():
        for variable, patterns in (entry for group in groups for entry in group.items()):
            for warning in _about_literals(config, variable, patterns):
                yield f"{place}: {warning}"


def _about_literals(config: Config, variable: str, patterns: tuple[Pattern, ...]) -> Iterator[str]:
    results = fixed_results(config.maps[variable]) if variable in config.maps else None
    for text in (pattern.text for pattern in patterns if isinstance(pattern, LiteralPattern)):
        if results is not None and text not in results:
            if meant := closest(text, results):
                yield f'the map {variable} never yields "{text}". {did_you_mean(meant)}'
            else:
                # It may be what the map reads, such as an API key.
                yield f"a condition compares ${variable} with a value that the map never yields."
        elif variable == "request_method" and text not in COMMON_METHODS:
            if meant := closest(text, COMMON_METHODS):
                yield f"{text} is not a common method. {did_you_mean(meant)}"
        elif variable == "uri" and (not text.startswith("/") or "*" in text or "?" in text):
            shown = re.sub(r"(?s)\?.+", "?...", text)
            yield f'"{shown}" must equal the whole of $uri. For a prefix, write a regex: ~^/api/'
        elif variable not in config.maps and header_behind(variable):
            yield from _about_header_literal(variable, text)


def _about_header_literal(variable: str, text: str) -> Iterator[str]:
    if _FILE_NAME.fullmatch(text):
        yield f"${variable} is compared with a file's name. For its lines, write {{file: PATH}}."
    elif variable == "http_user_agent" and _PART_OF_A_USER_AGENT.fullmatch(text):
        regex = ".*".join(map(re.escape, text.strip("*").split("*"))) or "."
        yield f'"{text}" must equal the whole of ${variable}. For a part, write a regex: ~*{regex}'
