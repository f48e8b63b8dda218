"""`--limits-only` with a real nginx, which is changed exactly as the import says.

Each test asks nginx alone, then the changed nginx with dripgate, and states the statuses too.
"""

import base64
from contextlib import AsyncExitStack

import pytest

from dripgate.offline.nginx import import_nginx
from tests.support.importing import Result, changed_as_advised, status_of
from tests.support.nginx import FRAME, nginx_in
from tests.support.ports import free_port
from tests.support.wire import answering, request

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
