"""Regular expressions that are slow, or that match something other than they seem to."""

from collections.abc import Iterable, Iterator
from itertools import chain

from dripgate.config.settings import Config
from dripgate.config.warnings.zones import conditions_by_place
from dripgate.engine.policy import Policy
from dripgate.engine.regex_syntax import splits_a_character


def about_regexes(config: Config, policy: Policy) -> Iterator[str]:
    places: dict[str, Iterable[object]] = {
        f"route {each.name}": [each.path] for each in config.routes
    }
    for place, groups in conditions_by_place(policy).items():
        places[place] = chain(*(patterns for group in groups for patterns in group.values()))
    for name, each in config.maps.items():
        places[f"map {name}"] = (pattern for pattern, _ in each.entries)
    for place, patterns in places.items():
        regexes = [regex for pattern in patterns if (regex := getattr(pattern, "regex", None))]
        if not all(regex.is_linear for regex in regexes):
            yield (
                f"{place}: a regex has to backtrack, so text made for the purpose could stall a "
                "worker. Write it without lookarounds, backreferences or possessive repeats."
            )
        if any(splits_a_character(regex.source) for regex in regexes):
            yield (
                f"{place}: a regex has a character beyond ASCII in a set or before a repeat, but "
                "it matches bytes, as in nginx. Put such characters in a group: (?:é|è)+"
            )
