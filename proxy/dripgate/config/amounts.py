"""Reads `cost` and `reserve`, each of which is a number or a variable."""

from typing import Annotated

from dripgate.config.nodes import Node, Text
from dripgate.config.section import Read, Scope
from dripgate.config.syntax import parse_variable
from dripgate.config.units import parse_integer
from dripgate.engine.policy import Amount
from dripgate.engine.variables import Phase

MAX_WRITTEN_AMOUNT = 1_000_000_000


def _amount(least: int, known_by: Phase) -> Read:
    def read(node: Node, scope: Scope) -> Amount:
        if not (isinstance(node, Text) and node.strip().startswith("$")):
            return scope.parse(node, parse_integer, least, MAX_WRITTEN_AMOUNT)
        variable = scope.parse(node, parse_variable, scope.maps)
        scope.require_known_by(known_by, node, [variable.name])
        return variable

    return Read(read, {"type": ["integer", "string"]})


Cost = Annotated[Amount, _amount(1, Phase.RESPONSE)]
CostAtAdmission = Annotated[Amount, _amount(1, Phase.BODY)]
Reserve = Annotated[Amount, _amount(0, Phase.BODY)]
