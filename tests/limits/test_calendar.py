"""Calendar windows turn over exactly, and no billing day earns a key more than its quota."""

import time
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dripgate.limits.calendar_window import UNKNOWN_DAY, CalendarWindow, parse_billing_day
from tests.support.calendars import DAY_MS, TIME_ZONES, at

NEW = (0, 0, 0)
QUARTER_HOUR_S = 900


def local_dates(time_zone, first_year, years):
    """The oracle: the C library's date for each quarter of an hour, where it first advances."""
    if not Path("/usr/share/zoneinfo", time_zone).exists():
        pytest.skip("needs the system's time zones: install tzdata")
    first_s = at(f"{first_year}-01-01T00:00") // 1000
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", time_zone)
        time.tzset()
        found = [(first_s, time.localtime(first_s))]
        for second in range(first_s, first_s + years * 366 * 86_400, QUARTER_HOUR_S):
            if (local := time.localtime(second))[:3] > found[-1][1][:3]:
                found.append((second, local))
    time.tzset()
    return [(second * 1000, local) for second, local in found[1:]]


@pytest.mark.parametrize(
    ("time_zone", "first_year"),
    # Apia skipped 30 December 2011. St John's went back from 00:01 to 23:01 until then.
    [*((each, 2023) for each in TIME_ZONES), ("Pacific/Apia", 2011), ("America/St_Johns", 2009)],
)
def test_every_period_of_two_years_ends_when_the_c_library_says(time_zone, first_year):
    dates = local_dates(time_zone, first_year, 2)
    starts = {
        ("day", 1): [start_ms for start_ms, _ in dates],
        ("week", 1): [start_ms for start_ms, local in dates if local.tm_wday == 0],
    }
    for day in (1, 15, 29, 31):
        starts["month", day] = [
            start_ms
            for (start_ms, local), (_, after) in pairwise(dates)
            if local.tm_mday == day or (local.tm_mday < day and after.tm_mday == 1)
        ]
    for (unit, day), starts_ms in starts.items():
        rule, state = CalendarWindow(1, unit, time_zone, day), NEW
        assert len(starts_ms) > 20
        for start_ms, end_ms in pairwise(starts_ms):
            first = rule.decide(state, start_ms, 1)
            assert (first.admitted, first.reset_ms) == (True, end_ms - start_ms)
            last = rule.decide(state := first.state, end_ms - 1, 1)
            assert (last.admitted, last.wait_ms) == (False, 1)
            for now_ms in (start_ms + 1_800_000, end_ms - 1):
                newcomer = CalendarWindow(1, unit, time_zone, day).decide(NEW, now_ms, 1)
                assert newcomer.reset_ms == end_ms - now_ms


@pytest.mark.parametrize(
    ("unit", "time_zone", "day", "now", "end"),
    [
        ("day", "Europe/Berlin", 1, "2024-03-31T00:00+01:00", "2024-04-01T00:00+02:00"),
        ("day", "America/Santiago", 1, "2024-09-07T12:00-04:00", "2024-09-08T01:00-03:00"),
        ("day", "America/Havana", 1, "2024-11-02T12:00-04:00", "2024-11-03T00:00-04:00"),
        ("day", "America/Havana", 1, "2024-11-03T00:30-04:00", "2024-11-04T00:00-05:00"),
        ("week", "UTC", 1, "2026-12-31T00:00", "2027-01-04T00:00"),
        ("month", "UTC", 31, "2028-01-31T00:00", "2028-02-29T00:00"),
        ("month", "UTC", 31, "2028-02-29T00:00", "2028-03-31T00:00"),
        ("month", "UTC", 29, "2100-02-01T00:00", "2100-02-28T00:00"),
    ],
)
def test_known_turns(unit, time_zone, day, now, end):
    verdict = CalendarWindow(1, unit, time_zone, day).decide(NEW, at(now), 1)
    assert verdict.reset_ms == at(end) - at(now)


def on_day(day):
    return CalendarWindow(1, "month", "UTC", day, True)


def renewals(rule_on, first, days):
    """The dates on which a key that asks at each midnight UTC gets its quota of 1."""
    state, found = NEW, []
    for number in range(days):
        now_ms = at(f"{first}T00:00") + number * DAY_MS
        if (verdict := rule_on(number).decide(state, now_ms, 1)).admitted:
            state = verdict.state
            found.append(now_ms)
    return found


def dates(*texts):
    return [at(f"2027-{text}T00:00") for text in texts]


@given(st.lists(st.integers(0, 31), min_size=1, max_size=60))
def test_no_choice_of_days_makes_a_period_shorter_than_a_month(days):
    # The first period is the rest of a month, as for any new key.
    found = renewals(lambda number: on_day(days[number % len(days)]), "2027-01-01", 400)[1:]
    assert all(28 <= (later - first) / DAY_MS <= 62 for first, later in pairwise(found))
    assert len(found) >= 6


def test_naming_tomorrow_as_the_billing_day_gains_nothing():
    def tomorrow(number):
        return on_day(time.gmtime(at("2027-01-02T00:00") // 1000 + number * 86_400).tm_mday)

    assert len(renewals(tomorrow, "2027-01-01", 365)) <= 13


def test_a_new_day_holds_after_the_running_period_and_one_that_is_longer():
    found = renewals(lambda number: on_day(1 if number < 5 else 10), "2027-01-01", 110)
    assert found == dates("01-01", "02-01", "03-10", "04-10")


@pytest.mark.parametrize(
    ("day", "expected"),
    [(15, ("01-15", "02-15", "03-15", "04-15")), (31, ("01-31", "02-28", "03-31", "04-30"))],
)
@pytest.mark.parametrize("empty", [range(1, 40), range(40, 70)])
def test_a_key_keeps_its_day_through_requests_that_name_none(day, expected, empty):
    found = renewals(lambda n: on_day(UNKNOWN_DAY if n in empty else day), f"2027-01-{day}", 95)
    assert found == dates(*expected)


def test_a_key_that_never_names_a_day_renews_on_the_first():
    found = renewals(lambda _: on_day(UNKNOWN_DAY), "2027-01-20", 80)
    assert found == dates("01-20", "02-01", "03-01", "04-01")


@pytest.mark.parametrize(
    ("edited", "expected"),
    [
        (CalendarWindow(1, "month", "UTC", 5), ("01-01", "02-01", "03-05")),
        (CalendarWindow(1, "month", "UTC", 25), ("01-01", "02-01", "02-25", "03-25")),
        # Its month turns five hours after the old one has, and those are no period of their own.
        (CalendarWindow(1, "month", "America/New_York"), ("01-01", "02-01", "03-02")),
        (CalendarWindow(1, "month", "Asia/Tokyo"), ("01-01", "02-01", "03-01")),
    ],
)
def test_after_an_edit_a_period_runs_out_and_the_next_is_at_least_half_of_one(edited, expected):
    before = CalendarWindow(1, "month")
    assert renewals(lambda n: before if n < 3 else edited, "2027-01-01", 85) == dates(*expected)


def test_a_clock_that_is_set_back_lengthens_a_period_but_not_without_end():
    rule = CalendarWindow(5, "day")
    spent = rule.decide(NEW, at("2027-06-01T00:00"), 5).state
    assert rule.decide(spent, at("2027-05-31T23:00"), 1).wait_ms == DAY_MS + 3_600_000
    moved = rule.decide(spent, at("2026-06-01T00:00"), 1)
    assert (moved.admitted, moved.remaining, moved.reset_ms) == (True, 0, DAY_MS)


@pytest.mark.parametrize("text", ["", "0", "32", "-1", "1.5", "x", "²", "٣", "9" * 5000])
def test_what_is_no_day_is_unknown(text):
    assert parse_billing_day(text) == UNKNOWN_DAY
