"""A zone's `plans`, and the amounts that a plan or an override may have for each algorithm."""

from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator, ValidationError, ValidationInfo

from dripgate.config.crosschecks import check_delay_or_nodelay
from dripgate.config.nodes import Node, Table, Text, is_emptied
from dripgate.config.problems import Problems, closest, did_you_mean
from dripgate.config.section import ANY_SCALAR, Read, Scope, Section, parsed_by, scope_of
from dripgate.config.syntax import parse_template
from dripgate.config.units import parse_byte_rate
from dripgate.config.values import Count, Positive, RequestRate, SizeBytes, Switch, WaitMs
from dripgate.engine.templates import Template
from dripgate.engine.variables import Phase

UNLIMITED = "unlimited"
MAX_PLANS = 256

ByteRate = Annotated[int, parsed_by(parse_byte_rate, json_schema={"type": "string"})]


class Plan(Section):
    """Amounts that replace a zone's own."""

    def amounts(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set}


class LeakyBucketPlan(Plan):
    """Amounts that replace a leaky bucket's own."""

    rate: RequestRate | None = Field(None, description="Replaces the zone's rate.")
    burst: Count | None = Field(None, description="Replaces the zone's burst.")
    nodelay: Switch | None = Field(None, description="Replaces the zone's nodelay or delay.")
    delay: Count | None = Field(None, description="Replaces the zone's delay or nodelay.")

    @classmethod
    def crosscheck(cls, table: Table, problems: Problems) -> None:
        check_delay_or_nodelay(table, problems)


class TokenBucketPlan(Plan):
    """Amounts that replace a token bucket's own."""

    rate: RequestRate | None = Field(None, description="Replaces the zone's rate.")
    capacity: Positive | None = Field(None, description="Replaces the zone's capacity.")
    max_wait_ms: WaitMs | None = Field(None, alias="max_wait", description="Replaces the zone's.")


class LimitPlan(Plan):
    """The amount that replaces that of a window."""

    limit: Positive | None = Field(None, description="Replaces the zone's limit.")


class ConcurrencyPlan(LimitPlan):
    """Amounts that replace a concurrency zone's own."""

    max_wait_ms: WaitMs | None = Field(None, alias="max_wait", description="Replaces the zone's.")


class BandwidthPlan(Plan):
    """Amounts that replace a bandwidth zone's own."""

    bytes_per_s: ByteRate | None = Field(None, alias="rate", description="Replaces the zone's.")
    burst_bytes: SizeBytes | None = Field(None, alias="burst", description="Replaces the zone's.")


def _read_plan_source(node: Node, scope: Scope) -> Template:
    source = scope.parse(node, lambda text: parse_template(text.strip(), scope.maps))
    scope.require_known_by(Phase.BODY, node, source.variables)
    return source


def _read_plans(settings: type[Plan], node: Node, info: ValidationInfo) -> dict[str, Plan | None]:
    """None stands for `unlimited`."""
    scope = scope_of(info)
    first, field = next(iter(settings.model_fields.items()))
    amounts = f"{{{field.alias or first}: ...}}"
    table = scope.table(node, f"{{pro: {amounts}, internal: {UNLIMITED}}}")
    if len(table) > MAX_PLANS:
        message = f"there are {len(table)} plans. Give at most {MAX_PLANS}."
        scope.problems.add_at(table.place, message)
    plans: dict[str, Plan | None] = {}
    for name, written in table.items():
        if not name.strip():
            scope.problems.add(name, "is no name; a request without a plan gets the zone's amounts")
        elif written == UNLIMITED:
            plans[str(name)] = None
        elif isinstance(written, Table):
            with suppress(ValidationError):
                plans[str(name)] = settings.model_validate(written, context=scope)
        elif not is_emptied(written):
            meant = closest(written, [UNLIMITED]) if isinstance(written, Text) else None
            reason = f"is not a plan; write {amounts}, {UNLIMITED}, or {{}} for the zone's amounts"
            scope.problems.add(written, reason, did_you_mean(meant))
    return plans


def plans_of(settings: type[Plan]) -> PlainValidator:
    """Annotates the `plans` of a zone whose plans have these settings."""
    written = dict[str, settings | Literal["unlimited"]]  # type: ignore[valid-type]
    return PlainValidator(partial(_read_plans, settings), json_schema_input_type=written)


PlanSource = Annotated[Template, Read(_read_plan_source, ANY_SCALAR)]
Plans = dict[str, Plan | None]
PLANS_FIELD: Any = Field(
    {}, description="By name, amounts that replace the zone's own; or unlimited."
)
