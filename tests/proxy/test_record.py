"""The access log and the error log."""

import json

import pytest

from tests.support.clock import START_MS
from tests.support.wire import request, until


@pytest.fixture
async def logged(serve, tmp_path):
    """A proxy with an access log, and a way to wait for that many lines of it."""
    path = tmp_path / "access.log"

    async def lines(count):
        await until(lambda: path.read_text().count("\n") >= count)
        return [json.loads(line) for line in path.read_text().splitlines()]

    async def start(key, top=""):
        zone = f"zones: {{z: {{key: {key}, rate: 1r/s, burst: 1}}}}"
        return await serve(f"access_log: {path}\nlimits: z\n{zone}\n{top}"), lines

    return start


async def test_a_line_tells_the_whole_story_of_a_request(logged, clock):
    proxy, lines = await logged("$remote_addr")
    await proxy.get()
    clock.advance(250)
    wire = await proxy.connect(request("/a//b?c=%22", method="DELETE"))
    await until(lambda: clock.sleepers)
    clock.advance(750)
    await wire.read_message()
    assert (await lines(2))[1] == {
        "time": START_MS / 1000 + 0.25,
        "remote_addr": "127.0.0.1",
        "method": "DELETE",
        "host": "example.com",
        "uri": "/a//b?c=%22",
        "status": 200,
        "bytes": 2,
        "duration_ms": 750,
        "limit_status": "DELAYED",
        "zone": "z",
        "delay_ms": 750,
    }


async def test_a_client_that_leaves_first_is_logged_as_499(logged, clock):
    proxy, lines = await logged("$remote_addr")
    await proxy.get()
    wire = await proxy.connect(request())
    await until(lambda: clock.sleepers)
    wire.close()
    assert (await lines(2))[1]["status"] == 499


async def test_a_clients_text_stays_text(logged):
    proxy, lines = await logged("$remote_addr")
    target = '/"},{"status":200,\\'
    await proxy.get(target)
    assert (await lines(1))[0]["uri"] == target


@pytest.mark.parametrize("key", ["$arg_token", "$owner", "$args", "$request_uri"])
async def test_an_argument_that_feeds_a_key_is_logged_as_a_hash(logged, key):
    proxy, lines = await logged(key, "maps: {owner: {from: $arg_token, default: ''}}")
    for target in ["/1?token=hunter2", "/%zz?token=hunter%32", "/3?%74OKEN=hunter3"]:
        await proxy.get(target)
    one, same, other = (line["uri"].partition("=")[2] for line in await lines(3))
    assert one == same != other
    assert "hunter" not in one + other


async def test_other_arguments_are_logged_as_they_came(logged):
    proxy, lines = await logged("$arg_token")
    await proxy.get("/?page=2&token=&q")
    assert (await lines(1))[0]["uri"] == "/?page=2&token=&q"


async def test_refusals_reach_the_error_log_as_a_count_without_their_key(launch):
    proxy = await launch("""
        access_log: stdout
        limits: api
        zones: {api: {key: $http_x_api_key, rate: 1r/h}}
    """)
    assert await proxy.statuses(51, headers={"X-Api-Key": "hunter2"}) == [200] + [429] * 50
    proxy.process.terminate()
    assert await proxy.exit_status() == 0

    refusals = [line.split() for line in proxy.stderr.decode().splitlines() if "refused" in line]
    assert sum(int(words[words.index("refused") + 1]) for words in refusals) == 50
    # The last line is written on the way out, and may share its second with the one before.
    seconds = [words[0] for words in refusals[:-1]]
    assert len(seconds) == len(set(seconds))
    assert proxy.stdout.count(b"\n") == 51
    assert b"hunter2" not in proxy.stdout + proxy.stderr


@pytest.mark.parametrize(
    ("key", "target"),
    [
        ("$remote_addr", "/?plan=hunter2"),
        ("$request_uri", "/?hunter2"),
        ("$remote_addr", "http://me:hunter2@example.com/"),
    ],
)
async def test_other_places_for_a_secret_are_masked_too(logged, key, target):
    proxy, lines = await logged(key, "maps: {tier: {from: $arg_plan}}")
    await proxy.get(target)
    assert "hunter2" not in (await lines(1))[0]["uri"]


async def test_raw_bytes_in_a_target_are_logged_escaped(logged):
    proxy, lines = await logged("$remote_addr")
    await proxy.ask(b"GET /\xff?q=caf\xc3\xa9%20 HTTP/1.1\r\nHost: a\r\n\r\n")
    assert (await lines(1))[0]["uri"] == "/%FF?q=caf%C3%A9%20"
