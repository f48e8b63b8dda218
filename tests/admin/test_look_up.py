"""`POST /look-up` and `read_token`, against the real command."""

import asyncio
import json
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from dripgate.config import parse_config
from dripgate.config.problems import ConfigError
from dripgate.frontends import key_wait
from dripgate.telemetry.refusal_log import RefusalLog
from tests.support.issuer import SECRET, bearer, token
from tests.support.proxies import frozen
from tests.support.wire import request, until

ALICE, BOB = "192.0.2.1", "192.0.2.2"
ONE_WORKER = "\nadmin: 127.0.0.1:0\ntrusted_proxies: [127.0.0.1]\n"


def states(answer):
    return [use["state"] for zone in answer["zones"] for key in zone["keys"] for use in key["uses"]]


async def test_every_kind_of_refusal_is_on_record(node):
    proxy = await node("""
        deny: [{when: {$uri: /trial}, dry_run: true}, {when: {$uri: /denied}, status: 451}]
        zones:
          dry: {key: $remote_addr, rate: 1r/h, dry_run: true}
          units: {key: $remote_addr, algorithm: token_bucket, rate: 1r/h, capacity: 10}
        routes:
          - {path: /trial, limits: dry, upstream: BACKEND}
          - {path: /small, max_body_size: 1, upstream: BACKEND}
          - {path: /units, limits: [{zone: units, cost: $arg_n}], upstream: BACKEND}
    """)
    for target in "/trial", "/trial", "/denied", "/nowhere", *(f"/units?n={n}" for n in (7, 7, 11)):
        await proxy.get(target, client=ALICE)
    await proxy.get("/small", client=ALICE, method="POST", body=b"long")
    await proxy.admin.ban(ALICE)
    await proxy.get("/small", client=ALICE)
    answer = await proxy.admin.look_up("192.0.2.0/24")
    assert {
        (each["reason"], each["zone"] or each["rule"], each["status"], each["count"])
        for each in answer["refusals"]
    } == {
        ("denied", "deny 1", None, 2),
        ("limit", "dry", None, 1),
        ("denied", "deny 2", 451, 1),
        ("no_route", None, 404, 1),
        ("limit", "units", 429, 1),
        ("cost_too_high", None, 429, 1),
        ("too_large", None, 413, 1),
        ("ban", None, 403, 1),
    }
    assert states(answer) == ["would_be_refused", "refused_if_costly"]
    assert [ban["address"] for ban in answer["bans"]] == [ALICE]
    assert (await proxy.admin.look_up(BOB))["refusals"] == []

    bodies = [b"", b"[]", b"{}", b'{"text": 1}', b'{"text": " "}', b'{"text": "\\ud800"}']
    for body in [*bodies, b'{"text": "a", "sesame": 1}', b'{"text": "%b"}' % (b"a" * 20_000)]:
        refusal = await proxy.admin.get("/look-up", method="POST", body=body)
        assert (refusal.status, b"sesame" in refusal.body) == (400, False)
    for text in "a\0b", "a.b.c", "a.W10.c", "::", "0.0.0.0/0", "1/", "é" * 2000, "id-" + "0" * 24:
        await proxy.admin.look_up(text)


async def test_a_node_finds_another_nodes_refusals_or_says_that_it_could_not(node, own_redis):
    manual = (Path(__file__).parents[2] / "docs/fleet.md").read_text()
    redis = own_redis(re.search(r"^user dripgate on .*", manual, re.MULTILINE)[0])
    url = redis.url.replace("//", "//dripgate:PASSWORD@")
    yaml = f"""
        redis: {{url: '{url}', timeout: 5s, on_failure: closed}}
        zones: {{z: {{key: $http_x_api_key, rate: 1r/h}}}}
        limits: z
    """
    asked, other = await asyncio.gather(node(yaml, ONE_WORKER), node(yaml, ONE_WORKER))
    options = {"headers": {"X-Api-Key": "sesame-0123456789"}, "client": ALICE}
    assert await other.statuses(2, **options) == [200, 429]
    answer = await asked.admin.look_up("sesame-0123456789")
    (refusal,) = answer["refusals"]
    assert (refusal["address"], states(answer), answer["warnings"]) == (ALICE, ["refused"], [])
    assert refusal["node"]
    assert states(await asked.admin.look_up(refusal["id"])) == ["refused"]
    shared = redis.client.keys("dripgate:questions*")
    assert len(shared) > 1
    for key in shared:
        assert redis.client.pttl(key) != -1
        assert b"sesame" not in b"".join(redis.client.zrange(key, 0, -1))

    with frozen([other.process.pid]):
        answer = await asked.admin.look_up(ALICE)
    assert answer["warnings"] == ["1 other node did not answer, so refusals there are missing."]

    redis.stop()
    assert await asked.statuses(1, **options) == [503]
    answer = await asked.admin.look_up("sesame-0123456789")
    assert [each["reason"] for each in answer["refusals"]] == ["unavailable"]
    assert "refuse every request with 503" in answer["warnings"][-1]


async def test_a_requests_id_finds_its_refusal_on_any_node(node, redis, prefix):
    yaml = f"""
        request_id: X-Request-Id
        redis: {{url: '{redis.url}', prefix: {prefix}, timeout: 5s}}
        deny: [{{when: {{$uri: /denied}}}}]
        zones: {{z: {{key: $http_x_api_key, rate: 1r/h}}}}
        limits: z
    """
    asked, other = await asyncio.gather(node(yaml, ONE_WORKER), node(yaml, ONE_WORKER))
    options = {"headers": {"X-Api-Key": "sesame-0123456789"}, "client": ALICE}
    passed, first, second, denied = [
        (await other.get(target, **options)).header("x-request-id")
        for target in ("/", "/", "/", "/denied")
    ]
    for proxy, request_id in (asked, first), (other, second):
        answer = await proxy.admin.look_up(request_id)
        (refusal,) = answer["refusals"]
        assert (refusal["zone"], refusal["count"], refusal["has_request"]) == ("z", 2, True)
        assert (states(answer), answer["warnings"]) == (["refused"], [])
        assert bool(refusal["node"]) == (proxy is asked)
    (refusal,) = (await asked.admin.look_up(denied))["refusals"]
    assert (refusal["rule"], refusal["address"]) == ("deny 1", ALICE)
    by_address = (await asked.admin.look_up(ALICE))["refusals"]
    assert [each["has_request"] for each in by_address] == [False, False]
    answer = await asked.admin.look_up(passed)
    assert answer["refusals"] == []
    assert "it was not refused" in answer["warnings"][-1]


async def test_the_read_token_may_use_only_what_changes_nothing(node):
    admin = "\nadmin: {listen: '127.0.0.1:0', token: sesame, read_token: reader}"
    proxy = await node("zones: {z: {key: $remote_addr, rate: 1r/h}}\nlimits: z", admin)
    reader = {"headers": {"Authorization": "Bearer reader"}}
    assert await proxy.statuses(2) == [200, 429]
    paths = ["/zones/z/keys/127.0.0.1", "/bans/127.0.0.1", "/overrides/z/127.0.0.1", "/reload"]
    for path in [*paths, "/a-later-route"]:
        for method in "PUT", "POST", "DELETE", "PATCH":
            refusal = await proxy.admin.get(path, method=method, body=b'{"for": "1h"}', **reader)
            assert refusal.status == 403
    for path in "/zones", "/bans", "/overrides", *paths[:2]:
        await proxy.admin.json(path, **reader)
    assert states(await proxy.admin.look_up("127.0.0.1", **reader)) == ["refused"]
    assert (await proxy.admin.json("/status", **reader))["read_only"]
    writer = {"headers": {"Authorization": "Bearer sesame"}}
    assert not (await proxy.admin.json("/status", **writer))["read_only"]


@pytest.mark.parametrize(
    ("given", "message"),
    [(None, "needs a token"), (" ", "needs a token"), ("sesame\n", "the same as token")],
)
def test_a_read_token_needs_another_token_beside_it(given, message):
    with pytest.raises(ConfigError, match=message) as caught:
        parse_config(json.dumps({"admin": {"token": given, "read_token": "sesame"}}))
    assert "sesame" not in str(caught.value)
    assert not parse_config("admin: {token: '', read_token: ''}").admin.read_bearer


async def test_a_refusal_by_redis_does_not_hold_once_the_zone_has_failed_open(node, own_redis):
    redis = own_redis()
    yaml = f"""
        redis: {{url: '{redis.url}', timeout: 5s, on_failure: open}}
        zones: {{z: {{key: $remote_addr, rate: 1r/h}}}}
        limits: z
    """
    proxy = await node(yaml, ONE_WORKER)
    assert await proxy.statuses(2, client=ALICE) == [200, 429]
    redis.stop()
    answer = await proxy.admin.look_up(ALICE)
    assert states(answer) == ["unknown"]
    assert "admit every request" in answer["warnings"][-1]


async def test_an_override_outdates_the_refusals_before_it(node, own_redis):
    yaml = f"""
        redis: {{url: '{own_redis().url}', timeout: 5s}}
        zones:
          own: {{key: $remote_addr, algorithm: fixed_window, window: 3650d, limit: 1, store: local}}
          units: {{key: $remote_addr, algorithm: fixed_window, window: 3650d, limit: 10}}
        routes:
          - {{path: /own, limits: own, upstream: BACKEND}}
          - {{path: /units, limits: [{{zone: units, cost: $arg_n}}], upstream: BACKEND}}
    """
    asked, other = await asyncio.gather(node(yaml, ONE_WORKER), node(yaml, ONE_WORKER))
    for target in "/own", "/units?n=7":
        assert await other.statuses(2, target, client=ALICE) == [200, 429]
    assert states(await asked.admin.look_up(ALICE)) == ["refused", "refused_if_costly"]
    for zone in "own", "units":
        body = b'{"limit": 14, "for": "1h"}'
        await asked.admin.json(f"/overrides/{zone}/{ALICE}", method="PUT", body=body)
    assert states(await asked.admin.look_up(ALICE)) == ["unknown", "within_limit"]
    await other.statuses(2, "/units?n=8", client=ALICE)
    assert states(await asked.admin.look_up(ALICE)) == ["unknown", "refused_if_costly"]


@pytest.mark.parametrize("store", ["local", "redis"])
async def test_a_token_is_told_from_the_customers_last_request(node, own_redis, store):
    yaml = f"""
        redis: {{url: '{own_redis().url}', timeout: 5s}}
        jwt: {{secret: {SECRET}, algorithms: [HS256], audience: api}}
        zones:
          z:
            {{key: $jwt_sub, algorithm: fixed_window, window: month, month_starts_on: $jwt_day,
             limit: 1, plan: $jwt_plan, plans: {{pro: {{limit: 9}}}}, store: {store}}}
        limits: z
    """
    proxy = await node(yaml, ONE_WORKER)
    day = (datetime.now(UTC) + timedelta(days=10)).day
    free, pro = (token(algorithm="HS256", day=day, plan=plan) for plan in ("free", "pro"))
    assert await proxy.statuses(2, headers=bearer(pro)) == [200, 200]
    # The refusal may be by address, which no token leads to.
    (warning,) = (await proxy.admin.look_up(pro))["warnings"]
    assert warning.startswith("Look up their address too")

    refusal = await proxy.get(headers=bearer(free))
    answer = await proxy.admin.look_up(free)
    assert (refusal.status, states(answer), answer["warnings"]) == (429, ["refused"], [])
    wait_s = answer["zones"][0]["keys"][0]["uses"][0]["wait_ms"] / 1000
    assert wait_s == pytest.approx(int(refusal.header("retry-after")), abs=60)
    assert (await proxy.admin.look_up(pro))["warnings"] == [
        "Zone z is shown by the plan of their last request. This token has plan pro."
    ]
    expired = token(algorithm="HS256", exp=5)
    assert (await proxy.admin.look_up(expired))["warnings"] == ["This token has expired."]


async def test_another_site_cannot_look_a_client_up(node):
    proxy, headers = await node(), {"Origin": "https://example.com", "Content-Type": "text/plain"}
    answer = await proxy.admin.get("/look-up", headers, method="POST", body=b'{"text": "a"}')
    assert answer.status == 403


async def test_a_request_that_cannot_wait_for_keys_is_on_record(serve, issuer, monkeypatch):
    monkeypatch.setattr(key_wait, "MAX_WAITING", 1)
    proxy = await serve(issuer.setting + "deny: [{when: {$jwt_sub: ''}}]")
    await proxy.connect(request(headers=bearer(token())))
    await until(lambda: proxy.server.gateway.in_flight)
    assert await proxy.statuses(1, headers=bearer(token())) == [503]
    log = RefusalLog()
    log.add(proxy.worker.state.refusals.take())
    assert [(each.reason, each.refuser, each.status) for each in log] == [("unavailable", "", 503)]
