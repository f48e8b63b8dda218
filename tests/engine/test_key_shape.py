"""Which spellings share a key: `$bearer_token`, `ignore_case` and `ipv4_prefix`."""

import sys

import pytest

from dripgate.config import ConfigError, parse_config
from dripgate.engine.key_shape import PADDING
from tests.support.clock import START_MS


def zone(settings, top=""):
    return f"zones: {{z: {{rate: 1r/h, {settings}}}}}\nlimits: z\n{top}"


def outcome_with(limits, *credentials):
    return limits.decide(0, headers=[("Authorization", each) for each in credentials]).outcome


@pytest.mark.parametrize("spelling", ["bearer t-1", "BEARER   t-1", "Bearer\tt-1", "Bearer t-1 x"])
def test_every_spelling_of_a_bearer_token_is_one_key(limiter, spelling):
    limits = limiter(zone("key: $bearer_token"))
    assert outcome_with(limits, "Bearer t-1") == "PASSED"
    assert outcome_with(limits, spelling) == "REJECTED"
    assert outcome_with(limits, spelling, "Bearer t-1") == "REJECTED"
    assert outcome_with(limits, "Bearer T-1") == "PASSED"


@pytest.mark.parametrize("credentials", [(), ("Basic dDox",), ("Bearer",), ("Bearert-1",)])
def test_other_credentials_have_no_bearer_token(limiter, credentials):
    limits = limiter(zone("key: [$bearer_token, anonymous]"))
    assert (outcome_with(limits), outcome_with(limits, *credentials)) == ("PASSED", "REJECTED")


@pytest.mark.parametrize("other", ["Bearer t-2", "Basic dDox"])
def test_two_different_credentials_are_refused(limiter, other):
    headers = [("Authorization", other), ("Authorization", "Bearer t-1")]
    assert limiter(zone("key: $bearer_token")).decide(0, headers=headers).status == 400


@pytest.mark.parametrize(
    ("first", "second"),
    [
        *[("ann", each) for each in ("ANN", "+ann%09", "%01ann%1B", "%EF%BB%BF+ann%E2%80%8B")],
        *[("mike", each) for each in ("m%C4%B1ke", "M%C4%B0KE")],
        *[("stra%C3%9Fe", each) for each in ("STRASSE", "STRA%E1%BA%9EE")],
        ("%C3%A9", "E%CC%81"),
    ],
)
def test_ignore_case_joins_the_spellings_of_a_name(limiter, first, second):
    for setting, outcome in (("true", "REJECTED"), ("false", "PASSED")):
        limits = limiter(zone(f"key: 'user:$arg_u', ignore_case: {setting}"))
        assert limits.decide(0, f"/?u={first}").outcome == "PASSED"
        assert limits.decide(0, f"/?u={second}").outcome == outcome
        assert limits.decide(0, "/?u=bob").outcome == "PASSED"


def test_ignore_case_trims_all_white_space():
    assert set(filter(str.isspace, map(chr, range(sys.maxunicode)))) <= set(PADDING)


def test_ignore_case_leaves_conditions_alone(limiter):
    limits = limiter(zone("key: $arg_u, ignore_case: true, unless: {$arg_u: root}"))
    assert limits.outcomes(2, target="/?u=ROOT") == ["PASSED", "REJECTED"]
    assert not limits.decide(0, "/?u=root").refusal


@pytest.mark.parametrize("key", ["$remote_addr", "$client"])
def test_ipv4_prefix_groups_neighbours_and_leaves_conditions_alone(limiter, key):
    limits = limiter(
        zone(
            f"key: {key}, ipv4_prefix: 24, unless: {{$remote_addr: 192.0.2.9}}",
            "maps: {client: {from: $remote_addr, default: $remote_addr, values: {192.0.2.8: own}}}",
        )
    )
    clients = ["192.0.2.1", "192.0.2.255", "::ffff:192.0.2.3", "192.0.3.0"]
    clients += ["2001:db8::1", "2001:db8:0:1::1"]
    refused = [each for each in clients if limits.decide(0, client=each).refusal]
    assert refused == clients[1:3]
    assert not limits.decide(0, client="192.0.2.9").refusal
    assert bool(limits.decide(0, client="192.0.2.8").refusal) == (key == "$remote_addr")


@pytest.mark.parametrize(
    ("settings", "typed"),
    [
        ("key: $remote_addr, ipv4_prefix: 24", "192.0.2.77"),
        ("key: $remote_addr, ipv4_prefix: 24", "192.0.2.0/24"),
        ("key: $arg_u, ignore_case: true", " aNN"),
    ],
)
async def test_an_operator_finds_a_key_by_any_of_its_spellings(limiter, settings, typed):
    limits = limiter(zone(settings))
    limits.decide(0, "/?u=Ann", client="192.0.2.1")
    assert (await limits.look_up("z", typed, START_MS)).remaining == 0
    assert (await limits.look_up("z", "198.51.100.1", START_MS)).remaining == 1


@pytest.mark.parametrize("length", ["33", "-1", "/24x"])
def test_a_bad_ipv4_prefix_is_refused(length):
    with pytest.raises(ConfigError, match=r"zones\.z\.ipv4_prefix"):
        parse_config(zone(f"key: $remote_addr, ipv4_prefix: {length}"))
