"""Paced response bodies."""

import asyncio
import random

import pytest

from tests.support.wire import answering, chunked, request, until

MIB = 1 << 20
BODY = random.Random(0).randbytes(MIB)
SIZED = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (MIB, BODY)
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + chunked(BODY[:9], BODY[9:])


@pytest.fixture
def paced(serve, backend):
    def start(settings, response=SIZED, more=""):
        backend.script = answering(*[response] * 9)
        zone = f"z: {{algorithm: bandwidth, key: $arg_key, {settings}}}"
        return serve(f"zones:\n  {zone}\n{more or 'limits: z'}")

    return start


async def download_times_ms(proxy, clock, keys):
    """Downloads at once, one for each key. The clock moves only while all of them wait for it."""

    async def download(key):
        assert (await proxy.get(f"/?key={key}")).body == BODY
        return clock.elapsed_ms

    def due_ms():
        return [due for timer, due in clock.sleepers.items() if not timer.is_due]

    downloads = [asyncio.create_task(download(key)) for key in keys]
    while True:
        await until(lambda: len(due_ms()) == sum(not each.done() for each in downloads))
        if not due_ms():
            return [each.result() for each in downloads]
        clock.advance(min(due_ms()) - clock.elapsed_ms)


async def test_four_downloads_of_one_key_share_its_rate_and_another_key_has_its_own(paced, clock):
    *shared_ms, other_ms = await download_times_ms(await paced("rate: 1m/s"), clock, "aaaab")
    assert 4 * MIB * 1000 / max(shared_ms) == pytest.approx(MIB, rel=0.05)
    assert min(shared_ms) > 3000, "they take turns"
    # The last piece, 50 ms at most, does not wait for itself.
    assert 950 <= other_ms <= 1000


@pytest.mark.parametrize(
    ("settings", "response", "expected_ms"),
    [
        pytest.param("rate: 1m/s", CHUNKED, 1000, id="chunked"),
        pytest.param("rate: 1m/s, burst: 768k", SIZED, 250, id="past the burst"),
        pytest.param("rate: 1k/s, burst: 1m", SIZED, 0, id="within the burst"),
        pytest.param("rate: 1k/s, dry_run: true", SIZED, 0, id="dry run"),
    ],
)
async def test_a_body_arrives_whole_and_on_time(paced, clock, settings, response, expected_ms):
    (elapsed_ms,) = await download_times_ms(await paced(settings, response), clock, "a")
    assert expected_ms - 50 <= elapsed_ms <= expected_ms


async def test_of_two_rates_the_slower_holds(paced, clock):
    slow = "  slow: {algorithm: bandwidth, key: all, rate: 1m/s}\nlimits: [z, slow]"
    (elapsed_ms,) = await download_times_ms(await paced("rate: 4m/s", more=slow), clock, "a")
    assert 950 <= elapsed_ms <= 1000


async def test_a_client_that_leaves_is_not_charged_for_the_rest_of_its_body(paced, clock):
    proxy = await paced("rate: 1m/s")
    leaver = await proxy.connect(request("/?key=a"))
    await until(lambda: clock.sleepers)
    leaver.close()
    await until(lambda: not clock.sleepers)
    (elapsed_ms,) = await download_times_ms(proxy, clock, "a")
    assert 950 <= elapsed_ms <= 1100


SLOW_PAGE = """
limits: z
zones: {z: {key: k, algorithm: bandwidth, rate: 10/s}}
routes: [{respond: {body: "0123456789"}}]
"""


async def test_a_body_that_is_never_sent_costs_nothing(serve, clock):
    proxy = await serve(SLOW_PAGE)
    await (await proxy.connect(request(method="HEAD"))).read_head()
    await proxy.get()
    leaver = await proxy.connect(request())
    await until(lambda: clock.sleepers)
    leaver.close()
    await until(lambda: not clock.sleepers)

    await proxy.connect(request())
    assert list((await until(lambda: clock.sleepers)).values()) == [1000]
