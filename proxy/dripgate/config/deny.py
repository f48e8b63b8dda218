"""Deny rules: requests that are refused whatever the zones would say."""

from typing import Annotated

from pydantic import Field

from dripgate.config.conditions import Conditions, DenyConditions
from dripgate.config.nodes import Table, Text
from dripgate.config.problems import Problems
from dripgate.config.section import Listed, Section
from dripgate.config.values import RefusalStatus, Switch


class Deny(Section):
    """A rule that refuses requests outright."""

    when: DenyConditions = Field({}, description="It applies only if all of these match.")
    unless: Conditions = Field({}, description="It does not apply if any of these matches.")
    status: RefusalStatus = Field(403, description="The status of its refusals.")
    dry_run: Switch = Field(False, description="Record its refusals without making them.")

    @classmethod
    def crosscheck(cls, table: Table, problems: Problems) -> None:
        for name in ("when", "unless"):
            if Text(name) in table and not table.given(name):
                message = f'"{name}" is empty, so the rule would deny everybody. Give a condition.'
                problems.add_at(table[Text(name)].place, message)


DenyRules = Annotated[tuple[Deny, ...], Listed()]
