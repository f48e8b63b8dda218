import pytest

from dripgate.config import parse_config
from dripgate.config.problems import ConfigError
from dripgate.config.warnings import warnings_for


def zone_of(settings, algorithm="fixed_window"):
    zone = f"{{key: a, algorithm: {algorithm}, limit: 5, {settings}}}"
    return parse_config(f"zones: {{z: {zone}}}\nlimits: z\nroutes: [{{respond: {{}}}}]").zones["z"]


def test_a_billing_day_from_the_client_is_not_taken_for_its_plan():
    zone = "key: a, algorithm: fixed_window, limit: 5, window: month, month_starts_on: $arg_day"
    zones = f"zones: {{z: {{{zone}, plan: pro, plans: {{pro: {{limit: 9}}}}}}}}"
    assert warnings_for(parse_config(f"{zones}\nlimits: z\nroutes: [{{respond: {{}}}}]")) == []


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("window: 1d", "in each window of 1 d, counted from 00:00 UTC."),
        ("window: Day", "in each calendar day, from 00:00 UTC."),
        ("window: week, time_zone: america/new york", "from 00:00 America/New_York on Monday."),
        ("window: month", "in each calendar month, from 00:00 UTC on day 1."),
        ("window: month, month_starts_on: 30", "on day 30, or the last of a shorter month."),
        ("window: month, month_starts_on: 31", "on its last day."),
        ("window: month, month_starts_on: $arg_day", "on each key's own billing day."),
    ],
)
def test_a_window_is_described(settings, words):
    assert zone_of(settings).rule().describe()[0].endswith(words)


@pytest.mark.parametrize(
    ("settings", "algorithm", "message"),
    [
        ("window: 1mo", "fixed_window", "is not a window.*Did you mean.*month"),
        ("window: weekly", "fixed_window", "Did you mean.*week"),
        ("window: year", "fixed_window", "write day, week, month, or a duration"),
        ("window: month", "sliding_window", "needs algorithm: fixed_window"),
        ("window: 1d, time_zone: UTC", "fixed_window", "time_zone needs window: day"),
        ("window: 1d, time_zone: UTC", "sliding_window", "only for algorithm: fixed_window"),
        ("window: day, month_starts_on: 2", "fixed_window", "needs window: month"),
        ("window: day, time_zone: Europe/Berln", "fixed_window", "Did you mean.*Europe/Berlin"),
        ("window: day, time_zone: Tokyo", "fixed_window", "Did you mean.*Asia/Tokyo"),
        ("window: day, time_zone: GMT+2", "fixed_window", r"Berlin or UTC\.?$"),
        ("window: day, time_zone: ../zone.tab", "fixed_window", "is not a time zone"),
        ("window: day, time_zone: localtime", "fixed_window", "is not a time zone"),
        ("window: month, month_starts_on: 32", "fixed_window", "from 1 to 31"),
        ("window: month, month_starts_on: $status", "fixed_window", "only after the response"),
    ],
)
def test_a_mistake_is_named(settings, algorithm, message):
    with pytest.raises(ConfigError, match=message):
        zone_of(settings, algorithm)
