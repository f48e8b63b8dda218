"""Real nginx, and dripgate on the imported YAML, give the same statuses for the same requests.

Rates are one a minute, so nothing drains while a test runs. Each case also states the statuses, so
that the two cannot agree by both being broken.
"""

import asyncio

from tests.support.importing import CLOSED, agree, to
from tests.support.wire import OK, PATIENCE_S, request, until


async def test_bursts_statuses_and_dry_runs(both):
    proxies = await both("""
        limit_req_zone $binary_remote_addr zone=shared:1m rate=1r/m;
        limit_req_zone $binary_remote_addr zone=dry:1m rate=1r/m;
        limit_req_zone $http_x_key zone=keys:1m rate=1r/m;
        server {
            LISTEN;
            location /a { limit_req zone=shared burst=1 nodelay; PASS; }
            location /b { limit_req zone=shared burst=3 delay=3; limit_req_status 429; PASS; }
            location /c { limit_req zone=shared; limit_req_status 444; PASS; }
            location /dry { limit_req zone=dry; limit_req_dry_run on; PASS; }
            location /wet { limit_req zone=dry; PASS; }
            location /key { limit_req zone=keys; PASS; }
        }""")
    await agree(
        proxies,
        (request("/a"), 200, 200, 503),
        (request("/b"), 200, 200, 429),
        (request("/c"), CLOSED),
        (request("/dry"), 200, 200, 200),
        (request("/wet"), 503),
        (request("/key"), 200, 200),
        (request("/key", {"X-Key": "1"}), 200, 503),
    )


async def test_a_level_with_its_own_limits_drops_the_inherited(both):
    proxies = await both("""
        limit_req_zone $uri zone=outer:1m rate=1r/m;
        limit_req_zone $uri zone=inner:1m rate=1r/m;
        limit_req_zone all zone=total:1m rate=1r/m;
        limit_conn_zone $uri zone=slots:1m;
        limit_req zone=outer;
        limit_req_status 429;
        server {
            LISTEN;
            location / { PASS; }
            location /slots { limit_conn slots 5; PASS; }
            location /own {
                limit_req zone=inner burst=1 nodelay;
                limit_req zone=total burst=4 nodelay;
                PASS;
                location /own/nested { limit_req_status 418; PASS; }
            }
        }""")
    await agree(
        proxies,
        (request("/"), 200, 429),
        (request("/slots"), 200, 429),
        (request("/own"), 200, 200, 429, 429),
        (request("/own/nested"), 200, 200, 418),
        (request("/own/other"), 200, 429),
    )


async def test_limit_conn_is_inherited_beside_a_locations_own_limit_req(both, backend):
    proxies = await both("""
        limit_conn_zone $server_name zone=slots:1m;
        limit_req_zone $remote_addr zone=roomy:1m rate=1r/m;
        server {
            LISTEN;
            server_name example.com;
            limit_conn slots 2;
            limit_conn_status 409;
            location / { limit_req zone=roomy burst=50 nodelay; PASS; }
            location /dry { limit_conn_dry_run on; PASS; }
        }""")
    release = asyncio.Event()

    async def answer_when_released(wire):
        backend.requests.append(await wire.read_message())
        await asyncio.wait_for(release.wait(), PATIENCE_S)
        wire.send(OK)

    backend.script = answer_when_released
    held = [await proxy.connect(request()) for proxy in proxies for _ in range(2)]
    await until(lambda: len(backend.requests) == 4)
    await agree(proxies, (request(), 409))
    held += [await proxy.connect(request("/dry")) for proxy in proxies]
    await until(lambda: len(backend.requests) == 6)
    release.set()
    assert [(await wire.read_message()).status for wire in held] == [200] * 6


async def test_maps(both):
    proxies = await both(r"""
        map $http_user_agent $agent { default ""; BadBot bad; ~*crawl(?<n>[[:digit:]]+) $n; }
        map $request_method:$agent $arg_who { default $agent; ~^POST: writer; }
        map $http_x_site $site { hostnames; .a.test a; *.b.a.test b; mail.* c; x.a.test ""; }
        map $http_x_any $any { ~.* some; }
        limit_req_zone $arg_who zone=who:1m rate=1r/m;
        limit_req_zone $site$any zone=site:1m rate=1r/m;
        server { LISTEN; location / { limit_req zone=who; limit_req zone=site; PASS; } }""")
    await agree(
        proxies,
        (request("/?who=me"), 200, 200),
        (request(headers={"User-Agent": "badbot"}), 200, 503),
        (request(headers={"User-Agent": "BADBOT"}), 503),
        (request(headers={"User-Agent": "badbot 2"}), 200, 200),
        (request(headers={"User-Agent": "Crawl1"}), 200, 503),
        (request(headers={"User-Agent": "crawl2"}), 200, 503),
        (request(method="POST"), 200, 503),
        (request(headers={"X-Site": "a.test"}), 200),
        (request(headers={"X-Site": "W.a.test"}), 503),
        (request(headers={"X-Site": "w.b.a.test"}), 200, 503),
        (request(headers={"X-Site": "mail.a.test"}), 503),
        (request(headers={"X-Site": "mail.org"}), 200, 503),
        (request(headers={"X-Site": "x.a.test"}), 200, 200),
        (request(headers={"X-Any": "1"}), 200, 503),
    )


async def test_geo_and_the_real_address(both):
    proxies = await both(
        """
        set_real_ip_from 127.0.0.1; set_real_ip_from 10.0.0.0/8;
        real_ip_header X-Forwarded-For; real_ip_recursive on;
        geo $limited { default 1; include office; 192.0.2.128/25 1; }
        geo $span { ranges; default ""; 198.51.100.5-198.51.100.9 span; }
        map $limited $key { 0 ""; 1 $binary_remote_addr; }
        limit_req_zone $key zone=strangers:1m rate=1r/m;
        limit_req_zone $span zone=span:1m rate=1r/m;
        server { LISTEN; location / { limit_req zone=strangers; limit_req zone=span; PASS; } }""",
        office="192.0.2.0/24 0;",
    )
    await agree(
        proxies,
        (request(client="192.0.2.1"), 200, 200),
        (request(client="192.0.2.200"), 200, 503),
        (request(client="192.0.2.1, 192.0.2.200, 10.1.1.1"), 503),
        (request(client="2001:db8::1"), 200, 503),
        (request(client="2001:db8::2"), 200),
        (request(client="198.51.100.5"), 200),
        (request(client="198.51.100.9"), 503),
        (request(client="198.51.100.10"), 200),
    )


async def test_server_names_and_the_default_server(both):
    proxies = await both("""
        server { LISTEN; server_name first.test; return 201; }
        server { LISTEN default_server; server_name main.a.test; return 444; }
        server { LISTEN; server_name .a.test first.test; return 202; }
        server { LISTEN; server_name *.b.a.test B.test; location = /x { return 203; } }""")
    await agree(
        proxies,
        (to("first.test"), 201),
        (to("main.a.test"), CLOSED),
        (to("unknown.test"), CLOSED),
        (to("a.test"), 202),
        (to("x.y.a.test:80"), 202),
        (to("x.b.a.test", "/x"), 203),
        (to("b.test", "/x"), 203),
        (to("b.test", "/y"), 404),
    )


async def test_return_comes_before_the_limits_and_deny_after(both, backend):
    proxies = await both(r"""
        limit_req_zone $uri zone=each:1m rate=1r/m;
        server {
            LISTEN;
            limit_req zone=each;
            location / { PASS; }
            location =/health { deny all; return 200 "fine\n"; }
            location /old { return 301 https://example.com/new; }
            location ~ /\. { deny all; PASS; }
            location /secret { deny all; location /secret/open { allow all; return 204; } }
            location /inside { internal; PASS; }
        }""")
    await agree(
        proxies,
        (request("/health"), 200, 200),
        (request("/old"), 301, 301),
        (request("/.git/config"), 403, 503),
        (request("/x/../%2eenv"), 403),
        (request("/secret/x"), 403, 503),
        (request("/secret/open"), 204),
        (request("/inside"), 404, 404),
    )
    assert not backend.requests


async def test_body_sizes(both):
    proxies = await both("""
        server {
            LISTEN;
            location / { PASS; }
            location /small { client_max_body_size 1k; PASS; }
            location /any { client_max_body_size 0; PASS; }
        }""")
    await agree(
        proxies,
        (request("/", {"Content-Length": (1 << 20) + 1}, "POST"), 413),
        (request("/small", method="POST", body=bytes(1024)), 200),
        (request("/small", {"Content-Length": 1025}, "POST"), 413),
        (request("/any", method="POST", body=bytes((1 << 20) + 1)), 200),
    )


async def test_the_backend_gets_the_same_path_and_headers(both, backend):
    proxies = await both("""
        upstream app { least_conn; server APP weight=2; server 127.0.0.1:1 down; }
        server {
            LISTEN;
            proxy_set_header Host $host;
            server_name example.com www.example.com;
            proxy_set_header X-Who "$request_method-$arg_id-$server_name";
            location / { proxy_pass http://app; }
            location /api/ { proxy_pass http://app/; }
            location /same/ { proxy_pass http://APP/same/; proxy_set_header Cookie ""; }
            location /named { proxy_pass http://app; proxy_set_header X-Who me; }
            location /files { try_files $uri @app; }
            location @app { proxy_pass http://app; }
        }""")
    for target in ("/x?id=7", "/api/users?id=1", "/api/", "/same/x", "/named", "/files/x"):
        await agree(proxies, (request(target, {"Cookie": "a=b"}), 200))
        by_nginx, by_dripgate = (
            (each.first_line.split()[1], *map(each.header, ("host", "x-who", "cookie")))
            for each in backend.requests[-2:]
        )
        assert by_dripgate == by_nginx
    await agree(proxies, (request("/api"), 301))


async def test_a_gateways_fragment_that_keys_on_the_token_and_the_path(both):
    proxies = await both(
        r"""
        map $http_authorization $token { "" anonymous; "~^Bearer (.+)$" $1; }
        map $uri $part { ~^/v1/(?<name>\w+) $name; /v1/free ""; }
        map ${token}:${part} $caller { default ${token}_${part} ; ~:$ ""; }
        limit_req_zone ${caller} zone=callers:1m rate=1r/m;
        limit_req_status 429;
        include *.server;
        error_page 429 @slow;
        include *.absent;""",
        imported="site.conf",
        **{
            "api.server": "server { LISTEN; limit_req zone=callers; include locations; }",
            "locations": """
                location / { PASS; }
                location @slow { return 429 "Slow down."; }
                location ^~ /v1/files/ { limit_rate 1m; PASS; }
                location ~* \\.bak$ { return 404; }""",
        },
    )
    token = {"Authorization": "Bearer a"}
    await agree(
        proxies,
        (request("/v1/users", token), 200, 429),
        (request("/v1/users/7", token), 429),
        (request("/v1/users"), 200, 429),
        (request("/v1/free", token), 200, 200),
        (request("/v1/files/a.bak", token), 200, 429),
        (request("/v1/users/a.BAK", token), 404),
    )
