"""What `--limits-only` writes, prints and warns of."""

import re
from pathlib import Path

import pytest
import trustme

from dripgate.offline.nginx import NginxError
from tests.support.gateways import SHIPPED
from tests.support.importing import DECIDING, IN_FRONT, PASS, ZONE
from tests.support.simulating import combined

PHP = r"location ~ \.php$ { limit_req zone=z; fastcgi_pass a:1; }"
BOTH_FORMS = pytest.mark.parametrize("form", [IN_FRONT, DECIDING], ids=["in front", "deciding"])


def in_front_of(url):
    return {**IN_FRONT, "upstream": url}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limits_only": True}, "exactly one of --upstream URL, .* and --decide"),
        ({**IN_FRONT, "decide": True}, "exactly one of"),
        ({"decide": True}, "--decide needs --limits-only"),
        (in_front_of("127.0.0.1:81"), "nginx has other servers on port 81"),
        (in_front_of("a:1"), "nginx has a backend on port 1"),
    ],
)
def test_wrong_options_get_a_message(convert, options, message):
    with pytest.raises(NginxError, match=message):
        convert(f"{ZONE} server {{ {PHP} }} server {{ listen 81; }}", **options)


@BOTH_FORMS
def test_nothing_is_closed_and_the_result_replays_at_once(convert, simulator, form):
    unreadable = r'location ~ "\p{L}" { deny all; }'
    result = convert(f"{ZONE} auth_basic a; if ($a) {{ return 403; }} {unreadable} {PHP}", **form)
    assert result.limits_by_path() == {"/": [], r"~ \.php$": ["z"]}
    assert not any({"deny", "respond"} & each.keys() for each in result.settings["routes"])
    log = [combined(request=f"GET {path} HTTP/1.1") for path in ("/a.php", "/b.php")]
    assert simulator.outcomes(log, config=result.yaml) == ["PASSED", "REJECTED"]


@pytest.mark.parametrize(
    ("text", "path", "limits"),
    [
        ("location / { try_files $uri /index.php$is_args$args; }", "/", ["z"]),
        ("location / { try_files $uri /index.php; limit_req zone=y; }", "/", ["y"]),
        ("location / { try_files $uri /index.html; }", "/", []),
        ("location / { try_files $uri @a; } location @a { rewrite ^ /a.php last; }", "/", ["z"]),
        ("location / { limit_req zone=y; rewrite ^(.*)$ /a.php?$1 last; }", "/", ["z"]),
        ("location = /a { rewrite ^/a$ /a.php; }", "= /a", ["z"]),
        ("location / { limit_req zone=y; rewrite ^ /a.php break; }", "/", ["y"]),
        (r"rewrite ^/p/(\d+) /a.php?p=$1 last;", r"~ ^/p/(\d+)", ["z"]),
        ("limit_req zone=y; location /a { return 204; }", "/a", []),
        ("limit_req zone=y; location /a { if ($a) { break; } return 204; }", "/a", ["y"]),
        ("limit_req zone=y; location /a { internal; }", "/a", []),
    ],
)
def test_a_route_gets_the_limits_of_where_nginx_surely_leads_it(convert, text, path, limits):
    result = convert(f"{ZONE} {ZONE.replace('=z', '=y')} {PHP} {text}", **IN_FRONT)
    assert result.limits_by_path()[path] == limits
    assert "it can lead" not in result.notes
    assert ("the limits of site.conf:1" in result.notes) == (limits == ["z"])


@BOTH_FORMS
@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("rewrite ^/p/(.*) /$1.php last;", "rewrite"),
        ("if (!-e $request_filename) { rewrite ^ /index.php last; }", "rewrite"),
        ("location / { rewrite ^/p /a.php last; }", "rewrite"),
        ("location / { try_files $uri /index.php$uri; }", "try_files"),
        ("location @a { rewrite ^/p /a.php last; }", "rewrite"),
        ("if ($a) { break; } rewrite ^/p /a.php last;", "rewrite"),
        ("index index.html index.php;", "index"),
        ("error_page 404 = /index.php;", "error_page"),
    ],
)
def test_any_other_way_to_another_locations_limits_is_reported(convert, form, text, name):
    result = convert(f"{ZONE} {PHP}\n{text}", **form)
    assert f"site.conf:2: {name}: it can lead" in result.notes
    assert not deletes_a_limit(result)
    same_everywhere = convert(f"{ZONE} limit_req zone=z; {PHP}\n{text}", **form)
    assert "it can lead" not in same_everywhere.notes
    assert deletes_a_limit(same_everywhere)


@pytest.mark.parametrize(
    ("form", "text", "note"),
    [
        (DECIDING, "auth_request /who;", "auth_request: a location has only one"),
        (DECIDING, "satisfy any;", "satisfy: with satisfy any"),
        (DECIDING, "error_page 404 /a;", "error_page: it would turn refusals into 403"),
        (DECIDING, "return 204;", "return: it answers before nginx asks"),
        (DECIDING, "auth_basic a;", "auth_basic: nginx refuses a wrong password before"),
        (DECIDING, "limit_conn c 1;", "limit_conn: a check cannot tell"),
        (IN_FRONT, "error_page 503 /a;", "error_page: dripgate's refusals do not get"),
        (IN_FRONT, "if ($server_port = 80) { }", "if: $server_port now comes from dripgate"),
        (IN_FRONT, "set $a ${realip_remote_addr};", "set: $realip_remote_addr now comes"),
        (IN_FRONT, "return 444;", "return: when nginx closes the connection"),
        (IN_FRONT, "if ($a) { return 403; }", "return: nginx answered these requests before"),
    ],
)
def test_what_works_another_way_is_reported_with_its_line(convert, form, text, note):
    site = f"{ZONE} limit_conn_zone $uri zone=c:1m; {PHP} location /a {{\n{text} }}"
    assert f"site.conf:2: {note}" in convert(site, **form).notes


def test_in_front_no_size_or_timeout_is_below_nginxs(convert):
    result = convert(
        f"""large_client_header_buffers 8 32k; underscores_in_headers on; keepalive_timeout 5m;
        location /a {{ fastcgi_read_timeout 2h; client_body_timeout 5s; }}
        location /b {{ proxy_send_timeout 2m; client_max_body_size 1k; {PASS} }}""",
        **IN_FRONT,
    )
    assert result.settings["timeouts"] == {
        "head": "1m",
        "idle": "5m",
        "body": "1m",
        "send": "2m",
        "read": "123m",
        "tunnel": "2h",
    }
    assert (result.settings["max_head_size"], result.config.allow_underscores) == ("256k", True)
    assert all(route.upgrades == ("websocket",) for route in result.config.routes)


@pytest.mark.parametrize(
    ("url", "ours", "nginxs", "trusted"),
    [
        ("127.0.0.1:8081", "0.0.0.0:80", "127.0.0.1:8081", "127.0.0.1"),
        ("[::1]:80", "0.0.0.0:8080", "[::1]:80", "::1"),
        ("http://web:80", "0.0.0.0:80", "80", "DRIPGATE_ADDRESS"),
        ("unix:/run/web.sock", "0.0.0.0:80", "unix:/run/web.sock", "unix:"),
    ],
)
def test_dripgate_and_nginx_never_share_a_port(convert, url, ours, nginxs, trusted):
    result = convert(f"server {{\nlisten 80;\n{PASS} }}", **in_front_of(url))
    assert result.settings["listen"] == [ours]
    assert "site.conf:2: listen\n" in result.advice
    assert f"listen {nginxs} default_server;\n      set_real_ip_from {trusted};" in result.advice
    assert ("Send the clients there" in result.notes) == (ours != "0.0.0.0:80")


def test_in_front_dripgate_takes_over_tls_and_says_what_that_changes(convert):
    trustme.CA().issue_cert("a.test").private_key_and_cert_chain_pem.write_to_path("a.pem")
    site = "listen 443 ssl; ssl_certificate a.pem; ssl_certificate_key a.pem; ssl_ciphers a;"
    plain, secure = (
        convert(site, **in_front_of(f"{s}://127.0.0.1:8443")) for s in ("http", "https")
    )
    assert secure.config.listen[0].tls.cert == Path("a.pem").absolute()
    assert "listen 127.0.0.1:8443 ssl default_server;" in secure.advice
    assert "ssl_ciphers: clients now connect to dripgate" in secure.notes
    assert ("$scheme" in plain.notes, "$scheme" in secure.notes) == (True, False)


def test_a_server_that_clients_still_reach_directly_keeps_its_limits(convert):
    site = f"""{ZONE} server {{ listen 80; listen 81;\n{PHP} }}
        server {{ listen 80; server_name b;\n{PHP} }}"""
    assert re.findall(r"(\d+): limit_req\n", convert(site, **IN_FRONT).advice) == ["4"]


@pytest.mark.parametrize("value", ["on", "optional"])
def test_dripgate_does_not_stand_in_front_of_a_check_of_certificates(convert, value):
    site = f"ssl_verify_client {value}; {PASS}"
    with pytest.raises(NginxError, match=r"ssl_verify_client: .* use --decide"):
        convert(site, **IN_FRONT)
    assert convert(site, **DECIDING).advice


def test_a_server_that_stays_keeps_what_is_deleted_from_a_shared_file(convert):
    Path("cdn").write_text("set_real_ip_from 10.0.0.0/8;")
    site = f"{ZONE} server {{ include cdn; {PHP} }}\nserver {{ listen 127.0.0.1:80; include cdn; }}"
    result = convert(site, **IN_FRONT)
    assert re.search(r"Copy .* server at site.conf:2,[^:]*:\s+cdn:1: set_real_ip", result.advice)
    assert "site.conf:2: listen: nginx and dripgate may not both get this port" in result.notes


def deletes_a_limit(result):
    return "since dripgate now applies the limits" in result.advice


@BOTH_FORMS
@pytest.mark.parametrize(
    ("text", "carried"),
    [
        ("limit_req zone=elsewhere; location / { }", 0),
        ("server { limit_req zone=elsewhere; }", 0),
        ("limit_req_zone $remote_user zone=y:1m rate=1r/s; server { limit_req zone=y; }", 0),
        (f"merge_slashes off; {PHP}", 1),
        (f"server {{ }} server {{ server_name a ~^b; {PHP} }}", 1),
        (f'server {{ server_name a; }} server {{ server_name b ""; {PHP} }}', 1),
        (r'limit_req zone=z; location ~ "\p{L}" { }', 1),
        (f"{PHP} location / {{ if ($a) {{ rewrite ^ /a.php last; }} rewrite ^ /b last; }}", 1),
    ],
)
def test_no_step_deletes_a_limit_that_dripgate_may_miss(convert, form, text, carried):
    result = convert(f"{ZONE} {text}", **form)
    assert not deletes_a_limit(result)
    assert result.summary.endswith(f"1 found, {carried} carried over.")
    assert any(result.limits_by_path().values()) == bool(carried)
    assert ": limit_req: " in result.notes


@pytest.mark.parametrize(
    ("key", "burst", "why"),
    [
        ("$host", "burst=30", "beyond the 30s of a check"),
        ("$host", "burst=30 delay=1", ""),
        ("$host", "burst=30 nodelay", ""),
        ("$http_x_real_ip", "", "reads $http_x_real_ip, which a check replaces"),
        ("$large", "", "reads $http_content_length"),
    ],
)
def test_a_limit_that_a_check_cannot_apply_stays_in_nginx(convert, key, burst, why):
    site = f"""map $content_length $large {{ ~.... 1; }}
        limit_req_zone {key} zone=z:1m rate=1r/s; limit_req zone=z {burst}; {PASS}"""
    result = convert(site, **DECIDING)
    assert why in result.notes
    assert (deletes_a_limit(result), "1 carried" in result.summary) == (not why, not why)
    assert deletes_a_limit(convert(site, **IN_FRONT))


def test_the_deciding_port_is_none_that_nginx_uses(convert):
    result = convert("listen 8081; proxy_pass http://127.0.0.1:8082;", **DECIDING)
    assert str(result.config.listen[0].address) == "127.0.0.1:8083"
    assert "server 127.0.0.1:8083;" in result.advice


def test_the_printed_lines_are_those_of_the_shipped_file(convert):
    shipped = re.sub(r"#.*", "", (SHIPPED / "nginx.conf").read_text())
    not_about_dripgate = r"server \{\s+listen.*?\}|location @dripgate_down \{.*?\}"
    shipped = re.sub(not_about_dripgate, "", shipped, flags=re.DOTALL)
    printed = re.findall(r"^ {6}(?!site.conf)(.*)", convert(PASS, **DECIDING).advice, re.MULTILINE)
    words = shipped.replace("@forbidden", "@dripgate_refused").split()
    assert " ".join(printed).split() == words[:-1]
