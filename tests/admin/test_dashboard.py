"""The Grafana dashboard's queries, on a real Prometheus that scrapes a fleet of two nodes."""

import asyncio
import json
import math
import re
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import pytest

from tests.support.fleet import quota
from tests.support.ports import free_port
from tests.support.programs import need, running
from tests.support.wire import PATIENCE_S, request

DASHBOARD = json.loads((Path(__file__).parents[2] / "config/dashboard.json").read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
TARGETS = [(panel["title"], target) for panel in PANELS for target in panel["targets"]]
VARIABLES = {variable["name"]: variable for variable in DASHBOARD["templating"]["list"]}
DEFAULTS = {"job": "edge", "instance": VARIABLES["instance"]["allValue"], "__rate_interval": "5m"}
LEGEND_LABEL = re.compile(r"\{\{(\w+)\}\}")
BANNED = "192.0.2.66"


def filled(query, **chosen):
    return re.sub(r"\$(\w+)", lambda found: (DEFAULTS | chosen)[found[1]], query)


async def eventually(condition):
    async with asyncio.timeout(4 * PATIENCE_S):
        while not await condition():
            await asyncio.sleep(0.05)


class Prometheus:
    """Asks what Grafana would ask. `nodes` are the ports it scrapes; nothing listens on `gone`."""

    def __init__(self, session, nodes, gone):
        self._session, self.nodes, self.gone = session, nodes, gone
        self._time_s = None

    async def _get(self, path, parameters):
        async with self._session.get(f"/api/v1/{path}", params=parameters) as answer:
            assert answer.status == 200, (parameters, await answer.text())
            return (await answer.json())["data"]

    async def is_ready(self):
        try:
            async with self._session.get("/-/ready") as answer:
                return answer.status == 200
        except aiohttp.ClientConnectionError:
            return False

    async def query(self, query, **chosen):
        """The labels and the value of each series."""
        when = {"time": self._time_s} if self._time_s else {}
        found = await self._get("query", {"query": filled(query, **chosen), **when})
        return [(each["metric"], float(each["value"][1])) for each in found["result"]]

    async def choices(self, variable):
        query = filled(VARIABLES[variable]["query"])
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", query).groups()
        return set(await self._get(f"label/{label}/values", {"match[]": selector}))

    async def scrapes_each_node(self):
        """Waits for a scrape of each that begins after this call."""
        query = f"timestamp(dripgate_workers) > {time.time() + 0.1}"

        async def is_done():
            return len(await self.query(query)) == len(self.nodes)

        await eventually(is_done)

    async def pin_time(self):
        """Later queries are about one past moment, at which neither node had missed a scrape."""

        async def is_pinned():
            self._time_s, now_s = None, time.time()
            await self.scrapes_each_node()
            self._time_s = now_s
            return len(await self.query("up == 1")) == len(self.nodes)

        await eventually(is_pinned)

    async def panel(self, title, as_totals=False, **chosen):
        """A panel's values above zero, by legend.

        A rate depends on when the scrapes fell. `as_totals` puts the counter itself in its place.
        """
        shown = {}
        for target in (target for each, target in TARGETS if each == title):
            query = target["expr"]
            if as_totals:
                query = re.sub(r"rate\((.+?)\[\$__rate_interval\]\)", r"\1", query)
            legend = LEGEND_LABEL.sub(r"{\1}", target.get("legendFormat", ""))
            series = await self.query(query, **chosen)
            shown |= {legend.format_map(labels): value for labels, value in series if value > 0}
        return shown


def instance(port):
    return f"127.0.0.1:{port}"


@pytest.fixture
async def prometheus(tmp_path):
    with ExitStack() as stack:
        own, *scraped = (stack.enter_context(free_port()) for _ in range(4))
        job = {"job_name": "edge", "static_configs": [{"targets": [*map(instance, scraped)]}]}
        settings = {"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]}
        (tmp_path / "prometheus.yml").write_text(json.dumps(settings))
        flags = [
            f"--config.file={tmp_path}/prometheus.yml",
            f"--storage.tsdb.path={tmp_path}/data",
            f"--web.listen-address={instance(own)}",
            "--log.level=warn",
        ]
        async with (
            running(need("prometheus"), *flags),
            aiohttp.ClientSession(f"http://{instance(own)}") as session,
        ):
            yield Prometheus(session, nodes=scraped[:2], gone=scraped[2])


@pytest.fixture
async def fleet(prometheus, node, holding, redis, prefix, tmp_path):
    """Two nodes, whose counters Prometheus has seen at zero."""
    yaml = f"""
        redis: {{url: "{redis.url}", prefix: {prefix}, timeout: 5s}}
        deny: [{{when: {{$uri: /denied}}}}]
        zones:
          api: {{key: all, {quota(4)}}}
          trial: {{key: all, {quota(1)}, dry_run: true, store: local}}
          paced: {{key: all, rate: 1r/m, burst: 1, store: local, size: 64k}}
        upstreams:
          app: {{servers: [BACKEND]}}
          dead: {{servers: ["unix:{tmp_path}/none"], breaker: {{failures: 3, open_for: 1h}}}}
          slow: {{servers: ["{holding.url}"], max_in_flight: 1, queue: {{size: 1, max_wait: 1m}}}}
        routes:
          - {{path: /api, upstream: app, limits: api}}
          - {{path: /trial, upstream: app, limits: trial}}
          - {{path: /paced, upstream: app, limits: paced}}
          - {{path: /dead, upstream: dead}}
          - {{path: /slow, upstream: slow}}
    """
    common = "\ntrusted_proxies: [127.0.0.1]\nadmin: "
    nodes = [await node(yaml, common + instance(port)) for port in prometheus.nodes]
    await eventually(prometheus.is_ready)
    await prometheus.scrapes_each_node()
    return nodes


async def gauge_reaches(proxy, value, name, *labels):
    async def is_there():
        return (await proxy.admin.scrape()).value(name, *labels) == value

    await eventually(is_there)


async def abandon_a_delay(proxy):
    assert (await proxy.get("/paced")).status == 200
    delayed = await proxy.connect(request("/paced"))
    await gauge_reaches(proxy, 1, "waiting_requests")
    delayed.close()
    await gauge_reaches(proxy, 0, "waiting_requests")


async def overload(proxy, server):
    """One request takes the slot, one leaves the queue, one stays in it, and one is shed."""
    await proxy.connect(request(f"/slow/{proxy.port}"))
    await gauge_reaches(proxy, 1, "upstream_in_flight", server, "slow")
    leaving = await proxy.connect(request("/slow"))
    await gauge_reaches(proxy, 1, "queue_length", "slow")
    leaving.close()
    await gauge_reaches(proxy, 0, "queue_length", "slow")
    await proxy.connect(request("/slow"))
    await gauge_reaches(proxy, 1, "queue_length", "slow")
    await proxy.connect(request("/slow"))
    await gauge_reaches(proxy, 1, "queue_shed_total", "full", "slow")


async def send_traffic(first, second, slow_server):
    async def statuses(proxy, target, count, **options):
        return Counter([(await proxy.get(target, **options)).status for _ in range(count)])

    assert await statuses(first, "/api", 5) == {200: 4, 429: 1}
    assert await statuses(second, "/api", 11) == {429: 11}
    assert await statuses(first, "/trial", 3) == {200: 3}
    assert await statuses(first, "/dead", 3) == {502: 3}
    assert await statuses(second, "/dead", 1) == {502: 1}
    await abandon_a_delay(first)
    await first.admin.ban(BANNED)
    for proxy in (first, second):
        await gauge_reaches(proxy, 2, "redis_nodes")
        await gauge_reaches(proxy, 1, "address_bans", "")
        assert await statuses(proxy, "/api", 1, client=BANNED) == {403: 1}
        assert await statuses(proxy, "/denied", 2) == {403: 2}
        await overload(proxy, slow_server)


async def check_every_query(prometheus):
    assert await prometheus.choices("job") == {"edge"}
    ports = [*prometheus.nodes, prometheus.gone]
    assert await prometheus.choices("instance") == set(map(instance, ports))
    for title, target in TARGETS:
        series = await prometheus.query(target["expr"])
        assert any(math.isfinite(value) for _, value in series), title
        # A misspelt label in `by` or in a legend still gives data.
        in_legend = set(LEGEND_LABEL.findall(target.get("legendFormat", "")))
        assert all(labels.keys() == in_legend for labels, _ in series), title
        for variable in ("job", "instance"):
            assert not await prometheus.query(target["expr"], **{variable: "other"}), title


async def check_values(prometheus, dead):
    expected = {
        "Nodes": {"": 2},
        "Unreachable nodes": {"": 1},
        "Failed reloads": {},
        "In flight": {"": 4},
        "Responses by status": {"200": 8, "403": 6, "429": 12, "499": 3, "502": 4, "503": 2},
        "Refusals by zone": {"api": 12, "trial (dry run)": 2},
        # The mean of the nodes' own shares would be 0.6.
        "Share refused": {"api": 12 / 16},
        "Deny rules and address bans": {"deny 1 DENIED": 4, "ban: by hand": 2},
        "Address bans in force": {"by hand": 1},
        "Queue length": {"slow": 2},
        "Lost from the queue": {"slow full": 2, "slow abandoned": 2},
        "Slots": {"slow taken": 2, "slow limit": 2},
        "Servers out of use": {f"dead {dead}": 1},
        "Failed attempts": {dead: 4},
        "5xx by route": {"/dead": 4, "/slow": 2},
        "Nodes without Redis": {},
        "Fleet size": {"most seen": 2, "fewest seen": 2},
    }
    assert {title: await prometheus.panel(title, as_totals=True) for title in expected} == expected
    # One node's counters share their scrapes, so the ratio of two real rates is exact.
    share = await prometheus.panel("Share refused", instance=instance(prometheus.nodes[0]))
    assert share == {"api": pytest.approx(1 / 5)}


async def test_every_query_has_data_that_matches_the_traffic(prometheus, fleet, holding, tmp_path):
    await send_traffic(*fleet, holding.url)
    # A status that is new to a route has no rate until its second sample.
    for _ in range(2):
        await prometheus.scrapes_each_node()
    await prometheus.pin_time()
    await check_every_query(prometheus)
    await check_values(prometheus, dead=f"unix:{tmp_path}/none")


def test_each_panel_has_the_chosen_data_source_a_unit_and_a_description():
    for panel in PANELS:
        assert panel["datasource"]["uid"] == "${datasource}"
        assert panel["fieldConfig"]["defaults"]["unit"]
        assert panel["description"]
        assert len({target["refId"] for target in panel["targets"]}) == len(panel["targets"])


def test_no_two_panels_share_an_id_a_title_or_a_place():
    taken = Counter()
    for panel in DASHBOARD["panels"]:
        x, y, width, height = (panel["gridPos"][each] for each in "xywh")
        assert x + width <= 24
        taken.update([panel["id"], panel["title"]])
        taken.update((x + across, y + down) for across in range(width) for down in range(height))
    assert [each for each, count in taken.items() if count > 1] == []
