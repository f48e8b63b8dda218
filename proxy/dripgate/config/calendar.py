"""Reads a fixed window's `window`, `time_zone` and `month_starts_on`."""

from functools import cache
from typing import Annotated
from zoneinfo import available_timezones

from dripgate.config.amounts import parse_amount
from dripgate.config.nodes import Node, Table, Text
from dripgate.config.problems import BadValueError, Problems, closest, did_you_mean
from dripgate.config.section import Read, Scope, parsed_by
from dripgate.config.units import calendar_unit_like, parse_duration
from dripgate.config.values import warn_of_minutes
from dripgate.engine.policy import Amount
from dripgate.engine.templates import Variable
from dripgate.engine.variables import Phase
from dripgate.limits.calendar import CALENDAR_UNIT_MS, LAST_DAY


def _unit_in(node: Node | None) -> str | None:
    word = node.strip().lower() if isinstance(node, Text) else None
    return word if word in CALENDAR_UNIT_MS else None


def _parse_length(text: str) -> int:
    try:
        return parse_duration(text)
    except BadValueError as error:
        if text.strip()[:1].isdigit() and not calendar_unit_like(text):
            raise
        reason = "is not a window; write day, week, month, or a duration such as 10s, 1h or 1d"
        meant = calendar_unit_like(text) or closest(text, list(CALENDAR_UNIT_MS))
        raise BadValueError(reason, did_you_mean(meant)) from error


def _read_window(node: Node, scope: Scope) -> int | str:
    if unit := _unit_in(node):
        return unit
    length_ms = scope.parse(node, _parse_length)
    warn_of_minutes(node, scope, "window: month")
    return length_ms


@cache
def _time_zones() -> list[str]:
    # `localtime` is each machine's own, so nodes could disagree.
    return sorted(available_timezones() - {"localtime", "Factory"})


def _parse_time_zone(text: str) -> str:
    names, wanted = _time_zones(), text.strip().lower().replace(" ", "_")
    if name := next((each for each in names if each.lower() == wanted), None):
        return name
    of_city = next((each for each in names if each.lower().endswith(f"/{wanted}")), None)
    # Not by spelling for an offset: Etc/GMT+2 is two hours behind.
    meant = None if "+" in text or "-" in text else of_city or closest(text, names)
    reason = "is not a time zone; write a name such as Europe/Berlin or UTC"
    raise BadValueError(reason, did_you_mean(meant))


def _read_billing_day(node: Node, scope: Scope) -> Amount:
    day = scope.parse(node, parse_amount, 1, LAST_DAY, scope.maps)
    if isinstance(day, Variable):
        scope.require_known_by(Phase.BODY, node, [day.name])
    return day


def check_calendar_settings(table: Table, problems: Problems) -> None:
    unit = _unit_in(window := table.given("window"))
    if not (unit or (isinstance(window, Text) and window.strip()[:1].isdigit())):
        # The window's own fault is reported.
        return
    if (node := table.given("time_zone")) is not None and not unit:
        message = "time_zone needs window: day, week or month. A duration is counted in UTC."
        problems.add_at(node.place, message)
    if (node := table.given("month_starts_on")) is not None and unit != "month":
        problems.add_at(node.place, "month_starts_on needs window: month.")


def _parse_sliding_length(text: str) -> int:
    if (unit := text.strip().lower()) in CALENDAR_UNIT_MS:
        raise BadValueError(f"is not a duration; a calendar {unit} needs algorithm: fixed_window")
    return parse_duration(text)


def _read_sliding_window(node: Node, scope: Scope) -> int:
    length_ms = scope.parse(node, _parse_sliding_length)
    warn_of_minutes(node, scope, "algorithm: fixed_window with window: month")
    return length_ms


# The name of a calendar's unit, or milliseconds.
Window = Annotated[int | str, Read(_read_window, {"type": ["string", "number"]})]
SlidingWindowMs = Annotated[int, Read(_read_sliding_window, {"type": ["string", "number"]})]
TimeZone = Annotated[str, parsed_by(_parse_time_zone, json_schema={"type": "string"})]
BillingDay = Annotated[Amount, Read(_read_billing_day, {"type": ["integer", "string"]})]
