"""The settings that every zone, and every use of one, has. `algorithms` adds the rest."""

from abc import abstractmethod
from types import MappingProxyType
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, ValidationInfo, model_validator

from dripgate.config.amounts import Cost, CostAtAdmission, Reserve
from dripgate.config.conditions import Conditions, ResponseConditions
from dripgate.config.crosschecks import check_everywhere_has_address
from dripgate.config.nodes import Node, Table, Text
from dripgate.config.plans import PLANS_FIELD, LimitPlan, Plan, Plans, PlanSource, plans_of
from dripgate.config.section import (
    ANY_SCALAR,
    Listed,
    Read,
    Scope,
    Section,
    parsed_by,
    scope_of,
)
from dripgate.config.syntax import parse_template
from dripgate.config.units import parse_size
from dripgate.config.values import (
    DurationMs,
    Positive,
    RefusalStatus,
    Switch,
    WaitMs,
    integer,
    parse_choice,
)
from dripgate.engine import policy
from dripgate.engine.key_shape import KeyShape
from dripgate.engine.policy import Amount
from dripgate.engine.templates import Template, Variable
from dripgate.engine.variables import Phase
from dripgate.limits.ban import Ban
from dripgate.limits.rule import Rule

MAX_KEY_ENTRIES = 16
DEFAULT_ALGORITHM = "leaky_bucket"


def _read_key(node: Node, scope: Scope) -> Template:
    if isinstance(node, Text) and (node.null or not node.strip()):
        scope.refuse(
            node, "is not a key, so nothing would be limited; write one such as $remote_addr"
        )
    key = scope.parse(node, lambda text: parse_template(text.strip(), scope.maps))
    scope.require_known_by(Phase.BODY, node, key.variables)
    return key


def _read_zone_name(node: Node, scope: Scope) -> str:
    return scope.parse(node, parse_choice, "a zone", list(scope.zones))


class Limit(Section):
    """A zone's name, or a zone with settings for this use alone."""

    shorthand = "zone"

    zone: Annotated[str, Read(_read_zone_name, ANY_SCALAR)] = Field(description="A zone's name.")
    dry_run: Switch | None = Field(None, description="Replaces the zone's dry_run.")

    def overrides(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set - {"zone"}}


class ConcurrencyLimit(Limit):
    """A use of concurrency."""

    cost: CostAtAdmission | None = Field(None, description="Replaces the zone's cost.")
    max_wait_ms: WaitMs | None = Field(None, alias="max_wait", description="Replaces the zone's.")


class SettlingLimit(Limit):
    """A use of a rate or a window."""

    cost: Cost | None = Field(None, description="Replaces the zone's cost.")
    reserve: Reserve | None = Field(None, description="Replaces the zone's reserve.")


class BanSettings(Section):
    """Refuse a key outright once it has been refused too often."""

    after: Positive = Field(description="How many refusals bring a ban, such as 10.")
    within_ms: DurationMs = Field(60_000, alias="within", description="The span they must fall in.")
    for_ms: DurationMs = Field(alias="for", description="How long the ban lasts, such as 1h.")
    everywhere: Switch = Field(False, description="Refuse the banned address on every route.")


class Counting(NamedTuple):
    """What a zone charges for a request, as it is written. The defaults are bandwidth's."""

    cost: Amount = 0
    reserve: Amount | None = None
    when: policy.Conditions = MappingProxyType({})
    unless: policy.Conditions = MappingProxyType({})


class Zone(Section):
    """What every zone has, whatever its algorithm."""

    # The settings that an entry of `limits` may have for such a zone.
    use_settings: ClassVar[type[Limit]] = Limit
    # Those that a plan or an override may have.
    plan_settings: ClassVar[type[Plan]] = LimitPlan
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
    ignore_case: Switch = Field(False, description="Trim and case-fold what goes into the key.")
    ipv4_prefix: Annotated[int, integer(0, 32)] = Field(
        32, description="How many bits of an IPv4 client's address go into the key."
    )
    ipv6_prefix: Annotated[int, integer(0, 128)] = Field(
        64, description="How many bits of an IPv6 client's address go into the key."
    )
    store: Annotated[
        Literal["local", "redis"] | None, parsed_by(parse_choice, "a store", ["local", "redis"])
    ] = Field(None, description="local keeps this zone off the top level's redis.")
    ban: BanSettings | None = Field(None, description="Ban keys that are refused too often.")
    plan: PlanSource | None = Field(None, description="Names a request's plan, such as $jwt_plan.")
    plans: Annotated[Plans, plans_of(LimitPlan)] = PLANS_FIELD

    @model_validator(mode="before")
    @classmethod
    def _check_ban(cls, node: Node, info: ValidationInfo) -> Node:
        if isinstance(node, Table):
            check_everywhere_has_address(node, scope_of(info).maps, scope_of(info).problems)
        return node

    @abstractmethod
    def rule(self) -> Rule: ...

    @property
    def key_shape(self) -> KeyShape:
        return KeyShape(self.ipv4_prefix, self.ipv6_prefix, self.ignore_case)

    @property
    def stored_as(self) -> str:
        """Returns what its states mean. A zone that changes this starts afresh."""
        return self.algorithm

    @property
    def reports_usage(self) -> bool:
        return False

    @property
    def billing_day(self) -> Variable | None:
        """Returns the variable, if any, that says on which day a key's month begins."""
        return None

    def counting(self) -> Counting:
        return Counting()

    def ban_rule(self) -> Ban | None:
        ban = self.ban
        return Ban(ban.after, ban.within_ms, ban.for_ms, ban.everywhere) if ban else None

    def overridden(self, overrides: dict[str, Any]) -> Self:
        """Returns a copy of this zone with the settings of one use, or of one plan."""
        return self.model_copy(update=self.with_implied(overrides))

    def with_implied(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Adds the settings that these switch off."""
        return settings

    def amounts(self) -> dict[str, Any]:
        """Returns all that a plan may replace."""
        return {name: getattr(self, name) for name in self.plan_settings.model_fields}

    def amounts_among(self, settings: dict[str, Any]) -> dict[str, Any]:
        names = self.plan_settings.model_fields
        return {name: value for name, value in self.with_implied(settings).items() if name in names}

    def on_each_plan(self) -> list[Self]:
        """Returns it with its own amounts, and with those of each plan that has a limit."""
        return [self, *(self.overridden(plan.amounts()) for plan in self.plans.values() if plan)]

    def advised_settings(self, value: int) -> dict[str, Any]:
        """Returns the settings that give `size_setting` this value, with no request delayed."""
        return {self.size_setting: value}


class SettlingZone(Zone):
    """A rate or a window, which can learn a request's cost from its response."""

    use_settings: ClassVar[type[Limit]] = SettlingLimit

    cost: Cost = Field(1, description="What each request counts as: a number or a variable.")
    reserve: Reserve | None = Field(None, description="What is taken until the cost is known.")
    count_when: ResponseConditions = Field(
        {}, description="A request counts only if its response matches all of these."
    )
    count_unless: ResponseConditions = Field(
        {}, description="A request does not count if its response matches any of these."
    )

    def counting(self) -> Counting:
        return Counting(self.cost, self.reserve, self.count_when, self.count_unless)
