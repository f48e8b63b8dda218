import ipaddress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dripgate.engine.address import Ranges, TrustedProxies, parse_address

PROXY = parse_address("10.0.0.1")
TRUSTED = [ipaddress.ip_network("10.0.0.0/8"), ipaddress.ip_network("fd00::/8")]


@pytest.mark.parametrize(
    ("spelling", "address"),
    [
        (" 192.0.2.1\t", "192.0.2.1"),
        ("192.0.2.1:4711", "192.0.2.1"),
        ('"192.0.2.1"', "192.0.2.1"),
        ("::ffff:192.0.2.1", "192.0.2.1"),
        ("::FFFF:c000:201", "192.0.2.1"),
        ("::ffff:192.0.2.1:4711", "192.0.2.1"),
        ("[::ffff:192.0.2.1]:4711", "192.0.2.1"),
        ("2001:0DB8:0:0:0:0:0:1", "2001:db8::1"),
        ("[2001:db8::1]", "2001:db8::1"),
        ('"[2001:db8::1]:4711"', "2001:db8::1"),
        ("2001:db8:0:0:0:0:0:1:46532", "2001:db8::1"),
        ("fe80::1%eth0", "fe80::1"),
        ("fe80::1%eth0.100", "fe80::1"),
    ],
)
def test_every_spelling_is_one_address(spelling, address):
    assert parse_address(spelling).text == address


@pytest.mark.parametrize(
    "junk",
    ["", "unknown", "_hidden", "1.2.3", "1.2.3.04", "256.0.0.1", "::1::", "1.2.3.4\0", "\udcff"],
)
def test_junk_is_no_address(junk):
    assert parse_address(junk) is None


@given(st.ip_addresses())
def test_addresses_agree_with_the_standard_library(address):
    parsed = parse_address(address.exploded)
    expected = getattr(address, "ipv4_mapped", None) or address
    assert (parsed.number, parsed.bits) == (int(expected), expected.max_prefixlen)


@given(st.text(alphabet='0123456789abcdef:.[]%" \0\udcff', max_size=45))
def test_whatever_parses_is_spelt_canonically(text):
    if address := parse_address(text):
        assert parse_address(address.text) == address


@pytest.mark.parametrize(
    ("lines", "client"),
    [
        ([], "10.0.0.1"),
        (["192.0.2.1, 198.51.100.7, 10.1.1.1, fd00::1"], "198.51.100.7"),
        (["192.0.2.1", "198.51.100.7,", "10.1.1.1"], "198.51.100.7"),
        (["10.2.2.2, 10.1.1.1"], "10.2.2.2"),
        (["192.0.2.1, unknown, 10.1.1.1"], "10.1.1.1"),
    ],
)
def test_the_client_is_the_rightmost_untrusted_address(lines, client):
    assert TrustedProxies(TRUSTED, "X-Forwarded-For").client_behind(PROXY, lines).text == client


def test_the_forwarded_header_is_read_by_its_own_syntax():
    line = 'for=192.0.2.1, proto=https;For="[2001:db8::7]:4711";by=10.0.0.2, for=10.0.0.2'
    assert TrustedProxies(TRUSTED, "Forwarded").client_behind(PROXY, [line]).text == "2001:db8::7"


def test_the_longest_range_wins_and_families_stay_apart():
    networks = ["10.0.0.0/8", "10.1.0.0/16", "::/0"]
    ranges = Ranges((ipaddress.ip_network(text), text) for text in networks)
    found = [
        ranges.find(parse_address(text)) for text in ("10.2.0.1", "10.1.0.1", "::5", "0.0.0.5")
    ]
    assert found == [*networks, None]


@given(st.ip_addresses(network="2000::/3"), st.lists(st.sampled_from([0, 48, 64, 127]), min_size=2))
def test_an_address_is_grouped_by_whichever_prefix_is_asked_for(address, prefixes):
    parsed = parse_address(str(address))
    for prefix in prefixes:
        group = ipaddress.ip_network(parsed.grouped(prefix))
        assert group == ipaddress.ip_network((address, prefix), strict=False)
