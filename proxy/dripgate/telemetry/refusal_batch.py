"""The refusals in one worker since its last report. They hold no key, only its hash and label."""

from collections.abc import Callable
from typing import NamedTuple

from dripgate.engine.ticket import REJECTED_DRY_RUN, Ticket
from dripgate.stores.store import Receipt
from dripgate.telemetry.fair_share import Subject, fairest_first
from dripgate.telemetry.refused_ids import RefusedIds, hash_of_id

MAX_ENTRIES = 2048
MAX_IDS = 16_384
# What a full batch keeps: a fair share of everybody's, and those that were refused most.
KEPT_FAIRLY, KEPT_BY_COUNT = 768, 256

# An entry's fields, in the order of `SubjectRefusals.as_row`. A tuple is the cheapest to pickle.
Row = tuple[int, int, int, int, int, str, bytes, bytes]


class SubjectRefusals:
    """The refusals of one subject. The wait is the latest one's."""

    __slots__ = (
        "alias",
        "count",
        "fingerprint",
        "first_ms",
        "label",
        "last_ms",
        "status",
        "wait_ms",
    )

    def __init__(
        self, at_ms: int, wait_ms: int, status: int, label: str, fingerprint: bytes, alias: bytes
    ) -> None:
        self.count, self.first_ms, self.last_ms, self.wait_ms = 1, at_ms, at_ms, wait_ms
        self.status, self.label, self.fingerprint, self.alias = status, label, fingerprint, alias

    def as_row(self) -> Row:
        return (
            self.count,
            self.last_ms,
            self.wait_ms,
            self.first_ms,
            self.status,
            self.label,
            self.fingerprint,
            self.alias,
        )


class RecentRefusals(NamedTuple):
    # The entries' times count from this, since small numbers are much quicker to pickle.
    start_ms: int
    entries: dict[Subject, Row]
    id_hashes: dict[Subject, bytearray]


class RefusalBatch:
    __slots__ = ("_entries", "_id_hash", "_ids", "_start_ms", "fleet_fingerprint")

    def __init__(self) -> None:
        # Gives a key's fingerprint in Redis, by which every node knows it. None without Redis.
        self.fleet_fingerprint: Callable[[str], bytes] | None = None
        self._entries: dict[Subject, SubjectRefusals] = {}
        self._start_ms = 0
        self._ids = RefusedIds(MAX_IDS)
        # Of the request that is being entered. Empty if it has no id.
        self._id_hash = b""

    def take(self) -> RecentRefusals:
        rows = {}
        for subject, entry in self._entries.items():
            rows[subject] = entry.as_row()
        self._entries = {}
        ids, self._ids = self._ids, RefusedIds(MAX_IDS)
        return RecentRefusals(self._start_ms, rows, ids.hashes)

    def note(self, ticket: Ticket, client: str, request_id: str = "") -> None:
        """Enters whatever has refused a request, or would have but for a dry run."""
        if ticket.refusal is None and ticket.outcome != REJECTED_DRY_RUN and not ticket.denials:
            return
        self._id_hash = hash_of_id(request_id, self.fleet_fingerprint) if request_id else b""
        if not self._entries:
            self._start_ms = ticket.now_ms
        at_ms = ticket.now_ms - self._start_ms
        route, is_by_zone = "" if ticket.route is None else ticket.route.name, False
        for receipt in ticket.receipts:
            if not receipt.verdict.admitted:
                is_by_zone |= not receipt.charge.dry_run
                self._note_receipt(receipt, client, route, at_ms, ticket.status)
        for rule in ticket.denials:
            subject = client, route, rule.name, b"", "denied", rule.dry_run
            self._note_keyless(subject, at_ms, 0, rule.status)
        if not is_by_zone and ticket.refusal is not None and ticket.refusal != "denied":
            subject = client, route, "", b"", ticket.refusal, False
            wait_ms = 0 if ticket.ban is None else ticket.wait_ms
            self._note_keyless(subject, at_ms, wait_ms, ticket.status)

    def _note_receipt(
        self, receipt: Receipt, client: str, route: str, at_ms: int, status: int
    ) -> None:
        charge, fingerprint, alias = receipt.charge, receipt.fingerprint, b""
        if not fingerprint and self.fleet_fingerprint is not None:
            fingerprint = self.fleet_fingerprint(charge.key)
        subject = client, route, charge.zone.name, fingerprint, receipt.reason, charge.dry_run
        if self._repeat(subject, at_ms, receipt.verdict.wait_ms):
            return
        if self.fleet_fingerprint is not None:
            alias = self.fleet_fingerprint(charge.key)
            if charge.zone.is_fleet_wide:
                # While Redis is down a local table counts the key, which is still the same one.
                fingerprint, alias = alias, b"" if alias == fingerprint else fingerprint
        wait_ms, status = receipt.verdict.wait_ms, 0 if charge.dry_run else status
        self._entries[subject] = SubjectRefusals(
            at_ms, wait_ms, status, charge.label, fingerprint, alias
        )

    def _note_keyless(self, subject: Subject, at_ms: int, wait_ms: int, status: int) -> None:
        if not self._repeat(subject, at_ms, wait_ms):
            self._entries[subject] = SubjectRefusals(at_ms, wait_ms, status, "", b"", b"")

    def _repeat(self, subject: Subject, at_ms: int, wait_ms: int) -> bool:
        """Counts one more of a known subject. For a new one, it makes room and returns False."""
        entry = self._entries.get(subject)
        if entry is None and len(self._entries) >= MAX_ENTRIES:
            self._make_room()
        if self._id_hash:
            self._ids.add(subject, self._id_hash)
        if entry is None:
            return False
        entry.count += 1
        entry.last_ms, entry.wait_ms = at_ms, wait_ms
        return True

    def _make_room(self) -> None:
        entries = self._entries
        repeated = [(entry.count, each) for each, entry in entries.items() if entry.count > 1]
        kept = fairest_first(list(entries))[:KEPT_FAIRLY]
        kept += [subject for _, subject in sorted(repeated)[-KEPT_BY_COUNT:]]
        self._entries = {subject: entries[subject] for subject in kept}
        self._ids.keep_only(self._entries)
