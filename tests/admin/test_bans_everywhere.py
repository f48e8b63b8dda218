"""A zone's bans on every route, in both stores: the real command, with two workers."""

import json

import pytest

from tests.admin.conftest import on_each_worker
from tests.support.fleet import eventually, violated
from tests.support.wire import until

YAML = """
access_log: stdout
zones:
  scanners:
    key: $remote_addr
    ipv4_prefix: 24
    rate: 1r/h
    count_when: {$status: 404}
    reserve: 0
    unless: {$remote_addr: 10.0.0.200, $http_x_friend: yes}
    ban: {after: 1, for: 1h, everywhere: true}
routes:
  - {path: /open, respond: {status: 200}}
  - {path: /missing, limits: scanners, respond: {status: 404}}
"""


@pytest.mark.parametrize("store", ["local", "redis"])
async def test_a_scanner_is_banned_on_every_route_until_any_way_of_lifting_it(
    node, redis, prefix, store
):
    fleet = f"redis: {{url: '{redis.url}', prefix: {prefix}, timeout: 10s}}"
    proxy = await node(YAML + (fleet if store == "redis" else ""))
    admin, statuses = proxy.admin, await on_each_worker(proxy)

    async def scan(client):
        await eventually(proxy, 429, "/missing", client=client)
        assert await statuses("/open", client) == [429, 429]

    await scan("10.0.0.1")
    refusal = await proxy.get("/nowhere", client="10.0.0.2", headers={"X-Friend": "yes"})
    assert (refusal.status, violated(refusal)) == (429, ["scanners"])
    assert 3500 < int(refusal.header("Retry-After")) <= 3600
    assert await statuses("/open", "10.0.0.200") == [200, 200]
    assert await statuses("/open", "10.0.1.1") == [200, 200]

    scrape = await admin.scrape()
    assert scrape.value("bans_total", "scanners") == scrape.value("address_bans", "scanners") == 1
    assert scrape.value("address_ban_refusals_total", "scanners") == 3
    assert scrape.value("decisions_total", "REJECTED", "scanners") == 4
    await until(lambda: b"/nowhere" in proxy.stdout)
    [line] = [json.loads(each) for each in proxy.stdout.splitlines() if b"/nowhere" in each]
    assert (line["limit_status"], line["zone"]) == ("REJECTED", "scanners")
    assert line["ban"] == "10.0.0.0/24"
    [listed] = (await admin.json("/bans"))["addresses"]
    assert (listed["address"], listed["zone"]) == ("10.0.0.0/24", "scanners")
    [refused] = (await admin.json("/zones"))["zones"][0]["most_refused"]
    assert (refused["label"], refused["refusals"]) == ("10.0.0.0/24", 4)

    await admin.reset("scanners", refused["id"])
    assert await statuses("/open", "10.0.0.1") == [200, 200]
    for client, lift in [
        ("10.1.0.1", lambda: admin.reset("scanners", "10.1.0.9")),
        ("10.2.0.1", lambda: admin.reset("scanners", "10.2.0.0/24")),
        ("10.3.0.1", lambda: admin.unban("10.3.0.1")),
        ("2001:db8::1", lambda: admin.unban("2001:db8::/64")),
    ]:
        await scan(client)
        await lift()
        assert await statuses("/open", client) == [200, 200]
        assert (await admin.look("scanners", client))["retry_after_ms"] == 0
    listing = await admin.json("/bans")
    assert listing["addresses"] == listing["bans"] == []
