"""Plans and overrides through the real command: two workers, and two nodes."""

import json
from urllib.parse import quote

import jwt
import pytest

from tests.admin.conftest import on_each_worker
from tests.support.fleet import eventually
from tests.support.wire import request

QUOTA = """
zones:
  z:
    algorithm: fixed_window
    key: [$arg_key, $remote_addr]
    window: 365d
    limit: 2
    plan: $arg_plan
    plans: {pro: {limit: 6}, staff: unlimited}
limits: z
routes: [{respond: {}}]
"""
SECRET = "sk-0123456789abcdef"
TARGET = f"/?key={SECRET}"


def in_redis(redis, prefix):
    return f"redis: {{url: '{redis.url}', prefix: {prefix}, timeout: 10s, on_failure: closed}}\n"


@pytest.fixture(params=["memory", "redis"])
def store(request, prefix):
    if request.param == "memory":
        return "state_dir: state\n"
    return in_redis(request.getfixturevalue("redis"), prefix)


async def put(proxy, key, zone="z", **fields):
    target, body = f"/overrides/{zone}/{quote(key, safe='')}", json.dumps({"for": "1h", **fields})
    return await proxy.admin.get(target, method="PUT", body=body.encode())


async def grant(proxy, key, **fields):
    answer = await put(proxy, key, **fields)
    assert answer.status == 200, answer.body
    return json.loads(answer.body)


async def end(proxy, key):
    return (await proxy.admin.json(f"/overrides/z/{key}", method="DELETE"))["ended"]


async def admitted(wires, count, target):
    """Spreads the requests over the connections."""
    for wire in wires:
        wire.send(request(target) * (count // len(wires)))
    answers = [await wire.read_message() for wire in wires for _ in range(count // len(wires))]
    return sum(answer.status == 200 for answer in answers)


async def test_moving_from_1000_to_5000_gives_exactly_4000_more_on_any_node(node, store):
    yaml = QUOTA.replace("limit: 2", "limit: 1000").replace("limit: 6", "limit: 5000") + store
    nodes = [await node(yaml) for _ in range(2 if "redis" in store else 1)]
    wires = [await proxy.connect_to(pid) for proxy in nodes for pid in proxy.workers]
    assert await admitted(wires, 1100, TARGET) == 1000
    assert await admitted(wires, 4100, f"{TARGET}&plan=pro") == 4000
    found = await nodes[-1].admin.look("z", SECRET)
    assert (found["plan"], found["limit"], found["remaining"]) == ("pro", 5000, 0)


async def test_an_override_keeps_the_count_holds_at_once_and_shows_no_secret(node, store):
    proxy = await node(QUOTA + store)
    statuses = await on_each_worker(proxy)
    assert [await statuses(TARGET, None) for _ in range(2)] == [[200, 200], [429, 429]]
    granted = await grant(proxy, SECRET, limit=4, note="ticket 7")
    assert (granted["label"], granted["limit"], granted["warnings"]) == ("***cdef", 4, [])
    assert [await statuses(TARGET, None) for _ in range(2)] == [[200, 200], [429, 429]]
    assert await proxy.statuses(3, "/?key=another") == [200, 200, 429]

    (listed,) = (await proxy.admin.json("/overrides"))["overrides"]
    assert (listed["zone"], listed["id"], listed["note"]) == ("z", granted["id"], "ticket 7")
    for key in (SECRET, listed["id"]):
        found = await proxy.admin.look("z", key)
        assert (found["limit"], found["override"]["limit"]) == (4, 4)

    await grant(proxy, listed["id"], plan="staff")
    assert (await proxy.admin.json("/overrides"))["total"] == 1
    assert await statuses(TARGET, None) == [200, 200]
    assert [each["plan"] for each in await end(proxy, SECRET)] == ["staff"]
    assert await statuses(TARGET, None) == [429, 429]
    assert await end(proxy, SECRET) == []
    stored = [path.read_bytes() for path in proxy.folder.glob("state/*.journal")]
    assert SECRET.encode() not in b"".join([*stored, proxy.stderr])


async def test_an_override_by_id_ends_by_itself(node, store):
    proxy = await node(QUOTA + store)
    assert await proxy.statuses(3, TARGET) == [200, 200, 429]
    key_id = (await proxy.admin.look("z", SECRET))["id"]
    await grant(proxy, key_id, plan="staff")
    assert await proxy.statuses(3, TARGET) == [200] * 3
    await grant(proxy, SECRET, plan="staff", **{"for": "50ms"})
    await eventually(proxy, 429, TARGET)
    assert await proxy.admin.json("/overrides") == {"total": 0, "overrides": []}
    assert (await proxy.admin.look("z", SECRET))["override"] is None


async def test_an_override_lasts_through_a_reload_and_a_restart(node, store, tmp_path):
    yaml = QUOTA + store.replace("state_dir: state", f"state_dir: {tmp_path}")
    proxy = await node(yaml)
    granted = await grant(proxy, SECRET, limit=5)
    assert "No use by this key was found" in granted["warnings"][0]
    proxy.write(yaml.replace("limit: 2", "limit: 1\n    size: 64k"))
    await proxy.admin.json("/reload", method="POST")
    assert await proxy.statuses(2, TARGET) == [200, 200]
    proxy.process.terminate()
    assert await proxy.exit_status() == 0
    assert await (await node(yaml)).statuses(4, TARGET) == [200, 200, 200, 429]


async def test_an_override_reaches_the_other_node_and_its_local_zones_too(node, redis, prefix):
    yaml = QUOTA.replace("limit: 2", "limit: 2\n    store: local") + in_redis(redis, prefix)
    first, second = await node(yaml), await node(yaml)
    assert await second.statuses(3, TARGET) == [200, 200, 429]
    await grant(first, SECRET, plan="staff")
    await eventually(second, 200, TARGET)
    await end(first, SECRET)
    await eventually(second, 429, TARGET)


async def test_an_address_means_the_entry_that_is_an_address(node):
    proxy = await node(QUOTA)
    await grant(proxy, "2001:db8::1", limit=3)
    assert await proxy.statuses(4, client="2001:db8::2") == [200, 200, 200, 429]
    assert await proxy.statuses(3, "/?key=2001:db8::/64") == [200, 200, 429]


async def test_a_wrong_override_is_refused_with_the_cause_and_a_useless_one_warned_of(node):
    proxy = await node("""
        zones:
          z: {key: $remote_addr, rate: 1r/d, plan: $arg_plan, plans: {pro: {burst: 5}}}
        routes: [{path: /export, limits: [{zone: z, burst: 1}], respond: {}}]
    """)
    for key, fields, cause in [
        ("192.0.2.1", {}, "needs an amount or a plan"),
        ("192.0.2.1", {"for": None, "burst": 5}, "needs a length"),
        ("192.0.2.1", {"limit": 5}, "is not a setting here; use rate, burst, nodelay or delay"),
        ("192.0.2.1", {"burst": -1}, "burst: "),
        ("192.0.2.1", {"burst": None}, "burst: "),
        ("192.0.2.1", {"burst": [5]}, "burst: "),
        ("192.0.2.1", {"rate": "${env:HOME}"}, "${env:HOME}"),
        ("192.0.2.1", {"burst": 10**9}, "too large to count exactly"),
        ("192.0.2.1", {"delay": 1, "nodelay": True}, "nodelay"),
        ("192.0.2.1", {"plan": "gold"}, "is not a plan of zone z; use pro"),
        ("192.0.2.1", {"plan": ["pro"]}, "is not a plan"),
        ("192.0.2", {"burst": 5}, "are addresses"),
    ]:
        answer = await put(proxy, key, **fields)
        assert (answer.status, cause in json.loads(answer.body)["error"]) == (400, True), answer
    assert (await put(proxy, "a", zone="absent", burst=5)).status == 404
    assert (await proxy.admin.json("/overrides"))["total"] == 0
    warnings = " ".join((await grant(proxy, "192.0.2.1", plan="pro"))["warnings"])
    assert "for itself still hold, on /export." in warnings
    assert "a restart ends this override" in warnings


CUSTOMERS = f"""
jwt: {{secret: {"s" * 32}, algorithms: [HS256]}}
maps: {{customer: {{from: $arg_key, values: {{{SECRET}: Acme}}}}}}
zones:
  z: {{key: [$customer, $remote_addr], ignore_case: true, rate: 1r/m, plans: {{pro: {{}}}}}}
  tokens: {{key: $jwt_sub, rate: 1r/m}}
  paths: {{key: $uri, rate: 1r/m}}
routes: [{{respond: {{}}, limits: [z, tokens, paths]}}]
"""


async def test_a_credential_in_place_of_its_key_is_refused_and_never_shown(node):
    proxy = await node(CUSTOMERS.replace("ignore_case: true, ", ""))
    token = jwt.encode({"sub": "zed"}, "s" * 32)
    for zone, text, cause in [
        ("z", SECRET, 'leads to the key "Acme"'),
        ("tokens", token, 'leads to the key "zed"'),
    ]:
        answer = await put(proxy, text, zone, burst=5)
        error = json.loads(answer.body)["error"]
        assert (answer.status, cause in error, text in error) == (400, True, False), error
    assert (await proxy.admin.json("/overrides"))["total"] == 0
    assert (await grant(proxy, SECRET + "0", burst=5))["label"] == "***def0"


async def test_a_key_may_get_an_override_before_its_first_request(node):
    proxy = await node(CUSTOMERS)
    for zone, key in ("z", "ACME"), ("z", "192.0.2.9"), ("tokens", "Zed"):
        assert (await grant(proxy, key, zone=zone, burst=5.0))["label"].lower() == key.lower()


async def test_an_override_shows_a_long_key_whole_and_says_what_to_expect(node):
    proxy, key = await node(CUSTOMERS), "/" + "x" * 80
    assert await proxy.statuses(1, key) == [200]
    granted = await grant(proxy, key, zone="paths", rate="100r/s", burst=119)
    assert granted["label"] == key
    assert "When this ends, a key that has used its whole burst waits about 2 h" in str(granted)

    await grant(proxy, "acme", plan="pro")
    proxy.write(CUSTOMERS.replace("pro:", "gold:"))
    await proxy.admin.json("/reload", method="POST")
    listed = (await proxy.admin.json("/overrides"))["overrides"]
    assert {each["zone"]: each["warnings"] for each in listed} == {
        "paths": [],
        "z": ["The zone no longer has the plan pro, so the key is on its own plan."],
    }
