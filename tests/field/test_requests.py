"""Ordinary requests pass, and what happens to them is told truly."""

import asyncio
import os
import re
import socket

from tests.support.observing import OBSERVED, logged_statuses, metric_reaches
from tests.support.proxies import complete, finished_command, proxy_command
from tests.support.wire import Wire, request

ONCE = "zones: {{z: {{key: {}, rate: 1r/h}}}}\nlimits: z\n"
COOKIES = "; ".join(f"sso{number}={'c' * 3900}" for number in range(3))
ORDINARY = {
    "cookies of single sign-on": request(headers={"Cookie": COOKIES}),
    "a long URL": request("/?state=" + "s" * 9000),
    "a long Authorization": request(headers={"Authorization": "Bearer " + "t" * 9000}),
    "LIST": request(method="LIST"),
    "BAN": request(method="BAN"),
    "raw UTF-8": request("/s?q=café"),
    "User-Agent twice": request(headers={"User-Agent": "one", "user-agent": "two"}),
}
# Makes it fail to read the address in X-Forwarded-For.
FAULT = """
import socket

real = socket.inet_pton

def inet_pton(family, text):
    if text == "192.0.2.1":
        raise RuntimeError
    return real(family, text)

socket.inet_pton = inet_pton
"""


async def test_an_ordinary_request_is_forwarded_as_it_came(launch, backend):
    proxy = await launch()
    statuses = {name: (await proxy.ask(data)).status for name, data in ORDINARY.items()}
    assert statuses == dict.fromkeys(ORDINARY, 200)
    for data, forwarded in zip(ORDINARY.values(), backend.requests, strict=True):
        assert set(data.split(b"\r\n")) <= set(forwarded.head.split(b"\r\n"))


async def test_a_raw_target_is_matched_like_its_escaped_spelling(launch):
    proxy = await launch(ONCE.format("$uri:$arg_q"))
    assert (await proxy.get("/caf%C3%A9?q=th%C3%A9")).status == 200
    assert (await proxy.get("/café?q=thé")).status == 429


async def test_a_request_without_a_host_is_limited_under_the_server_name(launch):
    proxy = await launch(ONCE.format("$host"))
    assert [(await proxy.ask(b"GET / HTTP/1.0\r\n\r\n")).status for _ in range(2)] == [200, 429]


async def test_a_name_with_an_underscore_is_limited_and_forwarded_if_allowed(launch, backend):
    proxy = await launch(ONCE.format("$http_api_key") + "allow_underscores: true")
    assert await proxy.statuses(2, headers={"api_key": "k1"}) == [200, 429]
    assert backend.requests[0].header("api_key") == "k1"


async def test_check_and_explain_say_why_a_name_with_an_underscore_is_not_limited(tmp_path):
    path = tmp_path / "dripgate.yaml"
    path.write_text(complete(ONCE.format("$http_api_key"), "http://127.0.0.1:9"))
    for command, *more in (["check"], ["explain", "/", "-H", "api_key: k1"]):
        _, said = await finished_command(command, "-c", path, *more)
        assert re.search("api_key.* is not limited or forwarded", said)
        assert "allow_underscores" in said


async def test_a_path_that_strip_prefix_cannot_cut_is_not_charged(launch, tmp_path):
    routes = "routes: [{path: /api, upstream: BACKEND, strip_prefix: true}]"
    proxy = await launch(ONCE.format("$remote_addr") + routes)
    assert await proxy.statuses(2, "/apilogin") == [404, 404]
    assert await proxy.statuses(2, "/api/login") == [200, 429]
    _, said = await finished_command("explain", "-c", tmp_path / "dripgate.yaml", "/apilogin")
    assert "It gets 404 and is not counted" in said


async def test_an_internal_error_is_a_500_that_is_counted_and_logged(backend, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FAULT)
    path = tmp_path / "dripgate.yaml"
    path.write_text(complete(OBSERVED + "trusted_proxies: 127.0.0.1", backend.url))
    folders = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    async with proxy_command("run", "-c", path, env=os.environ | {"PYTHONPATH": folders}) as proxy:
        assert (await proxy.get(client="192.0.2.1")).status == 500
        await metric_reaches(proxy, 1, "dripgate_requests_total", code="500")
        await proxy.logs(r"internal error \(1 request\): RuntimeError")
        assert await logged_statuses(proxy, 1) == [500]


async def test_an_emptied_bucket_tells_the_wait_for_the_next_admission(launch):
    proxy = await launch("""
        zones: {z: {algorithm: token_bucket, key: all, rate: 1r/h, capacity: 10}}
        routes:
          - {path: /nine, upstream: BACKEND, limits: [{zone: z, cost: 9}]}
          - {path: /one, upstream: BACKEND, limits: [{zone: z, cost: 1}]}
    """)
    await proxy.get("/nine")
    remaining, _, wait_s = (await proxy.get("/one")).header("ratelimit").partition(";t=")
    assert remaining == '"z";r=0'
    assert 3500 < int(wait_s) <= 3600


async def test_a_405_says_what_is_allowed(launch):
    proxy = await launch("routes: [{respond: {status: 405}}]")
    assert (
        "GET" in (await proxy.ask(request("example.com:443", method="CONNECT"))).values("allow")[0]
    )
    assert (await proxy.get()).values("allow") == [""]


async def test_a_client_that_reads_slowly_but_steadily_is_not_reset(launch, backend):
    size_bytes = 16 << 20

    async def download(wire):
        await wire.read_head()
        wire.send(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size_bytes + bytes(size_bytes))
        await wire.reader.read()

    backend.script = download
    proxy = await launch("timeouts: {send: 2s}")
    loop = asyncio.get_running_loop()
    with socket.socket() as client:
        # A small window tells the sender of every few kilobytes that are read.
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.setblocking(False)
        await loop.sock_connect(client, ("127.0.0.1", proxy.port))
        await loop.sock_sendall(client, request())
        taken = b""
        for _ in range(35):
            taken += await loop.sock_recv(client, 1000)
            await asyncio.sleep(0.1)
        left_bytes = size_bytes - len(taken.partition(b"\r\n\r\n")[2])
        wire = Wire(*await asyncio.open_connection(sock=client.dup()))
        try:
            assert len(await wire.read_exactly(left_bytes)) == left_bytes
        finally:
            wire.close()
