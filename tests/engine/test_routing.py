import posixpath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dripgate.config import parse_config
from dripgate.engine.request import BadRequestError, host_of, normalize_path
from dripgate.engine.routing import Router
from tests.support.limiter import make_request

CONFIG = parse_config(r"""
x-ok: &ok {respond: {status: 200}}
routes:
  - {<<: *ok, path: /}
  - {<<: *ok, path: = /}
  - {<<: *ok, path: /docs/}
  - {<<: *ok, path: /docs/api/}
  - {<<: *ok, path: ^~ /images/}
  - {<<: *ok, path: /images/private/}
  - {<<: *ok, path: '~* \.png$'}
  - {<<: *ok, path: '~ logo'}
  - {<<: *ok, path: /only, host: [shop.example.com, shop.example.net]}
  - {<<: *ok, host: "*.example.com"}
  - {<<: *ok, host: "*.eu.example.com"}
""")
ROUTER = Router((route.host, route.path, route.name) for route in CONFIG.routes)


@pytest.mark.parametrize(
    ("uri", "route"),
    [
        ("/", "= /"),
        ("/index.html", "/"),
        ("/docs", "/"),
        ("/docs/intro", "/docs/"),
        ("/docs/api/zones", "/docs/api/"),
        ("/docs/logo.PNG", r"~* \.png$"),
        ("/docs/logo.svg", "~ logo"),
        ("/images/logo.png", "^~ /images/"),
        ("/images/private/a.png", r"~* \.png$"),
    ],
)
def test_paths_have_nginxs_precedence(uri, route):
    assert ROUTER.find("other.example", uri) == route


@pytest.mark.parametrize(
    ("host", "uri", "route"),
    [
        ("shop.example.net", "/only", "shop.example.com,shop.example.net /only"),
        ("shop.example.com", "/docs/", None),
        ("a.b.example.com", "/docs/", "*.example.com /"),
        ("a.eu.example.com", "/docs/", "*.eu.example.com /"),
        ("example.com", "/docs/", "/docs/"),
        ("", "/docs/", "/docs/"),
    ],
)
def test_the_host_is_chosen_before_the_path(host, uri, route):
    assert ROUTER.find(host, uri) == route


@pytest.mark.parametrize(
    ("authority", "host"),
    [("Example.COM.:8080", "example.com"), ("a_b:", "a_b"), ("[2001:DB8::1]:80", "[2001:db8::1]")],
)
def test_a_host_has_one_spelling(authority, host):
    assert host_of(authority) == host


@pytest.mark.parametrize("authority", ["", "a/b c", "a..b", "me@a", "a:b", "\u212a.com", "a" * 300])
def test_a_malformed_host_is_refused(authority):
    with pytest.raises(BadRequestError):
        host_of(authority)


@pytest.mark.parametrize(
    ("target", "uri"),
    [
        ("/a/b/..", "/a/"),
        ("/a/.", "/a/"),
        ("/a/..b", "/a/..b"),
        ("/%2561", "/%61"),
        ("/a%3Fb?c", "/a?b"),
    ],
)
def test_a_path_is_decoded_once_and_resolved(target, uri):
    assert make_request(target).uri == uri


@pytest.mark.parametrize("target", ["/../x", "/a/%2e%2e/..", "/%zz", "/%0", "/%00", "/a#/../b"])
def test_a_path_that_reads_two_ways_is_refused(target):
    with pytest.raises(BadRequestError):
        make_request(target)


@given(st.lists(st.sampled_from(["a", "b.c", ".d", "", ".", ".."]), max_size=8))
def test_normalising_agrees_with_the_standard_library(segments):
    path = "/r" * 8 + "/" + "/".join(segments)
    assert (normalize_path(path).rstrip("/") or "/") == posixpath.normpath(path)
    assert make_request(path).uri == normalize_path(path)
