"""So many in each day, week or month of a time zone.

The state is `(end_ms, count, next_end_ms)`: when the key's period ends, and when the one after it
would. So a period runs to its end whatever becomes of the billing day or the time zone, and only a
request that begins one needs the calendar.
"""

from typing import Final

from dripgate.limits.calendar import CALENDAR_UNIT_MS, DAY_MS, LAST_DAY, calendar_of
from dripgate.limits.rule import MAX_EXACT, Period, Quota, Rule, State, Verdict
from dripgate.limits.units import describe_requests

# For a request that does not say its billing day.
UNKNOWN_DAY = 0


class CalendarWindow(Rule):
    __slots__ = (
        "_by_day",
        "_calendar",
        "_max_ahead_ms",
        "_slack_ms",
        "day",
        "is_day_variable",
        "limit",
        "time_zone",
        "unit",
    )

    algorithm = "calendar_window"
    state_length = 3
    has_calendar = True

    def __init__(
        self,
        limit: int,
        unit: str,
        time_zone: str = "UTC",
        day: int = 1,
        is_day_variable: bool = False,
    ) -> None:
        self.limit: Final = limit
        self.unit: Final = unit
        self.time_zone: Final = time_zone
        self.day: Final = day
        self.is_day_variable: Final = is_day_variable
        self._calendar = calendar_of(unit, time_zone, day or 1)
        self._by_day: dict[int, Rule] = {}
        usual_ms = CALENDAR_UNIT_MS[unit]
        # By how much a change may shorten a period. Where requests name the day, not by a day.
        self._slack_ms = (DAY_MS if is_day_variable else usual_ms) // 2
        # No period ends this far ahead, unless the clock has been set back.
        self._max_ahead_ms = 3 * usual_ms
        quota = Quota(limit, 0 if unit == "month" else usual_ms)
        super().__init__((limit, unit, time_zone, day, is_day_variable), quota)

    @property
    def largest_number(self) -> int:
        return 2 * self.limit

    @property
    def lua_numbers(self) -> tuple[int, ...]:
        return self.limit, self._slack_ms, self._max_ahead_ms, self.day

    def boundaries_around(self, now_ms: int) -> tuple[int, ...]:
        return self._calendar.boundaries_around(now_ms)

    def decide(self, state: State, now_ms: int, cost: int) -> Verdict:
        end_ms, count, next_end_ms = state
        if end_ms - now_ms > self._max_ahead_ms:
            count = max(0, min(count, self.limit) - cost)
            end_ms, next_end_ms = self._ends_after(0, now_ms)
        elif now_ms >= end_ms:
            count = 0
            end_ms, next_end_ms = self._ends_after(next_end_ms, now_ms)
        charged = (end_ms, count + cost, next_end_ms)
        reset_ms = end_ms - now_ms
        if count + cost > self.limit:
            return Verdict(False, reset_ms, charged, max(0, self.limit - count), reset_ms)
        return Verdict(True, 0, charged, self.limit - count - cost, reset_ms)

    def _ends_after(self, due_ms: int, now_ms: int) -> tuple[int, int]:
        """The ends of a new period and of the next. The key's last one expected `due_ms`."""
        _, start_ms, first_ms, second_ms, third_ms, _ = self.boundaries_around(now_ms)
        if now_ms >= due_ms or due_ms == first_ms:
            return first_ms, second_ms
        if self.day == UNKNOWN_DAY:
            # The key keeps its day: the same time into the next month, or that month's last day.
            if due_ms > first_ms:
                start_ms, first_ms, second_ms = first_ms, second_ms, third_ms
            return due_ms, min(first_ms + due_ms - start_ms, second_ms - DAY_MS)
        if first_ms < due_ms - self._slack_ms:
            return second_ms, third_ms
        return first_ms, second_ms

    def surcharge(self, state: State, now_ms: int, cost: int) -> State:
        end_ms, count, next_end_ms = self.decide(state, now_ms, 0).state
        return end_ms, min(count + cost, MAX_EXACT), next_end_ms

    def refund(self, state: State, charged: State, cost: int) -> State:
        end_ms, count, next_end_ms = state
        return (end_ms, max(0, count - cost), next_end_ms) if end_ms == charged[0] else state

    def owed(self, state: State, now_ms: int) -> int:
        end_ms, count, _ = state
        return count if now_ms < end_ms else 0

    def period_of(self, state: State, now_ms: int) -> Period:
        return self.boundaries_around(now_ms)[1], state[0], state[2]

    def share(self, nodes: int, cost: int) -> "CalendarWindow":
        return self.resized(max(cost, self.limit // nodes))

    def resized(self, size: int) -> "CalendarWindow":
        return CalendarWindow(size, self.unit, self.time_zone, self.day, self.is_day_variable)

    def starting_on(self, day: int) -> Rule:
        if day not in self._by_day:
            self._by_day[day] = CalendarWindow(self.limit, self.unit, self.time_zone, day, True)
        return self._by_day[day]

    def describe(self) -> list[str]:
        return [
            f"Admits {describe_requests(self.limit)} in each calendar {self.unit}, "
            f"from 00:00 {self.time_zone}{self._describe_first_day()}.",
            f"Up to {2 * self.limit} can pass in a moment, as one {self.unit} turns into the next.",
        ]

    def _describe_first_day(self) -> str:
        if self.unit != "month":
            return " on Monday" if self.unit == "week" else ""
        if self.day == UNKNOWN_DAY:
            return " on each key's own billing day"
        if self.day == LAST_DAY:
            return " on its last day"
        return f" on day {self.day}" + (", or the last of a shorter month" if self.day > 28 else "")


def parse_billing_day(text: str) -> int:
    text = text.strip()
    is_day = len(text) <= 2 and text.isascii() and text.isdigit() and int(text) <= LAST_DAY
    return int(text) if is_day else UNKNOWN_DAY
