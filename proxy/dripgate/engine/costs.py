"""What a request costs a zone, where that is not a constant: reserve first, then settle."""

import re

from dripgate.engine.conditions import all_hold, conditions_of
from dripgate.engine.policy import Amount, ZoneUse, phase_of_amount, variables_behind
from dripgate.engine.readers import Readers
from dripgate.engine.request import BadRequestError, Request
from dripgate.engine.templates import Variable
from dripgate.engine.variables import Phase, Reader, ValuesReader, built_in
from dripgate.limits.rule import MAX_COST

NUMBER = re.compile(r"\s*+([0-9]++)(?:\.([0-9]++))?\s*+")


class CostTooHighError(Exception):
    """A request costs more than a zone's whole limit, so waiting would not help it."""

    def __init__(self, zone: str, limit: int) -> None:
        super().__init__(f"the request costs more than the whole limit of {zone}, which is {limit}")


class Pricing:
    """One use's `cost`, `reserve`, `count_when` and `count_unless`."""

    def __init__(self, use: ZoneUse, readers: Readers) -> None:
        self._zone = use.name
        self._cost = _AmountReader(use.cost, readers)
        self._taken = self._cost if use.reserve is None else _AmountReader(use.reserve, readers)
        self._takes_the_cost = use.reserve in (None, use.cost)
        self.conditions = conditions_of(use.zone.count_when, use.zone.count_unless, readers)
        self._of_the_request = _request_readers(use, readers)
        self._is_cost_known_before = phase_of_amount(use.cost, readers.maps) < Phase.RESPONSE

    def at_admission(self, request: Request, limit: int) -> int:
        """Raises BadRequestError, CostTooHighError or, without the body, NotYetKnownError."""
        # Whatever is wrong with the request must show now, while it can still be refused.
        for read in self._of_the_request:
            read(request)
        if self._is_cost_known_before:
            self._cost.of_request(request)
        amount = self._taken.of_request(request, least=1 if self._takes_the_cost else 0)
        if amount > limit and self._takes_the_cost:
            raise CostTooHighError(self._zone, limit)
        return min(amount, limit)

    def after_response(self, request: Request, reserved: int) -> int:
        """The real cost. Raises NotYetKnownError if it needs the usage, and that is to come."""
        try:
            if not all_hold(self.conditions, request):
                return 0
            if self._is_cost_known_before:
                return self._cost.of_request(request)
            cost = self._cost.of_response(request)
        except BadRequestError:
            # The backend sent a header twice, with different values.
            return reserved
        return reserved if cost is None else cost


def _request_readers(use: ZoneUse, readers: Readers) -> list[Reader | ValuesReader]:
    """Reads what the cost needs of the request. Only a condition takes several values."""
    amounts = {each.name for each in (use.cost, use.reserve) if isinstance(each, Variable)}
    single = variables_behind(amounts | (use.cost_variables & readers.maps.keys()), readers.maps)
    return [
        readers.variable(name) if name in single else readers.values(name)
        for name in variables_behind(use.cost_variables, readers.maps)
        if built_in(name).phase < Phase.RESPONSE
    ]


class _AmountReader:
    def __init__(self, amount: Amount, readers: Readers) -> None:
        self._amount = amount
        self._read: Reader = (
            (lambda _: str(amount)) if isinstance(amount, int) else readers.variable(amount.name)
        )

    def of_request(self, request: Request, least: int = 1) -> int:
        if isinstance(self._amount, int):
            return self._amount
        if not (text := self._read(request)):
            return 1
        number = NUMBER.fullmatch(text)
        if not number or number[2] or (amount := _bounded(number[1])) < least:
            raise BadRequestError(f"${self._amount.name} is not a positive whole number")
        return amount

    def of_response(self, request: Request) -> int | None:
        """A fraction is rounded up. None if there is no number."""
        if not (number := NUMBER.fullmatch(self._read(request))):
            return None
        return min(MAX_COST, _bounded(number[1]) + bool((number[2] or "").strip("0")))


def _bounded(digits: str) -> int:
    return min(MAX_COST, int(digits.lstrip("0")[: len(str(MAX_COST))] or "0"))
