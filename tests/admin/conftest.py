import asyncio
import json
from contextlib import AsyncExitStack
from textwrap import dedent
from urllib.parse import quote

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.admin.page import Page
from tests.support.browser import chromium
from tests.support.proxies import complete, proxy_command
from tests.support.wire import Caller, request

COMMON = "\nadmin: 127.0.0.1:0\nworkers: 2\ntrusted_proxies: [127.0.0.1]\n"


class Scrape:
    def __init__(self, text):
        self.text = text
        self.families = list(text_string_to_metric_families(text))
        self.samples = [sample for family in self.families for sample in family.samples]

    def series(self, name):
        """Each value, by its labels' values in the order of the labels' names."""
        return {
            tuple(value for _, value in sorted(sample.labels.items())): sample.value
            for sample in self.samples
            if sample.name == f"dripgate_{name}"
        }

    def value(self, name, *labels):
        return self.series(name)[labels]


class Operator(Caller):
    """Makes requests to an admin port."""

    async def get(self, target="/", headers=None, **options):
        return await super().get(target, headers={"Host": "localhost"} | (headers or {}), **options)

    async def json(self, target, **options):
        answer = await self.get(target, **options)
        assert answer.status == 200, answer.body
        return json.loads(answer.body)

    async def scrape(self):
        answer = await self.get("/metrics")
        assert answer.status == 200
        return Scrape(answer.body.decode())

    async def look(self, zone, key):
        return await self.json(f"/zones/{zone}/keys/{quote(key, safe='')}")

    async def reset(self, zone, key):
        return await self.json(f"/zones/{zone}/keys/{quote(key, safe='')}", method="DELETE")

    async def look_up(self, text, **options):
        body = json.dumps({"text": text}).encode()
        return await self.json("/look-up", method="POST", body=body, **options)

    async def ban(self, address, length="1h", **more):
        body = json.dumps({"for": length, **more}).encode()
        return await self.json(f"/bans/{address}", method="PUT", body=body)

    async def unban(self, address):
        return await self.json(f"/bans/{address}", method="DELETE")


async def on_each_worker(proxy):
    """Returns a function that gives the status which each worker answers a request with."""
    wires = [await proxy.connect_to(pid) for pid in proxy.workers]

    async def statuses(target, client):
        for wire in wires:
            wire.send(request(target, client=client))
        return [(await wire.read_message()).status for wire in wires]

    return statuses


@pytest.fixture
async def node(backend, tmp_path_factory):
    """Starts `dripgate run` with two workers, and gives it an `admin` and a way to `write`."""
    async with AsyncExitStack() as stack:

        async def start(yaml="", common=COMMON):
            path = tmp_path_factory.mktemp("node") / "dripgate.yaml"

            def write(yaml, common=common):
                path.write_text(complete(dedent(yaml) + common, backend.url))

            write(yaml)
            proxy = await stack.enter_async_context(proxy_command("run", "-c", path))
            proxy.admin = Operator(int((await proxy.logs(r"the admin port is \S+:(\d+)"))[1]))
            proxy.write, proxy.folder = write, path.parent
            return proxy

        yield start


@pytest.fixture(scope="session")
def browser():
    with chromium("--window-size=1280,1000") as browser:
        yield browser


@pytest.fixture
async def page(browser, launch, node):
    """Ends before the proxy does. No test may log an error or ask anything but the admin port."""
    page = Page(browser)
    yield page
    await page.point_at("h1")
    urls = await page.evaluate(
        "[location.href, ...performance.getEntriesByType('resource').map(each => each.name)]"
    )
    await asyncio.to_thread(browser.get, "about:blank")
    assert page.unexpected_errors() == []
    assert page.url + "zones" in urls
    assert [url for url in urls if not url.startswith(page.url)] == []
    assert [url for url in urls if "sesame" in url] == []
