"""The settings of each algorithm, of costs and bans, and of what clients are told."""

import pytest

from dripgate.config import parse_config, policy_of
from dripgate.limits.ban import Ban
from dripgate.limits.bandwidth import Bandwidth
from dripgate.limits.concurrency import Concurrency
from dripgate.limits.fixed_window import FixedWindow
from dripgate.limits.rate import Rate
from dripgate.limits.sliding_window import SlidingWindow
from dripgate.limits.token_bucket import TokenBucket

LEAKY = "rate: 1r/s, burst: 4"
TOKENS = "algorithm: token_bucket, rate: 1r/s, capacity: 5"
SLIDING = "algorithm: sliding_window, limit: 5, window: 1m"
FIXED = "algorithm: fixed_window, limit: 5, window: 1d"
SLOTS = "algorithm: concurrency, limit: 5"
BYTES = "algorithm: bandwidth, rate: 512k/s"
TOO_LARGE = "too large to count exactly"


def file_with(zone, use=""):
    """The zone is on line 1, and its use on line 2."""
    return (
        f"zones: {{z: {{key: a, {zone}}}}}\nroutes: [{{respond: {{}}, limits: {{zone: z, {use}}}}}]"
    )


def use_of(zone, use=""):
    config = parse_config(file_with(zone, use))
    [found] = policy_of(config).routes[0].uses
    return found


@pytest.mark.parametrize(
    ("zone", "use", "rule"),
    [
        (TOKENS, "", TokenBucket(Rate(1, 1000), 5, 0)),
        (f"{TOKENS}, max_wait: 2s", "", TokenBucket(Rate(1, 1000), 5, 2000)),
        (f"{TOKENS}, max_wait: 2s", "max_wait: 0", TokenBucket(Rate(1, 1000), 5, 0)),
        (SLIDING, "", SlidingWindow(5, 60_000)),
        (FIXED, "", FixedWindow(5, 86_400_000)),
        (SLOTS, "", Concurrency(5)),
        (BYTES, "", Bandwidth(512 << 10, 0)),
        (f"{BYTES}, burst: 1m", "", Bandwidth(512 << 10, 1 << 20)),
        (f"{BYTES}, burst: 1m", "burst: 64k", Bandwidth(512 << 10, 64 << 10)),
    ],
)
def test_settings_become_their_algorithms_rule(zone, use, rule):
    assert use_of(zone, use).rule == rule


def test_a_ban_counts_over_a_minute_unless_told_otherwise():
    assert use_of(f"{LEAKY}, ban: {{after: 3, for: 1h}}").zone.spec.ban == Ban(3, 60_000, 3_600_000)
    assert use_of(f"{SLOTS}, ban: {{after: 1, within: 5s, for: 9}}").zone.spec.ban == Ban(
        1, 5000, 9000
    )


@pytest.mark.parametrize("zone", [LEAKY, TOKENS, f"{TOKENS}, max_wait: 9s", SLIDING, FIXED, SLOTS])
def test_a_cost_may_be_the_whole_quota_and_no_more(problems_in, zone):
    assert use_of(zone, "cost: 5").cost == 5
    [problem] = problems_in(file_with(zone, "cost: 6"))
    assert problem.startswith("dripgate.yaml:2: ")
    assert "can never fit, as zone z admits at most 5 at once" in problem


def test_a_cost_is_measured_against_its_own_uses_burst(problems_in):
    assert use_of(LEAKY, "cost: 9, burst: 8").cost == 9
    [problem] = problems_in(file_with(LEAKY, "cost: 5, burst: 1"))
    assert "at most 2 at once" in problem


@pytest.mark.parametrize(
    ("zone", "words"),
    [
        (f"{TOKENS}, burst: 3", '"burst" is not a setting here'),
        (f"{SLOTS}, window: 1s", '"window" is not a setting here'),
        (f"{FIXED}, rate: 1r/s", '"rate" is not a setting here'),
        ("rate: 1r/s, capacity: 5", "Add algorithm: token_bucket."),
        ("limit: 5, window: 1m", "Add algorithm: sliding_window or fixed_window."),
        ("limit: 5", "Add algorithm: concurrency"),
        ("algorithm: token-bucket, rate: 1r/s", 'Did you mean "token_bucket"?'),
        ("algorithm: token_bucket, rate: 1r/s", '"capacity" is missing'),
        ("algorithm: concurrency, limit: 0", "not a whole number from 1"),
        ("algorithm: bandwidth, rate: 10r/s", "write 512k/s"),
        (f"{BYTES}, ban: {{after: 1, for: 1h}}", "bandwidth refuses nothing, so it has no ban"),
        (f"{BYTES}, status: 503", "bandwidth refuses nothing, so it has no status"),
        (f"{TOKENS}, ban: {{after: 3}}", '"for" is missing'),
        ("rate: 1r/d, burst: 100000", TOO_LARGE),
        ("algorithm: token_bucket, rate: 1r/d, capacity: 100000000", TOO_LARGE),
        ("algorithm: sliding_window, limit: 1000000000, window: 30d", TOO_LARGE),
    ],
)
def test_a_zones_fault_is_reported_once_where_the_zone_is_written(problems_in, zone, words):
    [problem] = problems_in(file_with(zone))
    assert problem.startswith("dripgate.yaml:1: zones.z")
    assert words in problem


@pytest.mark.parametrize(
    ("zone", "use", "words"),
    [
        (TOKENS, "burst: 3", '"burst" is not a setting here'),
        (LEAKY, "max_wait: 1s", '"max_wait" is not a setting here'),
        (SLIDING, "nodelay: true", '"nodelay" is not a setting here'),
        (BYTES, "cost: 2", '"cost" is not a setting here'),
        (TOKENS, "cost: 0", "not a whole number from 1"),
        ("rate: 1r/d", "burst: 100000", TOO_LARGE),
    ],
)
def test_a_use_takes_only_what_its_zones_algorithm_can(problems_in, zone, use, words):
    [problem] = problems_in(file_with(zone, use))
    assert problem.startswith("dripgate.yaml:2: routes[0].limits")
    assert words in problem


@pytest.mark.parametrize(
    ("text", "style"), [("", "ietf"), ("X-RateLimit", "x-ratelimit"), ("off", "none")]
)
def test_the_style_of_headers_is_read_as_people_write_it(text, style):
    assert parse_config(f"status: 429\nheaders: {text}").headers == style


def test_origins_are_put_as_browsers_send_them():
    config = parse_config("cors: {origins: 'HTTPS://App.Example.com:443/, http://localhost:3000'}")
    assert config.cors.origins == ("https://app.example.com", "http://localhost:3000")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("headers: itef", 'Did you mean "ietf"?'),
        ("cors: {origins: app.example.com}", 'Did you mean "https://app.example.com"?'),
        ("cors: {origins: 'https://example.com/app'}", "with no path"),
        ("cors: {origins: 'https://*.example.com'}", "is not an origin"),
        ("refusal: {content_type: text/html}", '"body" is missing'),
        ('refusal: {body: a, content_type: "a/b\\nX: y"}', "refusal.content_type"),
    ],
)
def test_a_fault_in_what_clients_are_told_is_named(problems_in, text, words):
    [problem] = problems_in(text)
    assert words in problem
