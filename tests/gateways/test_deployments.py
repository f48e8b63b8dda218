"""The shipped files together, dripgate's absence, and one limit over several ways in."""

import asyncio
from collections import Counter
from textwrap import dedent

import pytest

from tests.support.site import GATEWAYS, OPEN_GATEWAYS, new_address, reached_the_app

# As docs/gateways.md says.
WHILE_DOWN = {
    "nginx": 500,
    "traefik": 500,
    "caddy": 502,
    "envoy": 503,
    "nginx-open": 200,
    "envoy-open": 200,
}
WHEN_TOO_LATE = {"nginx": 500, "caddy": 504, "envoy": 503, "nginx-open": 200, "envoy-open": 200}


async def start_gateways(site, names, edit=str):
    return {name: await site.start_gateway(name, edit) for name in names}


async def statuses_of(gateways, target="/"):
    answers = {name: await each.get(target, new_address()) for name, each in gateways.items()}
    assert all(reached_the_app(answer) == (answer.status == 200) for answer in answers.values())
    return {name: answer.status for name, answer in answers.items()}


async def test_the_shipped_files_before_dripgate_starts_while_it_runs_and_after(own_site):
    gateways = await start_gateways(own_site, GATEWAYS + OPEN_GATEWAYS)
    assert await statuses_of(gateways) == WHILE_DOWN

    dripgate = await own_site.start_dripgate()
    for gateway in gateways.values():
        statuses = await gateway.statuses(5, "/login", source=new_address(), method="POST")
        assert statuses == [200, 200, 200, 200, 429]

    dripgate.process.terminate()
    await dripgate.exit_status()
    assert await statuses_of(gateways) == WHILE_DOWN


async def test_a_delay_beyond_the_gateways_wait_counts_as_dripgate_being_down(own_site):
    await own_site.start_dripgate("""
        zones: {slow: {key: all, rate: 1r/m, burst: 20}}
        limits: []
        routes: [{path: /slow, limits: slow}]
    """)
    gateways = await start_gateways(own_site, WHEN_TOO_LATE, with_a_short_wait)
    await gateways["nginx"].get("/slow")
    assert await statuses_of(gateways, "/slow") == WHEN_TOO_LATE


def with_a_short_wait(text):
    # Envoy knows only seconds, and nginx only whole numbers.
    return text.replace(" 30s", " 0.2s" if "static_resources" in text else " 200ms")


async def test_the_other_style_of_headers_reaches_an_admitted_client(own_site):
    await own_site.start_dripgate("headers: x-ratelimit")
    for gateway in (await start_gateways(own_site, ["nginx", "caddy", "envoy"])).values():
        answer = await gateway.get("/login", new_address(), method="POST")
        names = ("limit", "remaining", "reset")
        assert [answer.header(f"x-ratelimit-{name}") for name in names] == ["4", "3", "12"]


@pytest.mark.parametrize("names", [("nginx", "traefik"), ("caddy", "envoy")], ids="+".join)
async def test_two_gateways_and_a_proxy_share_one_exact_limit(own_site, redis, prefix, names):
    shared = f"""
        redis: {{url: "{redis.url}", prefix: {prefix}, timeout: 5s}}
        zones: {{shared: {{key: $remote_addr, rate: 1r/h, burst: 49, nodelay: true}}}}
        limits: [shared]
        routes: [{{upstream: "{own_site.app.url}"}}]
    """
    # Three nodes, which have nothing in common but Redis.
    ways_in = []
    for name in names:
        own_site.choose_new_ports()
        await own_site.start_dripgate(shared)
        ways_in.append(await own_site.start_gateway(name))
    ways_in.append(await own_site.start_dripgate(f"{dedent(shared)}listen: 127.0.0.1:0"))

    client, before = new_address(), len(own_site.app.requests)
    statuses = await asyncio.gather(*(way.statuses(20, source=client) for way in ways_in * 2))
    assert Counter(status for each in statuses for status in each) == {200: 50, 429: 70}
    assert len(own_site.app.requests) - before == 50
