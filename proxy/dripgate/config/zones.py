"""The settings that every zone, and every use of one, has. `algorithms` adds the rest."""

from abc import abstractmethod
from contextlib import suppress
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

from dripgate.config.nodes import Node, Text, entries_of, is_emptied
from dripgate.config.section import (
    ANY_SCALAR,
    Listed,
    Read,
    ReportedError,
    Scope,
    Section,
    parsed_by,
)
from dripgate.config.syntax import parse_pattern, parse_template, parse_variable
from dripgate.config.units import parse_size
from dripgate.config.values import (
    DurationMs,
    Positive,
    RefusalStatus,
    Switch,
    integer,
    parse_choice,
)
from dripgate.engine.patterns import Pattern
from dripgate.engine.templates import Template
from dripgate.limits.ban import Ban
from dripgate.limits.rule import Rule

MAX_KEY_ENTRIES = 16
DEFAULT_ALGORITHM = "leaky_bucket"


def _read_key(node: Node, scope: Scope) -> Template:
    if isinstance(node, Text) and (node.null or not node.strip()):
        scope.refuse(
            node, "is not a key, so nothing would be limited; write one such as $remote_addr"
        )
    return scope.parse(node, lambda text: parse_template(text.strip(), scope.maps))


def _read_conditions(node: Node, scope: Scope) -> dict[str, tuple[Pattern, ...]]:
    conditions: dict[str, tuple[Pattern, ...]] = {}
    for key, value in scope.table(node, "{$request_method: POST}").items():
        with suppress(ReportedError):
            name = scope.parse(key, parse_variable, scope.maps).name
            if name in conditions:
                scope.refuse(key, "repeats a variable; give it once, with a list of patterns")
            # If it were kept, an empty pattern would match every request that lacks the variable.
            if not is_emptied(value):
                conditions[name] = _read_patterns(value, name, scope)
    return conditions


def _read_patterns(node: Node, variable: str, scope: Scope) -> tuple[Pattern, ...]:
    # A regex may hold a comma of its own.
    commas = variable == "remote_addr" and not any("~" in entry for entry in entries_of(node))
    entries = entries_of(node, commas=commas)
    if not entries:
        scope.refuse(node, "would never match; give at least one pattern")
    patterns = []
    for entry in entries:
        with suppress(ReportedError):
            if isinstance(entry, Text) and entry.null:
                scope.refuse(entry, 'is not a pattern; write "" for an empty value, or add quotes')
            if isinstance(entry, Text) and entry.has_empty_variable and entry.startswith("~"):
                scope.refuse(entry, "is partly empty, so the regex would match too much; set it")
            patterns.append(scope.parse(entry, parse_pattern, variable))
    return tuple(patterns)


Conditions = Annotated[
    dict[str, tuple[Pattern, ...]],
    Read(
        _read_conditions,
        {
            "type": "object",
            "additionalProperties": {"anyOf": [ANY_SCALAR, {"type": "array", "items": ANY_SCALAR}]},
        },
    ),
]


def _read_zone_name(node: Node, scope: Scope) -> str:
    return scope.parse(node, parse_choice, "a zone", list(scope.zones))


class Limit(Section):
    """A zone's name, or a zone with settings for this use alone."""

    shorthand = "zone"

    zone: Annotated[str, Read(_read_zone_name, ANY_SCALAR)] = Field(description="A zone's name.")
    dry_run: Switch | None = Field(None, description="Replaces the zone's dry_run.")

    @property
    def cost_at_admission(self) -> int:
        return 0

    def overrides(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set - {"zone", "cost"}}


class CountingLimit(Limit):
    """A use of a window or of concurrency."""

    cost: Positive = Field(1, description="How many requests each one counts as.")

    @property
    def cost_at_admission(self) -> int:
        return self.cost


class BanSettings(Section):
    """Refuse a key outright once it has been refused too often."""

    after: Positive = Field(description="How many refusals bring a ban, such as 10.")
    within_ms: DurationMs = Field(60_000, alias="within", description="The span they must fall in.")
    for_ms: DurationMs = Field(alias="for", description="How long the ban lasts, such as 1h.")


class Zone(Section):
    """What every zone has, whatever its algorithm."""

    # The settings that an entry of `limits` may have for such a zone.
    use_settings: ClassVar[type[Limit]] = CountingLimit
    # The setting that `simulate` advises on, and how much more than its value passes at once.
    size_setting: ClassVar[str] = "limit"
    size_offset: ClassVar[int] = 0

    key: Annotated[
        tuple[Annotated[Template, Read(_read_key, ANY_SCALAR)], ...],
        Listed(least=1, most=MAX_KEY_ENTRIES),
    ] = Field(description="Who shares a limit, such as $remote_addr; or a list of such keys.")
    algorithm: Annotated[str, parsed_by(str)] = Field(
        DEFAULT_ALGORITHM, description="How requests are counted."
    )
    size_bytes: Annotated[int, parsed_by(parse_size, 32 << 10, 16 << 30)] = Field(
        10 << 20, alias="size", description="Memory for the zone's keys, from 32k to 16g."
    )
    when: Conditions = Field({}, description="The zone applies only if all of these match.")
    unless: Conditions = Field({}, description="The zone does not apply if any of these matches.")
    dry_run: Switch = Field(False, description="Record refusals and delays without making them.")
    status: RefusalStatus | None = Field(None, description="The status of this zone's refusals.")
    ipv6_prefix: Annotated[int, integer(0, 128)] = Field(
        64, description="How many bits of an IPv6 client's address go into the key."
    )
    store: Annotated[
        Literal["local", "redis"] | None, parsed_by(parse_choice, "a store", ["local", "redis"])
    ] = Field(None, description="local keeps this zone off the top level's redis.")
    ban: BanSettings | None = Field(None, description="Ban keys that are refused too often.")

    @abstractmethod
    def rule(self) -> Rule: ...

    def ban_rule(self) -> Ban | None:
        return Ban(self.ban.after, self.ban.within_ms, self.ban.for_ms) if self.ban else None

    def overridden(self, overrides: dict[str, Any]) -> Self:
        """Returns a copy of this zone with one use's overrides."""
        return self.model_copy(update=overrides)

    def advised_settings(self, value: int) -> dict[str, Any]:
        """Returns the settings that give `size_setting` this value, with no request delayed."""
        return {self.size_setting: value}

    def advice_notes(self, limits: list[Limit]) -> list[str]:
        """Returns the caveats to that advice, given the entries of `limits` that use this zone."""
        return []
