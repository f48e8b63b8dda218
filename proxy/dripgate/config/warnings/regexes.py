"""Regular expressions that are slow, or that match something other than they seem to."""

from collections.abc import Iterable, Iterator
from itertools import chain

from dripgate.config.settings import Config
from dripgate.engine.regex_syntax import splits_a_character


def about_regexes(config: Config) -> Iterator[str]:
    places: dict[str, Iterable[object]] = {
        f"route {each.name}": [each.path] for each in config.routes
    }
    for name, zone in config.zones.items():
        places[f"zone {name}"] = chain(*zone.when.values(), *zone.unless.values())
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
