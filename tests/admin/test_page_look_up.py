"""What the status page tells support about one client, in Chromium."""

import asyncio
import re
import sys
from pathlib import Path

from selenium.webdriver import Keys

from tests.support.issuer import SECRET, bearer, token
from tests.support.programs import need, running
from tests.support.redis import Cluster
from tests.support.wire import request, until

ROOT = Path(__file__).parents[2]
ONE_WORKER = "\nadmin: 127.0.0.1:0\ntrusted_proxies: [127.0.0.1]\n"
ALICE, BOB = "192.0.2.1", "192.0.2.2"
KEY = {"X-Api-Key": "sesame-0123456789"}


def row(zone):
    return f"#keys [data-zone={zone}]"


def limited(zones, more=""):
    """Each zone is on the path of its own name."""
    lines = [f"  {name}: {{{settings}}}" for name, settings in zones.items()]
    routes = [f"  - {{path: /{name}, limits: [{name}], upstream: BACKEND}}" for name in zones]
    return "\n".join([more, "zones:", *lines, "routes:", *routes, ""])


async def test_each_use_of_a_zone_is_judged_by_its_own_cost_and_burst(node, page):
    recipe = (ROOT / "config/recipes/api-quotas.yaml").read_text()
    recipe = recipe.replace("listen: 8080", "").replace("http://127.0.0.1:9000", "BACKEND")
    recipe = recipe.replace("limit: 10000", "limit: 120").replace("window: 1d", "window: 3650d")
    proxy, key = await node(recipe, ONE_WORKER), {"X-Api-Key": "example-key-1"}
    assert await proxy.statuses(3, "/export", headers=key, client=ALICE) == [200, 200, 429]
    await page.open(proxy)
    for text in "example-key-1", "alice", ALICE:
        await page.look_up(text, r"by daily on ~* ^/export\b")
        within, refused = await page.texts(f"{row('daily')} .verdict")
        assert within == "Within the limit"
        assert re.fullmatch(r"✕ Refused for \d+ .*", refused)
        await page.shows(f"{row('daily')} .usage", "100 of 120 used")

    proxy.write(
        """
        zones: {z: {key: $remote_addr, rate: 1r/h, burst: 5, nodelay: true}}
        routes:
          - {path: /, limits: [z], upstream: BACKEND}
          - {path: /tight, limits: [{zone: z, burst: 1}], upstream: BACKEND}
        """,
        ONE_WORKER,
    )
    assert await proxy.reloaded()
    assert await proxy.statuses(3, "/tight", client=BOB) == [200, 200, 429]
    await page.look_up(BOB, "✕ Refused for 1 h, by z on /tight")


async def test_whatever_is_typed_finds_the_refusals_that_the_client_got(node, page):
    keys = {
        "pair": "'$remote_addr:$uri'",
        "all": "everybody",
        "mapped": "$customer",
        "header": "$http_authorization",
        "subject": "$jwt_sub",
    }
    more = f"""
jwt: {{secret: {SECRET}, algorithms: [HS256], audience: api}}
maps: {{customer: {{from: $http_x_api_key, default: guest, values: {{sesame-0123456789: acme}}}}}}
"""
    zones = {name: f"key: {key}, rate: 1r/h" for name, key in keys.items()}
    proxy = await node(limited(zones, more), ONE_WORKER)
    signed = token(algorithm="HS256", exp=4_000_000_000)
    cases = [
        ("pair", {}, ["198.51.100.0"]),
        ("all", {}, ["198.51.100.1"]),
        ("mapped", KEY, ["acme", KEY["X-Api-Key"]]),
        ("header", bearer("sesame-token"), ["Bearer sesame-token", "sesame-token"]),
        ("subject", bearer(signed), ["ann", signed]),
    ]
    await page.open(proxy)
    for number, (zone, headers, texts) in enumerate(cases):
        options = {"headers": headers, "client": f"198.51.100.{number}"}
        assert await proxy.statuses(2, f"/{zone}", **options) == [200, 429]
        for text in texts:
            await page.look_up(text, f"✕ Refused for 1 h, by {zone}")
            assert await page.texts("#refusals .what") == [
                f"429 on /{zone}: over the limit in {zone}"
            ]
        await page.click(f"{row(zone)} .reset")
        await page.shows("#toast", f" in {zone}.")
        await page.shows("#toast", "✓ Cleared the count")
        await page.shows("#summary", "Last refused")
        await page.click(f"{row(zone)} .reset[aria-disabled=false]")
        await page.shows("#toast", "Nothing was cleared")
        assert await proxy.statuses(1, f"/{zone}", **options) == [200]

    # The map's default is on record now, and is not this client's.
    assert await proxy.statuses(2, "/mapped") == [200, 429]
    await page.look_up("198.51.100.300", "No record of this")
    await page.shows("#warnings", "looks like an address, but is not")
    assert await page.texts(".reset") == []
    assert b"sesame" not in proxy.stderr


async def test_the_whole_wait_is_shown_and_a_listed_client_is_shown_in_all_zones(node, page):
    ban = "ban: {after: 3, within: 1h, for: 5m}"
    zones = {
        "daily": f"key: $http_x_api_key, algorithm: token_bucket, rate: 1r/d, capacity: 3, {ban}",
        "other": "key: $http_x_api_key, rate: 1r/h",
        "visits": "key: $remote_addr, rate: 1r/h",
    }
    proxy = await node(limited(zones), ONE_WORKER)
    for zone in zones:
        await proxy.statuses(6, f"/{zone}", headers=KEY, client=ALICE)
    await page.open(proxy)
    for zone, name in ("other", "***6789"), ("visits", ALICE):
        await page.click(f"[data-id={zone}] .label")
        await page.shows("#asked", f"{name} · updated")
        assert await page.texts("#keys .name") == list(zones)
        await page.shows("#summary", "✕ Refused for 1 d, by daily")
        await page.shows(f"{row('daily')} .detail", "banned for")
    lengths = await page.evaluate("[150 * 60e3, 61e3, 36 * 3600e3 - 1, 1].map(duration)")
    assert lengths == ["2 h 30 min", "1 min 1 s", "1 d 12 h", "1 ms"]


async def test_keys_with_one_label_are_told_apart(node, page):
    zone = "key: $http_x_email, rate: 1r/h"
    proxy = await node(limited({"z": zone, "y": zone}), ONE_WORKER)
    ann, bob = ({"X-Email": f"sesame-{name}@example.com"} for name in ("ann", "bob"))
    for path, headers in ("/z", ann), ("/z", bob), ("/y", bob):
        assert await proxy.statuses(2, path, headers=headers, client=ALICE) == [200, 429]
    await page.open(proxy)
    await page.look_up(ann["X-Email"], "by z")
    assert await page.texts("#keys .label") == ["***.com"]
    (refusal,) = (await proxy.admin.look_up(ann["X-Email"]))["refusals"]
    by_id = await proxy.admin.look_up(refusal["id"])
    assert [key["id"] for key in by_id["zones"][0]["keys"]] == [refusal["id"]]
    await page.look_up(ALICE, "Refused")
    assert f"***.com · {refusal['id']}" in await page.texts(f"{row('z')} .label")


async def test_an_open_answer_is_live_and_names_dry_runs_queues_pacing_and_slots(
    node, page, backend
):
    zones = {
        "trial": "key: $remote_addr, rate: 1r/h, dry_run: true",
        "queue": "key: $remote_addr, rate: 1r/m, burst: 5",
        "paced": "key: $remote_addr, algorithm: bandwidth, rate: 1k/s",
        "slots": "key: $remote_addr, algorithm: concurrency, limit: 1",
        "named": "key: $http_x_api_key, rate: 1r/h",
    }
    proxy = await node(limited(zones), ONE_WORKER)
    await proxy.admin.ban(ALICE)
    await page.open(proxy)
    await page.look_up(ALICE, "✕ Banned on every route for 1 h")
    await proxy.admin.unban(ALICE)
    await page.shows("#summary", "No record of this")
    await page.lacks("#address-bans li")

    await proxy.statuses(2, "/trial", client=ALICE)
    await page.look_up(ALICE, "◇ Would be refused for 1 h, by trial")
    await page.shows("#refusals .what", "Would have been refused on /trial")
    await proxy.statuses(1, "/queue", client=ALICE)
    await page.look_up(ALICE, "◔ Waiting: the next request is held for")
    like_an_id = "id-0123456789abcdef"
    await proxy.statuses(2, "/named", headers={"X-Api-Key": like_an_id})
    await page.look_up(like_an_id, "✕ Refused for 1 h, by named")
    assert (await proxy.admin.look("named", like_an_id))["remaining"] == 0

    async def long_answer(wire):
        backend.requests.append(await wire.read_message())
        wire.send(b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n" + b"x" * 90_000)
        await wire.reader.read()

    backend.script, backend.requests = long_answer, []
    # Connections that are open still have the first script.
    for wire in backend.wires:
        wire.close()
    await proxy.connect(request("/paced", client=BOB))
    await page.look_up(BOB, "◔ Paced")
    await proxy.connect(request("/slots", client=BOB))
    await until(lambda: len(backend.requests) == 2)
    assert await proxy.statuses(1, "/slots", client=BOB) == [429]
    await page.look_up(BOB, "✕ Refused until a request ends, by slots")
    await page.shows(f"{row('slots')} .usage", "1 of 1 in flight")
    await page.click(f"{row('slots')} .reset")
    await page.shows("#toast", f"Nothing was cleared for {BOB} in slots. Requests in flight keep")
    assert await proxy.statuses(1, "/slots", client=BOB) == [429]


async def test_an_override_is_granted_and_ended_from_the_answer(node, page):
    plans = "plan: $http_x_plan, plans: {basic: {limit: 2}, pro: {limit: 50}}"
    zone = f"key: $http_x_api_key, algorithm: fixed_window, window: 3650d, limit: 1, {plans}"
    proxy, headers = await node(limited({"z": zone}), ONE_WORKER), KEY | {"X-Plan": "basic"}
    assert await proxy.statuses(3, "/z", headers=headers) == [200, 200, 429]
    page.expected_errors = ["status of 400"]
    await page.open(proxy)
    await page.look_up(KEY["X-Api-Key"], "Refused")
    await page.shows("#keys .plan", "plan basic")
    await page.click("#keys .grant")
    await page.type("#override-amount", "many" + Keys.ENTER)
    await page.shows("#override-error", "many")
    await page.type("#override-amount", Keys.BACKSPACE * 4 + "3")
    await page.type("#override-note", "<img src=y>" + Keys.ENTER)
    await page.shows("#keys .override", "Override: limit 3 · 1 d left · <img src=y>")
    await page.shows("#keys .usage", "2 of 3 used")
    assert await proxy.statuses(2, "/z", headers=headers) == [200, 429]
    await page.click("#keys .end")
    await page.lacks("#keys .override")

    # A key that has yet to be used.
    await page.look_up("sesame-new-customer", "No record of this")
    await page.click("#unrecorded summary")
    await page.click("#unrecorded .grant")
    await page.type("#override-kind", "plan pro")
    await page.type("#override-for", Keys.ENTER)
    await page.shows("#keys .plan", "plan pro")
    await page.shows("#keys .label", "***omer")
    assert await proxy.statuses(3, "/z", headers={"X-Api-Key": "sesame-new-customer"}) == [200] * 3


async def test_without_redis_the_page_says_what_this_node_knows_and_can_do(node, page, own_redis):
    redis = own_redis()
    zone = "key: $http_x_api_key, rate: 1r/h, ban: {after: 3, within: 1h, for: 1h}"
    more = f"redis: {{url: '{redis.url}', timeout: 5s}}"
    proxy, options = await node(limited({"z": zone}, more), ONE_WORKER), {"headers": KEY}
    page.expected_errors = ["status of 503"]
    assert await proxy.statuses(2, "/z", **options) == [200, 429]
    with redis.stopped():
        assert await proxy.statuses(4, "/z", **options) == [200, 429, 429, 429]
        await page.open(proxy)
        await page.shows("#condition", "Redis down")
        await page.shows("#bans-error", "the bans that this node knows")
        await page.shows("#bans .label", "***6789")
        assert await page.texts("[data-id=z] .count") == ["4"]

        await page.click("[data-id=z] .label")
        await page.shows("#summary", "✕ Refused for 1 h")
        await page.shows("#warnings", "cannot know what the others have refused")
        assert await page.texts("#keys .detail") == ["banned for 1 h · on this node, without Redis"]
        await page.click("[data-id=z] .action")
        await page.shows("#toast", "Cleared the ban and the count of ***6789 in z. Redis is down")
        assert await proxy.statuses(2, "/z", **options) == [200, 429]
        await page.type("#ban-address", ALICE + Keys.ENTER)
        await page.shows("#ban-result", "holds on this node alone")
        await page.shows("#bans .label", ALICE)

    # The row that the outage has left resets the key in Redis too.
    await page.shows("#services .verdict", "✓ Up|✓ Up")
    assert await proxy.statuses(2, "/z", **options) == [200, 429]
    await page.shows("[data-id=z] .count", "6")
    await page.click("[data-id=z] .action")
    await page.shows("#toast", "✓ Cleared the count")
    await page.lacks("#warnings li")
    assert redis.zone_keys("dripgate") == []


async def test_one_node_answers_for_another_on_a_cluster(node, page, tmp_path_factory):
    with Cluster(lambda: tmp_path_factory.mktemp("shard")).running() as cluster:
        zones = {
            "shared": "key: $http_x_api_key, rate: 1r/h",
            "own": "key: $http_x_api_key, rate: 1r/d, store: local",
        }
        yaml = limited(zones, f"redis: {{{cluster.setting}, timeout: 5s}}")
        asked, other = await asyncio.gather(node(yaml, ONE_WORKER), node(yaml, ONE_WORKER))
        for zone in zones:
            assert await other.statuses(2, f"/{zone}", headers=KEY, client=ALICE) == [200, 429]
        await page.open(asked)
        for text in ALICE, KEY["X-Api-Key"]:
            await page.look_up(text, "✕ Refused for 1 d, by own")
            assert await page.texts("#keys .name, #warnings li") == list(zones)
            await page.shows(f"{row('own')} .detail", "counts by itself: reset it there")
            await page.shows("#refusals", "429 on /shared")
        await page.click(f"{row('shared')} .reset")
        await page.shows(f"{row('shared')} .verdict", "Within the limit")
        await page.click("#close-answer")
        assert not (await other.admin.look("shared", KEY["X-Api-Key"]))["retry_after_ms"]
        for proxy in asked, other:
            page.expected_errors = ["net::ERR_"]
            proxy.process.terminate()
            await proxy.exit_status()


async def test_from_another_address_only_a_token_opens_the_page(unshare, tmp_path):
    need("chromedriver")
    command = [*unshare("--net"), sys.executable, "-m", "tests.admin.from_afar", need("ip")]
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
    async with running(*command, tmp_path, cwd=ROOT, **pipes) as process:
        output = await process.stdout.read()
        assert await process.wait() == 0, output.decode()


async def test_a_requests_id_finds_what_refused_it(node, page):
    zones = {"z": "key: $http_x_api_key, rate: 1r/h"}
    more = "request_id: X-Request-Id\ndeny: [{when: {$uri: /denied}, status: 451}]"
    proxy = await node(limited(zones, more), ONE_WORKER)
    passed, refused, _, denied = [
        (await proxy.get(target, headers=KEY, client=ALICE)).header("x-request-id")
        for target in ("/z", "/z", "/z", "/denied")
    ]
    await page.open(proxy)
    await page.look_up(refused, "This request got 429: over the limit in z")
    await page.shows("#summary", "Refused for 1 h, by z on /z")
    await page.shows("#refusals", "includes this request")
    await page.shows("#refusals", f"from {ALICE}")
    await page.look_up(denied, "This request got 451: denied by deny 1")
    await page.look_up(passed, "No record of this")
    await page.shows("#warnings", "it was not refused")
