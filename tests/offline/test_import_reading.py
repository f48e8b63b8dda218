"""How the import reads files: includes, odd text, and input that it refuses."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dripgate.offline.nginx import NginxError, import_nginx, reader
from tests.support.importing import DECIDING, GUIDE, IN_FRONT, PASS, Result
from tests.support.nginx import FRAME
from tests.support.programs import need
from tests.support.proxies import finished_command
from tests.test_docs import blocks


async def test_bad_input_exits_2(tmp_path):
    status, printed = await finished_command("import-nginx", "absent.conf", cwd=tmp_path)
    assert (status, printed) == (2, "absent.conf: cannot be read: No such file or directory.\n")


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


def test_a_file_from_windows_gives_the_same_yaml(convert):
    text = "# Limits\n" + blocks(GUIDE, "nginx")[0].strip()
    assert convert("\ufeff" + text.replace("\n", "\r\n")).yaml == convert(text).yaml


@pytest.mark.parametrize("lua", ["say([[it's]])", "say([=[ ]] } ]=])", "--[[\n' ]] a = {#b, '}'}"])
def test_lua_hides_nothing_that_follows_it(convert, lua):
    block = f"log_by_lua_block {{ {lua} }} {PASS}"
    result = convert(f"""# log_by_lua_block {{
        location / {{ {block} }}
        location /secret {{ auth_basic a; }}
        location /b {{ {block} }}""")
    assert "403" in result.fate_of("/secret")
    assert f"site.conf:{3 + lua.count(chr(10))}: auth_basic:" in result.notes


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
        ("server {\n${EXTRA}\nlocation /a { deny all; } }", "site.conf:2: .*unfilled template"),
        ("server {\nEXTRA\nlocation /a { deny all; } }", "site.conf:2: .*unfilled template"),
        ("listen 80;\nlisten ${PORT};", "site.conf:2: listen: .*unfilled template"),
        ("listen 80;\nlisten {{ port }};", "site.conf:2: .*unfilled template"),
        ("listen 80;\n{% if tls %}\nlisten 443;", "site.conf:2: .*unfilled template"),
        ("if ($a == b) { return 403; }", "site.conf:1: if: its condition is not one"),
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
      location /c { if ( $m ~ a ) { return 403 ; } limit_except GET { deny 10.0.0.1 ; } }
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
    ),
    st.sampled_from([{}, IN_FRONT, DECIDING]),
)
def test_a_damaged_file_gives_valid_yaml_or_a_message(convert, changes, options):
    text = " ".join(changes.get(index, word) for index, word in enumerate(WORDS))
    try:
        assert convert(text, **options).config.routes
    except NginxError as error:
        message = str(error)
        assert re.match(r"site.conf:\d+: ", message), text


@pytest.mark.parametrize(
    ("in_http", "in_server", "note"),
    [
        ("", "proxy_set_header X-Team: blue;", "a header's name has no colon"),
        ("", "proxy_set_header A 1; proxy_set_header a 2;", "sets a header once"),
        ("", "set_real_ip_from ::1; real_ip_header X-A:;", "none is believed"),
        ("", "keepalive_timeout 0;", "no timeout of 0"),
        ("", "large_client_header_buffers 64 1m;", "1m at most"),
        ("", "allow unix:; deny ::1;", "allow: it has no effect"),
        ("", "return 999;", "a status must be"),
        ("", "location /a { proxy_pass https://127.0.0.1; proxy_ssl_name '*'; }", "plain name"),
        ('limit_req_zone "" zone=z:1m rate=1r/m;', "limit_req zone=z;", "NOT carried over"),
        (
            "upstream u { server 127.0.0.1:1 weight=5000; server 127.0.0.1:2; }",
            "location /a { proxy_pass http://u; }",
            "scaled down",
        ),
    ],
)
def test_what_nginx_accepts_is_imported(convert, in_http, in_server, note):
    site = f"{in_http} server {{ listen unix:a.sock; {in_server} location / {{ {PASS} }} }}"
    for options in (IN_FRONT, DECIDING, {}):
        result = convert(site, **options)
    assert note in result.notes
    Path("nginx.conf").write_text(FRAME)
    subprocess.run(
        [need("nginx"), "-tq", "-p", ".", "-c", "nginx.conf", "-e", "stderr"], check=True
    )
