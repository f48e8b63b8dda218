"""What a full import makes of nginx's checks: deny rules, or closed routes."""

import re
from pathlib import Path

import pytest

from dripgate.config import parse_config
from tests.support.importing import BACKEND, PASS, ZONE


@pytest.mark.parametrize(
    "guard",
    [
        "auth_basic staff;",
        "auth_request /auth;",
        "auth_radius staff;",
        'access_by_lua_block { check("}") }',
        'access_by_lua_block{ check("}") }',
        "server_rewrite_by_lua_block { check() }",
        "if ($arg_a) { fastcgi_pass a:1; }",
        'if ($remote_user != "hunter2") { return 401; }',
        "if ($http_a = $http_b) { return 401; }",
        "if ($cookie_a-b) { return 401; }",
        "if (-f /run/maintenance) { return 503; }",
        "if ($arg_old) { return 302 /new; }",
        "rewrite ^/a/(.*) /$1 break;",
        "return 301 https://$host$request_uri;",
    ],
)
def test_what_decides_who_gets_in_closes_its_route_and_is_reported(convert, guard):
    result = convert(f"location / {{ {PASS} }}\nlocation /a {{ {guard} {PASS} }}")
    assert result.fate_of("/a") == "denied with 403"
    assert result.fate_of("/b") == "http://127.0.0.1:9000"
    assert re.search(r"^site.conf:2: \w+: .* CLOSED with 403.$", result.notes, re.MULTILINE)
    assert "1 of 2" in result.advice
    assert "--limits-only" in result.advice
    assert "site.conf:2" in result.yaml.partition("\n\n")[0]
    assert "hunter2" not in result.yaml


@pytest.mark.parametrize(
    "target", ["http://$backend", "http://a:1/other/", "http://a:1/v$request_uri"]
)
def test_a_backend_never_gets_another_path_than_from_nginx(convert, target):
    assert "403" in convert(f"location /a/ {{ proxy_pass {target}; }}").fate_of("/a/x")


def test_checks_are_inherited_until_a_level_lifts_them(convert):
    result = convert(f"""
        auth_basic staff; deny 192.0.2.1;
        location /a {{ auth_basic off; {PASS} }}
        location /b {{ allow all; {PASS} }}
        location /c {{ auth_basic off; allow all; {PASS} }}""")
    assert ["403" in result.fate_of(path) for path in ("/a", "/b", "/c")] == [True, True, False]


def test_a_servers_if_closes_it_all_and_its_rewrite_only_what_it_matches(convert):
    locations = f"location ^~ / {{ {PASS} }} location = /old/x {{ {PASS} }}"
    assert "403" in convert(f"if ($bot) {{ return 444; }} {locations}").fate_of("/")
    result = convert(f"rewrite ^/old/ /new permanent; {locations}")
    assert ["403" in result.fate_of(path) for path in ("/old/x", "/old/y", "/")] == [
        True,
        True,
        False,
    ]


def test_a_regex_that_cannot_be_read_closes_whatever_it_might_match(convert):
    unreadable = r'location ~ "\p{L}" { deny all; }'
    result = convert(f"location / {{ {PASS} }} location /a {{ {PASS} {unreadable} }}")
    assert ["403" in result.fate_of(path) for path in ("/a/x", "/b")] == [True, False]


def test_a_named_fallback_brings_its_limits_and_its_checks(convert):
    text = f"{ZONE} location / {{ try_files $uri @a; }} location @a {{ limit_req zone=z; {PASS} }}"
    assert "limits: [z]" in convert(text).yaml
    assert "403" in convert(text.replace(PASS, f"deny all; {PASS}")).fate_of("/")


def test_a_named_fallback_that_nginx_serves_brings_its_limits_too(convert):
    named = "location @a { limit_req zone=z; uwsgi_pass a:1; }"
    result = convert(f"{ZONE} location / {{ try_files $uri @a; }} {named}", upstream="web:81")
    assert "upstream: http://web:81\n    limits: [z]" in result.yaml


def test_a_locations_snippet_keeps_its_checks(convert):
    assert "403" in convert(f"limit_except GET {{ deny all; }} {PASS}").fate_of("/", "POST")


@pytest.mark.parametrize("name", [r"~^admin\.", "admin.*"])
def test_a_denial_under_a_name_that_cannot_be_matched_does_not_fall_through(convert, name):
    text = f"""
        server {{ server_name www.test; location / {{ {PASS} }} }}
        server {{ server_name {name}; location / {{ deny all; }} }}"""
    result = convert(text)
    assert "403" in result.fate_of("admin.test/")
    assert result.fate_of("www.test/") == "http://127.0.0.1:9000"
    assert "site.conf:3: server_name: dripgate cannot tell" in result.notes
    redirecting = convert(text.replace("deny all", "return 301 /"))
    assert redirecting.fate_of("other.test/") == "http://127.0.0.1:9000"


def test_an_if_beside_limits_becomes_a_rule_and_every_limit_stays(convert):
    result = convert(f"""{ZONE} location / {{
        if ($http_user_agent = badbot) {{ return 403; }}
        limit_req zone=z burst=50 nodelay; limit_req_status 429; limit_req_dry_run on; {PASS} }}""")
    route, zone = result.route("/"), result.settings["zones"]["z"]
    assert route["deny"] == [{"when": {"$http_user_agent": ["badbot"]}}]
    assert (route["upstream"], route["limits"]) == (BACKEND, ["z"])
    assert (zone["burst"], zone["nodelay"], zone["dry_run"]) == (50, True, True)
    assert (result.config.status, result.notes, result.advice) == (429, "", "")


def test_reopening_a_route_leaves_each_of_its_other_checks_in_force(convert):
    result = convert(f"""{ZONE} server {{ limit_req zone=z;
        if ($geoip_country_code = XX) {{ return 403; }}
        location / {{ {PASS} }}
        location /staff {{ auth_basic staff; auth_request /who; {PASS} }}
        location /office {{ allow 10.0.0.0/8; deny all; {PASS} }}
        location /never {{ deny all; }} }}""")

    def reopen(check):
        rule = rf" *# CLOSED by {check} at .*\n( *#.*\n)* *- .*\n"
        result.yaml, count = re.subn(rule, "", result.yaml)
        assert count
        result.config = parse_config(result.yaml)
        paths = ("/", "/staff", "/office", "/never")
        return [path for path in paths if result.fate_of(path) == BACKEND]

    assert all(route["limits"] == ["z"] for route in result.settings["routes"])
    assert reopen("if") == ["/"]
    assert result.fate_of("/office", address="10.1.1.1") == BACKEND
    assert reopen("auth_basic") == ["/"]
    assert reopen("auth_request") == ["/", "/staff"]


@pytest.mark.parametrize("text", ["rewrite ^/s /t;", rf'location ~ "\p{{L}}" {{ {PASS} }}'])
def test_a_route_that_takes_the_paths_of_others_has_no_backend_to_reopen(convert, text):
    result = convert(f"{text} location /staff {{ auth_basic staff; {PASS} }}", upstream=BACKEND)
    (stand_in,) = (each for each in result.settings["routes"] if each["path"].startswith("~"))
    assert (stand_in["respond"], "upstream" in stand_in) == ({"status": 403}, False)


def test_rules_that_every_route_starts_with_are_written_once(convert):
    result = convert(f"""if ($http_a) {{ return 444; }}
        location / {{ {PASS} }} location /b {{ deny 192.0.2.1; {PASS} }}""")
    assert result.settings["deny"] == [{"unless": {"$http_a": ["", "0"]}, "status": 444}]
    assert "deny" not in result.route("/")
    assert result.route("/b")["deny"] == [{"when": {"$remote_addr": ["192.0.2.1"]}}]


def test_a_maps_literal_may_be_yamls_merge_key(convert):
    result = convert(f"map $http_a $a {{ << 1; }} if ($a) {{ return 403; }} {PASS}")
    assert result.settings["maps"]["a"]["values"] == {"<<": "1"}


def test_a_long_list_is_one_map_for_all_its_routes(convert):
    Path("blocked").write_text("".join(f"deny 10.0.{n // 250}.{n % 250};" for n in range(1000)))
    result = convert("".join(f"location /{n} {{ include blocked; {PASS} }}" for n in range(5)))
    (only,) = result.settings["maps"].values()
    assert len(only["values"]) == 1000
    assert result.fate_of("/4", address="10.0.3.249") == "denied with 403"
    assert result.fate_of("/4", address="10.0.3.250") == BACKEND
