"""The zones, backends and listeners that a full import writes."""

import re

import pytest
import trustme
import yaml

from dripgate.offline.explain import explain
from dripgate.offline.nginx import NginxError
from tests.support.importing import PASS, ZONE


def test_a_requests_id_is_carried_over(convert):
    result = convert(f"server {{ location / {{ {PASS} proxy_set_header X-Id $request_id; }} }}")
    assert result.config.routes[0].request_headers.set["X-Id"].text == "$request_id"


@pytest.mark.parametrize(
    "maps",
    [
        "",
        "map $jwt_sub $who { default 1; }",
        "map $who $who { default 1; }",
        "js_set $who auth.who;",
        'map $binary_remote_addr $who { "~^(?<net>...).$" $net; }',
        'geo $binary_remote_addr $who { default 1; 10.0.0.0/8 ""; }',
        'map $uri $who { default ""; } if ($arg_a) { set $who $remote_addr; }',
    ],
)
def test_an_unknown_variable_is_reported_and_its_zone_still_limits(convert, maps):
    result = convert(f"{maps}\nlimit_req_zone $who zone=z:1m rate=1r/s; limit_req zone=z; {PASS}")
    assert re.search(r"site.conf:2: limit_req_zone: .*\$who.* by address", result.notes)
    assert [key.text for key in result.config.zones["z"].key] == ["$remote_addr"]
    assert "limits: [z]" in result.yaml
    assert result.summary.endswith("1 found, 0 carried over.")


@pytest.mark.parametrize(
    ("written", "rate"), [("1r/m", "0.016r/s"), ("100r/m", "1.666r/s"), ("30r/m", "30r/m")]
)
def test_a_per_minute_rate_is_rounded_as_nginx_rounds_it(convert, written, rate):
    yaml = convert(f"limit_req_zone $host zone=z:1m rate={written};").yaml
    assert f"rate: {rate}\n" in yaml
    assert (f"# nginx rounds {written}" in yaml) == (rate != written)


def test_a_backends_weights_timeouts_and_tls_are_carried_over(convert):
    result = convert("""
        upstream app { least_conn; server a:1 weight=3; server b:1; server c:1 backup; }
        proxy_read_timeout 1m30s; limit_rate 2k; limit_rate_after 1m;
        location / { proxy_pass https://app; }""")
    written = yaml.safe_load(result.yaml)
    assert written["upstreams"]["app"] == {
        "servers": [{"url": "https://a:1", "weight": 3}, "https://b:1"],
        "balance": "least_connections",
        "keepalive": False,
        "tls": {"server_name": "app", "verify": False},
    }
    assert written["routes"][0]["timeouts"] == {"read": "90s"}
    pacer = written["zones"]["limit_rate_2k"]
    assert (pacer["rate"], pacer["burst"]) == ("2k/s", "1m")
    assert "no backup servers" in result.notes


def test_what_nginx_serves_itself_goes_to_the_given_upstream(convert):
    text = r"location / { root /srv; } location ~ \.php$ { fastcgi_pass unix:/run/php; }"
    assert convert(text, upstream="web:81").fate_of("/a.php") == "http://web:81"
    assert "502" in convert(text).fate_of("/a.php")
    assert "--upstream" in convert(text).notes


def test_a_server_on_a_private_port_stays_off_the_public_one(convert):
    text = f"""{ZONE}
        server {{ listen 127.0.0.1:81; server_name admin; location / {{ return 201; }} }}
        server {{ listen 80; listen [::]:80; location / {{ limit_req zone=z; {PASS} }} }}"""
    public, private = convert(text), convert(text, listen="127.0.0.1:81")
    assert "listen: ['0.0.0.0:80', '[::]:80']" in public.yaml
    assert public.fate_of("admin/") == "http://127.0.0.1:9000"
    assert "--listen 127.0.0.1:81" in public.notes
    assert "201" in private.fate_of("admin/")
    with pytest.raises(NginxError, match="no server listens on"):
        convert(text, listen="82")


def test_tls_and_the_proxy_protocol_are_carried_over(convert):
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("a.test").private_key_and_cert_chain_pem.write_to_path("a.pem")
    result = convert("""
        listen 443 ssl proxy_protocol; ssl_certificate a.pem; ssl_certificate_key a.pem;
        set_real_ip_from 10.0.0.0/8; real_ip_header proxy_protocol;
        location /lax { proxy_pass https://b.test; }
        location / {
            proxy_pass https://b.test; proxy_ssl_verify on; proxy_ssl_trusted_certificate ca.pem;
        }""")
    (listener,) = result.config.listen
    lax, strict = (result.config.upstream_of(route).tls for route in result.config.routes)
    assert (listener.tls.cert.name, listener.proxy_protocol) == ("a.pem", True)
    assert (lax.verify, strict.verify, strict.ca.path.name) == (False, True, "ca.pem")
    assert not result.notes


def test_only_a_key_that_may_hold_an_address_gets_an_ipv6_prefix(convert):
    result = convert("""
        map $http_a $who { "" $binary_remote_addr; }
        limit_req_zone $who zone=mapped:1m rate=1r/s;
        limit_req_zone $uri zone=plain:1m rate=1r/s;""")
    assert [zone.ipv6_prefix for zone in result.config.zones.values()] == [128, 64]
    assert "      '': $remote_addr\n" in result.yaml


NEWER_VARIABLES = ["status", "body_bytes_sent", "body_kind", "upstream_http_x_id", "bearer_token"]


def limited_by(key, maps=""):
    return f"""{maps} limit_req_zone {key} zone=z:1m rate=1r/s;
        server {{ location / {{ limit_req zone=z; proxy_set_header X-K {key}; {PASS} }} }}"""


@pytest.mark.parametrize("name", NEWER_VARIABLES)
def test_a_variable_of_the_body_or_the_response_is_not_taken_for_dripgates(convert, name):
    result = convert(limited_by(f"${name}"))
    assert f"${name}" in result.notes
    assert [key.text for key in result.config.zones["z"].key] == ["$remote_addr"]


@pytest.mark.parametrize("name", [*NEWER_VARIABLES, "llm_estimate"])
def test_a_map_keeps_its_meaning_under_the_name_of_such_a_variable(convert, name):
    result = convert(limited_by(f"${name}", f"map $uri ${name} {{ default a; /b b; }}"))
    said = explain(result.config, "/b", "GET", [], "192.0.2.1")
    assert f'Its key is "b", from ${name}.' in said
    assert "the body" not in said


@pytest.mark.parametrize("name", ["status", "upstream_http_x_id", "body_bytes_sent"])
def test_a_variable_of_the_response_is_said_to_come_too_late(convert, name):
    assert f"${name} is known only after the response" in convert(limited_by(f"${name}")).notes


def test_no_header_is_believed_beside_the_proxy_protocol(convert):
    result = convert(f"""listen 80 proxy_protocol; {PASS}
        set_real_ip_from 10.0.0.0/8; real_ip_header proxy_protocol;""")
    assert result.settings["client_ip_header"] == "none"
    assert result.settings["trusted_proxies"] == ["10.0.0.0/8"]


def test_the_settings_of_a_clients_connection_are_carried_over(convert):
    result = convert(f"""
        large_client_header_buffers 4 32k; underscores_in_headers on;
        keepalive_timeout 650s; client_header_timeout 1m5s;
        location / {{ client_body_timeout 1w; send_timeout 9; {PASS} }}""")
    assert (result.settings["max_head_size"], result.config.allow_underscores) == ("128k", True)
    assert result.settings["timeouts"] == {"head": "65s", "idle": "650s"}
    assert result.route("/")["timeouts"] == {"send": "9s", "body": "7d"}
    assert not result.notes


@pytest.mark.parametrize(
    ("in_upstream", "in_location", "expected"),
    [
        ("server a:1;", "", {"keepalive": False}),
        ("server a:1; keepalive 8;", "", {}),
        ("server a:1; keepalive 8;", "proxy_ignore_client_abort on;", {"client_abort": "wait"}),
        (
            "server a:1 max_conns=4; server b:1 max_conns=4; keepalive 8;",
            "",
            {"max_in_flight": 4, "queue": {"size": 0}, "client_abort": "close"},
        ),
        ("server a:1 max_conns=4; server b:1; keepalive 8;", "", {}),
    ],
)
def test_an_upstreams_connections_are_as_in_nginx(convert, in_upstream, in_location, expected):
    result = convert(f"upstream app {{ {in_upstream} }} {in_location} proxy_pass http://app;")
    written = result.settings["upstreams"]["app"]
    del written["servers"]
    assert written == expected
    assert ("max_conns" in result.notes) == ("max_conns" in in_upstream)


def test_only_a_location_that_forwards_upgrade_tunnels_websocket(convert):
    result = convert(f"""location / {{ {PASS} }} location /ws {{ {PASS} proxy_read_timeout 2h;
        proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade; }}""")
    assert [route.upgrades for route in result.config.routes] == [(), ("websocket",)]
    assert result.route("/ws")["timeouts"] == {"read": "2h", "tunnel": "2h"}


def test_a_host_name_in_a_geo_is_left_out_alone(convert):
    result = convert(limited_by("$who", "geo $who { default a;\noffice.test b; 10.0.0.0/8 c; }"))
    assert result.settings["maps"]["who"]["values"] == {"10.0.0.0/8": "c"}
    assert result.notes.startswith("site.conf:2: office.test: dripgate looks up no host names")
