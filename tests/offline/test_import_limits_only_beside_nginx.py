"""`--limits-only` with a real nginx, which is changed exactly as the import says.

Each test asks nginx alone, then the changed nginx with dripgate, and states the statuses too.
"""

import asyncio
import base64
import ssl
from contextlib import AsyncExitStack, ExitStack, closing

import pytest
import trustme

from dripgate.offline.nginx import import_nginx
from tests.support.importing import Result, changed_as_advised, status_of, to
from tests.support.nginx import FRAME, nginx_in
from tests.support.ports import free_port
from tests.support.wire import Wire, answering, request

PHP_SITE = r"""
limit_req_zone $binary_remote_addr zone=pages:1m rate=1r/m;
limit_req_zone $binary_remote_addr zone=login:1m rate=1r/m;
limit_req_zone $binary_remote_addr zone=staff:1m rate=1r/m;
limit_req_status 429;
add_header X-Frame-Options DENY;
server {
    LISTEN;
    server_name example.com;
    root www;
    index index.php;
    if ($http_user_agent ~* badbot) {
        return 403;
    }
    if (-f $document_root/maintenance) {
        return 503;
    }
    rewrite ^/signin$ /login.php last;
    rewrite ^/old/(.*) /$1 permanent;
    rewrite /\.dripgate|^/feed /index.php?feed last;
    location / {
        try_files $uri $uri/ /index.php?$args;
    }
    location ^~ /assets/ {
        expires 1d;
    }
    location ~ /\. {
        deny all;
    }
    location = /login.php {
        limit_req zone=login burst=1 nodelay;
        limit_req_status 418;
        error_page 502 /assets/a.css;
        PASS;
    }
    location ^~ /staff/ {
        auth_basic staff;
        auth_basic_user_file passwords;
        limit_req zone=staff burst=2 nodelay;
        PASS;
    }
    location ^~ /status {
        allow 127.0.0.1;
        deny all;
        PASS;
    }
    location ~ \.php$ {
        limit_req zone=pages burst=2 nodelay;
        PASS;
    }
}
"""
# Each of these would open, or lose its limit, if the lines for nginx were just pasted in.
GUARDED_SITE = """
limit_req_zone $binary_remote_addr$uri zone=each:1m rate=1r/m;
limit_req zone=each burst=1 nodelay;
auth_basic_user_file passwords;
server {
    LISTEN;
    server_name example.com;
    proxy_intercept_errors on;
    location / {
        PASS;
    }
    location /either {
        satisfy any;
        allow 127.0.0.9;
        deny all;
        auth_basic staff;
        PASS;
    }
    location /sso {
        auth_request /who;
        PASS;
    }
    location = /who {
        internal;
        return 401;
    }
}
server {
    LISTEN;
    server_name sso.test;
    auth_request /who;
    location = /who {
        return 401;
    }
}
server {
    LISTEN;
    server_name ~^regex;
    location / {
        PASS;
    }
}
"""
# Each server reaches its limit by a way that dripgate does not follow.
HIDDEN_WAYS = {
    "if": "if (!-e $request_filename) {\nrewrite ^ /index.php last;\n}",
    "captures": "rewrite ^/(.*)$ /$1.php last;",
    "page": "error_page 404 = /index.php;",
    "return": "location / {\nerror_page 418 = /index.php;\nreturn 418;\n}",
    "empty-key": "location / {\nlimit_req zone=keyed;\ntry_files $uri /index.php;\n}",
    "mapped-path": "rewrite ^/a$ /b last;\nlocation / {\nlimit_req zone=only_b;\nPASS;\n}",
}
HIDDEN_SITE = """
map $uri $at_b { /b 1; }
limit_req_zone $at_b zone=only_b:1m rate=1r/m;
limit_req_zone $http_key zone=keyed:1m rate=1r/m;
limit_req_zone $host zone=php:1m rate=1r/m;
root www;
""" + "".join(
    f"server {{\nLISTEN;\nserver_name {name}.test;\n{way}\n"
    "location ~ php$ {\nlimit_req zone=php;\nPASS;\n}\n}\n"
    for name, way in HIDDEN_WAYS.items()
)
SIGNED_IN = {"Authorization": f"Basic {base64.b64encode(b'ann:secret').decode()}"}


@pytest.fixture(params=["in front", "deciding"])
async def before_and_after(request, tmp_path, backend, serve):
    """Starts nginx alone, and the changed nginx with dripgate. Gives where clients go in each."""
    async with AsyncExitStack() as stack:

        def write(name, site, port):
            folder = tmp_path / name
            (folder / "www/assets/fonts").mkdir(parents=True, exist_ok=True)
            site = site.replace("LISTEN", f"listen 127.0.0.1:{port}")
            files = {
                "nginx.conf": FRAME,
                "site.conf": site.replace("PASS", f"proxy_pass {backend.url}"),
                "passwords": "ann:{PLAIN}secret\n",
                **dict.fromkeys(["www/index.php", "www/.env", "www/assets/a.css"], "text"),
                "www/logo.png": "image",
            }
            for path, text in files.items():
                (folder / path).write_text(text)
            return folder

        async def start(site):
            alone, public, inner = (stack.enter_context(free_port()) for _ in range(3))
            before = await stack.enter_async_context(nginx_in(write("alone", site, alone), alone))
            folder, decide = write("changed", site, public), request.param == "deciding"
            url = None if decide else f"http://127.0.0.1:{inner}"
            result = Result(
                import_nginx(folder / "nginx.conf", url, limits_only=True, decide=decide)
            )
            (listener,) = result.config.listen
            assert decide or listener.address.port == public
            # The test's dripgate takes any free port, in place of the one in its file.
            dripgate = await serve(result.yaml)
            advice = result.advice.replace(
                f"server {listener.address};", f"server 127.0.0.1:{dripgate.port};"
            )
            path = folder / "site.conf"
            path.write_text(changed_as_advised(path.read_text(), advice))
            nginx = await stack.enter_async_context(nginx_in(folder, public))
            return before, nginx if decide else dripgate, path.read_text()

        yield start


async def check(entrances, *clients):
    """Each client is a list of requests with their statuses, from an address of its own."""
    for number, steps in enumerate(clients, start=1):
        for name, entrance in zip(("before", "after"), entrances, strict=True):
            for data, *expected in steps:
                statuses = [await status_of(entrance, data, f"127.0.7.{number}") for _ in expected]
                assert statuses == expected, (name, data)


async def test_a_php_site_refuses_the_same_requests_and_opens_no_path(before_and_after):
    *entrances, changed = await before_and_after(PHP_SITE)
    assert "zone=pages burst" not in changed
    assert "zone=login burst" not in changed
    await check(
        entrances,
        [(request("/a-post"), 200, 200), (request("/"), 200, 429), (request("/b.php"), 429)],
        [(request("/feed"), 200, 200, 200, 429), (request("/assets/a.css"), *[200] * 5)],
        [(request("/signin"), 200), (request("/login.php"), 200, 418), (request("/signin"), 418)],
        [(request("/staff/"), 401, 401, 401, 429), (request("/staff/", SIGNED_IN), 429)],
        [(request("/staff/", SIGNED_IN), 200, 200, 200, 429)],
        [(request("/staff/", {"Authorization": "Basic YW5uOm5v"}), 401, 401, 401, 429)],
        [(request("/.env"), 403), (request("/assets/../.env"), 403), (request("/old/a"), 301)],
        [(request("/status", {"X-Real-IP": "127.0.0.1"}, client="127.0.0.1"), 403)],
        [(request(headers={"User-Agent": "BadBot"}), 403)],
    )
    for entrance in entrances:
        assert (await entrance.get("/status")).status == 200
        assert (await entrance.get("/a.php")).header("x-frame-options") == "DENY"
    location = (await entrances[1].get("/assets/fonts")).header("location")
    assert location in ("/assets/fonts/", f"http://example.com:{entrances[1].port}/assets/fonts/")


async def test_no_check_of_the_sites_own_is_weakened(before_and_after):
    *entrances, _ = await before_and_after(GUARDED_SITE)
    await check(
        entrances,
        [(request("/"), 200, 200, 503)],
        [(request("/either"), 401, 401, 503)],
        [(request("/either", SIGNED_IN), 200, 200, 503)],
        [(request("/sso"), 401, 401, 503)],
        [(request("/", {"Host": "sso.test"}), 401, 401, 503)],
        [(request("/", {"Host": "regex.test"}), 200, 200, 503)],
    )


async def test_no_limit_is_lost_behind_a_redirect_that_is_not_followed(before_and_after):
    *entrances, _ = await before_and_after(HIDDEN_SITE)
    await check(entrances, [(to(f"{name}.test", "/a"), 200, 503) for name in HIDDEN_WAYS])


async def test_where_the_php_site_is_limited_in_another_way(before_and_after):
    """The guide lists these differences."""
    before, after, changed = await before_and_after(PHP_SITE)
    is_deciding = "auth_request" in changed

    async def statuses(data, source):
        return [[await status_of(each, data, source) for _ in range(4)] for each in (before, after)]

    # A file that exists, in a location that falls back to PHP.
    assert await statuses(request("/logo.png"), "127.0.8.1") == [[200] * 4, [200, 200, 200, 429]]
    bot = request(headers={"User-Agent": "BadBot"})
    last = 403 if is_deciding else 429
    assert await statuses(bot, "127.0.8.2") == [[403] * 4, [403, 403, 403, last]]


async def test_a_variable_keeps_the_value_that_its_location_set(before_and_after, backend):
    *entrances, _ = await before_and_after(
        "map_hash_bucket_size 128;\nserver {\nLISTEN;\nset $role staff;\n"
        "location / {\nset $role guest;\nproxy_set_header Role $role;\nPASS;\n}\n}"
    )
    await check(entrances, [(request(), 200)])
    assert [each.header("role") for each in backend.requests] == ["guest", "guest"]


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_in_front_of_a_tls_server(tmp_path, backend, launch, scheme):
    authority, trusting = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trusting)
    pem = authority.issue_cert("example.com").private_key_and_cert_chain_pem
    pem.write_to_path(tmp_path / "site.pem")
    (tmp_path / "nginx.conf").write_text(FRAME)
    accepted = b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\n"

    async def ask(data, source):
        address, local = ("127.0.0.1", public), (source, 0)
        options = {"ssl": trusting, "server_hostname": "example.com", "local_addr": local}
        wire = stack.enter_context(
            closing(Wire(*await asyncio.open_connection(*address, **options)))
        )
        wire.send(data)
        return (await wire.read_head()).status, wire

    with free_port() as public, free_port() as inner, ExitStack() as stack:
        site = f"""limit_req_zone $binary_remote_addr zone=z:1m rate=1r/m;
            server {{
                listen 127.0.0.1:{public} ssl;
                ssl_certificate site.pem;
                ssl_certificate_key site.pem;
                limit_req zone=z;
                allow 127.0.0.0/24;
                deny all;
                location / {{
                    proxy_http_version 1.1;
                    proxy_set_header Upgrade $http_upgrade;
                    proxy_set_header Seen "$scheme $remote_addr";
                    proxy_pass {backend.url};
                }}
            }}"""
        (tmp_path / "site.conf").write_text(site)
        url = f"{scheme}://127.0.0.1:{inner}"
        result = import_nginx(tmp_path / "nginx.conf", url, limits_only=True)
        (tmp_path / "site.conf").write_text(changed_as_advised(site, result.advice))
        async with nginx_in(tmp_path, inner):
            await launch(result.yaml)
            assert (await ask(request(), "127.0.0.3"))[0] == 200
            backend.script = answering(accepted + b"hello")
            handshake = request(headers={"Upgrade": "websocket", "Connection": "upgrade"})
            status, wire = await ask(handshake, "127.0.0.2")
            assert (status, await wire.read_exactly(5)) == (101, b"hello")
            assert (await ask(handshake, "127.0.0.2"))[0] == 503
            assert (await ask(request(headers={"X-Real-IP": "127.0.0.2"}), "127.0.7.1"))[0] == 403
    assert [each.header("seen") for each in backend.requests] == [f"{scheme} 127.0.0.3"]


async def test_a_large_body_and_its_path_and_host_arrive_unchanged(before_and_after, backend):
    site = "server {\nLISTEN;\nclient_max_body_size 0;\nproxy_set_header Host $http_host;\n"
    *entrances, _ = await before_and_after(site + "location / {\nPASS;\n}\n}")
    data = request("/a%2Fb//c?d", {"Host": "A.test:81"}, "POST", bytes(3 << 20))
    await check(entrances, [(data, 200)])
    for each in backend.requests:
        assert (each.first_line.split()[1], each.header("host")) == (b"/a%2Fb//c?d", "A.test:81")
        assert len(each.body) == 3 << 20


async def test_a_websocket_still_passes(before_and_after, backend):
    upgrade = "proxy_http_version 1.1;\nproxy_set_header Upgrade $http_upgrade;\n"
    *entrances, _ = await before_and_after(
        f"server {{\nLISTEN;\n{upgrade}location / {{\nPASS;\n}}\n}}"
    )
    accepted = b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\n"
    backend.script = answering(accepted + b"hello")
    for entrance in entrances:
        handshake = request(headers={"Upgrade": "websocket", "Connection": "upgrade"})
        wire = await entrance.connect(handshake)
        assert ((await wire.read_head()).status, await wire.read_exactly(5)) == (101, b"hello")
