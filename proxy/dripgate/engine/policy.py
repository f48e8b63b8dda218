"""What a limiter enforces: the configuration with every default and override resolved."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from dripgate.engine.patterns import Pattern, PatternTable, captures_of
from dripgate.engine.routing import Location
from dripgate.engine.templates import Template
from dripgate.limits.rule import Rule
from dripgate.stores.store import ZoneSpec

# By variable: the patterns of which its value must match one.
Conditions = Mapping[str, tuple[Pattern, ...]]
MapEntries = tuple[tuple[Pattern, Template], ...]


class MapResult(NamedTuple):
    template: Template
    # The names in it that are the regex's groups, and not the request's variables.
    captures: frozenset[str]


@dataclass(frozen=True, eq=False)
class MapPolicy:
    """A variable whose value is looked up by pattern."""

    source: Template
    default: Template
    # Each pattern leads to its result's text or, if that has variables, to a place in `results`.
    # So a large map is a table of text, which the garbage collector need not visit.
    table: PatternTable[str | int]
    results: tuple[MapResult, ...]

    @classmethod
    def of(cls, source: Template, default: Template, entries: MapEntries) -> "MapPolicy":
        places: dict[MapResult, int] = {}

        def entered(pattern: Pattern, result: Template) -> str | int:
            match result.parts:
                case ():
                    return ""
                case (str() as text,):
                    return text
            return places.setdefault(MapResult(result, captures_of(pattern)), len(places))

        table = PatternTable((pattern, entered(pattern, result)) for pattern, result in entries)
        return cls(source, default, table, tuple(places))

    @property
    def variables(self) -> set[str]:
        """The variables and maps that it reads."""
        in_results = (template.variables - captures for template, captures in self.results)
        return self.source.variables.union(self.default.variables, *in_results)

    @property
    def passed_on(self) -> set[str]:
        """The variables and maps whose text can end up in its result."""
        names = set(self.default.variables)
        for template, captures in self.results:
            names |= template.variables - captures
            if template.variables & captures:
                names |= self.source.variables
        return names


@dataclass(frozen=True, eq=False)
class ZonePolicy:
    """Which requests a zone applies to, and under which key."""

    spec: ZoneSpec
    # The first that is not empty is the key.
    key: tuple[Template, ...]
    when: Conditions
    unless: Conditions
    ipv6_prefix: int

    @property
    def key_variables(self) -> set[str]:
        return {name for template in self.key for name in template.variables}

    @property
    def condition_variables(self) -> set[str]:
        return {*self.when, *self.unless}


@dataclass(frozen=True)
class ZoneUse:
    """A zone as one route applies it."""

    zone: ZonePolicy
    rule: Rule
    cost: int
    dry_run: bool
    status: int

    @property
    def name(self) -> str:
        return self.zone.spec.name


@dataclass(frozen=True, eq=False)
class RoutePolicy:
    name: str
    hosts: tuple[str, ...]
    path: Location
    uses: tuple[ZoneUse, ...]
    max_body_bytes: int | None
    # What is cut from the path before it is forwarded.
    stripped_prefix: str


@dataclass(frozen=True, eq=False)
class Policy:
    # In the order of the configuration's own.
    routes: tuple[RoutePolicy, ...]
    zones: Mapping[str, ZonePolicy]
    maps: Mapping[str, MapPolicy]
    max_delayed: int

    @property
    def zone_specs(self) -> list[ZoneSpec]:
        return [zone.spec for zone in self.zones.values()]

    def uses_of(self, zone: str) -> list[ZoneUse]:
        return [use for route in self.routes for use in route.uses if use.name == zone]


def variables_behind(names: Iterable[str], maps: Mapping[str, MapPolicy]) -> set[str]:
    """The built-in variables that these names stand for, themselves or through maps."""
    seen: set[str] = set()
    pending = set(names)
    while pending:
        name = pending.pop()
        seen.add(name)
        if name in maps:
            pending |= maps[name].variables - seen
    return seen - maps.keys()
