"""Instants as text, and strategies for calendar windows."""

from datetime import datetime

from hypothesis import strategies as st

from dripgate.limits.calendar_window import CalendarWindow

DAY_MS = 86_400_000
# Midnight is skipped in Santiago and Beirut, and repeated in Havana. Lord Howe moves by 30 minutes.
TIME_ZONES = [
    *("UTC", "Europe/Berlin", "America/Santiago", "Asia/Beirut", "America/Havana"),
    *("Australia/Lord_Howe", "Asia/Kathmandu", "Pacific/Kiritimati"),
]


def at(text):
    """Unix milliseconds. Without an offset, the time is UTC."""
    time = datetime.fromisoformat(text if text[-6] in "+-" and "T" in text else f"{text}+00:00")
    return round(time.timestamp() * 1000)


def calendar_rules(unit):
    limits, zones = st.integers(3, 6), st.sampled_from(TIME_ZONES)
    if unit != "month":
        return st.builds(CalendarWindow, limits, st.just(unit), zones)
    fixed = st.builds(CalendarWindow, limits, st.just(unit), zones, st.integers(1, 31))
    days = st.just(0) | st.integers(0, 31)
    return fixed | st.builds(CalendarWindow, limits, st.just(unit), zones, days, st.just(True))
