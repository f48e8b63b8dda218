"""A release's own code and today's, as real processes, on one Redis and on one state folder."""

import asyncio
import json
import os
import re
from contextlib import asynccontextmanager
from itertools import cycle, islice, product

import pytest

from scripts import past_commit
from tests.released.configs import RELEASES
from tests.released.serving import TOKEN, wait_for_listed_ban
from tests.support.proxies import proxy_command
from tests.support.redis import free_port
from tests.support.wire import OK, PATIENCE_S, Caller, request, until

LIMIT = 4
HOUR_S = 3600
# Each admits LIMIT requests, and regains nothing during a test.
COUNTING_ZONES = {
    "leaky_bucket": {"rate": "1r/h", "burst": LIMIT - 1, "nodelay": True},
    "token_bucket": {"algorithm": "token_bucket", "rate": "1r/h", "capacity": LIMIT},
    "fixed_window": {"algorithm": "fixed_window", "limit": LIMIT, "window": "365d"},
    "sliding_window": {"algorithm": "sliding_window", "limit": LIMIT, "window": "365d"},
    # A key's variables and its place in the list are part of the name that it is stored under.
    "every_variable": {
        "key": [
            "$http_absent",
            "$binary_remote_addr $host $server_name $scheme $request_method $uri $request_uri "
            "$args $arg_User $http_X_Key ${cookie_session-id} $Mapped $$",
        ],
        "rate": "1r/h",
        "burst": LIMIT - 1,
        "nodelay": True,
    },
}
ZONES = {
    **COUNTING_ZONES,
    "concurrency": {"algorithm": "concurrency", "limit": LIMIT},
    "bandwidth": {"algorithm": "bandwidth", "rate": "1/s", "burst": "1m"},
    "ban": {"rate": "1r/h", "ban": {"after": 3, "within": "1h", "for": "1d"}},
}
CLIENTS = ["192.0.2.1", "2001:db8::1"]

# Added to the release's package, so that each process that imports it says so.
ANNOUNCEMENT = """
import os as _os
_os.write(2, b"process %d runs the release\\n" % _os.getpid())
"""


@pytest.fixture(params=[release.name for release in RELEASES])
def release_env(request, tmp_path_factory):
    """The environment variables with which `dripgate` is that release."""
    source = tmp_path_factory.mktemp("release")
    try:
        env = past_commit.extract(request.param, source)
    except past_commit.MissingCommitError as error:
        pytest.skip(str(error))
    with (source / "proxy/dripgate/__init__.py").open("a") as file:
        file.write(ANNOUNCEMENT)
    return env


@pytest.fixture
def node(backend, tmp_path):
    """Starts a proxy with a route for each zone: a release's if given its variables, or today's."""

    @asynccontextmanager
    async def start(settings, release_env=None):
        admin = Caller(free_port())
        config = tmp_path / f"{admin.port}.yaml"
        common = {
            "listen": "127.0.0.1:0",
            "workers": 1,
            "admin": {"listen": f"127.0.0.1:{admin.port}", "token": "secret"},
            "trusted_proxies": "127.0.0.1",
            "headers": "x-ratelimit",
            "maps": {"mapped": {"from": "$host", "default": "other"}},
            "zones": {name: {"key": "$remote_addr"} | zone for name, zone in ZONES.items()},
            "routes": [
                {"path": f"/{name}", "upstream": backend.url, "limits": name} for name in ZONES
            ],
        }
        config.write_text(json.dumps(common | settings))
        env = os.environ | (release_env or {})
        async with proxy_command("run", "-c", config, env=env) as proxy:
            proxy.admin = admin
            announced = re.findall(r"process (\d+) runs the release", proxy.stderr.decode())
            [worker] = proxy.workers
            expected = {proxy.process.pid, worker} if release_env else set()
            assert set(map(int, announced)) == expected
            yield proxy

    return start


class Gate:
    """A backend's script that holds its answers until it is open."""

    def __init__(self):
        self.waiting, self.is_open = 0, asyncio.Event()
        self.is_open.set()

    async def answer(self, wire):
        while await wire.read_message():
            self.waiting += 1
            await self.is_open.wait()
            self.waiting -= 1
            wire.send(OK)


def request_for(zone, client):
    headers = {"X-Key": "Key", "Cookie": "session-id=Session"}
    return request(f"/{zone}?user=a%20B", headers, client=client)


async def quota_left(proxies, zone, client):
    """Sends one request to each proxy in turn, and gives each status with the remaining quota."""
    answers = [await proxy.ask(request_for(zone, client)) for proxy in proxies]
    return [(answer.status, int(answer.header("x-ratelimit-remaining"))) for answer in answers]


async def ban_outcomes(proxies, client):
    """The zone's own rule asks for a wait of an hour at most. Only its ban asks for more."""
    outcomes = []
    for proxy in proxies:
        answer = await proxy.ask(request_for("ban", client))
        is_banned = int(answer.header("retry-after") or 0) > HOUR_S
        outcomes.append("banned" if is_banned else answer.status)
    return outcomes


async def admin_json(proxy, path, method="GET"):
    answer = await proxy.admin.get(path, method=method, headers=TOKEN)
    assert answer.status == 200
    return json.loads(answer.body)


def in_turns(proxies, count):
    return list(islice(cycle(proxies), count))


async def test_a_release_and_today_share_limits_on_one_redis(
    release_env, node, backend, redis, prefix
):
    gate = Gate()
    backend.script = gate.answer
    # With `closed`, a request that Redis did not judge gets 503, and cannot pass for a shared one.
    fleet = {"url": redis.url, "prefix": prefix, "secret": "s", "on_failure": "closed"}
    settings = {"redis": fleet | {"timeout": "5s"}}
    async with node(settings, release_env) as old, node(settings) as new:
        # Each side writes first for one client, and reads first for the other.
        for client, pair in zip(CLIENTS, [(old, new), (new, old)], strict=True):
            for zone in COUNTING_ZONES:
                left = await quota_left(in_turns(pair, LIMIT + 2), zone, client)
                assert left == [(200, 3), (200, 2), (200, 1), (200, 0), (429, 0), (429, 0)], zone
            await assert_slots_are_shared(pair, client, gate)
            await assert_a_ban_is_shared(pair, client)


async def assert_slots_are_shared(pair, client, gate):
    data = request_for("concurrency", client)
    gate.is_open.clear()
    held = [await proxy.connect(data) for proxy in in_turns(pair, LIMIT)]
    await until(lambda: gate.waiting == LIMIT)
    assert [(await proxy.ask(data)).status for proxy in pair] == [429, 429]
    gate.is_open.set()
    assert [(await wire.read_message()).status for wire in held] == [200] * LIMIT

    # Each side gives its slots back just after its answers, and the other must see that.
    async with asyncio.timeout(PATIENCE_S):
        for proxy in pair:
            path = f"/zones/concurrency/keys/{client}"
            while (await admin_json(proxy, path))["remaining"] < LIMIT:
                await asyncio.sleep(0.01)


async def assert_a_ban_is_shared(pair, client):
    # The three refusals come from both sides. The second side bans, and the first lifts the ban.
    assert await ban_outcomes(in_turns(pair, 5), client) == [200, 429, 429, "banned", "banned"]
    ban = await wait_for_listed_ban(pair[0].admin)
    path = f"/zones/ban/keys/{ban['id']}"
    assert (await admin_json(pair[1], path))["banned_for_ms"] > HOUR_S * 1000
    await admin_json(pair[0], path, "DELETE")
    assert (await admin_json(pair[1], path))["banned_for_ms"] == 0


async def test_today_opens_a_state_dir_that_a_release_wrote(release_env, node, tmp_path):
    settings = {"state_dir": str(tmp_path / "state")}
    banned, nearly_banned = CLIENTS
    async with node(settings, release_env) as old:
        for zone, client in product(COUNTING_ZONES, CLIENTS):
            assert await quota_left([old] * 2, zone, client) == [(200, 3), (200, 2)], zone
        assert await ban_outcomes([old] * 4, banned) == [200, 429, 429, "banned"]
        assert await ban_outcomes([old] * 3, nearly_banned) == [200, 429, 429]
        # Two bytes each, at a byte a second: it takes the zone over three minutes to forget them.
        assert await old.statuses(100, "/bandwidth", client=banned) == [200] * 100

    async with node(settings) as new:
        for zone, client in product(COUNTING_ZONES, CLIENTS):
            left = await quota_left([new] * 3, zone, client)
            assert left == [(200, 1), (200, 0), (429, 0)], zone
        listed = (await admin_json(new, "/bans"))["bans"]
        assert [(ban["zone"], ban["label"]) for ban in listed] == [("ban", banned)]
        assert await ban_outcomes([new], banned) == ["banned"]
        assert await ban_outcomes([new], nearly_banned) == ["banned"]
        assert (await admin_json(new, f"/zones/bandwidth/keys/{banned}"))["reset_ms"] > 0


async def test_a_release_opens_todays_state_dir_and_leaves_its_bans_by_hand(
    release_env, node, tmp_path
):
    settings = {"state_dir": str(tmp_path / "state")}
    client, banned = CLIENTS
    async with node(settings) as new:
        for zone in COUNTING_ZONES:
            assert await quota_left([new] * 2, zone, client) == [(200, 3), (200, 2)], zone
        assert await ban_outcomes([new] * 4, client) == [200, 429, 429, "banned"]
        ban = {"method": "PUT", "headers": TOKEN, "body": b'{"for": "1h"}'}
        assert (await new.admin.get(f"/bans/{banned}", **ban)).status == 200

    async with node(settings, release_env) as old:
        for zone in COUNTING_ZONES:
            assert await quota_left([old] * 3, zone, client) == [(200, 1), (200, 0), (429, 0)], zone
        assert await ban_outcomes([old], client) == ["banned"]

    async with node(settings) as new:
        assert await new.statuses(1, "/leaky_bucket", client=banned) == [403]
