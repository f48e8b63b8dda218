"""/metrics, from the real command with two workers."""

import asyncio
import re
import subprocess
import time
from collections import Counter
from ipaddress import IPv4Address
from pathlib import Path
from random import Random

import pytest
import yaml

from tests.support.programs import need
from tests.support.wire import OK, PATIENCE_S, request, until

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/monitoring.md").read_text()
ALERTS = ROOT / "config/alerts.yml"
BATCH = 100


async def wires_to_every_worker(proxy, each=1):
    return [await proxy.connect_to(worker) for worker in proxy.workers for _ in range(each)]


async def statuses_over(wires, requests):
    """Deals the requests out over the connections. The statuses come in the requests' order."""
    statuses = [None] * len(requests)

    async def send(wire, places):
        for start in range(0, len(places), BATCH):
            batch = places[start : start + BATCH]
            wire.send(b"".join(requests[at] for at in batch))
            for at in batch:
                statuses[at] = (await wire.read_message()).status

    shares = (range(first, len(requests), len(wires)) for first in range(len(wires)))
    await asyncio.gather(*map(send, wires, shares))
    return statuses


def strangers(count):
    return [request(client=IPv4Address("198.18.0.0") + number) for number in range(count)]


def promtool(*arguments, text=None):
    command = [need("promtool"), *arguments]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


async def test_a_route_that_never_matches_is_exported_at_zero(node):
    proxy = await node("""
        zones:
          login: {key: $remote_addr, rate: 1r/m}
        routes:
          - {path: "~ ^/log-in$", limits: login, upstream: BACKEND}
          - {host: old.example.com, respond: {status: 410}}
          - {upstream: BACKEND}
    """)
    assert await proxy.statuses(3, "/login") == [200] * 3
    scrape = await proxy.admin.scrape()
    assert scrape.series("requests_total") == {
        ("200", "~ ^/log-in$"): 0,
        ("429", "~ ^/log-in$"): 0,
        ("410", "old.example.com /"): 0,
        ("200", "/"): 3,
    }
    assert list(scrape.series("decisions_total").values()) == [0] * 5


async def test_requests_without_a_key_are_counted_and_not_limited(node):
    proxy = await node("""
        zones:
          api: {key: $http_x_api_key, rate: 1r/h}
          either: {key: [$http_x_api_key, $remote_addr], rate: 1r/h, burst: 9, nodelay: true}
        limits: [api, either]
    """)
    requests = [request(), request(), *[request(headers={"X-API-Key": ""})] * 2]
    assert await statuses_over(await wires_to_every_worker(proxy), requests) == [200] * 4
    scrape = await proxy.admin.scrape()
    assert scrape.series("empty_keys_total") == {("api",): 4, ("either",): 0}
    assert scrape.value("decisions_total", "PASSED", "api") == 0
    assert scrape.value("decisions_total", "PASSED", "either") == 4


async def test_a_flood_of_new_keys_counts_evictions_and_forgives_nobody(node):
    proxy = await node("""
        zones:
          z: {key: $remote_addr, rate: 1r/h, burst: 5, nodelay: true, size: 32k}
        routes: [{limits: z, respond: {status: 200}}]
    """)
    assert (await proxy.admin.scrape()).value("zone_fill_ratio", "z") == 0
    assert await proxy.statuses(7, client="192.0.2.1") == [200] * 6 + [429]
    assert set(await statuses_over(await wires_to_every_worker(proxy), strangers(10_000))) == {200}

    assert await proxy.statuses(1, client="192.0.2.1") == [429]
    (zone,) = (await proxy.admin.json("/zones"))["zones"]
    scrape = await proxy.admin.scrape()
    assert scrape.value("zone_fill_ratio", "z") == 1
    assert scrape.value("zone_evictions_total", "z") == 10_001 - zone["slots"]


async def test_many_keys_add_no_series_and_little_to_the_log(node):
    proxy = await node("""
        zones:
          z: {key: $remote_addr, rate: 1r/h, size: 4m}
        routes: [{limits: z, respond: {status: 200}}]
    """)
    wires = await wires_to_every_worker(proxy)
    before, lines_before = await proxy.admin.scrape(), proxy.stderr.count(b"\n")
    began_s = time.monotonic()
    statuses = await statuses_over(wires, strangers(20_000) * 2)
    assert Counter(statuses) == {200: 20_000, 429: 20_000}

    after = await proxy.admin.scrape()
    assert [each[:2] for each in after.samples] == [each[:2] for each in before.samples]
    assert after.value("decisions_total", "REJECTED", "z") == 20_000
    assert len((await proxy.admin.json("/zones"))["zones"][0]["most_refused"]) == 20
    await until(lambda: sum(map(int, re.findall(rb"refused (\d+) req", proxy.stderr))) == 20_000)
    assert proxy.stderr.count(b"\n") - lines_before <= time.monotonic() - began_s + 1


MIXED = """
zones:
  quota: {key: $remote_addr, rate: 1r/h, burst: %d, nodelay: true}
  login: {key: $remote_addr, rate: 1r/h, status: 403, ban: {after: 3, within: 1h, for: 1h}}
  queue: {key: all, rate: 900r/s, burst: 1000}
  trial: {key: all, rate: 1r/h, dry_run: true}
routes:
  - {path: /api, limits: quota, upstream: BACKEND}
  - {path: /login, limits: login, upstream: BACKEND}
  - {path: /queue, limits: queue, respond: {status: 202}}
  - {path: /trial, limits: trial, respond: {status: 204}}
  - {path: /free, upstream: BACKEND}
"""


async def test_the_counters_equal_what_clients_saw_over_two_workers_and_a_reload(node, backend):
    proxy, random = await node(MIXED % 30), Random(1)
    paths = random.choices(
        ["/api", "/login", "/queue", "/trial", "/free", "/nowhere"], [8, 3, 1, 3, 3, 2], k=10_000
    )
    requests = [request(path, client=f"192.0.2.{random.randrange(40)}") for path in paths]
    wires = await wires_to_every_worker(proxy, each=4)

    # The reload comes amid the middle part, so that each configuration surely serves some.
    statuses = await statuses_over(wires, requests[:4000])
    proxy.write(MIXED % 50)
    middle, _ = await asyncio.gather(
        statuses_over(wires, requests[4000:7000]), proxy.admin.json("/reload", method="POST")
    )
    statuses += middle + await statuses_over(wires, requests[7000:])

    routes = (path.replace("/nowhere", "none") for path in paths)
    seen = Counter(zip(map(str, statuses), routes, strict=True))
    assert seen["200", "/api"] > 40 * 31
    # Each connection began with `OPTIONS *`.
    seen["200", "none"] = len(wires)
    scrape = await proxy.admin.scrape()
    assert +Counter(scrape.series("requests_total")) == seen

    delayed = scrape.value("delay_seconds_count", "queue")
    assert delayed > 0
    assert +Counter(scrape.series("decisions_total")) == {
        ("PASSED", "quota"): seen["200", "/api"],
        ("REJECTED", "quota"): seen["429", "/api"],
        ("PASSED", "login"): 40,
        ("REJECTED", "login"): seen["403", "/login"],
        ("PASSED", "queue"): seen["202", "/queue"] - delayed,
        ("DELAYED", "queue"): delayed,
        ("PASSED", "trial"): 1,
        ("REJECTED_DRY_RUN", "trial"): seen["204", "/trial"] - 1,
    }
    assert scrape.value("bans_total", "login") == 40
    assert scrape.value("upstream_latency_seconds_count", backend.url) == len(backend.requests)
    assert scrape.value("in_flight_requests") == scrape.value("waiting_requests") == 0


async def test_a_worker_that_a_reload_dismisses_leaves_its_counts(node):
    proxy = await node()
    assert await statuses_over(await wires_to_every_worker(proxy), [request()] * 10) == [200] * 10
    proxy.write("", "admin: 127.0.0.1:0\nworkers: 1")
    assert await proxy.reloaded()
    await until(lambda: len(proxy.workers) == 1)
    scrape = await proxy.admin.scrape()
    assert (scrape.value("workers"), scrape.value("requests_total", "200", "/")) == (1, 10)


async def test_a_request_that_outlasts_its_route_does_not_bring_its_series_back(node, backend):
    backend.script = lambda wire: wire.reader.read()
    proxy = await node("routes: [{path: /old, upstream: BACKEND}]")
    wire = await proxy.connect(request("/old"))
    await until(lambda: backend.wires)
    proxy.write("routes: [{path: /new, upstream: BACKEND}]")
    assert await proxy.reloaded()
    backend.wires[0].send(OK)
    assert (await wire.read_message()).status == 200
    assert await proxy.statuses(1, "/old") == [404]
    series = (await proxy.admin.scrape()).series("requests_total")
    assert series == {("200", "/new"): 0, ("404", "none"): 1}


async def test_the_gauges_tell_waiting_requests_from_those_at_the_backend(node, backend):
    backend.script = lambda wire: wire.reader.read()
    proxy = await node("zones: {z: {key: all, rate: 1r/m, burst: 5}}\nlimits: z")
    wires = await wires_to_every_worker(proxy, each=2)
    for wire in wires[:3]:
        wire.send(request())
    await until(lambda: backend.wires)
    async with asyncio.timeout(PATIENCE_S):
        while (scrape := await proxy.admin.scrape()).value("in_flight_requests") < 3:
            pass
    names = "connections", "in_flight_requests", "waiting_requests"
    assert [scrape.value(name) for name in names] == [4, 3, 2]
    backend.wires[0].send(OK)


async def test_bodies_that_find_no_memory_are_counted(node):
    proxy = await node("zones: {z: {key: $body_user, rate: 1r/s}}\nlimits: z")
    unfinished = request(method="POST", body=b"x" * (1 << 20))[:-1]
    for _ in range(2 * 66):  # more than both workers have room for
        await proxy.connect(unfinished)
    async with asyncio.timeout(PATIENCE_S):
        while not (scrape := await proxy.admin.scrape()).value("dropped_bodies_total", "full"):
            pass
    assert scrape.value("dropped_bodies_total", "displaced") == 0


async def test_a_failed_reload_shows_until_one_succeeds(node):
    proxy, states = await node(), []
    for text in ("", "status: soon", ""):
        proxy.write(text)
        await proxy.reloaded()
        scrape = await proxy.admin.scrape()
        states.append([scrape.value(f"last_reload_{x}") for x in ("success", "timestamp_seconds")])
    successes, times_s = zip(*states, strict=True)
    assert successes == (1, 0, 1)
    assert times_s[0] == times_s[1] < times_s[2]


async def test_a_dead_server_and_a_dead_redis_show(node, backend, tmp_path):
    dead = f"unix:{tmp_path}/none"
    proxy = await node(f"""
        redis: {{url: "unix://{tmp_path}/none", on_failure: open}}
        zones: {{z: {{key: all, rate: 1r/h}}}}
        upstreams: {{app: {{servers: [BACKEND, "{dead}"], breaker: {{failures: 1, open_for: 1h}}}}}}
        routes: [{{upstream: app, limits: z}}]
    """)
    assert await statuses_over(await wires_to_every_worker(proxy), [request()] * 8) == [200] * 8
    scrape = await proxy.admin.scrape()
    assert scrape.series("upstream_up") == {(backend.url, "app"): 1, (dead, "app"): 0}
    assert scrape.series("upstream_failures_total") == {(backend.url,): 0, (dead,): 2}
    assert (scrape.value("redis_up"), scrape.value("redis_fallbacks_total")) == (0, 8)


@pytest.fixture
async def everything(node, redis, prefix, issuer):
    """A scrape with every metric in it, and a label that needs escaping."""
    proxy = await node(rf"""
        redis: {{url: "{redis.url}", prefix: {prefix}}}
        deny: [{{when: {{$uri: /denied}}}}]
        {issuer.setting}
        zones:
          z:
            key: $remote_addr
            rate: 1r/h
            cost: $arg_cost
            ban: {{after: 9, for: 1h, everywhere: true}}
        upstreams: {{app: {{servers: [BACKEND], max_in_flight: 4, buffer: 1m}}}}
        routes: [{{path: '~ ^/"\d*|/', upstream: app, limits: z}}]
    """)
    await proxy.statuses(2)
    await proxy.logs("jwt: fetched")
    return await proxy.admin.scrape()


def exported(scrape):
    """Each metric's type and labels, by the name that a query uses."""
    return {
        family.name + "_total" * (family.type == "counter"): (
            family.type,
            {label for sample in family.samples for label in sample.labels} - {"le"},
        )
        for family in scrape.families
    }


async def test_promtool_accepts_the_metrics(everything):
    promtool("check", "metrics", text=everything.text)


async def test_the_manual_lists_every_metric_with_its_type_and_labels(everything):
    rows = re.findall(r"^\| `(dripgate_\w+)` \| (\w+) \|(.*?)\|", MANUAL, re.MULTILINE)
    listed = {name: (kind, set(re.findall(r"\w+", labels))) for name, kind, labels in rows}
    assert listed == exported(everything)


async def test_the_alerts_name_only_metrics_and_labels_that_exist(everything):
    metrics = exported(everything)
    for rule in alert_rules():
        selectors = re.findall(r"(dripgate_\w+)(?:\{(.*?)\})?", rule["expr"])
        assert selectors or rule["expr"].startswith("up{")
        for name, matchers in selectors:
            assert set(re.findall(r"(\w+)[=!]", matchers)) <= metrics[name][1]


def alert_rules():
    return [
        rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]
    ]


def test_promtool_accepts_the_alerts_and_they_fire_when_they_should():
    cases = Path(__file__).with_name("alert_cases.yml")
    promtool("check", "rules", "--lint-fatal", ALERTS)
    promtool("test", "rules", cases)
    names = {rule["alert"] for rule in alert_rules()}
    assert set(re.findall(r'alertname="(\w+)"', cases.read_text())) == names
    assert set(re.findall(r"`(Dripgate\w+)`", MANUAL)) == names
