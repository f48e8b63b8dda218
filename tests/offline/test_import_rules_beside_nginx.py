"""Imported deny rules answer as the real nginx does, for clients at several loopback addresses."""

import random

import pytest

from tests.support.importing import CLOSED, agree, status_of, to
from tests.support.wire import request


def from_address(address, target):
    return request(target, {"X-Real-IP": address})


async def test_the_first_match_of_the_nearest_list_wins(both):
    proxies = await both("""
        deny 127.0.9.0/24;
        server {
            LISTEN;
            location / { PASS; }
            location /office {
                deny 127.0.1.7; allow 127.0.1.0/24; deny 127.0.1.8; deny all; PASS;
                location /office/nested { PASS; }
                location /office/own { deny 127.0.1.8; PASS; }
            }
        }""")
    for source, statuses in {
        "127.0.0.1": (200, 403, 403, 200),
        "127.0.1.7": (200, 403, 403, 200),
        "127.0.1.8": (200, 200, 200, 403),
        "127.0.9.1": (403, 403, 403, 200),
    }.items():
        paths = ("/", "/office", "/office/nested", "/office/own")
        await agree(proxies, *zip(map(request, paths), statuses, strict=True), source=source)


async def test_each_family_of_addresses_has_its_own_ranges(both):
    proxies = await both("""
        set_real_ip_from 127.0.0.1;
        server {
            LISTEN;
            location /a { allow 2001:db8::/48; allow 192.0.2.1; deny all; PASS; }
            location /b { deny 2001:db8::1; allow ::/0; deny all; PASS; }
            location /c { deny 0.0.0.0/0; PASS; }
        }""")
    for address, statuses in {
        "2001:db8::1": (200, 403, 200),
        "2001:db8::2": (200, 200, 200),
        "2001:db8:1::1": (403, 200, 200),
        "192.0.2.1": (200, 403, 403),
    }.items():
        asked = (from_address(address, path) for path in ("/a", "/b", "/c"))
        await agree(proxies, *zip(asked, statuses, strict=True))


async def test_odd_addresses_are_read_as_nginx_reads_them(both):
    proxies = await both("""
        geo $http_a $outside { 0.0.0.0/0 1; 010.0.0.0/8 0; ::ffff:192.0.2.1 0; }
        server {
            LISTEN;
            location /geo { if ($outside) { return 403; } PASS; }
            location /mapped { allow ::ffff:127.0.0.1; deny all; PASS; }
            location /zeros { deny 127.000.000.001; PASS; }
        }""")
    values = {"10.0.0.1": 200, "2001:db8::1": 200, "192.0.2.1": 403, "unknown": 403}
    await agree(proxies, *((request("/geo", {"A": a}), status) for a, status in values.items()))
    await agree(proxies, *((request(path), 403) for path in ("/geo", "/mapped", "/zeros")))


async def test_a_request_without_a_host_is_still_denied(both):
    proxies = await both("""
        server { LISTEN; server_name example.com; location / { PASS; } }
        server { LISTEN; server_name old.test ""; return 403; }""")
    await agree(proxies, (b"GET / HTTP/1.0\r\n\r\n", 403), (request(headers={"Host": "a"}), 200))


async def test_an_if_on_the_host_still_refuses_a_request_without_one(both):
    proxies = await both("""
        map $host $nameless { "" 1; }
        server {
            LISTEN;
            location /if { if ($host = "") { return 444; } PASS; }
            location /map { if ($nameless) { return 410; } PASS; }
            location /open { PASS; }
        }""")
    for path, status in {"/if": CLOSED, "/map": 410, "/open": 200}.items():
        await agree(
            proxies, (f"GET {path} HTTP/1.0\r\n\r\n".encode(), status), (request(path), 200)
        )


@pytest.mark.parametrize("name", ["", "server_name a.test;"])
async def test_an_if_on_the_servers_name_refuses_what_nginx_does(both, name):
    proxies = await both(f"""
        map $server_name $listed {{ "" 1; a.test 1; _ 1; c.test 1; }}
        server {{
            LISTEN; {name}
            location /if {{ if ($server_name != _) {{ return 403; }} PASS; }}
            location /map {{ if ($listed) {{ return 403; }} PASS; }}
        }}
        server {{ LISTEN; server_name _ b.test;
            if ($listed) {{ return 403; }} location / {{ PASS; }} }}
        server {{ LISTEN; server_name .C.test e.test;
            if ($listed) {{ return 410; }} location / {{ PASS; }} }}
        server {{ LISTEN; server_name d.test;
            if ($listed) {{ return 410; }} location / {{ PASS; }} }}
        """)
    await agree(
        proxies,
        (to("other.test", "/if"), 403),
        (to("other.test", "/map"), 403),
        (to("b.test"), 403),
        (to("e.test"), 410),
        (to("d.test"), 200),
    )


async def test_an_if_on_an_ipv4_address_written_as_ipv6_refuses_what_nginx_does(both):
    proxies = await both("""
        set_real_ip_from 127.0.0.1;
        map $remote_addr $is_ipv4 { ~*^::FFFF: 1; }
        server {
            LISTEN;
            location /regex { if ($remote_addr ~ ^::ffff) { return 403; } PASS; }
            location /literal { if ($remote_addr = ::ffff:192.0.2.1) { return 403; } PASS; }
            location /map { if ($is_ipv4) { return 403; } PASS; }
            location /either { if ($remote_addr !~ "^(::ffff:)?192") { return 403; } PASS; }
        }""")
    for path, status in {"/regex": 403, "/literal": 403, "/map": 403, "/either": 200}.items():
        await agree(proxies, (from_address("::ffff:192.0.2.1", path), status))


async def test_the_known_differences_in_reading_a_header(both):
    nginx, dripgate = await both("""
        geo $http_a $listed { default 0; 10.0.0.0/8 1; }
        server {
            LISTEN;
            location /header { if ($http_a != key) { return 403; } PASS; }
            location /cookie { if ($cookie_a != key) { return 403; } PASS; }
            location /geo { if ($listed) { return 403; } PASS; }
        }""")
    for data, statuses in {
        request("/header", {"A": "key\t"}): (403, 200),
        request("/cookie", {"Cookie": "a=key ; b=1"}): (403, 200),
        request("/geo", {"A": "010.0.0.1"}): (403, 200),
        request("/geo", {"A": "10.0.0.1:80"}): (200, 403),
    }.items():
        assert (await status_of(nginx, data), await status_of(dripgate, data)) == statuses, data


async def test_under_satisfy_any_only_an_allowed_address_needs_no_password(both):
    nginx, dripgate = proxies = await both("""
        auth_basic staff; auth_basic_user_file site.conf;
        server {
            LISTEN;
            location /any { satisfy any; allow 127.0.1.0/24; PASS; }
            location /all { allow 127.0.1.0/24; PASS; }
        }""")
    await agree(proxies, (request("/any"), 200), source="127.0.1.1")
    for asked in ((request("/any"), "127.0.2.1"), (request("/all"), "127.0.1.1")):
        assert (await status_of(nginx, *asked), await status_of(dripgate, *asked)) == (401, 403)


async def test_limit_except_takes_the_other_methods_out_of_their_location(both):
    proxies = await both("""
        server {
            LISTEN;
            location / { limit_except GET { deny all; } if ($arg_a) { return 410; } PASS; }
            location /hook { deny all; limit_except GET { allow 127.0.0.1; deny all; } PASS; }
            location /ping { limit_except GET { deny all; } return 204; }
        }""")
    await agree(
        proxies,
        (request(method="HEAD"), 200),
        (request(method="POST"), 403),
        (request("/?a=1"), 410),
        (request("/?a=1", method="POST"), 403),
        (request("/hook"), 403),
        (request("/hook", method="POST"), 200),
        (request("/ping"), 204),
        (request("/ping", method="PUT"), 403),
    )


async def test_an_if_refuses_before_the_limits_count(both):
    proxies = await both("""
        limit_req_zone $binary_remote_addr zone=z:1m rate=1r/m;
        server {
            LISTEN;
            if ( $http_user_agent ~* "bad ?bot" ) { return 444; }
            location / { if ($http_x_key != "~Key") { return 401; } limit_req zone=z; PASS; }
        }""")
    await agree(
        proxies,
        (request(headers={"User-Agent": "A Bad Bot"}), CLOSED, CLOSED),
        (request(headers={"X-Key": "~key"}), 401, 401),
        (request(headers={"X-Key": "~Key"}), 200, 503),
    )


RANGES = ["127.0.1.1", "127.0.1.2", "127.0.1.0/24", "127.0.2.0/24", "127.0.0.0/22", "::1", "all"]
SOURCES = ["127.0.1.1", "127.0.1.2", "127.0.1.3", "127.0.2.1", "127.0.3.1", "127.0.4.1"]
METHODS = ["GET", "HEAD", "POST", "DELETE"]
VALUES = ["", "0", "00", "a", "A", "ab"]
CONDITIONS = [
    *("$http_a", "$arg_b", "$mapped", "$near", "$near = 0", "$remote_addr = 127.0.1.1"),
    *("$http_a = a", "$arg_b != A", '$http_a = ""', "$mapped = yes", "$mapped = YES"),
    *("$http_a ~ ^a", "$arg_b ~* ^a$", "$http_a !~ b", "$arg_b !~* a|^$", "$uri ~ n$"),
    *("$request_method = POST", "$request_method = get", "$request_method !~ ^(GET|POST)$"),
    "$request_method ~ E",
]


def random_list(chance):
    count = chance.choice([0, 0, 1, 2, 3, 5])
    return "".join(f"{chance.choice(['allow', 'deny'])} {r};" for r in chance.sample(RANGES, count))


def random_checks(chance, in_location):
    checks = random_list(chance)
    for condition in chance.sample(CONDITIONS, chance.choice([0, 0, 1, 1 + in_location])):
        checks += f"if ({condition}) {{ return {chance.choice([401, 404, 410, 444, 500])}; }}"
    if in_location and chance.random() < 0.4:
        methods = " ".join(chance.sample(METHODS, chance.randint(1, 2)))
        checks += f"limit_except {methods} {{ {random_list(chance)} }}"
    return checks


async def test_random_checks_refuse_the_same_requests(both):
    chance = random.Random(1)
    hosts = [f"s{number}.test" for number in range(40)]
    servers = (
        f"""server {{ LISTEN; server_name {host}; {random_checks(chance, False)}
            location / {{ {random_checks(chance, True)} PASS; }}
            location /a {{ {random_checks(chance, True)} PASS;
                location /a/n {{ {random_checks(chance, True)} PASS; }} }} }}"""
        for host in hosts
    )
    nginx, dripgate = await both(f"""
        map $http_a $mapped {{ a yes; ab 0; }} geo $near {{ default 0; 127.0.1.0/24 1; }}
        deny 127.0.3.1; {" ".join(servers)}""")
    seen = []
    for host in hosts * 40:
        target = f"{chance.choice(['/', '/a', '/a/n'])}?b={chance.choice(VALUES)}"
        data = request(target, {"Host": host, "A": chance.choice(VALUES)}, chance.choice(METHODS))
        source = chance.choice(SOURCES)
        seen.append(await status_of(nginx, data, source))
        assert await status_of(dripgate, data, source) == seen[-1], (data, source)
    assert set(seen) == {200, 401, 403, 404, 410, 444, 500}
    assert min(seen.count(200), seen.count(403)) > len(seen) / 10
