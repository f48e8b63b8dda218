"""Variables, maps and conditions."""

import pytest

MAPS = r"""
maps:
  tier:
    from: $http_x_api_key
    default: free
    values: {k-1: pro, '~^k-': trial, '~*^K-1': never}
  paying: {from: "$tier:$request_method", values: {'pro:POST': "yes"}}
  token:
    from: $http_authorization
    values: {'~^Bearer (?<value>\S+)$': t-$value, '~^Basic (\S+)( x)?': $1$2}
  outsider:
    from: $remote_addr
    default: $remote_addr
    values: {10.0.0.0/8: "", 10.1.0.0/16: lab, 10.1.0.1: gateway, "2001:db8::7": ""}
"""


@pytest.fixture
def key(limiter):
    def key_text(settings, target="/", **options):
        zones = limiter(f"{MAPS}limits: z\nzones: {{z: {{rate: 1r/s, size: 32k, {settings}}}}}")
        ticket = zones.decide(0, target, **options)
        if ticket.refusal:
            return ticket.status
        return ticket.charges[0].key[1:] if ticket.charges else None

    return key_text


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("$binary_remote_addr", "192.0.2.1"),
        ("$scheme://$host$uri", "http://example.com/b c"),
        ("$request_method $request_uri", "GET /a/../b%20c?x=1&Api%5Fkey=a+%C3%A9&flag"),
        ("$args", "x=1&Api%5Fkey=a+%C3%A9&flag"),
        ("$arg_api_key", "a é"),
        ("$arg_flag$arg_missing", None),
        ("${http_user_agent}/${cookie_sid}", "curl/first"),
        ("$server_name", "_"),
        ("everybody", "everybody"),
    ],
)
def test_variables(key, template, text):
    headers = [("user-AGENT", "curl"), ("Cookie", "xsid=no; sid=first"), ("Cookie", "sid=second")]
    target = "/a/../b%20c?x=1&Api%5Fkey=a+%C3%A9&flag"
    assert key(f'key: "{template}"', target, headers=headers) == text


@pytest.mark.parametrize(
    ("variable", "options", "text"),
    [
        ("$tier", {}, "free"),
        ("$tier", {"headers": {"X-Api-Key": "k-1"}}, "pro"),
        ("$tier", {"headers": {"X-Api-Key": "k-10"}}, "trial"),
        ("$paying", {"headers": {"X-Api-Key": "k-1"}, "method": "POST"}, "yes"),
        ("$paying", {"headers": {"X-Api-Key": "k-1"}}, None),
        ("$token", {"headers": {"Authorization": "Bearer abc"}}, "t-abc"),
        ("$token", {"headers": {"Authorization": "Basic abc"}}, "abc"),
        ("$outsider", {"client": "10.2.0.1"}, None),
        ("$outsider", {"client": "10.1.0.2"}, "lab"),
        ("$outsider", {"client": "10.1.0.1"}, "gateway"),
    ],
)
def test_maps(key, variable, options, text):
    assert key(f"key: {variable}", **options) == text


def test_the_ipv6_prefix_shapes_the_key_through_a_map_and_never_the_matching(key):
    assert key("key: $outsider", client="2001:db8::7") is None
    assert key("key: $outsider", client="2001:db8::8") == "2001:db8::/64"
    assert key("key: $outsider, ipv6_prefix: 20", client="2001:db8::8") == "2001::/20"
    assert key("key: $outsider, ipv6_prefix: 128", client="2001:db8::8") == "2001:db8::8"


def test_a_zone_applies_when_every_when_matches_and_no_unless_does(key):
    zone = "key: k, when: {$request_method: [POST, PUT], $uri: '~^/a'}, unless: {$tier: pro}"
    assert key(zone, "/a", method="PUT") == "k"
    assert key(zone, "/a") is None
    assert key(zone, "/b", method="PUT") is None
    assert key(zone, "/a", method="PUT", headers={"X-Api-Key": "k-1"}) is None


def test_an_absent_variable_is_the_empty_string(key):
    assert key('key: k, when: {$http_authorization: ""}') == "k"
    assert key('key: k, when: {$http_authorization: ""}', headers={"Authorization": "a"}) is None


@pytest.mark.parametrize("args", ["do=login&do=read", "do=read&do=login"])
def test_repeating_an_argument_evades_no_condition(key, args):
    assert key("key: k, when: {$arg_do: login}", f"/?{args}") == "k"
    assert key("key: k, unless: {$arg_do: read}", f"/?{args}") == "k"


def test_a_repeated_value_that_feeds_a_key_must_agree_with_itself(key):
    assert key("key: $arg_id", "/?id=1&id=%31") == "1"
    assert key("key: $arg_id", "/?id=1&ID=2") == 400
    assert key("key: $tier", headers=[("X-Api-Key", "k-1"), ("X-Api-Key", "k-2")]) == 400


def test_a_dry_run_does_not_even_refuse_an_ambiguous_key(key):
    assert key("key: $arg_id, dry_run: true", "/?id=1&id=2") is None


@pytest.mark.parametrize("cookies", ["SID=a", "sid=; sid=a", "sid; sid=a"])
def test_neither_case_nor_an_empty_twin_hides_a_cookie(key, cookies):
    assert key("key: $cookie_sid", headers={"Cookie": cookies}) == "a"


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("A.B=1", "1"),
        ("%41%2e%62=1=%zz%2B", "1=%zz+"),
        ("xa.b=1&a.bx=2&axb=3&x=a.b=4&a.b%3D5&a.b=6", "6"),
        ("a.b&a.b=1", 400),
        ("a.b=1&a.b", 400),
    ],
)
def test_an_argument_is_found_by_its_whole_name_in_any_spelling(key, query, text):
    assert key('key: "${arg_a.b}"', "/?" + query) == text
