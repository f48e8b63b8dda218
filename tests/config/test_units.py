import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from dripgate.config.problems import BadValueError
from dripgate.config.units import (
    parse_duration,
    parse_rate,
    parse_size,
)
from dripgate.limits.rate import Rate
from dripgate.limits.units import format_duration, format_rate, format_size


@pytest.mark.parametrize(
    ("parse", "text", "expected"),
    [
        (parse_rate, "10r/s", Rate(1, 100)),
        (parse_rate, " 10 R / S ", Rate(1, 100)),
        (parse_rate, "0.016r/s", Rate(1, 62_500)),
        (parse_rate, "7r/m", Rate(7, 60_000)),
        (parse_rate, "2r/h", Rate(1, 1_800_000)),
        (parse_rate, "1000r/d", Rate(1, 86_400)),
        (parse_rate, "3000r/s", Rate(3, 1)),
        (parse_duration, "50ms", 50),
        (parse_duration, "1.1 S", 1100),
        (parse_duration, "5m", 300_000),
        (parse_duration, "1d", 86_400_000),
        (parse_duration, "30", 30_000),
        (parse_size, "64k", 65_536),
        (parse_size, "10 MB", 10 << 20),
        (parse_size, "1.5GiB", 3 << 29),
        (parse_size, "100", 100),
    ],
)
def test_units_are_read_exactly(parse, text, expected):
    assert parse(text) == expected


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        *((parse_rate, text) for text in ["10", "0r/s", "-1r/s", "1,5r/s", "1e3r/s", "10r/ms"]),
        *((parse_duration, text) for text in ["0", "0.5ms", "1w", "-1s", "inf", "99999d"]),
        *((parse_size, text) for text in ["1.5", "10t", "1,000", "m", "9" * 5000]),
    ],
)
def test_what_is_ambiguous_or_out_of_range_is_refused(parse, text):
    with pytest.raises(BadValueError):
        parse(text)


def test_units_are_written_as_an_operator_would():
    for rate in ["10r/s", "30r/m", "2r/h", "1000r/d", "0.016r/s"]:
        assert format_rate(parse_rate(rate)) == rate
    assert [format_duration(ms) for ms in (20, 62_500, 300_000)] == ["20ms", "62.5s", "5m"]
    assert [format_size(size) for size in (0, 1000, 10 << 20)] == ["0", "1000", "10m"]


@seed(1)
@settings(deadline=None, database=None)
@given(st.integers(1, 10**9), st.sampled_from("smhd"))
def test_what_is_formatted_reads_back_the_same(number, unit):
    rate = parse_rate(f"{number // 10**6}.{number % 10**6:06}r/{unit}")
    assert parse_rate(format_rate(rate)) == rate
    assert parse_duration(format_duration(number)) == number
    assert parse_size(format_size(number)) == number
