"""An upstream's settings for an overload: how many requests a server gets, and who waits."""

from typing import Annotated, Literal

from pydantic import Field, ValidationInfo, model_validator

from dripgate.config.nodes import Node, Table, Text, is_emptied
from dripgate.config.problems import BadValueError, Problems, closest, did_you_mean
from dripgate.config.section import ANY_SCALAR, Read, Scope, Section, scope_of
from dripgate.config.syntax import parse_template
from dripgate.config.units import parse_integer, parse_size
from dripgate.config.values import MAX_INSPECTED_BYTES, WaitMs, integer
from dripgate.engine.templates import Template, Variable
from dripgate.engine.variables import Phase
from dripgate.overload.scheduler import MAX_QUEUE_SIZE

MAX_IN_FLIGHT = 10_000
# Each has a descriptor, and all of them go to a worker in one message.
MAX_QUEUES = 200
PRIORITIES = {str(priority): priority for priority in range(10)}
_OFF = ("off", "no", "false")


def parse_max_in_flight(text: str) -> int | Literal["adaptive"]:
    if (word := text.strip().lower()) == "adaptive":
        return "adaptive"
    try:
        return parse_integer(text, 1, MAX_IN_FLIGHT)
    except BadValueError:
        meant = "adaptive" if word == "auto" else closest(text, ["adaptive"])
        hint = "For no limit, leave it out." if word in (*_OFF, "0") else did_you_mean(meant)
        reason = f"is not adaptive or a whole number from 1 to {MAX_IN_FLIGHT}"
        raise BadValueError(reason, hint) from None


def parse_buffer(text: str) -> int:
    if text.strip().lower() in _OFF:
        return 0
    return parse_size(text, 0, MAX_INSPECTED_BYTES)


def _read_template(node: Node, scope: Scope) -> Template:
    template = scope.parse(node, lambda text: parse_template(text.strip(), scope.maps))
    scope.require_known_by(Phase.HEAD, node, template.variables)
    return template


def _read_priority(node: Node, scope: Scope) -> Template:
    template = _read_template(node, scope)
    if not template.variables:
        scope.refuse(node, "would be every request's priority; write a variable, such as a map's")
    return template


class Adaptive(Section):
    """Bounds for the limit that `max_in_flight: adaptive` finds."""

    least: Annotated[int, integer(1, MAX_IN_FLIGHT)] = Field(
        2, alias="min", description="The lowest limit."
    )
    most: Annotated[int, integer(1, MAX_IN_FLIGHT)] = Field(
        500, alias="max", description="The highest limit."
    )

    @classmethod
    def crosscheck(cls, table: Table, problems: Problems) -> None:
        least, most = table.given("min"), table.given("max")
        if not (isinstance(least, Text) and isinstance(most, Text)):
            return
        if least.strip().isdecimal() and most.strip().isdecimal() and float(least) > float(most):
            problems.add(least, f"is above max, which is {most}")

    @property
    def bounds(self) -> tuple[int, int]:
        """A bound that is written moves the other's default out of its way."""
        if "least" in self.model_fields_set:
            return self.least, max(self.least, self.most)
        return min(self.least, self.most), self.most


class Queue(Section):
    """Where requests wait while every slot of `max_in_flight` is taken."""

    max_wait_ms: WaitMs = Field(10_000, alias="max_wait", description="How long one may wait.")
    size: Annotated[int, integer(0, MAX_QUEUE_SIZE)] = Field(
        1000, description="How many may wait, over all workers."
    )
    fair_by: Annotated[Template, Read(_read_template, ANY_SCALAR)] = Field(
        Template("$remote_addr", (Variable("remote_addr"),)),
        description="Who gets an equal share of the backend's time.",
    )
    priority: Annotated[Template | None, Read(_read_priority, ANY_SCALAR)] = Field(
        None, description="A variable that gives 0, which is served first, to 9."
    )

    @model_validator(mode="before")
    @classmethod
    def _check_is_mapping(cls, node: Node, info: ValidationInfo) -> Node:
        if isinstance(node, Text) and node.strip().lower() in (*_OFF, "0"):
            scope_of(info).refuse(node, "is not a mapping; to let nothing wait, write {size: 0}")
        return node

    @property
    def has_places(self) -> bool:
        return bool(self.size and self.max_wait_ms)

    @property
    def variables(self) -> set[str]:
        return {*self.fair_by.variables, *(self.priority.variables if self.priority else ())}


def check_overload_settings(upstream: Table, problems: Problems) -> None:
    limit = upstream.given("max_in_flight")
    if is_emptied(upstream.get(Text("max_in_flight"), Text(""))):
        # The environment has turned the limit off, and may turn it on again.
        return
    if (queue := upstream.given("queue")) is not None and limit is None:
        problems.add_at(queue.place, "queue does nothing without max_in_flight; add that.")
    bounds = upstream.given("adaptive")
    # Any other word has an error of its own, and may well be a misspelt `adaptive`.
    is_number = isinstance(limit, Text) and limit.strip().isdecimal()
    if isinstance(bounds, Text):
        problems.add(bounds, "is not a mapping of min and max; max_in_flight: adaptive turns it on")
    elif bounds is not None and (limit is None or is_number):
        problems.add_at(bounds.place, "these bounds need max_in_flight: adaptive.")


def check_queue_count(top: Table, problems: Problems) -> None:
    if not isinstance(upstreams := top.given("upstreams"), Table):
        return
    tables = [each for each in upstreams.values() if isinstance(each, Table)]
    count = sum(each.given("max_in_flight") is not None for each in tables)
    if count > MAX_QUEUES:
        message = f"{count} upstreams have max_in_flight. At most {MAX_QUEUES} may."
        problems.add_at(upstreams.place, message)
