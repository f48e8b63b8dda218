"""config/recipes/crawlers.yaml, as the real command with two workers."""

import asyncio
import shutil
import time
from itertools import cycle
from pathlib import Path

import pytest

from tests.support.wire import OK, request, until

RECIPES = Path(__file__).parents[2] / "config/recipes"
NOT_FOUND = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"
VISITOR, SCANNER = "203.0.113.1", "203.0.113.66"
ASSETS = 100


def recipe():
    text = (RECIPES / "crawlers.yaml").read_text().replace("listen: 8080", "")
    return text.replace("http://127.0.0.1:9000", "BACKEND") + "trusted_proxies: 127.0.0.1\n"


def site(backend):
    """It answers no asset until it has been asked for them all."""
    all_assets = asyncio.Barrier(ASSETS)

    async def script(wire):
        while True:
            backend.requests.append(message := await wire.read_message())
            if b"/assets/" in message.first_line:
                await all_assets.wait()
            wire.send(NOT_FOUND if b"missing" in message.first_line else OK)

    return script


async def status_on(wire, target, client):
    wire.send(request(target, client=client))
    return (await wire.read_message()).status


@pytest.fixture(params=["memory", "redis"])
def store(request, prefix):
    """The lines that choose it."""
    if request.param == "memory":
        return ""
    url = request.getfixturevalue("redis").url
    return f"redis: {{url: '{url}', prefix: {prefix}, timeout: 10s, on_failure: closed}}\n"


async def test_a_page_loads_and_a_scanner_is_banned_everywhere(store, launch, backend, tmp_path):
    shutil.copy(RECIPES / "blocked-addresses.txt", tmp_path)
    backend.script = site(backend)
    proxy = await launch(f"{recipe()}{store}workers: 2")
    await until(lambda: len(proxy.workers) == 2)
    workers = [await proxy.connect_to(worker) for worker in proxy.workers]

    wires = [*workers, *[await proxy.connect() for _ in range(ASSETS - 2)]]
    page = (status_on(wire, f"/assets/{n}.png", VISITOR) for n, wire in enumerate(wires))
    assert await asyncio.gather(*page) == [200] * ASSETS

    # In Redis, a request may overtake the settlement of the other worker's last.
    start_s, missed, most = time.monotonic(), 0, 22 if store else 21
    for wire in cycle(workers):
        if (status := await status_on(wire, f"/missing-{missed}.php", SCANNER)) != 404:
            break
        missed += 1
        assert missed <= most + (time.monotonic() - start_s) / 3
    assert status == 429
    assert missed >= 21

    forwarded = len(backend.requests)
    for wire in workers:
        for target in ("/api/items", "/"):
            wire.send(request(target, client=SCANNER))
            assert int((await wire.read_message()).header("retry-after")) > 3500
    assert len(backend.requests) == forwarded
    assert [await status_on(wire, "/", VISITOR) for wire in workers] == [200, 200]


async def test_who_else_is_refused_and_who_is_not(serve, backend):
    backend.script = site(backend)
    proxy = await serve(recipe().replace("{file: ", f"{{file: {RECIPES}/"))
    for client in ("192.0.2.9", "198.51.100.7", "2001:db8:bad::1"):
        assert (await proxy.get("/api/items", client=client)).status == 403
    crawler = {"client": VISITOR, "headers": {"User-Agent": "Mozilla/5.0 (compatible; BadBot/2)"}}
    assert (await proxy.get("/", **crawler)).status == 403
    assert (await proxy.get("/robots.txt", **crawler)).status == 200
    assert await proxy.statuses(30, "/api/missing", client=VISITOR) == [404] * 30
    assert (await proxy.get("/", client=VISITOR)).status == 200


async def test_a_404_that_a_route_gives_itself_counts(serve):
    text = recipe().replace("{file: ", f"{{file: {RECIPES}/")
    proxy = await serve(
        text.replace("routes:", "routes:\n  - {path: /wp-, respond: {status: 404}}")
    )
    assert await proxy.statuses(22, "/wp-login.php", client=SCANNER) == [404] * 21 + [429]
