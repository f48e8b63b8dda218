"""Limits hold through each real gateway, and the client learns of them."""

import asyncio
import json
import time

import pytest
import pytest_asyncio

from tests.support.site import GATEWAYS, new_address, reached_the_app
from tests.support.wire import chunked, request

pytestmark = pytest.mark.asyncio(loop_scope="module")

HOUR_S = 3600
SETTINGS = """
zones:
  hourly: {key: $remote_addr, rate: 1r/h}
  posts: {key: $remote_addr, rate: 1r/h, when: {$request_method: POST}}
  per_key: {key: $http_x_api_key, rate: 1r/h}
  per_arg: {key: $arg_user, rate: 1r/h}
  busy: {key: $remote_addr, rate: 1r/h, status: 503}
  paid: {key: $remote_addr, rate: 1r/h, status: 402}
  each_second: {key: $remote_addr, rate: 1r/s}
  paced: {key: $remote_addr, rate: 5r/s, burst: 2}
limits: []
cors: {origins: [https://app.example]}
deny: [{when: {$uri: /denied}}]
routes:
  - {path: /hourly, limits: hourly}
  - {path: /posts, limits: posts}
  - {path: /keys, limits: [per_key, per_arg]}
  - {path: /503, limits: busy}
  - {path: /402, limits: paid}
  - {path: /429, limits: hourly}
  - {path: /each-second, limits: each_second}
  - {path: /paced, limits: paced}
  - {host: limited.example, limits: hourly}
"""


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=GATEWAYS)
async def gateway(request, site):
    return await site.start_gateway(request.param)


async def test_a_limit_by_path_and_address(gateway, client):
    assert await gateway.statuses(2, "/hourly", source=client) == [200, 429]
    assert await gateway.statuses(2, "/other", source=client) == [200, 200]
    assert await gateway.statuses(2, "/hourly", source=new_address()) == [200, 429]


async def test_a_page_at_another_origin_may_read_a_refusal(gateway, client):
    options = {"source": client, "headers": {"Origin": "https://app.example"}}
    admitted, refused = [await gateway.get("/hourly", **options) for _ in range(2)]
    assert admitted.header("Access-Control-Allow-Origin") is None
    assert refused.header("Access-Control-Allow-Origin") == "https://app.example"
    assert "Retry-After" in refused.header("Access-Control-Expose-Headers")


async def test_a_limit_by_method(gateway, client):
    assert await gateway.statuses(2, "/posts", source=client, method="POST") == [200, 429]
    assert await gateway.statuses(2, "/posts", source=client, method="PUT") == [200, 200]
    assert await gateway.statuses(2, "/posts", source=client) == [200, 200]


async def test_a_limit_by_host(gateway, client):
    limited = {"Host": "Limited.Example:8080"}
    assert await gateway.statuses(2, source=client, headers=limited) == [200, 429]
    assert await gateway.statuses(2, source=client) == [200, 200]


async def test_a_limit_by_header_or_argument(gateway):
    for key in (new_address(), new_address()):
        assert await gateway.statuses(2, "/keys", headers={"X-Api-Key": key}) == [200, 429]
        assert await gateway.statuses(2, f"/keys?user={key}") == [200, 429]


@pytest.mark.parametrize(("status", "zone"), [(429, "hourly"), (503, "busy"), (402, "paid")])
async def test_a_refusal_has_the_zones_status_and_its_wait(gateway, client, status, zone):
    start_s = time.monotonic()
    assert reached_the_app(await gateway.get(f"/{status}", client))
    refusal = await gateway.get(f"/{status}", client)
    assert refusal.status == status
    assert not reached_the_app(refusal)
    wait_s = int(refusal.header("retry-after"))
    assert HOUR_S - (time.monotonic() - start_s) - 1 <= wait_s <= HOUR_S
    assert refusal.header("ratelimit") == f'"{zone}";r=0;t={wait_s}'
    assert refusal.header("cache-control") == "no-store"
    assert refusal.header("x-dripgate-status") is None
    if gateway.kind != "nginx":
        assert refusal.header("content-type") == "application/problem+json"
        assert json.loads(refusal.body)["violated-policies"] == [zone]


async def test_a_retry_passes_after_the_wait(gateway, client):
    for _ in range(10):
        if (answer := await gateway.get("/each-second", client)).status == 429:
            break
    assert answer.header("retry-after") == "1"
    await asyncio.sleep(1)
    assert reached_the_app(await gateway.get("/each-second", client))


async def test_a_deny_rule_gives_403(gateway):
    refusal = await gateway.get("/denied")
    assert (refusal.status, refusal.header("retry-after")) == (403, None)


async def test_an_admitted_client_gets_the_rate_limit_headers_except_from_traefik(gateway, client):
    answer = await gateway.get("/hourly", client)
    assert reached_the_app(answer)
    expected = ['"hourly";q=1;w=3600', '"hourly";r=0;t=3600']
    got = [answer.header("ratelimit-policy"), answer.header("ratelimit")]
    assert got == ([None, None] if gateway.kind == "traefik" else expected)


async def test_a_request_that_meets_no_zone_gets_no_such_headers(gateway):
    answer = await gateway.get("/other")
    assert reached_the_app(answer)
    assert b"ratelimit" not in answer.head.lower()


async def test_a_delay_is_held(gateway, client):
    start_s = time.monotonic()
    answers = await asyncio.gather(*(gateway.get("/paced", client) for _ in range(3)))
    assert all(map(reached_the_app, answers))
    assert time.monotonic() - start_s > 0.39


@pytest.mark.parametrize("status", [403, 429, 503])
async def test_the_apps_own_refusal_is_left_alone(gateway, status):
    answer = await gateway.get(headers={"X-Answer": status})
    assert (answer.status, reached_the_app(answer)) == (status, True)


@pytest.mark.parametrize("is_chunked", [False, True])
async def test_a_body_reaches_the_app_whole(site, gateway, client, is_chunked):
    body = bytes(range(256)) * 400
    if is_chunked:
        post = request("/posts", {"Transfer-Encoding": "chunked"}, "POST") + chunked(body)
    else:
        post = request("/posts", method="POST", body=body)
    assert reached_the_app(await gateway.ask(post, client))
    assert site.app.requests[-1].body == body
    assert await gateway.statuses(1, "/posts", source=client, method="POST") == [429]


async def test_a_client_that_expects_100_continue_is_served(site, gateway, client):
    headers = {"Expect": "100-continue", "Content-Length": 4}
    wire = await gateway.connect(request("/posts", headers, "POST"), client)
    assert (await wire.read_head()).status == 100
    wire.send(b"body")
    while (answer := await wire.read_head()).status == 100:
        pass
    assert reached_the_app(answer)
    assert site.app.requests[-1].body == b"body"


async def test_a_head_request_is_judged(gateway, client):
    for status in (200, 429, 429):
        wire = await gateway.connect(request("/hourly", method="HEAD"), client)
        assert (await wire.read_head()).status == status
