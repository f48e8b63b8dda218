"""What a limiter enforces: the configuration with every default and override resolved."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import NamedTuple

from dripgate.engine.key_shape import KeyShape
from dripgate.engine.patterns import Pattern, PatternTable, captures_of
from dripgate.engine.routing import Location
from dripgate.engine.templates import Template, Variable
from dripgate.engine.variables import CLAIMS, LLM_USAGE, Phase, built_in
from dripgate.limits.rule import Amounts, Lifetime, Rule
from dripgate.stores.store import ZoneSpec
from dripgate.tokens.terms import TokenTerms

# By variable: the patterns of which its value must match one.
Conditions = Mapping[str, tuple[Pattern, ...]]
MapEntries = tuple[tuple[Pattern, Template], ...]
# So many units, or the variable that says how many.
Amount = int | Variable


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
class PlanTable:
    """The amounts that a zone has for different keys."""

    # Says a request's plan. Without it, only an override can name one.
    source: Template | None
    own: Amounts
    # By name, what each plan replaces. None for one that is unlimited.
    amounts: Mapping[str, Amounts | None]
    numbers: Mapping[str, int]
    # Says on which day a request's month begins, if that differs from key to key.
    billing_day: Variable | None = None

    @property
    def variables(self) -> set[str]:
        of_day = {self.billing_day.name} if self.billing_day else set()
        return of_day | (self.source.variables if self.source else set())

    def amounts_on(self, plan: str) -> Amounts:
        """The zone's own, with what the plan replaces. An unlimited one replaces none."""
        return {**self.own, **(self.amounts.get(plan) or {})}

    def name_of(self, number: int) -> str:
        """Empty for the zone's own amounts, and for a plan that is gone."""
        return next((name for name, each in self.numbers.items() if each == number), "")


@dataclass(frozen=True, eq=False)
class ZonePolicy:
    """Which requests a zone applies to, and under which key."""

    spec: ZoneSpec
    # The first that is not empty is the key.
    key: tuple[Template, ...]
    when: Conditions
    unless: Conditions
    key_shape: KeyShape
    # A request that these turn out to exclude costs nothing.
    count_when: Conditions
    count_unless: Conditions
    plans: PlanTable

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
    cost: Amount
    dry_run: bool
    status: int
    # What admission takes until the cost is settled. None if it takes the cost itself, for good.
    reserve: Amount | None = None
    # Those that the use has of its own, as pairs. They hold whatever the plan.
    amounts: tuple[tuple[str, object], ...] = ()

    @property
    def name(self) -> str:
        return self.zone.spec.name

    @property
    def has_fixed_cost(self) -> bool:
        return self.reserve is None and isinstance(self.cost, int)

    @property
    def least_needed(self) -> int:
        """What a key must have left for the cheapest request."""
        if self.reserve is None:
            return self.cost if isinstance(self.cost, int) else 1
        assert self.rule.quota is not None
        return min(self.reserve or 1, self.rule.quota.size) if isinstance(self.reserve, int) else 1

    @property
    def cost_variables(self) -> set[str]:
        """The variables and maps that decide what it reserves and what it costs."""
        amounts = {each.name for each in (self.cost, self.reserve) if isinstance(each, Variable)}
        return amounts.union(self.zone.count_when, self.zone.count_unless)

    @property
    def variables(self) -> set[str]:
        """All the variables and maps that it reads."""
        zone = self.zone
        return zone.key_variables.union(
            zone.condition_variables, zone.plans.variables, self.cost_variables
        )


@dataclass(frozen=True, eq=False)
class DenyRule:
    """Refuses the requests that its conditions select."""

    # Where it is written: `deny 1` at the top level, `/admin/ deny 1` on a route.
    name: str
    when: Conditions
    unless: Conditions
    status: int
    dry_run: bool

    @property
    def variables(self) -> set[str]:
        return {*self.when, *self.unless}


@dataclass(frozen=True, eq=False)
class RoutePolicy:
    name: str
    hosts: tuple[str, ...]
    path: Location
    uses: tuple[ZoneUse, ...]
    max_body_bytes: int | None
    # What is cut from the path before it is forwarded.
    stripped_prefix: str
    # The top level's, then its own.
    deny: tuple[DenyRule, ...]
    max_inspected_bytes: int
    # The variables and maps in the headers that it sets, and those that its upstream's queue reads.
    header_variables: frozenset[str] = frozenset()
    queue_variables: frozenset[str] = frozenset()
    # Those in the access log's fields, which decide nothing.
    log_variables: frozenset[str] = frozenset()

    @property
    def forwarding_variables(self) -> frozenset[str]:
        return self.header_variables | self.queue_variables

    @property
    def variables(self) -> set[str]:
        """The variables and maps that its rules and zones read."""
        of_rules = {name for rule in self.deny for name in rule.variables}
        return of_rules.union(*[use.variables for use in self.uses])

    def for_gateway(self, maps: Mapping[str, MapPolicy]) -> "RoutePolicy":
        """What is left for a gateway's check, which shows only the head, and never the end."""
        uses = tuple(
            use
            for use in self.uses
            if use.rule.lifetime not in (Lifetime.HELD, Lifetime.METERED)
            and phase_of(use.variables, maps) == Phase.HEAD
        )
        deny = tuple(rule for rule in self.deny if phase_of(rule.variables, maps) == Phase.HEAD)
        narrowed = RoutePolicy(self.name, self.hosts, self.path, uses, None, "", deny, 0)
        return replace(narrowed, log_variables=self.log_variables)

    def without_dry_runs(self) -> "RoutePolicy":
        uses = tuple(use for use in self.uses if not use.dry_run)
        return replace(self, uses=uses, deny=tuple(rule for rule in self.deny if not rule.dry_run))


class JwtPolicy(NamedTuple):
    terms: TokenTerms
    # Where a request has its token.
    source: Template


@dataclass(frozen=True, eq=False)
class Policy:
    # In the order of the configuration's own.
    routes: tuple[RoutePolicy, ...]
    zones: Mapping[str, ZonePolicy]
    maps: Mapping[str, MapPolicy]
    max_delayed: int
    # The top level's, which also hold where no route matches.
    deny: tuple[DenyRule, ...] = ()
    jwt: JwtPolicy | None = None
    # The access log's own fields, by name.
    log_fields: Mapping[str, Template] = field(default_factory=dict)

    @property
    def log_variables(self) -> set[str]:
        return {name for template in self.log_fields.values() for name in template.variables}

    @property
    def claim_names(self) -> set[str]:
        """The claims that any route, rule or field of the log reads."""
        names = [route.variables | route.forwarding_variables for route in self.routes]
        return claims_behind(
            self.log_variables.union(*names, *[each.variables for each in self.deny]), self.maps
        )

    @property
    def zone_specs(self) -> list[ZoneSpec]:
        return [zone.spec for zone in self.zones.values()]

    @property
    def deny_rules(self) -> list[DenyRule]:
        of_routes = [rule for route in self.routes for rule in route.deny]
        return list(dict.fromkeys([*self.deny, *of_routes]))

    def uses_of(self, zone: str) -> list[ZoneUse]:
        return [use for route in self.routes for use in route.uses if use.name == zone]


def variables_behind(names: Iterable[str], maps: Mapping[str, MapPolicy]) -> set[str]:
    """The built-in variables that these names stand for, themselves or through maps."""
    return _reached(names, maps, attrgetter("variables"))


def variables_shown_in(names: Iterable[str], maps: Mapping[str, MapPolicy]) -> set[str]:
    """Those of them whose own text can end up in the values of these names."""
    return _reached(names, maps, attrgetter("passed_on"))


def _reached(
    names: Iterable[str], maps: Mapping[str, MapPolicy], read_by: Callable[[MapPolicy], set[str]]
) -> set[str]:
    seen: set[str] = set()
    pending = set(names)
    while pending:
        name = pending.pop()
        seen.add(name)
        if name in maps:
            pending |= read_by(maps[name]) - seen
    return seen - maps.keys()


def claims_behind(names: Iterable[str], maps: Mapping[str, MapPolicy]) -> set[str]:
    """The claims that these variables and maps read, by their names without `jwt_`."""
    behind = variables_behind(names, maps)
    return {CLAIMS.member(name) for name in behind if built_in(name) is CLAIMS}


def phase_of(names: Iterable[str], maps: Mapping[str, MapPolicy]) -> Phase:
    """When all of these variables and maps are known."""
    phases = [built_in(name).phase for name in variables_behind(names, maps)]
    return max(phases, default=Phase.HEAD)


def phase_of_amount(amount: Amount, maps: Mapping[str, MapPolicy]) -> Phase:
    return Phase.HEAD if isinstance(amount, int) else phase_of([amount.name], maps)


def reads_llm_usage(names: Iterable[str], maps: Mapping[str, MapPolicy]) -> bool:
    return any(built_in(name) in LLM_USAGE for name in variables_behind(names, maps))
