"""An upstream's queue in the metrics, in /status and on the page, with two workers."""

import asyncio
from pathlib import Path

import pytest

from tests.support.wire import PATIENCE_S, request, until
from tests.test_docs import blocks

ROOT = Path(__file__).parents[2]
ALICE, BOB, OFFICE = "198.51.100.1", "198.51.100.2", "192.0.2.9"
QUEUE_METRICS = (
    "dripgate_queue",
    "dripgate_upstream_limit",
    "dripgate_upstream_in",
    "dripgate_buf",
)


def two_upstreams(url, settings):
    return f"""
        upstreams: {{app: {{servers: [{url}], {settings}}}}}
        routes: [{{upstream: app}}, {{path: /plain, upstream: BACKEND}}]
    """


async def queue_reaches(proxy, field, value):
    async with asyncio.timeout(PATIENCE_S):
        while (queue := (await proxy.admin.json("/status"))["queues"][0])[field] != value:
            await asyncio.sleep(0.02)
    return queue


@pytest.fixture
async def busy(node, holding):
    """Both slots are taken, and two of the queue's three places."""
    proxy = await node(two_upstreams(holding.url, "max_in_flight: 2, queue: {size: 3}"))
    for number, worker in enumerate(proxy.workers):
        (await proxy.connect_to(worker)).send(request(f"/{number}"))
    await holding.has("/0", "/1")
    proxy.waiting = []
    for length, worker in enumerate(proxy.workers, 1):
        proxy.waiting.append(await proxy.connect_to(worker))
        proxy.waiting[-1].send(request(f"/waiting{length}", client=ALICE))
        await queue_reaches(proxy, "length", length)
    return proxy


async def lose_two(proxy):
    """One request is displaced and one is abandoned, after which two wait."""
    proxy.waiting += [await proxy.connect(request(client=each)) for each in (ALICE, BOB)]
    assert (await proxy.waiting[0].read_message()).status == 503
    proxy.waiting[1].close()
    return await queue_reaches(proxy, "abandoned", 1)


async def test_slots_and_waiting_are_summed_over_the_workers(busy, holding):
    scrape = await busy.admin.scrape()
    assert scrape.series("upstream_limit") == {(holding.url, "app"): 2}
    assert scrape.series("upstream_in_flight") == {(holding.url, "app"): 2}
    assert scrape.series("queue_length") == {("app",): 2}
    assert scrape.series("queue_shed_total") == {("full", "app"): 0, ("timeout", "app"): 0}
    queued, plain = (await busy.admin.json("/status"))["servers"]
    assert (queued["limit"], queued["in_flight"]) == (2, 2)
    assert not plain.keys() & {"limit", "in_flight"}

    await holding.answer_in_turn(3)
    await until(lambda: len(holding.seen) == 4)
    scrape = await busy.admin.scrape()
    assert scrape.value("queue_length", "app") == 0
    assert scrape.value("queue_wait_seconds_count", "app") == 2


async def test_losses_are_counted_by_their_cause_and_last_over_a_reload(busy, holding):
    queue = await lose_two(busy)
    assert queue["shed"] == {"full": 1, "timeout": 0}
    assert queue["waits"]["count"] == queue["waits"]["up_to_ms"]["60000"] == 2

    busy.write(two_upstreams(holding.url, "max_in_flight: 1, queue: {max_wait: 30ms}"))
    await busy.admin.json("/reload", method="POST")
    assert await busy.statuses(2) == [503, 503]
    scrape = await busy.admin.scrape()
    assert scrape.series("queue_shed_total") == {("full", "app"): 1, ("timeout", "app"): 2}
    assert scrape.series("queue_abandoned_total") == {("app",): 1}
    assert scrape.value("upstream_limit", holding.url, "app") == 1
    assert scrape.value("upstream_in_flight", holding.url, "app") == 2
    assert scrape.value("queue_wait_seconds_sum", "app") >= 0.05


async def test_without_a_queue_nothing_of_one_is_shown(node, holding):
    proxy = await node(two_upstreams(holding.url, "max_in_flight: adaptive, adaptive: {min: 700}"))
    assert (await proxy.admin.scrape()).value("upstream_limit", holding.url, "app") == 700
    assert (await proxy.admin.json("/status"))["queues"][0]["adaptive"]
    proxy.write(two_upstreams(holding.url, "client_abort: wait"))
    await proxy.admin.json("/reload", method="POST")
    assert (await proxy.admin.json("/status"))["queues"] == []
    families = (await proxy.admin.scrape()).families
    assert [each.name for each in families if each.name.startswith(QUEUE_METRICS)] == []


async def test_the_page_shows_the_queue_and_why_a_client_was_shed(busy, holding, page):
    await page.open(busy)
    await page.shows(".queue .figures dd", "2 of 3|0/s 0 in all|0/s 0 in all|0/s 0 in all")
    assert await page.texts(".queue .slots span") == [holding.url, "2 of 2"]
    assert await page.texts("#waiting, .queue .mean") == ["none", "2"]
    assert await page.texts(".queue .tag, #no-zones") == []

    await lose_two(busy)
    await page.shows(".queue dd small", "1 in all|1 in all|0 in all")
    left, full, timed_out = await page.texts(".queue dd span")
    assert timed_out == "0/s" not in (left, full)
    await page.shows(".queue .tag", "overloaded")
    await page.shows("#condition", "1 upstream overloaded")
    assert sum(map(int, await page.texts(".queue .waits .count"))) == 2
    await page.look_up(ALICE, "its backend was overloaded")
    await page.shows("#refusals .what", "503 on /: its backend was overloaded")
    with page.on_a_phone() as width:
        assert await page.evaluate("document.documentElement.scrollWidth") <= width

    # The same counters are polled again after 11 s, and with 30 more losses after 13 s.
    assert await page.evaluate("""(() => {
        const queue = queuePolls.get("app").at(-1);
        return [[11e3, 0], [13e3, 30]].map(([laterMs, lost]) => {
            recordQueues([{ ...queue, abandoned: queue.abandoned + lost }], queue.atMs + laterMs);
            return [isOverloaded(queue), rate(recentRate(queue, LOSSES.abandoned))];
        });
    })()""") == [[False, "0/s"], [True, "15/s"]]


async def test_the_recipe_keeps_uploads_from_the_backend_and_serves_the_office_first(node, holding):
    recipe = (ROOT / "config/recipes/slow-backend.yaml").read_text()
    recipe = recipe.replace("listen: 8080", "").replace("admin: 127.0.0.1:9090", "")
    proxy = await node(recipe.replace("http://127.0.0.1:9000", holding.url))
    for _ in range(4):
        await proxy.connect(b"POST /slow HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n1")
    for number in range(4):
        await proxy.connect(request(f"/{number}", client=ALICE))
    await holding.has("/0", "/1", "/2", "/3")
    for length, client in enumerate((BOB, OFFICE), 1):
        await proxy.connect(request(f"/{client}", client=client))
        await queue_reaches(proxy, "length", length)
    holding.answer("/0")
    await holding.has(f"/{OFFICE}", "/1", "/2", "/3")


async def test_the_guides_llm_server_is_shared_by_customer(node, holding):
    example = blocks(ROOT / "docs/overload.md", "yaml")[1]
    proxy = await node(example.replace("http://127.0.0.1:8000", holding.url))
    alice, bob = ({"Authorization": f"Bearer example-key-{number}"} for number in (1, 2))
    for number in range(10):
        await proxy.connect(request(f"/{number}", headers=alice))
    await queue_reaches(proxy, "length", 2)
    await proxy.connect(request("/bob", headers=bob))
    await queue_reaches(proxy, "length", 3)
    await until(lambda: len(holding.held) == 8)
    first, *others = holding.held
    holding.answer(first)
    await holding.has("/bob", *others)
