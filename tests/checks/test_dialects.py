"""Which request a check is about, and how it is answered."""

import json

import pytest

from dripgate.config import parse_config
from tests.checks.asking import GATEWAYS, check, deciding, own_headers, send, verdict
from tests.support.proxies import complete
from tests.support.wire import request, until

ONCE = "zones: {once: {key: $remote_addr, rate: 1r/m}}\n"
EVERYWHERE = ONCE + "routes: [{limits: once}]\n"


@pytest.fixture(params=GATEWAYS)
def gateway(request):
    return request.param


@pytest.fixture
def decide(serve, gateway):
    return lambda yaml: serve(deciding(gateway, yaml))


@pytest.mark.parametrize(
    ("key", "differing"),
    [
        ("$remote_addr", {"client": "2001:db8::1"}),
        ("$request_method", {"method": "DELETE"}),
        ("$host", {"host": "other.example"}),
        ("$http_host", {"host": "example.com:8443"}),
        ("$uri", {"target": "/b"}),
        ("$arg_a", {"target": "/?a=2"}),
        ("$http_x_key", {"headers": {"X-Key": "2"}}),
    ],
)
async def test_variables_are_those_of_the_original_request(decide, gateway, key, differing):
    proxy = await decide(f"zones: {{z: {{key: {key}, rate: 1r/m}}}}\nroutes: [{{limits: z}}]")
    usual = {"target": "/?a=1", "headers": {"X-Key": "1"}}
    asked = [usual, usual, usual | differing]
    assert [await verdict(proxy, gateway, **each) for each in asked] == [200, 429, 200]


async def test_the_scheme_is_the_clients(decide, gateway):
    proxy = await decide("deny: [{when: {$scheme: https}, status: 418}]\nroutes: []")
    assert await verdict(proxy, gateway) == 418


async def test_a_path_is_normalised_and_one_without_a_route_is_admitted(decide, gateway):
    proxy = await decide(ONCE + "routes: [{path: /login, limits: once}]")
    targets = ["/login", "/a/../%6cogin", "//login", "/other", "/other"]
    assert [await verdict(proxy, gateway, each) for each in targets] == [200, 429, 429, 200, 200]


async def test_the_headers_of_other_dialects_change_nothing(decide, gateway):
    proxy = await decide(ONCE + "routes: [{path: /login, limits: once}]")
    forged = {"Connection": "X-Real-IP, X-Forwarded-For, X-Forwarded-Uri, X-Original-URL"}
    for other in GATEWAYS:
        forged |= own_headers(other, "/free", client="198.51.100.7")
    assert await verdict(proxy, gateway, "/login") == 200
    assert await verdict(proxy, gateway, "/login", headers=forged) == 429


async def test_an_admission_and_a_refusal_carry_the_usual_headers(decide, gateway):
    proxy = await decide(EVERYWHERE)
    admitted, refused = [await send(proxy, check(gateway)) for _ in range(2)]
    assert (admitted.status, admitted.body) == (200, b"")
    assert admitted.header("RateLimit") == refused.header("RateLimit") == '"once";r=0;t=60'
    assert refused.header("Retry-After") == "60"
    assert bool(refused.body) == (gateway != "nginx")


@pytest.mark.parametrize(
    ("gateway", "status", "sent", "real"),
    [
        ("nginx", 429, 403, "429"),
        ("nginx", 444, 403, "444"),
        ("traefik", 503, 503, None),
        ("caddy", 444, 403, None),
        ("envoy", 418, 418, None),
        ("envoy", 444, 403, None),
        ("envoy", 503, 429, "503"),
    ],
)
async def test_a_refusal_has_a_status_that_the_gateway_takes(decide, gateway, status, sent, real):
    proxy = await decide(f"status: {status}\n{EVERYWHERE}")
    _, refused = [await send(proxy, check(gateway)) for _ in range(2)]
    assert (refused.status, refused.header("X-Dripgate-Status")) == (sent, real)
    assert proxy.worker.state.counters.requests.as_dict() == {("/", 200): 1, ("/", status): 1}


async def test_a_delay_is_held(decide, gateway, clock):
    proxy = await decide("zones: {z: {key: all, rate: 1r/s, burst: 1}}\nroutes: [{limits: z}]")
    await verdict(proxy, gateway)
    wire = await proxy.connect(check(gateway))
    await until(lambda: proxy.worker.state.delay_queue.length)
    clock.advance(999)
    assert proxy.server.gateway.in_flight == 1
    clock.advance(1)
    assert (await wire.read_message()).status == 200


async def test_a_route_that_responds_refuses_only_with_an_error(decide, gateway):
    routes = "[{path: /a, respond: {status: 410}}, {path: /b, respond: {status: 302}}]"
    proxy = await decide(f"routes: {routes}")
    assert [await verdict(proxy, gateway, each) for each in ("/a", "/b")] == [410, 200]


async def test_what_a_gateway_cannot_report_is_left_out(decide, gateway, backend):
    proxy = await decide("""
max_body_size: 1
zones:
  slots: {key: all, algorithm: concurrency, limit: 1}
  bytes: {key: all, algorithm: bandwidth, rate: 1k/s}
  logins: {key: $body_user, rate: 1r/m}
  failures: {key: all, rate: 1r/m, count_when: {$status: "401"}}
  twice: {key: all, rate: 1r/m, burst: 1, nodelay: true}
deny: [{when: {$body_user: ""}}]
limits: [slots, bytes, logins, failures, twice]
routes: [{upstream: BACKEND, path: /a, strip_prefix: true}]
""")
    assert [await verdict(proxy, gateway, "/ab", "POST") for _ in range(3)] == [200, 200, 429]
    assert {zone for zone, _ in proxy.worker.state.counters.decisions.as_dict()} == {"twice"}
    assert not backend.requests


@pytest.mark.parametrize("bad", [{"target": "/../x"}, {"target": "/%zz"}, {"host": "a?"}])
async def test_a_bad_original_request_is_refused(decide, gateway, bad):
    assert await verdict(await decide(EVERYWHERE), gateway, **bad) == 400


async def test_a_check_that_lacks_or_repeats_a_header_is_told_which(decide, gateway):
    proxy = await decide(EVERYWHERE)
    headers = own_headers(gateway)
    for name in headers.keys() - ({"X-Forwarded-Proto"} if gateway == "envoy" else set()):
        answer = await send(proxy, request("/", {k: v for k, v in headers.items() if k != name}))
        assert (answer.status, f"has no {name}\n".encode() in answer.body) == (400, True)
        if name != "X-Forwarded-For":
            answer = await send(proxy, request("/", {**headers, name.lower(): headers[name]}))
            assert f"more than one {name}\n".encode() in answer.body
    answer = await send(proxy, check(gateway, client="unix:"))
    assert (answer.status, b"is not an address" in answer.body) == (400, True)


@pytest.mark.parametrize("gateway", ["traefik", "envoy"])
async def test_the_client_is_the_last_hop_that_is_not_trusted(decide, gateway):
    proxy = await decide(f"trusted_proxies: 10.0.0.0/8\nclient_ip_header: Forwarded\n{EVERYWHERE}")
    hops = ["192.0.2.1", "198.51.100.1, 192.0.2.1", "192.0.2.1, 10.0.0.1", "192.0.2.1, 192.0.2.2"]
    assert [await verdict(proxy, gateway, client=each) for each in hops] == [200, 429, 429, 200]


async def test_only_a_loopback_or_trusted_peer_may_ask(decide, gateway, monkeypatch):
    monkeypatch.setattr("dripgate.frontends.checks.listeners.LOOPBACK", ())
    proxy = await decide(EVERYWHERE)
    wire = await proxy.connect(check(gateway))
    assert b"trusted_proxies" in (await wire.read_message()).body
    trusting = deciding(gateway, f"trusted_proxies: 127.0.0.1\n{EVERYWHERE}")
    await proxy.load(parse_config(complete(trusting, "")))
    wire.send(check(gateway))
    assert (await wire.read_message()).status == 200


async def test_an_open_connection_follows_its_listener_over_a_reload(serve, backend):
    proxy = await serve("")
    wire = await proxy.connect()
    for yaml in (deciding("traefik", ""), ""):
        await proxy.load(parse_config(complete(yaml, backend.url)))
        wire.send(check("traefik"))
        assert (await wire.read_message()).status == 200
        assert len(backend.requests) == (0 if yaml else 1)


async def test_the_log_has_the_original_request_and_the_real_status(decide, gateway, tmp_path):
    log = tmp_path / "access.log"
    proxy = await decide(f"access_log: {log}\n{EVERYWHERE}")
    for _ in range(2):
        await verdict(proxy, gateway, "/a", "PUT")
    await until(lambda: log.exists() and log.read_text().count("\n") == 2)
    values = json.loads(log.read_text().splitlines()[1]).values()
    assert all(each in values for each in ("192.0.2.1", "PUT", "example.com", "/a", 429))


@pytest.mark.parametrize("gateway", GATEWAYS)
@pytest.mark.parametrize("spelling", ["X_Api_Key", "x.api-key"])
async def test_limits_see_a_name_as_the_backend_may_read_it(serve, gateway, spelling):
    zone = "zones: {keys: {key: $http_x_api_key, rate: 1r/h}}\nlimits: keys"
    proxy = await serve(deciding(gateway, zone))
    assert await verdict(proxy, gateway, headers={"X-Api-Key": "a"}) == 200
    assert await verdict(proxy, gateway, headers={spelling: "a"}) == 429
    assert await verdict(proxy, gateway, headers={spelling: "a", "X-Api-Key": "b"}) == 400


async def test_only_options_may_have_an_asterisk_for_its_target(serve):
    proxy = await serve(deciding("caddy", ""))
    assert await verdict(proxy, "caddy", "*", "OPTIONS") == 200
    assert await verdict(proxy, "caddy", "*", "POST") == 400
