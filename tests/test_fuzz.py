"""Damaged input to the parsers that we wrote gives a sound value or the parser's own error.

Log lines and PROXY headers are damaged beside their other tests.
"""

import ipaddress
import posixpath
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dripgate.config import units
from dripgate.config.problems import BadValueError
from dripgate.engine.address import TrustedProxies, parse_address
from dripgate.engine.request import BadRequestError, Request, host_of
from dripgate.limits import units as formats
from tests.support.mutation import mutants

PROXY = parse_address("10.0.0.1")
TRUSTED = [ipaddress.ip_network("10.0.0.0/8"), ipaddress.ip_network("fd00::/8")]
ODD = ["\0", "\t", " ", "é", "٣", "K", "\udcff", "9" * 40]

thorough = settings(max_examples=settings.default.max_examples * 5)

chains = mutants(
    [
        "192.0.2.1, 198.51.100.7:443, 10.1.1.1",
        '[2001:db8::7]:4711, ::ffff:192.0.2.9, "fd00::1%eth0"',
        'for=192.0.2.1;proto=https, For="[2001:db8::7]:4711";by=10.0.0.2',
    ],
    [*ODD, *',;:.[]%"', "::", "for=", "10.0.0.2", "unknown"],
)
targets = mutants(
    ["/a/b/../c/./d?x=/../y", "/static/%2e%2e/%6cogin/", "//a//%2F%c3%a9/.b/..c;x"],
    [*ODD, *"/.?#%\\", "..", "/../", "%2e", "%2f", "%25", "%00", "%ff"],
)
hosts = mutants(["Example.COM.:8080", "[2001:db8::1]:443", "a_b.c-d"], [*ODD, *".:[]@/\n"])
quantities = mutants(
    ["10r/s", "0.5 R/M", "1000r/d", "50ms", "1.5h", "64k", "1.5 MiB", "512k/s", "20"],
    [*ODD, *"0.-+/_,e", "r/", "ms", "g", "999999", "inf"],
)


@pytest.mark.parametrize("header", ["X-Forwarded-For", "Forwarded"])
@thorough
@given(chains)
def test_a_forwarded_chain_gives_a_real_address_and_cannot_outrank_the_balancer(header, chain):
    proxies = TrustedProxies(TRUSTED, header)
    client = proxies.client_behind(PROXY, [chain])
    real = ipaddress.ip_address(client.text)
    assert (client.number, client.bits) == (int(real), real.max_prefixlen)

    appended = "for=203.0.113.5" if header == "Forwarded" else "203.0.113.5"
    assert proxies.client_behind(PROXY, [f"{chain}, {appended}"]).text == "203.0.113.5"


@thorough
@given(targets.filter(lambda target: target.startswith("/") and "\0" not in target))
def test_a_target_is_refused_or_has_one_spelling(target):
    def uri_of(target):
        return Request(PROXY, "GET", "http", "", target, {}).uri

    try:
        uri = uri_of(target)
    except BadRequestError:
        return
    assert (uri.rstrip("/") or "/") == posixpath.normpath(uri)
    assert "\0" not in uri
    assert uri_of(quote(uri, errors="surrogateescape")) == uri


@thorough
@given(hosts)
def test_a_host_is_refused_or_has_one_spelling(authority):
    try:
        host = host_of(authority)
    except BadRequestError:
        return
    assert host_of(host) == host == host.lower()
    assert host.isascii()
    assert not set(host) & set("@/ \t\n\0")


@thorough
@given(quantities, st.sampled_from(["duration", "size", "rate"]))
def test_a_quantity_is_refused_or_is_shown_as_what_it_is(text, kind):
    parse, show = getattr(units, f"parse_{kind}"), getattr(formats, f"format_{kind}")
    try:
        value = parse(text)
    except BadValueError:
        return
    assert parse(show(value)) == value
