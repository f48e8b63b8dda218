"""Looking at keys, resetting them and lifting bans, with real workers and a real Redis."""

import asyncio
import re
from pathlib import Path

import pytest

from tests.support.redis import Cluster, Server
from tests.support.wire import PATIENCE_S, request, until

ALICE, BOB = "192.0.2.1", "192.0.2.2"
HOURLY = """
zones:
  z: {key: $remote_addr, algorithm: sliding_window, limit: 5, window: 1h}
limits: z
"""
BANNING = """
zones:
  z: {key: $remote_addr, rate: 1r/m, ban: {after: 1, for: 1h}}
limits: z
"""
# How long a worker may repeat a refusal that Redis gave.
REMEMBERED_S = 1.01


@pytest.fixture
def fleet(redis, prefix):
    return f"redis: {{url: '{redis.url}', prefix: {prefix}, timeout: 10s, on_failure: closed}}\n"


@pytest.fixture(params=["local", "redis"])
def store(request):
    """The setting that puts zones there."""
    return request.getfixturevalue("fleet") if request.param == "redis" else ""


async def nodes_on(store, node, yaml):
    """Two where they can share a limit, else one."""
    return [await node(store + yaml) for _ in range(2 if store else 1)]


async def wires_to_every_worker(nodes):
    return [await each.connect_to(worker) for each in nodes for worker in each.workers]


async def ask_each(wires, client):
    statuses = []
    for wire in wires:
        wire.send(request(client=client))
        statuses.append((await wire.read_message()).status)
    return statuses


async def bans_once(proxy, is_complete):
    """Bans in Redis are listed a moment after they begin."""
    async with asyncio.timeout(PATIENCE_S):
        while not is_complete(bans := (await proxy.admin.json("/bans"))["bans"]):
            await asyncio.sleep(0.05)
    return bans


async def test_a_look_costs_nothing_and_a_reset_reaches_every_worker_and_node(node, store):
    nodes = await nodes_on(store, node, HOURLY)
    wires, admin = await wires_to_every_worker(nodes), nodes[-1].admin
    assert await nodes[0].statuses(6, client=BOB) == [200] * 5 + [429]
    assert await nodes[0].statuses(3, client=ALICE) == [200] * 3
    assert [(await admin.look("z", ALICE))["remaining"] for _ in range(2)] == [2, 2]
    assert await nodes[0].statuses(2, client=ALICE) == [200] * 2
    for _ in range(2):
        look = await admin.look("z", ALICE)
        assert (look["limit"], look["remaining"], look["banned_for_ms"]) == (5, 0, 0)
        assert 0 < look["retry_after_ms"] <= 2 * 3_600_000
    assert set(await ask_each(wires, ALICE)) == {429}

    look = await admin.reset("z", ALICE)
    assert (look["remaining"], look["retry_after_ms"], look["reset_ms"]) == (5, 0, 0)
    await asyncio.sleep(REMEMBERED_S if store else 0.002)
    assert await ask_each((wires * 3)[:6], ALICE) == [200] * 5 + [429]
    assert set(await ask_each(wires, BOB)) == {429}


async def test_a_ban_is_listed_on_every_node_and_lifted_by_its_id(node, store):
    nodes = await nodes_on(store, node, BANNING)
    wires, other = await wires_to_every_worker(nodes), nodes[-1]
    for client in (ALICE, BOB):
        assert await nodes[0].statuses(2, client=client) == [200, 429]
    bans = {ban["label"]: ban for ban in await bans_once(other, lambda bans: len(bans) == 2)}
    assert bans[ALICE]["zone"] == "z"
    assert 3_500_000 < bans[ALICE]["left_ms"] <= 3_600_000
    assert (await other.admin.look("z", ALICE))["id"] == bans[ALICE]["id"]
    assert set(await ask_each(wires, ALICE)) == {429}

    assert (await other.admin.reset("z", bans[ALICE]["id"]))["banned_for_ms"] == 0
    for each in nodes:
        listing = await each.admin.json("/bans")
        assert (listing["total"], [ban["label"] for ban in listing["bans"]]) == (1, [BOB])
    await asyncio.sleep(REMEMBERED_S if store else 0.002)
    assert await ask_each(wires[:1], ALICE) == [200]
    assert set(await ask_each(wires, BOB)) == {429}


async def test_a_ban_that_is_lifted_before_it_is_listed_is_never_listed(node, fleet):
    proxy = await node(fleet + BANNING)
    one_worker = (await wires_to_every_worker([proxy]))[:1]
    # The first call to Redis is slow enough for the listing to overtake it.
    assert (await proxy.admin.json("/bans"))["total"] == 0
    assert await ask_each(one_worker * 2, ALICE) == [200, 429]
    await proxy.admin.reset("z", ALICE)
    assert await ask_each(one_worker * 2, BOB) == [200, 429]
    bans = await bans_once(proxy, lambda bans: BOB in [ban["label"] for ban in bans])
    assert len(bans) == 1


async def lists_and_lifts_bans(proxy):
    clients = [f"192.0.2.{host}" for host in range(12)]
    for client in clients:
        assert await proxy.statuses(2, client=client) == [200, 429]
    for ban in await bans_once(proxy, lambda bans: len(bans) == len(clients)):
        assert (await proxy.admin.look("z", ban["id"]))["banned_for_ms"] > 0
        assert (await proxy.admin.reset("z", ban["id"]))["banned_for_ms"] == 0
    listing = await proxy.admin.json("/bans")
    assert (listing["total"], listing["bans"]) == (0, [])


async def test_the_rights_in_the_manual_suffice_for_bans(node, tmp_path_factory):
    manual = (Path(__file__).parents[2] / "docs/fleet.md").read_text()
    user = re.search(r"^user dripgate on .*", manual, re.MULTILINE)[0]
    with Server(tmp_path_factory.mktemp("redis"), user) as redis:
        url = redis.url.replace("//", "//dripgate:PASSWORD@")
        await lists_and_lifts_bans(await node(f"redis: {{url: '{url}', timeout: 10s}}{BANNING}"))
        assert redis.client.execute_command("ACL", "LOG") == []


async def test_bans_are_listed_and_lifted_in_a_cluster(node, tmp_path_factory):
    with Cluster(lambda: tmp_path_factory.mktemp("shard")).running() as cluster:
        proxy = await node(f"redis: {{{cluster.setting}, timeout: 10s}}{BANNING}")
        await lists_and_lifts_bans(proxy)


SECRETS = """
maps:
  tenant: {from: $http_x_tenant, default: $http_x_tenant}
x-zone: &zone {rate: 1r/h, ban: {after: 1, for: 1h}}
zones:
  header: {<<: *zone, key: $http_authorization}
  cookie: {<<: *zone, key: $cookie_session}
  argument: {<<: *zone, key: $arg_key}
  query: {<<: *zone, key: $args}
  target: {<<: *zone, key: $request_uri}
  mapped: {<<: *zone, key: $tenant}
  joined: {<<: *zone, key: "$remote_addr:$cookie_session"}
  first: {<<: *zone, key: [$arg_key, $remote_addr]}
  second: {<<: *zone, key: [$arg_absent, $remote_addr]}
limits: [header, cookie, argument, query, target, mapped, joined, first, second]
access_log: stdout
"""


async def test_a_key_that_may_be_a_credential_is_masked_wherever_it_shows(node, store):
    proxy, secret = await node(store + SECRETS), "opensesame-0123-wxyz"
    headers = {"Authorization": secret, "Cookie": f"session={secret}", "X-Tenant": secret}
    assert await proxy.statuses(2, f"/?key={secret}", headers=headers, client=ALICE) == [200, 429]

    zones = (await proxy.admin.json("/zones"))["zones"]
    expected = {zone["name"]: "***wxyz" for zone in zones} | {"second": ALICE}
    assert {zone["name"]: zone["most_refused"][0]["label"] for zone in zones} == expected
    bans = await bans_once(proxy, lambda bans: len(bans) == len(zones))
    assert {ban["zone"]: ban["label"] for ban in bans} == expected

    looks = [await proxy.admin.look("header", secret), await proxy.admin.reset("header", secret)]
    assert [look["banned_for_ms"] > 0 for look in looks] == [True, False]
    pages = [
        await proxy.admin.get(path) for path in ("/", "/status", "/zones", "/bans", "/metrics")
    ]
    proxy.process.terminate()
    await proxy.exit_status()
    assert "sesame" not in repr([looks, pages, proxy.stdout, proxy.stderr])


async def test_a_key_is_found_as_a_person_would_give_it(node):
    proxy = await node("""
        zones:
          client: {key: [$http_x_api_key, $remote_addr], rate: 1r/h}
          path: {key: $uri, rate: 1r/h}
        limits: [client, path]
    """)
    await proxy.get("/a/b%20%25c", client="2001:db8:0:1::7")
    await proxy.get("/%C3%A9", client=ALICE)
    await proxy.get("/", headers={"X-API-Key": "a+b/c=="})
    for zone, key, remaining in [
        ("client", "2001:DB8:0:1::8", 0),
        ("client", "2001:db8:0:1::/64", 0),
        ("client", "2001:db8:0:2::7", 1),
        ("client", f"::ffff:{ALICE}", 0),
        ("client", "a+b/c==", 0),
        ("path", "/a/b %c", 0),
        ("path", "/é", 0),
        ("path", "/", 0),
        ("path", "id-" + "0" * 24, 1),
    ]:
        assert (await proxy.admin.look(zone, key))["remaining"] == remaining, key
    assert (await proxy.admin.get("/zones/none/keys/a")).status == 404


@pytest.mark.parametrize("key", ["a%0Ab", "a%FF", "a%25FF"])
async def test_any_bytes_that_make_a_key_can_be_looked_up(node, key):
    proxy = await node("zones: {z: {key: $arg_k, rate: 1r/h}}\nlimits: z")
    assert await proxy.statuses(2, f"/?k={key}") == [200, 429]
    assert (await proxy.admin.json(f"/zones/z/keys/{key}"))["remaining"] == 0


async def test_a_reset_takes_the_key_off_the_most_refused(node):
    proxy = await node(HOURLY)
    await proxy.statuses(8, client=ALICE)
    await proxy.statuses(7, client=BOB)

    async def most_refused():
        (zone,) = (await proxy.admin.json("/zones"))["zones"]
        return [(key["label"], key["refusals"]) for key in zone["most_refused"]]

    assert await most_refused() == [(ALICE, 3), (BOB, 2)]
    await proxy.admin.reset("z", ALICE)
    assert await most_refused() == [(BOB, 2)]


@pytest.mark.parametrize(
    "rule",
    [
        "rate: 1r/h, burst: 2, nodelay: true",
        "algorithm: token_bucket, rate: 1r/h, capacity: 3",
        "algorithm: fixed_window, limit: 3, window: 1d",
        "algorithm: concurrency, limit: 3",
    ],
)
async def test_a_look_reads_every_algorithm(node, store, backend, rule):
    backend.script = lambda wire: wire.reader.read()
    proxy = await node(f"{store}zones: {{z: {{key: $remote_addr, {rule}}}}}\nlimits: z")
    await proxy.connect(request(client=ALICE))
    await until(lambda: backend.wires)
    look = await proxy.admin.look("z", ALICE)
    assert (look["limit"], look["remaining"], look["retry_after_ms"]) == (3, 2, 0)
    # A request in flight keeps its slot.
    assert (await proxy.admin.reset("z", ALICE))["remaining"] == (2 if "conc" in rule else 3)


async def test_without_redis_a_look_is_an_error_and_no_guess(node, tmp_path):
    proxy = await node(f"redis: unix://{tmp_path}/none{BANNING}")
    for target in (f"/zones/z/keys/{ALICE}", "/bans"):
        answer = await proxy.admin.get(target)
        assert answer.status == 503
        assert b"redis failed" in answer.body


async def test_a_ban_from_an_outage_is_listed_only_while_it_is_enforced(node, own_redis):
    redis = own_redis()
    proxy = await node(f"redis: {{url: '{redis.url}', timeout: 10s}}{BANNING}")
    with redis.read_only():
        assert await proxy.statuses(2, client=ALICE) == [200, 429]
        assert [ban["label"] for ban in await bans_once(proxy, bool)] == [ALICE]
    await bans_once(proxy, lambda bans: not bans)
    assert await proxy.statuses(1, client=ALICE) == [200]
