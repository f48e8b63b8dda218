"""What the import reports, closes and refuses. `test_import_beside_nginx` has what it keeps."""

import os
import re
from pathlib import Path

import pytest
import trustme
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dripgate.config import parse_config
from dripgate.offline.explain import explain
from dripgate.offline.nginx import NginxError, import_nginx, reader
from tests.support.proxies import finished_command
from tests.test_docs import blocks

GUIDE = Path(__file__).parents[2] / "docs" / "from-nginx.md"
PASS = "proxy_pass http://127.0.0.1:9000;"
ZONE = "limit_req_zone $binary_remote_addr zone=z:1m rate=1r/s;"


class Result:
    def __init__(self, imported):
        self.yaml, self.notes = imported.yaml, "\n".join(imported.notes)
        self.config = parse_config(imported.yaml)

    def fate_of(self, url):
        return re.search(r"-> (.*)", explain(self.config, url, "GET", [], "192.0.2.1"))[1]


@pytest.fixture
def convert(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def convert(text, **options):
        Path("site.conf").write_bytes(text if isinstance(text, bytes) else text.encode())
        return Result(import_nginx(Path("site.conf"), **options))

    return convert


def test_a_requests_id_is_carried_over(convert):
    result = convert(f"server {{ location / {{ {PASS} proxy_set_header X-Id $request_id; }} }}")
    assert result.config.routes[0].request_headers.set["X-Id"].text == "$request_id"


async def test_the_guides_example_is_what_the_command_prints(tmp_path):
    (tmp_path / "site.conf").write_text(blocks(GUIDE, "nginx")[0])
    status, printed = await finished_command("import-nginx", "site.conf", cwd=tmp_path)
    yaml, _, warning = printed.partition("warning: ")
    assert (status, yaml) == (0, blocks(GUIDE, "yaml")[0])
    assert warning.startswith("site.conf:18: deny:")


async def test_bad_input_exits_2(tmp_path):
    status, printed = await finished_command("import-nginx", "absent.conf", cwd=tmp_path)
    assert (status, printed) == (2, "absent.conf: cannot be read: No such file or directory.\n")


@pytest.mark.parametrize(
    "guard",
    [
        "allow 10.0.0.0/8; deny all;",
        "deny 192.0.2.9;",
        "auth_basic staff;",
        "auth_request /auth;",
        "auth_radius staff;",
        'access_by_lua_block { check("}") }',
        'access_by_lua_block{ check("}") }',
        "server_rewrite_by_lua_block { check() }",
        "if ($arg_a) { fastcgi_pass a:1; }",
        "limit_except GET { deny all; }",
        'if ($http_x_token != "hunter2") { return 401; }',
        "rewrite ^/a/(.*) /$1 break;",
        "return 301 https://$host$request_uri;",
    ],
)
def test_what_decides_who_gets_in_closes_its_route_and_is_reported(convert, guard):
    result = convert(f"location / {{ {PASS} }}\nlocation /a {{ {guard} {PASS} }}")
    assert result.fate_of("/a") == "answered here with 403"
    assert result.fate_of("/b") == "http://127.0.0.1:9000"
    assert re.fullmatch(r"site.conf:2: \w+: .* CLOSED with 403.", result.notes)
    assert "site.conf:2" in result.yaml.partition("\n\n")[0]
    assert "hunter2" not in result.yaml


@pytest.mark.parametrize(
    "target", ["http://$backend", "http://a:1/other/", "http://a:1/v$request_uri"]
)
def test_a_backend_never_gets_another_path_than_from_nginx(convert, target):
    assert "403" in convert(f"location /a/ {{ proxy_pass {target}; }}").fate_of("/a/x")


def test_checks_are_inherited_until_a_level_lifts_them(convert):
    result = convert(f"""
        auth_basic staff; deny 192.0.2.9;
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


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("limit_req zone=elsewhere;", "no limit_req_zone declares elsewhere"),
        ("include absent;", "absent cannot be read"),
        ("include absent/*.conf;", "there is no absent"),
        ("error_page 429 /slow.html;", "error_page: it is not followed"),
        ("limit_requests 5;", "limit_requests: this directive is unknown"),
        ("stream { server { listen 53; } }", "speaks only HTTP"),
        ("limit_rate 1k;", "paces each response alone"),
        ("proxy_set_header X-User $remote_user;", "X-User is removed"),
        ("set_real_ip_from 10.0.0.1; real_ip_header X-Forwarded-For;", "real_ip_recursive"),
        ("listen 443 ssl; ssl_certificate a; ssl_certificate_key b;", "0.0.0.0:443 is left out"),
        ("listen 80 proxy_protocol;", "need set_real_ip_from"),
        ("location /a { try_files $uri /index.php; }", "try_files: it is not followed"),
        (f"{ZONE} location @a {{ limit_req zone=z; }}", "only internal redirects"),
        ("if ($request_method = OPTIONS) { return 204; }", "now limited and forwarded"),
        ("listen 80 default; server { listen 80; server_name ~^www; }", "~^www is no name"),
        ("listen [::]:80 ipv6only=off;", "add 0.0.0.0:80"),
        ("index index.php; location = /a/index.php { deny all; }", "index: it is not followed"),
        (f"{ZONE} index a.php; location ~ php$ {{ limit_req zone=z; }}", "index: it is not"),
        ("location /a { set $args a=1; }", "the client's query"),
        ("location /a { grpc_pass a:1; }", "cannot carry gRPC"),
        ("include modules.conf;", "modules.conf cannot be read"),
        ("rtmp { server { application a { allow publish all; } } }", "speaks only HTTP"),
    ],
)
def test_what_is_not_carried_over_is_reported_with_its_line(convert, text, note):
    notes = convert(f"location / {{ {PASS} }}\n{text}").notes
    assert re.search(f"^site.conf:2: .*{re.escape(note)}", notes, re.MULTILINE)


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


def test_a_named_fallback_brings_its_limits_and_its_checks(convert):
    text = f"{ZONE} location / {{ try_files $uri @a; }} location @a {{ limit_req zone=z; {PASS} }}"
    assert "limits: [z]" in convert(text).yaml
    assert "403" in convert(text.replace(PASS, f"deny all; {PASS}")).fate_of("/")


def test_a_named_fallback_that_nginx_serves_brings_its_limits_too(convert):
    named = "location @a { limit_req zone=z; uwsgi_pass a:1; }"
    result = convert(f"{ZONE} location / {{ try_files $uri @a; }} {named}", upstream="web:81")
    assert "upstream: http://web:81\n    limits: [z]" in result.yaml


def test_a_locations_snippet_keeps_its_checks(convert):
    assert "403" in convert(f"limit_except GET {{ deny all; }} {PASS}").fate_of("/")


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


def test_includes_start_from_the_main_files_folder_and_keep_their_lines(convert):
    Path("sites").mkdir()
    Path("sites/a").write_text("server { location / { include common; } }")
    Path("common").write_text(f"{PASS}\nmirror /copy;")
    result = convert("events {} http { include mime.types; include sites/*; }")
    assert result.fate_of("/") == "http://127.0.0.1:9000"
    assert result.notes.startswith("common:2: mirror:")


def test_a_sites_file_includes_from_the_folder_of_nginx_conf(convert):
    Path("sites").mkdir()
    Path("sites/a").write_text(f"location / {{ include staff; {PASS} }}")
    Path("staff").write_text("deny all;")
    Path("nginx.conf").touch()
    assert "403" in Result(import_nginx(Path("sites/a"))).fate_of("/")


def test_an_absolute_include_that_passes_over_a_copy_is_reported(convert, tmp_path):
    for folder in ("live", "copy"):
        Path(folder, "conf.d").mkdir(parents=True)
        Path(folder, "nginx.conf").write_text(f"{PASS} include {tmp_path}/live/conf.d/*;")
    assert "not the copy at copy/conf.d" in import_nginx(Path("copy/nginx.conf")).notes[0]
    assert not import_nginx(Path("live/nginx.conf")).notes


def test_only_a_key_that_may_hold_an_address_gets_an_ipv6_prefix(convert):
    result = convert("""
        map $http_a $who { "" $binary_remote_addr; }
        limit_req_zone $who zone=mapped:1m rate=1r/s;
        limit_req_zone $uri zone=plain:1m rate=1r/s;""")
    assert [zone.ipv6_prefix for zone in result.config.zones.values()] == [128, 64]
    assert "      '': $remote_addr\n" in result.yaml


def test_a_file_from_windows_gives_the_same_yaml(convert):
    text = "# Limits\n" + blocks(GUIDE, "nginx")[0].strip()
    assert convert("\ufeff" + text.replace("\n", "\r\n")).yaml == convert(text).yaml


@pytest.mark.parametrize("lua", ["say([[it's]])", "say([=[ ]] } ]=])", "--[[\n' ]] a = {#b, '}'}"])
def test_lua_hides_nothing_that_follows_it(convert, lua):
    block = f"log_by_lua_block {{ {lua} }} {PASS}"
    result = convert(f"""# log_by_lua_block {{
        location / {{ {block} }}
        location /secret {{ deny 192.0.2.1; }}
        location /b {{ {block} }}""")
    assert "403" in result.fate_of("/secret")
    assert f"site.conf:{3 + lua.count(chr(10))}: deny:" in result.notes


def test_odd_text_stays_text(convert):
    result = convert(r"""
        limit_req_zone $http_x-y zone=a/b:1m rate=1r/s;
        location / { return 200 'a: "b"\n# c\\'; }
        include "x\nstatus: 200";""")
    assert result.config.zones["a_b"].key[0].text == "${http_x}-y"
    assert result.config.routes[0].respond.body == 'a: "b"\n# c\\'
    assert result.config.status == 503


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "site.conf:1: the file has no nginx directives"),
        ("\nserver {\nlisten 80;", 'site.conf:2: server: its "}" is missing'),
        ("listen 80;\n}", 'site.conf:2: unexpected "}"'),
        ("location / {\nlimit_req zone=z\n}", 'site.conf:2: limit_req: its ";" is missing'),
        ("limit_req zone=z\nlisten 80;", 'site.conf:1: limit_req: it takes .* ends with ";"'),
        ('listen 80;\nreturn 200 "a;', "site.conf:2: a quote or Lua block here is never closed"),
        ("listen 80;\nlog_by_lua_block { a = {", "site.conf:2: a quote or Lua block here is never"),
        ("limit_req_zone $host zone=z:1m rate=5r/h;", "a rate such as rate=10r/s"),
        ("location /a {} location /a {}", "/a is already at site.conf:1"),
        ("location / { if ($a) { deny all; } }", "deny: nginx does not allow it in the if block"),
        ("server { server { deny all; } }", "server: nginx does not allow it in the server"),
        ("include site.conf;", "site.conf:1: include: site.conf includes itself"),
        ("listen 80;".encode("utf-16"), "not text in UTF-8"),
        pytest.param("location / {" * 5000, "32 levels", id="deep"),
        pytest.param(b"#" * (reader.MAX_BYTES + 1), "larger than 4 MiB", id="large"),
    ],
)
def test_bad_input_gets_a_message_with_its_cause(convert, text, message):
    with pytest.raises(NginxError, match=message):
        convert(text)


def test_includes_that_multiply_are_refused(convert, monkeypatch):
    monkeypatch.setattr(reader, "MAX_FILES", 100)
    for level in range(20):
        Path(f"f{level}").write_text(f"include f{level + 1};" * 9)
    with pytest.raises(NginxError, match="100 files"):
        convert("include f0;")


def test_an_included_pipe_is_not_waited_for(convert):
    os.mkfifo("pipe")
    assert "pipe cannot be read" in convert(f"{PASS} include pipe;").notes


SAMPLE = """
    geo $g { default 0 ; 10.0.0.0/8 1 ; } map $g $m { hostnames ; 1 $uri ; ~(a) $1 ; .a b ; }
    limit_req_zone $m zone=z:1m rate=1r/m ; limit_conn_zone $host zone=c:1m ;
    upstream u { server a:1 weight=2 ; } set_real_ip_from ::1 ; real_ip_header X-A ;
    server { listen 80 ; server_name a .b ; limit_conn c 1 ; limit_rate 1k ; rewrite ^/r / ;
      location /a/ { limit_req zone=z burst=2 delay=1 ; proxy_pass https://u/ ;
        proxy_set_header A $m ; proxy_read_timeout 1m ; location ~ b { return 302 /x ; } }
      location = /b { if ( $a ) { return 204 ; } try_files $uri @n ; allow all ; }
      location @n { proxy_pass http://u ; client_max_body_size 1k ; } }
"""
WORDS = SAMPLE.split()


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.dictionaries(
        st.integers(0, len(WORDS) - 1),
        st.sampled_from([*WORDS, "", '""', "$", "0", "é", "(", "*"]),
        max_size=2,
    )
)
def test_a_damaged_file_gives_valid_yaml_or_a_message(convert, changes):
    text = " ".join(changes.get(index, word) for index, word in enumerate(WORDS))
    try:
        assert convert(text).config.routes
    except NginxError as error:
        message = str(error)
        assert re.match(r"site.conf:\d+: ", message), text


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


@pytest.mark.parametrize("name", ["status", "upstream_http_x_id"])
def test_a_variable_of_the_response_is_said_to_come_too_late(convert, name):
    assert f"${name} is known only after the response" in convert(limited_by(f"${name}")).notes
