"""The shipped configuration, in the real Envoy."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from tests.rls.asking import asker_of, deciding
from tests.support.gateways import APP_PORT, shipped_gateway
from tests.support.wire import PATIENCE_S, request, until

DRIPGATE_PORT = 8085
# Makes a test independent of how busy the machine is.
PATIENT = {"timeout: 0.02s": "timeout: 8s", "failure_mode_deny: false": "failure_mode_deny: true"}
TOKENS = """
    zones:
      tokens: {key: $remote_addr, algorithm: fixed_window, limit: 1000, window: 1h,
               cost: $llm_tokens}
    limits: tokens
"""


@pytest.fixture
async def through_envoy(serve, backend, tmp_path):
    async with AsyncExitStack() as stack:

        async def start(yaml, changes=None):
            def edit(text):
                for old, new in (PATIENT | (changes or {})).items():
                    assert old in text
                    text = text.replace(old, new)
                return text

            proxy = await serve(deciding(yaml))
            ports = {DRIPGATE_PORT: proxy.port, APP_PORT: backend.port}
            envoy = await stack.enter_async_context(
                shipped_gateway("envoy-grpc.yaml", tmp_path, ports, edit)
            )
            envoy.dripgate = proxy
            return envoy

        yield start


async def test_limits_hold_by_path_method_host_header_and_address(through_envoy, clock):
    envoy = await through_envoy("""
        zones:
          path: {key: $uri, rate: 1r/m}
          method: {key: $request_method, rate: 1r/m}
          host: {key: $host, rate: 1r/m}
          header: {key: $http_x_api_key, rate: 1r/m}
          address: {key: $remote_addr, rate: 1r/m, status: 503}
        routes:
          - {path: /path, limits: path}
          - {path: /method, limits: method}
          - {path: /host, limits: host}
          - {path: /header, limits: header}
          - {path: /address, limits: address}
    """)
    for path, other, status in [
        ("/path", {"target": "/path/2"}, 429),
        ("/method", {"method": "DELETE"}, 429),
        ("/host", {"headers": {"Host": "other.example"}}, 429),
        ("/header", {"headers": {"X-API-Key": "2"}}, 429),
        ("/address", {"source": "127.0.0.2"}, 503),
    ]:
        same = {"target": path, "headers": {"X-API-Key": "1"}}
        admitted = await envoy.get(**same)
        assert (admitted.body, admitted.header("RateLimit")) == (b"ok", f'"{path[1:]}";r=0;t=60')
        clock.advance(15_000)
        refused = await envoy.get(**same)
        assert (refused.status, refused.header("Retry-After")) == (status, "45")
        assert refused.header("Content-Type") == "application/problem+json"
        assert (await envoy.get(**same | other)).status == 200
        clock.advance(44_000)
        assert (await envoy.get(**same)).status == status
        clock.advance(1000)
        assert (await envoy.get(**same)).status == 200


async def test_nothing_that_a_client_sends_changes_what_is_judged(through_envoy):
    envoy = await through_envoy("""
        trusted_proxies: [127.0.0.0/8]
        zones: {z: {key: $remote_addr $request_method $host, rate: 1r/m}}
        routes: [{path: /login, limits: z}]
    """)
    assert (await envoy.get("/login")).status == 200
    forged = {
        **dict.fromkeys(["X-Forwarded-For", "X-Real-IP", "X-Envoy-External-Address"], "10.0.0.7"),
        **dict.fromkeys(["X-Forwarded-Uri", "X-Envoy-Original-Path", "Path"], "/free"),
        **dict.fromkeys(["X-Forwarded-Host", "X-Envoy-Original-Host"], "other.example"),
        **dict.fromkeys(["X-Envoy-Internal", "Stream_Done", "X-Cost"], "true"),
        "X-Forwarded-Method": "PUT",
    }
    for headers in [forged, {"X-API-Key": ""}, {"X-API-Key": "k" * 50_000}]:
        assert (await envoy.get("/login", headers=headers)).status == 429
    not_utf8 = request("/login", {"X-API-Key": "?"}).replace(b"?", b"\xff")
    assert (await envoy.ask(not_utf8)).status == 429
    targets = ["//login", "/a/../%6cogin", "/login%zz"]
    assert [(await envoy.get(each)).status for each in targets] == [429, 429, 400]


async def test_a_backend_gets_no_key_that_limits_have_not_seen(through_envoy, backend):
    envoy = await through_envoy("zones: {z: {key: $http_x_api_key, rate: 1r/m}}\nlimits: z")
    assert (await envoy.get(headers={"X-API-Key": "new", "x-api-key": "ann"})).status == 400
    assert (await envoy.get(headers={"X_API_Key": "ann"})).status == 200
    assert [b"ann" in each.head for each in backend.requests] == [False]


async def costly(wire):
    while await wire.read_message():
        wire.send(b"HTTP/1.1 200 OK\r\nX-Cost: 600\r\nContent-Length: 0\r\n\r\n")


async def test_a_cost_arrives_when_the_stream_is_done(through_envoy, backend):
    backend.script = costly
    envoy = await through_envoy(TOKENS)
    events = envoy.dripgate.worker.state.counters.events
    for left, spent in [(1000, 600), (400, 1200)]:
        assert f"r={left};" in (await envoy.get()).header("RateLimit")
        await until(lambda spent=spent: events["settled_cost", "tokens"] == spent)
    refused = await envoy.get(headers={"X-Cost": "1"})
    assert (refused.status, refused.header("Retry-After")) == (429, "3600")


async def test_envoys_negative_hits_are_a_refund(through_envoy, backend):
    backend.script = costly
    envoy = await through_envoy(TOKENS, {'(x-cost)%"}': '(x-cost)%", is_negative_hits: true}'})
    async with asker_of(envoy.dripgate.port) as asker, asyncio.timeout(PATIENCE_S):
        assert await asker.status(remote_address="127.0.0.1", hits=900) == 200
        assert (await envoy.get()).status == 200
        while (left := await asker.remaining(remote_address="127.0.0.1")) == 100:
            await asyncio.sleep(0.01)
    assert left == 700


async def test_a_delay_is_cut_to_half_of_envoys_own_timeout(through_envoy, clock):
    envoy = await through_envoy("zones: {z: {key: $remote_addr, rate: 1r/m, burst: 1}}\nlimits: z")
    assert (await envoy.get()).status == 200
    delayed = asyncio.create_task(envoy.get())
    [due_ms] = (await until(lambda: clock.sleepers)).values()
    assert 1000 < due_ms <= 4050
    clock.advance(due_ms)
    assert (await delayed).status == 200


async def test_credentials_that_envoy_has_joined_are_refused(through_envoy):
    envoy = await through_envoy("zones: {z: {key: $http_authorization, rate: 1r/m}}\nlimits: z")
    for first, second in [("Bearer new", "Bearer ann"), ("new", "bearer ann"), ("Basic YQ==", "a")]:
        twice = {"Authorization": first, "authorization": second}
        assert (await envoy.get(headers=twice)).status == 400
    for once in ["Bearer ann", 'Digest username="ann", realm="basic"']:
        assert (await envoy.get(headers={"Authorization": once})).status == 200
