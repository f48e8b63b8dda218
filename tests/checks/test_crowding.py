"""A gateway's connections serve many clients, and no client can make dripgate look down."""

import pytest

from tests.checks.asking import GATEWAYS, check, deciding, send
from tests.support.issuer import bearer, token
from tests.support.wire import until

DELAYING = "zones: {z: {key: $remote_addr, rate: 1r/m, burst: 9}}\nroutes: [{limits: z}]\n"
REFUSED_WITH_503 = {
    "nginx": (403, "503"),
    "traefik": (503, None),
    "caddy": (503, None),
    "envoy": (429, "503"),
}


async def test_a_gateway_on_loopback_is_not_held_to_one_clients_connections(serve):
    proxy = await serve(deciding("caddy", "max_connections_per_address: 1"))
    for _ in range(3):
        assert (await send(proxy, check("caddy"))).status == 200
    assert len(proxy.server.clients) == 3


@pytest.mark.parametrize("gateway", GATEWAYS)
async def test_the_client_with_the_most_delayed_checks_gives_way_and_is_refused(serve, gateway):
    proxy = await serve(deciding(gateway, f"max_connections: 3\n{DELAYING}"))
    first = await proxy.connect(check(gateway))
    assert (await first.read_message()).status == 200
    first.send(check(gateway))
    await proxy.connect(check(gateway))
    newest = await proxy.connect(check(gateway))
    await until(lambda: proxy.worker.state.delay_queue.length == 3)

    assert (await send(proxy, check(gateway, client="192.0.2.2"))).status == 200
    answer = await newest.read_message()
    assert (answer.status, answer.header("X-Dripgate-Status")) == REFUSED_WITH_503[gateway]


@pytest.mark.parametrize("gateway", GATEWAYS)
async def test_a_token_that_can_wait_no_longer_for_keys_is_refused(serve, clock, issuer, gateway):
    zones = "zones: {z: {key: $jwt_sub, rate: 1r/m}}\nroutes: [{limits: z}]\n"
    proxy = await serve(deciding(gateway, zones + issuer.setting))
    wire = await proxy.connect(check(gateway, headers=bearer(token())))
    await until(lambda: clock.sleepers and proxy.server.gateway.in_flight)
    clock.advance(60_000)
    answer = await wire.read_message()
    assert (answer.status, answer.header("X-Dripgate-Status")) == REFUSED_WITH_503[gateway]
    assert answer.header("Retry-After") == "1"
