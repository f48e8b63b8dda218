"""Where in a configuration an advised setting goes.

Advice is given one `name: value` at a time, as only that is valid both on a line of its own, at any
indentation, and between braces.
"""

from collections.abc import Iterator

from dripgate.config.policy import limits_of
from dripgate.config.settings import Config
from dripgate.config.zones import Limit
from dripgate.offline.simulate.summary import PastePlace
from dripgate.printing import printable

ZONE = "the zone"
DELAY_SETTINGS = ("nodelay", "delay")


def places_of_size(config: Config, name: str) -> list[PastePlace]:
    """The zone comes first, and then each entry of `limits` that has a size of its own."""
    zone = config.zones[name]
    setting = zone.size_setting
    places = [PastePlace(ZONE, [setting] if setting in zone.model_fields_set else [])]
    for where, limit in _entries(config, name):
        if setting in limit.overrides():
            places.append(PastePlace(where, [setting]))
    return places


def places_of_nodelay(config: Config, name: str) -> list[PastePlace]:
    """Where a leaky bucket would go on delaying requests, however large its burst."""
    zone = config.zones[name]
    if "nodelay" not in zone.advised_settings(0):
        return []
    places: dict[str, PastePlace] = {}
    for where, limit in _entries(config, name):
        if zone.overridden(limit.overrides()).amounts()["nodelay"]:
            continue
        if own := [each for each in DELAY_SETTINGS if each in limit.overrides()]:
            places[where] = PastePlace(where, own)
        else:
            places[ZONE] = PastePlace(
                ZONE, [each for each in DELAY_SETTINGS if each in zone.model_fields_set]
            )
    return sorted(places.values(), key=lambda place: place.where != ZONE)


def _entries(config: Config, name: str) -> Iterator[tuple[str, Limit]]:
    """Yields each entry of `limits` by which a route uses the zone, once, and where it is."""
    seen = set()
    for route in config.routes:
        if (limit := limits_of(config, route).get(name)) is None:
            continue
        is_own = any(each.zone == name for each in route.limits)
        where = f"the limits of route {printable(route.name)}" if is_own else "the top-level limits"
        if where not in seen:
            seen.add(where)
            yield where, limit
