"""Limits hold, and polite clients pass, while Redis's clock steps and its servers change roles."""

import asyncio

import pytest

from tests.support.fleet import eventually, quota
from tests.support.proxies import complete, proxy_command
from tests.support.wall_clock import WallClock

HOUR_S = 3600


def zones_and_routes(zones):
    """Each zone has a route, `/NAME?k=KEY`."""
    keyed = [f"{name}: {{key: $arg_k, {zone}}}" for name, zone in zones.items()]
    routes = [f"{{path: /{name}, respond: {{status: 200}}, limits: {name}}}" for name in zones]
    return f"zones: {{{', '.join(keyed)}}}\nroutes: [{', '.join(routes)}]\n"


def fleet(where, zones, timeout="10s"):
    """A request that Redis did not judge gets 503."""
    return f"redis: {{{where}, timeout: {timeout}, on_failure: closed}}\n{zones_and_routes(zones)}"


@pytest.fixture
def wall_clock(tmp_path):
    return WallClock(tmp_path)


# Each admits one request in 50 ms.
QUICK_ZONES = {
    "leaky": "rate: 20r/s",
    "tokens": "algorithm: token_bucket, rate: 20r/s, capacity: 1",
    "fixed": "algorithm: fixed_window, limit: 1, window: 50ms",
    "sliding": "algorithm: sliding_window, limit: 1, window: 25ms",
}


async def ask_politely(proxy):
    """Each zone's status, and its `Retry-After`, for a client at half its rate."""
    await asyncio.sleep(0.1)
    answers = {name: await proxy.get(f"/{name}?k=polite") for name in QUICK_ZONES}
    return {name: (each.status, each.header("retry-after")) for name, each in answers.items()}


async def test_a_step_of_rediss_clock_locks_no_polite_client_out(launch, own_redis, wall_clock):
    redis = own_redis(wall_clock=wall_clock)
    zones = {**QUICK_ZONES, "daily": quota(5), "banning": "rate: 20r/s, ban: {after: 1, for: 1m}"}
    proxy = await launch(fleet(f"url: '{redis.url}'", zones))
    for offset_s in (0, HOUR_S, 0, 0):
        wall_clock.set_ahead(offset_s)
        assert await ask_politely(proxy) == dict.fromkeys(QUICK_ZONES, (200, None))
        if offset_s:
            assert await proxy.statuses(6, "/daily?k=greedy") == [200] * 5 + [429]
            await eventually(proxy, 429, "/banning?k=greedy")

    # A worker repeats a refusal for a second, without asking Redis.
    await eventually(proxy, 200, "/daily?k=greedy")
    assert await proxy.statuses(3, "/daily?k=greedy") == [429] * 3
    await asyncio.sleep(0.1)
    assert 0 < int((await proxy.get("/banning?k=greedy")).header("retry-after")) <= 60


async def test_a_restart_with_the_clock_set_back_locks_no_polite_client_out(tmp_path, wall_clock):
    zones = {**QUICK_ZONES, "banning": "rate: 20r/s, ban: {after: 1, for: 1m}"}
    path = tmp_path / "dripgate.yaml"
    path.write_text(complete(zones_and_routes(zones) + "state_dir: state", ""))

    wall_clock.set_ahead(HOUR_S)
    async with proxy_command("run", "-c", path, env=wall_clock.environment) as proxy:
        await ask_politely(proxy)
        await eventually(proxy, 429, "/banning?k=greedy")
    async with proxy_command("run", "-c", path) as proxy:
        assert await ask_politely(proxy) == dict.fromkeys(QUICK_ZONES, (200, None))
        assert 0 < int((await proxy.get("/banning?k=greedy")).header("retry-after")) <= 60
