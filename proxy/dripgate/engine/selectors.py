"""Whether a zone applies to a request, and what it is then charged."""

from collections.abc import Sequence

from dripgate.engine.patterns import Pattern, PatternTable
from dripgate.engine.policy import ZonePolicy, ZoneUse
from dripgate.engine.readers import Readers
from dripgate.engine.request import Request
from dripgate.stores.store import Charge, stored_key


class Condition:
    """One entry of `when` or, if it `exempts`, of `unless`."""

    __slots__ = ("_patterns", "_read_values", "exempts", "name")

    def __init__(
        self, name: str, patterns: Sequence[Pattern], exempts: bool, readers: Readers
    ) -> None:
        self.name = name
        self.exempts = exempts
        self._patterns = PatternTable((pattern, True) for pattern in patterns)
        self._read_values = readers.values(name)

    def holds(self, request: Request) -> bool:
        """Whether it lets the zone apply. One of several values is enough: repeats gain nothing."""
        for value in self._read_values(request) or ("",):
            if (self._patterns.find(value) is None) == self.exempts:
                return True
        return False


class Selector:
    """One zone's conditions and key."""

    __slots__ = ("_entries", "conditions")

    def __init__(self, zone: ZonePolicy, readers: Readers) -> None:
        self.conditions = [
            Condition(name, patterns, exempts, readers)
            for exempts, entries in ((False, zone.when), (True, zone.unless))
            for name, patterns in entries.items()
        ]
        self._entries = [
            (stored_key(entry, ""), readers.template(template, zone.ipv6_prefix))
            for entry, template in enumerate(zone.key)
        ]

    def key(self, request: Request) -> str | None:
        """None if a condition skips the zone, and empty if the key is."""
        for condition in self.conditions:
            if not condition.holds(request):
                return None
        for mark, read in self._entries:
            if text := read(request):
                return mark + text
        return ""


class ActiveUse:
    """A use of a zone, ready for requests."""

    __slots__ = ("_cost", "_dry_run", "_rule", "selector", "status", "use", "zone")

    def __init__(self, use: ZoneUse, selector: Selector) -> None:
        self.use = use
        self.selector = selector
        # Copies, which compiled code reads without a look-up.
        self.zone, self.status = use.zone.spec, use.status
        self._rule, self._cost, self._dry_run = use.rule, use.cost, use.dry_run

    def charge(self, key: str) -> Charge:
        return Charge(self.zone, key, self._rule, self._cost, self._dry_run)
