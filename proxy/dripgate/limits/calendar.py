"""When the days, weeks or months of a time zone begin."""

from bisect import bisect_right
from calendar import monthrange
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from dripgate.limits.units import UNIT_MS

DAY_MS = UNIT_MS["d"]
# How long each is, roughly.
CALENDAR_UNIT_MS = {"day": DAY_MS, "week": 7 * DAY_MS, "month": 30 * DAY_MS}
LAST_DAY = 31
BOUNDARIES = 6


class Calendar:
    __slots__ = ("_day", "_latest_ms", "_unit", "_zone")

    def __init__(self, unit: str, time_zone: str, day: int) -> None:
        """Months begin on `day`, or on their last day if they have no such day."""
        self._unit, self._zone, self._day = unit, ZoneInfo(time_zone), day
        self._latest_ms = (0,) * BOUNDARIES

    def boundaries_around(self, now_ms: int) -> tuple[int, ...]:
        """When the period before this one began, then this one, and the next four."""
        if not self._latest_ms[1] <= now_ms < self._latest_ms[2]:
            today = datetime.fromtimestamp(now_ms // 1000, self._zone).date()
            # With some to spare, since a zone may skip a date or go back to the one before.
            days = (self._first_day(today, step) for step in range(-3, BOUNDARIES + 1))
            starts_ms = sorted(set(map(self._start_ms, days)))
            first = bisect_right(starts_ms, now_ms) - 2
            self._latest_ms = tuple(starts_ms[first : first + BOUNDARIES])
        return self._latest_ms

    def _first_day(self, today: date, step: int) -> date:
        if self._unit == "day":
            return today + timedelta(days=step)
        if self._unit == "week":
            return today + timedelta(weeks=step, days=-today.weekday())
        year, months = divmod(today.year * 12 + today.month - 1 + step, 12)
        return date(year, months + 1, min(self._day, monthrange(year, months + 1)[1]))

    def _start_ms(self, day: date) -> int:
        # Of two midnights this is the first. For one that is skipped, it is when the clocks jump.
        return int(datetime.combine(day, time(), self._zone).timestamp()) * 1000


# Rules share them, so that a turn is worked out once.
calendar_of = lru_cache(maxsize=4096)(Calendar)
