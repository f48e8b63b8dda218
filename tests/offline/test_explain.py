import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from dripgate.cli import dripgate
from dripgate.config import parse_config
from dripgate.offline.explain import explain
from dripgate.offline.explain.arguments import UsageError
from dripgate.offline.explain.routing import MAX_OTHER_ROUTES
from tests.test_docs import blocks

ROUTES = r"""
zones: {z: {key: $remote_addr, rate: 1r/m}}
routes:
  - {path: /, respond: {status: 201}}
  - {path: /a, respond: {status: 202}}
  - {path: ^~ /a/b, respond: {status: 203}}
  - {path: /a/b/c, respond: {status: 206}}
  - {path: = /a/x.php, respond: {status: 207}}
  - {path: '~ \.php$', respond: {status: 208}}
  - {path: '~ php', respond: {status: 209}}
  - {host: "*.example.com", path: /only, respond: {status: 210}, limits: z}
"""
ZONES = """
trusted_proxies: 10.0.0.0/8
max_body_size: 1k
maps:
  tier: {from: $http_x_key, default: free, values: {k1: pro}}
  paying: {from: $tier, values: {pro: $http_x_key}}
zones:
  free: {key: $remote_addr, rate: 1r/s, when: {$tier: free}, unless: {$http_x_pass: hunter2}}
  pro: {key: $paying, rate: 5r/s, burst: 9, nodelay: true}
  either: {key: [$arg_id, $server_name], rate: 1r/s, dry_run: true}
limits: [free, pro, either]
routes: [{upstream: "app:80"}, {path: /open, upstream: "app:80", inherit: false}]
"""


def ask(yaml, url, *headers, method="GET", ip="192.0.2.1"):
    return explain(parse_config(yaml), url, method, headers, ip)


def test_a_regex_that_misses_by_mistake_shows_that_no_limit_applies():
    said = ask(
        """
        zones: {login: {key: $remote_addr, rate: 5r/m}}
        routes: [{upstream: "app:80"}, {path: ~ ^/login/$, upstream: "app:80", limits: login}]
        """,
        "/login",
    )
    assert "Route / -> http://app:80" in said
    assert "~ ^/login/$: it does not match (limits: login)." in said
    assert said.endswith("No limit applies.")


@pytest.mark.parametrize(
    ("url", "sentence"),
    [
        ("/a/x", "It is the longest prefix, and no regex matches."),
        ("/a/x", "  /: it is a shorter prefix."),
        ("/a/x.php", r"~ \.php$: an exact path comes first."),
        ("/a/b.php", r"~ \.php$: ^~ keeps regexes out."),
        ("/a/b/c.php", "^~ /a/b: its ^~ counts only as the longest prefix."),
        ("/a/y.php", "/a: a regex beats it."),
        ("/y.php", "~ php: an earlier regex matches."),
        ("/a/../%61", 'Its path is matched as "/a".'),
        ("example.com/only", "*.example.com /only: it serves other hosts (limits: z)."),
        ("https://W.example.com:8443/only#top", "Only the routes that name *.example.com are"),
        ("w.example.com/a", "It gets 404, and no limit applies."),
        ("/../a", "It gets 400 before any route is chosen: the path climbs above the root."),
    ],
)
def test_it_says_why_a_route_wins_or_loses(url, sentence):
    assert sentence in ask(ROUTES, url)


async def test_the_route_is_the_one_that_the_proxy_takes(serve):
    proxy = await serve(ROUTES)
    for path in ("/", "/a/x", "/a/x.php", "/a/b.php", "/a/b/c", "/a/b/c.php", "//a/./b", "/php"):
        assert f"answered here with {(await proxy.get(path)).status}" in ask(ROUTES, path)


def test_a_zone_that_applies_shows_its_key_its_maps_and_what_it_admits():
    said = ask(ZONES, "/?id=a%0Ab", "X-Key: k1")
    assert 'Zone pro applies.\n  Its key is "k1", from $paying.' in said
    assert 'Here $paying is "k1", as $tier is "pro".\n  Here $tier is "pro", as' in said
    assert "Admits 10 requests at once, then one every 200 ms" in said
    assert 'Zone either applies, as a dry run.\n  Its key is "a\\nb", from $arg_id.' in said
    assert said.endswith("It is limited by pro.")


def test_a_skipped_zone_says_what_skipped_it():
    assert "Zone free is skipped.\n  It applies only when $tier is free." in ask(
        ZONES, "/", "X-Key: k1"
    )
    said = ask(ZONES, "/", "X-Pass: hunter2")
    assert "Zone free is skipped.\n  It does not apply when $http_x_pass matches" in said
    assert "Zone pro is skipped.\n  Its key, $paying, is empty." in said
    assert 'Its key is "_", from $server_name.' in said
    assert said.endswith("No limit is enforced: only dry runs apply.")
    assert "inherit: false, which drops free, pro, either" in ask(ZONES, "/open")


def test_a_header_that_connection_names_sways_no_limit():
    assert "It is limited by pro." in ask(ZONES, "/", "X-Key: k1")
    assert "It is limited by free." in ask(ZONES, "/", "X-Key: k1", "Connection: close, X-Key")


def test_a_secret_of_the_configuration_is_not_shown():
    assert "hunter2" not in ask(ZONES, "/", "X-Pass: guess")


def test_the_clients_address_is_believed_only_from_a_trusted_proxy():
    header = "X-Forwarded-For: 2001:db8::1, 10.0.0.2"
    assert 'Its key is "2001:db8::/64"' in ask(ZONES, "/", header, ip="10.0.0.1")
    said = ask(ZONES, "/", header)
    assert "not a trusted proxy, so X-Forwarded-For is ignored" in said
    assert 'Its key is "192.0.2.1"' in said


def test_it_tells_of_refusals_that_come_before_the_limits():
    assert "It gets 400 and is not counted" in ask(ZONES, "/", "X-Key: a", "X-Key: b")
    assert "It gets 413 and is not counted" in ask(ZONES, "/", "Content-Length: 1025")
    assert "It is a dry run, and $arg_id arrived twice" in ask(ZONES, "/?id=1&id=2")


def test_a_long_list_of_other_routes_is_cut_with_the_nearest_first():
    routes = "".join(f"  - {{path: /r{n}/, respond: {{}}, limits: z}}\n" for n in range(50))
    said = ask(ROUTES + routes.replace("{}", "{status: 200}"), "/r49")
    assert "Passed over:\n    /r49/: it does not match" in said
    assert f"and {50 - MAX_OTHER_ROUTES} more." in said


@pytest.mark.parametrize(
    ("url", "headers", "options"),
    [
        ("ftp://a/", [], {}),
        ("", [], {}),
        ("http://me:secret@a/", [], {}),
        ("/a b", [], {}),
        ("/", ["no colon"], {}),
        ("/", [], {"ip": "me"}),
        ("/", [], {"method": "GET /"}),
    ],
)
def test_bad_usage_is_named(url, headers, options):
    with pytest.raises(UsageError):
        ask(ROUTES, url, *headers, **options)


def test_the_example_in_the_docs_is_what_it_prints(tmp_path, monkeypatch):
    page = Path(__file__).parents[2] / "docs" / "matching.md"
    (tmp_path / "dripgate.yaml").write_text(blocks(page, "yaml")[0])
    monkeypatch.chdir(tmp_path)
    command, _, shown = blocks(page, "console")[0].partition("\n")
    assert CliRunner().invoke(dripgate, shlex.split(command)[2:]).stdout == shown
