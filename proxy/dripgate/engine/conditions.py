"""`when` and `unless`, for zones, for what they count, and for deny rules."""

from collections.abc import Sequence

from dripgate.engine.address import Address
from dripgate.engine.patterns import FilePattern, Pattern, PatternTable
from dripgate.engine.policy import Conditions, phase_of
from dripgate.engine.readers import Readers
from dripgate.engine.request import Request
from dripgate.engine.variables import built_in


class Condition:
    """One entry of `when` or, if it `exempts`, of `unless`."""

    __slots__ = (
        "_files",
        "_inline",
        "_is_on_address",
        "_is_on_list",
        "_read_values",
        "exempts",
        "name",
    )

    def __init__(
        self, name: str, patterns: Sequence[Pattern], exempts: bool, readers: Readers
    ) -> None:
        self.name = name
        self.exempts = exempts
        inline = [(each, True) for each in patterns if not isinstance(each, FilePattern)]
        self._inline = PatternTable(inline) if inline else None
        self._files = [each.patterns for each in patterns if isinstance(each, FilePattern)]
        self._is_on_address = name == "remote_addr"
        self._is_on_list = name not in readers.maps and built_in(name).has_lists
        self._read_values = readers.values(name)

    def holds(self, request: Request) -> bool:
        """Whether it lets the limit apply. Any one value is enough, so repeats gain nothing."""
        if self._is_on_address:
            return self._matches(request.address.text, request.address) != self.exempts
        if self._is_on_list:
            return self._has_matching_member(request) != self.exempts
        for value in self._read_values(request) or ("",):
            if self._matches(value, None) != self.exempts:
                return True
        return False

    def _has_matching_member(self, request: Request) -> bool:
        for member in self._read_values(request) or ("",):  # noqa: SIM110 (slow when compiled)
            if self._matches(member, None):
                return True
        return False

    def _matches(self, text: str, address: Address | None) -> bool:
        if self._inline is not None and self._inline.find(text, address) is not None:
            return True
        for patterns in self._files:  # noqa: SIM110 (a generator is slow when compiled)
            if patterns.matches(text, address):
                return True
        return False


def conditions_of(when: Conditions, unless: Conditions, readers: Readers) -> list[Condition]:
    """Those that are known first come first, so that they can spare the reading of a body."""
    conditions = [
        Condition(name, patterns, exempts, readers)
        for exempts, entries in ((False, when), (True, unless))
        for name, patterns in entries.items()
    ]
    return sorted(conditions, key=lambda each: phase_of([each.name], readers.maps))


def all_hold(conditions: list[Condition], request: Request) -> bool:
    for condition in conditions:  # noqa: SIM110 (a generator is slow when compiled)
        if not condition.holds(request):
            return False
    return True
