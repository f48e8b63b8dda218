"""What is particular to nginx: internal redirects, its own 403s, and connections to dripgate."""

import asyncio
from pathlib import Path

import pytest
import pytest_asyncio

from tests.support.proxies import frozen
from tests.support.site import new_address, reached_the_app, replacing
from tests.support.wire import PATIENCE_S, Backend, request

pytestmark = pytest.mark.asyncio(loop_scope="module")

SETTINGS = """
zones:
  three: {key: $remote_addr, rate: 1r/h, burst: 2, nodelay: true}
  unlisted: {key: $remote_addr, rate: 1r/h, status: 418}
  silent: {key: $remote_addr, rate: 1r/h, status: 444}
limits: []
routes:
  - {path: /, limits: three}
  - {path: /unlisted, limits: unlisted}
  - {path: /silent, limits: silent}
"""
LOCATIONS = """
    root .;
    location /try_files { try_files $uri /app; }
    location /named { try_files $uri @app; }
    location /twice { try_files $uri /try_files; }
    location /index/ { index /app; }
    location /error_page { error_page 404 = /app; error_page 403 = @forbidden; }
    location @app { proxy_pass http://127.0.0.1:8000; }
    location /deny { deny all; }
    location /return { return 403; }
    location /folder/ { alias ./; }
"""
LISTEN = "server_name _;"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def nginx(site):
    return await site.start_gateway("nginx", replacing((LISTEN, LISTEN + LOCATIONS)))


@pytest.mark.parametrize("target", ["/try_files", "/named", "/twice", "/index/", "/error_page"])
async def test_an_internal_redirect_is_charged_once(nginx, client, target):
    answers = [await nginx.get(target, client) for _ in range(4)]
    assert [answer.status for answer in answers] == [200, 200, 200, 429]
    assert all(map(reached_the_app, answers[:3]))
    left = [answer.header("ratelimit").split(";")[1] for answer in answers]
    assert left == ["r=2", "r=1", "r=0", "r=0"]


async def test_it_is_charged_once_though_another_worker_gets_the_second_check(site, client):
    slow, callers = await Backend().start(), asyncio.Queue()

    async def hand_over(wire):
        await wire.read_head()
        callers.put_nowait(wire)
        await wire.reader.read()

    slow.script = hand_over
    location = f"""
        location /slow {{ proxy_pass {slow.url}; error_page 404 = /app; }}
        proxy_intercept_errors on;
    """
    edit = replacing((LISTEN, LISTEN + location), ("keepalive 64;", ""))
    nginx = await site.start_gateway("nginx", edit)
    one, other = site.dripgate.workers
    with frozen([other]):
        visit = await nginx.connect(request("/slow"), client)
        caller = await asyncio.wait_for(callers.get(), PATIENCE_S)
    with frozen([one]):
        caller.send(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
        assert reached_the_app(await visit.read_message())
    await slow.stop()
    assert await nginx.statuses(3, source=client) == [200, 200, 429]


async def test_a_post_that_error_page_turns_into_a_get_is_charged_once(nginx, client):
    statuses = await nginx.statuses(4, "/error_page", source=client, method="POST")
    assert statuses == [200, 200, 200, 429]


@pytest.mark.parametrize("target", ["/deny", "/return", "/folder/"])
async def test_the_sites_own_403_is_left_alone(nginx, client, target):
    answer = await nginx.get(target, client)
    assert (answer.status, answer.header("retry-after")) == (403, None)


async def test_the_site_can_keep_its_own_page_for_403(site, client):
    # As docs/gateways.md says.
    own_page = "error_page 403 /403.html;"
    edit = replacing(
        (LISTEN, f"{LISTEN} recursive_error_pages on; {LOCATIONS} location = /403.html {{ }}"),
        ("location @forbidden {", f"location @forbidden {{ {own_page}"),
    )
    nginx = await site.start_gateway("nginx", edit)
    (nginx.folder / "403.html").write_text("Members only")
    answer = await nginx.get("/deny", client)
    assert (answer.status, answer.body) == (403, b"Members only")
    assert await nginx.statuses(4, source=new_address()) == [200, 200, 200, 429]


async def test_a_status_without_a_line_becomes_429(nginx, client):
    assert await nginx.statuses(2, "/unlisted", source=client) == [200, 429]


async def test_444_closes_the_connection(nginx, client):
    assert reached_the_app(await nginx.get("/silent", client))
    with pytest.raises(asyncio.IncompleteReadError):
        await nginx.get("/silent", client)


async def test_a_client_cannot_ask_the_check_location(nginx):
    assert (await nginx.get("/.dripgate")).status == 404


def ports_connected_to(port):
    """Closed connections too, since the kernel lists them for a minute."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    ends = [row[1:3] for row in rows if f"0100007F:{port:04X}" in row[1:3]]
    return {end for pair in ends for end in pair}


async def test_admissions_and_refusals_keep_the_connection_to_dripgate(site, nginx, client):
    before = ports_connected_to(site.ports[8081])
    assert await nginx.statuses(30, source=client) == [200] * 3 + [429] * 27
    # One for each of nginx's workers.
    assert len(ports_connected_to(site.ports[8081]) - before) <= 2
