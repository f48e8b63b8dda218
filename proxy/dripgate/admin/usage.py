"""The usage export: what each key of a zone has used in a period, page by page."""

import asyncio
import re
from datetime import UTC, datetime
from typing import Any, NamedTuple
from zlib import crc32

from dripgate.admin.readings import id_of
from dripgate.admin.terms import BadTermsError
from dripgate.engine.overrides import Override, decode, group_of
from dripgate.engine.plans import terms_of
from dripgate.engine.policy import ZonePolicy, ZoneUse
from dripgate.limits import ledger
from dripgate.limits.calendar import DAY_MS
from dripgate.limits.plan_marks import OVERRIDDEN, plan_number_in
from dripgate.stores.local.store import LocalStore
from dripgate.stores.records.table import RecordTable
from dripgate.stores.store import MASK, Store, shown_key, split_key
from dripgate.stores.usage import StaleCursorError, UsageEntry, UsagePage

CURSOR = re.compile(r"(current|previous)\.([0-9]{1,13})\.((?:[0-9a-f]{2}){12})\.([0-9a-f]{8})")
# Two periods with a billing day of the key's own, at their longest.
TWO_OWN_PERIODS_MS = 124 * DAY_MS
# A period may begin while a page is read, after the store has told its time.
READ_MARGIN_MS = 60_000

Row = dict[str, Any]


class Cursor(NamedTuple):
    # `current` or `previous`, as of the first page. A turn of the period does not change which.
    period: str
    # The store's time at the first page. Zero before it.
    as_of_ms: int = 0
    position: str = ""
    # Stands for the zone and the store in which the position holds.
    origin: str = ""

    @classmethod
    def parse(cls, text: str) -> "Cursor":
        if not (found := CURSOR.fullmatch(text)):
            raise BadTermsError('the cursor is not the "next" of a page')
        return cls(found[1], int(found[2]), found[3], found[4])

    def __str__(self) -> str:
        return f"{self.period}.{self.as_of_ms}.{self.position}.{self.origin}"


class ExportPage(NamedTuple):
    rows: list[Row]
    next: Cursor | None
    # These two are ready for JSON. There is no one period where each key has its own.
    period: dict[str, str] | None
    outages: list[dict[str, str]]


class Export:
    """Reads pages for one request to the admin port."""

    def __init__(
        self,
        zone: ZonePolicy,
        store: Store,
        overrides: dict[str, Override],
        outages: list[tuple[int, int]],
    ) -> None:
        self._zone, self._store, self._overrides, self._outages = zone, store, overrides, outages
        self._use = ZoneUse(zone, zone.spec.rule, 1, dry_run=False, status=429)
        is_in_redis = zone.spec.is_fleet_wide and not isinstance(store, LocalStore)
        self._origin = (
            f"{crc32(f'{zone.spec.name} {zone.spec.identity} {is_in_redis}'.encode()):08x}"
        )
        # What many rows have in common.
        self._terms: dict[tuple[int, bool], Row] = {}
        self._periods: dict[tuple[int, int], Row] = {}

    @classmethod
    async def begin(
        cls, zone: ZonePolicy, store: Store, records: RecordTable, now_ms: int
    ) -> "Export":
        in_force = [*records.in_force(group_of(zone.spec)).values()]

        def by_fingerprint() -> dict[str, Override]:
            by_age = sorted(in_force, key=lambda record: record.version)
            overrides = [decode(each.value) for each in by_age if each.until_ms > now_ms]
            return {digits: each for each in overrides for digits in each.fingerprints}

        overrides = await asyncio.to_thread(by_fingerprint)
        return cls(zone, store, overrides, await store.list_outages(zone.spec))

    async def read(self, cursor: Cursor, now_ms: int) -> ExportPage:
        if cursor.position and cursor.origin != self._origin:
            raise StaleCursorError("the zone or the source has changed")
        page = await self._store.read_usage(self._zone.spec, cursor.position, now_ms)
        as_of_ms, is_current = cursor.as_of_ms or page.now_ms, cursor.period == "current"
        bounds = self._bounds(as_of_ms, is_current)
        if not self._is_still_kept(page, as_of_ms, is_current):
            raise StaleCursorError("a new period has begun")
        pick = ledger.current_account if is_current else ledger.previous_account
        rows = [
            self._row(entry, account, is_current)
            for entry in page.entries
            if (account := pick(entry.ledger, as_of_ms)) and account.used
        ]
        outages = self._outages_in(*bounds or (as_of_ms - TWO_OWN_PERIODS_MS, page.now_ms + 1))
        return ExportPage(
            rows,
            Cursor(cursor.period, as_of_ms, page.position, self._origin) if page.position else None,
            _span(*bounds) if bounds else None,
            [_span(*each) for each in outages],
        )

    def _is_still_kept(self, page: UsagePage, as_of_ms: int, is_current: bool) -> bool:
        """A ledger has two periods, so a turn pushes out what was the previous one."""
        kept = [self._bounds(page.now_ms, each) for each in (True, False)]
        if self._bounds(as_of_ms, is_current) not in kept:
            return False
        until_ms = page.now_ms + READ_MARGIN_MS
        turned = (ledger.has_turned(each.ledger, as_of_ms, until_ms) for each in page.entries)
        return is_current or not any(turned)

    def _bounds(self, now_ms: int, is_current: bool) -> tuple[int, int] | None:
        """Those of a key that is new then."""
        if self._zone.plans.billing_day:
            return None
        rule = self._zone.spec.rule
        state = rule.decide((0,) * rule.state_length, now_ms, 0).state
        start_ms, end_ms, _ = rule.period_of(state, now_ms)
        return (start_ms, end_ms) if is_current else self._bounds(start_ms - 1, True)

    def _outages_in(self, start_ms: int, end_ms: int) -> list[tuple[int, int]]:
        return [each for each in self._outages if each[0] < end_ms and each[1] >= start_ms]

    def _row(self, entry: UsageEntry, account: ledger.Account, is_current: bool) -> Row:
        key = entry.name.decode(errors="replace")
        if not key.startswith(MASK, 1):
            # A reload may have made it a secret since.
            key = shown_key(self._zone.spec, key)
        if is_current and (override := self._overrides.get(entry.fingerprint.hex())):
            terms = self._terms_now(account, override)
        elif (account.grant, is_current) in self._terms:
            terms = self._terms[account.grant, is_current]
        else:
            terms = self._terms_now(account, None) if is_current else self._terms_then(account)
            self._terms[account.grant, is_current] = terms
        return {
            "key": split_key(key)[1],
            "used": account.used,
            **terms,
            "id": id_of(entry.fingerprint),
            **self._period(account.start_ms, account.end_ms),
        }

    def _terms_now(self, account: ledger.Account, override: Override | None) -> Row:
        terms = terms_of(self._use, self._plan_of(account), override)
        limit = terms.rule.quota.size if terms.rule.quota else None
        return {"limit": limit, "plan": terms.plan or None, "overridden": override is not None}

    def _terms_then(self, account: ledger.Account) -> Row:
        plan, is_overridden = self._plan_of(account), account.plan_mark >= OVERRIDDEN
        return {"limit": account.limit, "plan": plan or None, "overridden": is_overridden}

    def _plan_of(self, account: ledger.Account) -> str:
        return self._zone.plans.name_of(plan_number_in(account.plan_mark))

    def _period(self, start_ms: int, end_ms: int) -> Row:
        if (start_ms, end_ms) not in self._periods:
            is_complete = not self._outages_in(start_ms, end_ms)
            self._periods[start_ms, end_ms] = {**_span(start_ms, end_ms), "complete": is_complete}
        return self._periods[start_ms, end_ms]


def _span(start_ms: int, end_ms: int) -> dict[str, str]:
    return {"start": _timestamp(start_ms), "end": _timestamp(end_ms)}


def _timestamp(time_ms: int) -> str:
    seconds, rest_ms = divmod(time_ms, 1000)
    fraction = f".{rest_ms:03}" if rest_ms else ""
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}{fraction}Z"
