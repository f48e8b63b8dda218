"""An import loses nothing in silence."""

import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.support.importing import PASS, ZONE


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
        (f"{ZONE} location @a {{ limit_req zone=z; }}", "NOT carried over"),
        ("if ($request_method = OPTIONS) { return 204; }", "now limited and forwarded"),
        ("listen 80 default; server { listen 80; server_name ~^www; }", "~^www is no name"),
        ("listen [::]:80 ipv6only=off;", "add 0.0.0.0:80"),
        ("index index.php; location = /a/index.php { deny all; }", "index: it is not followed"),
        (f"{ZONE} index a.php; location ~ php$ {{ limit_req zone=z; }}", "index: it is not"),
        ("location /a { set $args a=1; }", "the client's query"),
        ("location /a { grpc_pass a:1; }", "cannot carry gRPC"),
        ("include modules.conf;", "modules.conf cannot be read"),
        ("location /a { real_ip_header X-A; }", "real_ip_header: dripgate finds the client's"),
        ("set_real_ip_from ::1; location /a { real_ip_header A; }", "real_ip_header: every route"),
        ("location /a { keepalive_timeout 5s; }", "one such setting"),
        ("listen 80 http2 backlog=9;", "leaves out http2, backlog"),
        ("add_header X-Frame-Options DENY;", "adds a response header"),
        ("location /a { if ($arg_a ~ %3C) { return 403; } }", "decodes an argument"),
        ("location /a { if ($arg_a) { return 403 no; } }", "no text of its own"),
        (f"{ZONE} limit_req zone=z; deny ::1;", "a rule charges none"),
        ("rtmp { server { application a { allow publish all; } } }", "speaks only HTTP"),
    ],
)
def test_what_is_not_carried_over_is_reported_with_its_line(convert, text, note):
    notes = convert(f"location / {{ {PASS} }}\n{text}").notes
    assert re.search(f"^site.conf:2: .*{re.escape(note)}", notes, re.MULTILINE)


def test_a_repeated_warning_is_one_line_with_all_its_places(convert):
    Path("more").write_text("gzip_vary on;")
    result = convert(f"gzip on;\n{PASS}\ngzip_types a;\ngzip_vary on;\n\ngzip on; include more;")
    assert result.notes == (
        "more:1: gzip_vary, gzip, gzip_types: dripgate does not compress responses. "
        "Also at site.conf:1, 3-4, 6."
    )


def test_the_summary_counts_the_limits_and_each_lost_one_is_named(convert):
    result = convert(f"""{ZONE} limit_conn_zone $host zone=c:1m;
        server {{ listen 80; limit_conn c 1; location / {{ limit_req zone=z; {PASS} }} }}
        server {{ listen 81;
            limit_req zone=z; }}""")
    assert result.summary == "Limits (limit_req and limit_conn): 3 found, 2 carried over."
    assert f"# {result.summary}\n" in result.yaml
    assert "site.conf:4: limit_req: no imported route has this limit" in result.notes


# Each directive has a first value and a second, between `<` and `>`. N is a number of its own.
EVERYWHERE = [
    "limit_req zone=a burst=<N|9999>",
    "limit_req zone=b burst=N< nodelay|>",
    "limit_conn c <N|9999>",
    "limit_req_status <429|418>",
    "limit_conn_status <409|410>",
    "limit_req_dry_run <on|off>",
    "limit_rate <N|9999>k",
    "limit_rate_after <N|9999>k",
    "<allow|deny> 10.0.0.N",
    "<deny|allow> 10.1.N.0/24",
    "<deny|allow> all",
    "auth_basic <off|staff>",
    "auth_request </who|off>",
    "satisfy <any|all>",
    "client_max_body_size <N|9999>k",
    "keepalive_timeout <N|9999>s",
    "send_timeout <N|9999>s",
    "proxy_send_timeout <N|9999>s",
    "proxy_set_header X-A <N|9999>",
    "proxy_ignore_client_abort <on|off>",
    "set_real_ip_from 10.2.0.<N|255>",
    "real_ip_header X-<N|9999>",
    "add_header X-B <N|9999>",
    "proxy_next_upstream_tries <N|9999>",
    "third_party <N|9999>",
]
IN_AN_IF = ["return <403|404>", "return <301|302> /a", "set $a <1|2>", "rewrite ^/<a|b> /c"]
CHOICES = {
    "top": ["thread_pool a threads=<N|9999>", "timer_resolution <N|9999>ms"],
    "http": EVERYWHERE,
    "server": [
        *EVERYWHERE,
        "underscores_in_headers <on|off>",
        "large_client_header_buffers 4 <N|255>k",
    ],
    "location": [*EVERYWHERE, "return <200|201>", "try_files $uri /<a|b>", "root /<a|b>"],
    "if": [*IN_AN_IF, "return <444|410>"],
    "limit_except": ["<deny|allow> all", "<allow|deny> 10.3.0.N", "auth_basic <staff|off>"],
    "upstream": [
        "server a:N weight=<2|3>",
        "server a:N max_fails=<2|3>",
        "server a:N max_conns=<2|3>",
        "server a:<N|9999> down",
        "<keepalive 8|>",
        "<least_conn|>",
        "<ip_hash|>",
    ],
}
CONDITIONS = ["if ($http_a = <N|9999>)", "if ($mapped !~* <N|9999>)", "if ($unknown = <N|9999>)"]


def lines_in(chance, level):
    lines = [f"{each};" for each in chance.sample(CHOICES[level], chance.randint(1, 2))]
    if level in ("server", "location") and chance.random() < 0.4:
        lines += [chance.choice(CONDITIONS) + " {", *lines_in(chance, "if"), "}"]
    if level == "location":
        if chance.random() < 0.3:
            lines += ["limit_except <GET|PUT> {", *lines_in(chance, "limit_except"), "}"]
        lines.append(chance.choice(["proxy_pass http://<app|b:1>;", "proxy_pass http://a:<1|2>;"]))
    for _ in range(chance.randint(1, 2) if level == "server" else 0):
        name = chance.choice(["/p<N|9999>", "~ p<N|9999>", "@p<N|9999>", "/p<N|9999>"])
        lines += [f"location {name} {{", *lines_in(chance, "location"), "}"]
    return lines


def generated_lines(chance):
    lines = [
        *lines_in(chance, "top"),
        "http {",
        "map $uri $mapped { default <1|2>; }",
        "limit_req_zone $uri zone=a:1m rate=<1|2>r/s;",
        "limit_req_zone $host zone=b:<1|2>m rate=1r/s;",
        "limit_conn_zone <$uri|$host> zone=c:1m;",
        *("upstream app {", "server a:<1|2>;", *lines_in(chance, "upstream"), "}"),
        *lines_in(chance, "http"),
    ]
    listen = chance.choice(["", "listen <81|82>;", "listen 81 backlog=<N|9999>;"])
    for opening in ([listen], [listen, "server_name s<1|2>.test;"], ["listen <83|84>;"]):
        lines += ["server {", *opening, *lines_in(chance, "server"), "}"]
    return [line.replace("N", str(number)) for number, line in enumerate([*lines, "}"], start=1)]


def with_value(line, which):
    return re.sub(r"<(.*)\|(.*)>", lambda found: found[which], line).removeprefix(";")


def lines_warned_of(notes, lines):
    """From the printed text alone. A block that is left out or that closes covers its lines."""
    warned = set()
    for note in notes.splitlines():
        places = re.match(r"site.conf:(\d+)", note)[1] + " " + note.partition("Also at")[2]
        for first, last in re.findall(r"(\d+)(?:-(\d+))?", places):
            for number in range(int(first), int(last or first) + 1):
                warned.add(number)
                depth = lines[number - 1].endswith("{") and bool(re.search("left out|CLOSED", note))
                while depth:
                    depth += lines[number].endswith("{") - (lines[number] == "}")
                    warned.add(number := number + 1)
    return warned


@settings(
    max_examples=12,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.randoms(use_true_random=True))
def test_changing_a_directive_that_no_warning_names_changes_the_result(convert, chance):
    lines = generated_lines(chance)

    def imported(changed=None):
        numbered = enumerate(lines, start=1)
        return convert("\n".join(with_value(line, 1 + (n == changed)) for n, line in numbered))

    result = imported()
    warned = lines_warned_of(result.notes, lines)
    for number, line in enumerate(lines, start=1):
        if "<" in line and number not in warned:
            assert imported(number).settings != result.settings, line
