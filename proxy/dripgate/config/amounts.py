"""Reads `cost` and `reserve`, each of which is a number or a variable."""

from collections.abc import Collection
from typing import Annotated

from dripgate.config.nodes import Node
from dripgate.config.problems import BadValueError, did_you_mean
from dripgate.config.section import Read, Scope
from dripgate.config.syntax import parse_template
from dripgate.config.units import parse_integer
from dripgate.engine.policy import Amount
from dripgate.engine.templates import Variable
from dripgate.engine.variables import Phase, find_built_in

MAX_WRITTEN_AMOUNT = 1_000_000_000


def parse_amount(text: str, least: int, most: int, maps: Collection[str]) -> Amount:
    text = text.strip()
    if text.lower() in maps or find_built_in(text.lower()):
        raise BadValueError("is text, as a variable starts with $", did_you_mean(f"${text}"))
    if "$" not in text:
        return parse_integer(text, least, most)
    match parse_template(text, maps).parts:
        case (Variable() as variable,):
            return variable
    raise BadValueError("is not one number or one variable; there is no arithmetic")


def _amount(least: int, known_by: Phase) -> Read:
    def read(node: Node, scope: Scope) -> Amount:
        amount = scope.parse(node, parse_amount, least, MAX_WRITTEN_AMOUNT, scope.maps)
        if isinstance(amount, Variable):
            scope.require_known_by(known_by, node, [amount.name])
        return amount

    return Read(read, {"type": ["integer", "string"]})


Cost = Annotated[Amount, _amount(1, Phase.RESPONSE)]
CostAtAdmission = Annotated[Amount, _amount(1, Phase.BODY)]
Reserve = Annotated[Amount, _amount(0, Phase.BODY)]
