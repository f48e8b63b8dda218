"""Applies address bans under one policy, and enters those that its zones begin."""

from dripgate.engine.address_bans import BY_HAND
from dripgate.engine.everywhere import EverywhereZone, everywhere_uses, receipt_for
from dripgate.engine.policy import Policy
from dripgate.engine.readers import Readers
from dripgate.engine.request import Request
from dripgate.engine.ticket import Ticket
from dripgate.engine.worker_records import WorkerRecords
from dripgate.stores.store import split_key

BY_HAND_STATUS = 403


class BanCheck:
    __slots__ = ("_groups", "_indexes", "_lost", "_replica", "_zones", "has_zones")

    def __init__(self, policy: Policy, readers: Readers, records: WorkerRecords) -> None:
        self._replica, self._indexes = records.replica, records.bans.groups
        self._lost = records.lost_bans
        uses = everywhere_uses(policy)
        # The bans of any other zone are ignored. It may be another node's.
        self._zones = {group: EverywhereZone(use, readers) for group, use in uses.items()}
        self._groups = {use.name: group for group, use in uses.items()}
        self.has_zones = bool(uses)

    def is_banned(self, request: Request, ticket: Ticket) -> bool:
        """If so, it refuses the request, by the ban that ends last."""
        self._replica.refresh()
        if not self._indexes:
            return False
        ban, after_ms = None, ticket.now_ms
        for group, index in self._indexes.items():
            found = index.longest(request.address, after_ms)
            if found is not None and self._holds(group, request):
                ban, after_ms = found, found.until_ms
        if ban is None:
            return False
        if ban.group == BY_HAND:
            ticket.refuse_banned(ban, BY_HAND_STATUS, None)
        else:
            use = self._zones[ban.group].use_on(ticket.route)
            ticket.refuse_banned(ban, use.status, receipt_for(ban, use, ticket.now_ms))
        return True

    def extend_zone_bans(self, ticket: Ticket) -> None:
        """Makes the bans that zones have refused this request with hold on every route."""
        for receipt in ticket.receipts:
            zone, name = receipt.charge.zone, split_key(receipt.charge.key)[1]
            if receipt.reason != "ban" or receipt.charge.dry_run or zone.name not in self._groups:
                continue
            assert zone.ban is not None
            group, for_ms = self._groups[zone.name], zone.ban.for_ms
            if not receipt.begins_ban:
                # Its beginning may have been missed, as when that client left before Redis had
                # answered. Or it has just been lifted, and this refusal is from a cache.
                self._replica.refresh()
                if self._replica.table.get(group, name):
                    continue
                for_ms = min(for_ms, receipt.verdict.wait_ms)
            value, now_ms = receipt.fingerprint.hex(), ticket.now_ms
            is_written = self._replica.write(group, name, value, now_ms + for_ms, now_ms)
            if receipt.begins_ban and not is_written:
                self._lost[zone.name] = self._lost.get(zone.name, 0) + 1

    def _holds(self, group: str, request: Request) -> bool:
        return group == BY_HAND or (group in self._zones and self._zones[group].applies_to(request))
