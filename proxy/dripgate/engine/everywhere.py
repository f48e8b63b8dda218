"""The zones whose bans hold on every route."""

from dripgate.engine.address import Address
from dripgate.engine.address_bans import BY_ZONE
from dripgate.engine.conditions import all_hold, conditions_of
from dripgate.engine.policy import Conditions, Policy, ZonePolicy, ZoneUse, variables_behind
from dripgate.engine.readers import Readers
from dripgate.engine.request import Request
from dripgate.engine.route import ActiveRoute
from dripgate.limits.rule import Verdict
from dripgate.stores.records.record import Record
from dripgate.stores.store import Charge, Receipt, stored_key


def everywhere_uses(policy: Policy) -> dict[str, ZoneUse]:
    """By its group of records, each such zone's first use that is not a dry run."""
    found: dict[str, ZoneUse] = {}
    for route in policy.routes:
        for use in route.uses:
            if use.zone.spec.ban and use.zone.spec.ban.everywhere and not use.dry_run:
                found.setdefault(group_of(use.zone), use)
    return found


def group_of(zone: ZonePolicy) -> str:
    """It changes with whatever gives the zone other keys, which leaves its old bans behind."""
    spec, shape = zone.spec, zone.key_shape
    return f"{BY_ZONE}{spec.name}/{spec.identity}/{shape.ipv4_prefix}/{shape.ipv6_prefix}"


def range_of(zone: ZonePolicy, address: Address) -> str:
    """The zone's key for that address."""
    return address.grouped(zone.key_shape.ipv6_prefix, zone.key_shape.ipv4_prefix)


class EverywhereZone:
    """Such a zone, ready for requests."""

    def __init__(self, use: ZoneUse, readers: Readers) -> None:
        def on_address(conditions: Conditions) -> Conditions:
            return {
                name: patterns
                for name, patterns in conditions.items()
                if variables_behind([name], readers.maps) == {"remote_addr"}
            }

        self.name = use.name
        self._use = use
        self._conditions = conditions_of(
            on_address(use.zone.when), on_address(use.zone.unless), readers
        )

    def applies_to(self, request: Request) -> bool:
        """Only conditions on the address count. A banned client could choose to meet the others."""
        return all_hold(self._conditions, request)

    def use_on(self, route: ActiveRoute | None) -> ZoneUse:
        for each in route.uses if route else ():
            if each.use.name == self.name and not each.use.dry_run:
                return each.use
        return self._use


def receipt_for(ban: Record, use: ZoneUse, now_ms: int) -> Receipt:
    """What the zone's store would have answered. Nothing is charged."""
    charge = Charge(use.zone.spec, stored_key(0, ban.name), use.rule, use.least_needed, False)
    left_ms = ban.until_ms - now_ms
    state = use.rule.decide((0,) * use.rule.state_length, now_ms, charge.cost).state
    return Receipt(charge, fingerprint_of(ban), Verdict(False, left_ms, state, 0, left_ms), "ban")


def fingerprint_of(ban: Record) -> bytes:
    """Empty if the record is damaged."""
    try:
        return bytes.fromhex(ban.value)
    except ValueError:
        return b""
