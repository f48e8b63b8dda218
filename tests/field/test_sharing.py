"""One client must not take a worker's connections, descriptors or waiting places from others."""

import asyncio

import pytest

from tests.support.observing import OBSERVED, logged_statuses, metric_reaches
from tests.support.proxies import complete, proxy_command
from tests.support.wire import request, status_on

HOG = "127.0.0.9"


async def idle_connections(proxy, count):
    """Each has had one answer, whatever it was."""
    wires = [await proxy.connect(source=HOG) for _ in range(count)]
    return wires, [await status_on(wire) for wire in wires]


async def test_a_banned_address_that_holds_every_connection_shuts_nobody_out(launch):
    proxy = await launch(
        OBSERVED
        + """max_connections: 50
zones: {z: {key: $remote_addr, rate: 1r/m, burst: 9, nodelay: true, ban: {after: 1, for: 1h}}}
limits: z
"""
    )
    wires, statuses = await idle_connections(proxy, 50)
    assert statuses[-1] == 429
    others = [await proxy.connect(request()) for _ in range(3)]
    assert [(await wire.read_message()).status for wire in others] == [200] * 3
    assert [await wire.read_to_end() for wire in wires[:3]] == [b""] * 3
    assert (await proxy.ask(b"", source=HOG)).status == 503
    await metric_reaches(proxy, 3, "dripgate_dropped_connections_total", reason="displaced")
    await metric_reaches(proxy, 1, "dripgate_dropped_connections_total", reason="full")
    await proxy.logs(f"max_connections displaced .*{HOG}")


async def test_an_address_cannot_use_up_the_descriptors(backend, tmp_path):
    (path := tmp_path / "dripgate.yaml").write_text(complete("", backend.url))
    async with proxy_command("run", "-c", path, under=["prlimit", "--nofile=200"]) as proxy:
        for _ in range(220):
            await proxy.connect(source=HOG)
        assert await proxy.statuses(3) == [200] * 3
        await proxy.logs("the limit on open files .* refused")


async def test_a_key_that_fills_the_delay_queue_gives_way_and_is_refunded(launch):
    proxy = await launch("""
        admin: {listen: "127.0.0.1:0"}
        max_delayed: 5
        zones:
          slow: {key: $remote_addr, rate: 1r/h, burst: 5}
          quick: {key: $remote_addr, rate: 1r/s, burst: 5}
        routes:
          - {path: /slow, respond: {status: 200}, limits: slow}
          - {path: /quick, respond: {status: 200}, limits: quick}
    """)

    async def queue_up(place):
        wire = await proxy.connect(request("/slow"), source=HOG)
        await metric_reaches(proxy, place, "dripgate_waiting_requests")
        return wire

    assert (await proxy.get("/slow", source=HOG)).status == 200
    *_, newest = [await queue_up(place) for place in range(1, 6)]
    quick = await asyncio.gather(proxy.get("/quick"), proxy.get("/quick"))
    assert [answer.status for answer in quick] == [200, 200]
    displaced = await newest.read_message()
    assert displaced.status == 503
    assert displaced.header("retry-after")
    # Refunded, the key has room for one more in its burst.
    await queue_up(5)
    assert (await proxy.get("/slow", source=HOG)).status == 429


@pytest.mark.parametrize("listen", ["", "proxy_protocol: true"], ids=["plain", "PROXY"])
async def test_one_address_may_be_held_to_a_number_of_connections(launch, listen):
    proxy = await launch(f"""
        listen: [{{address: "127.0.0.1:0", {listen}}}]
        trusted_proxies: 127.0.0.1
        max_connections_per_address: 2
    """)

    async def is_served(client):
        if listen:
            wire = await proxy.connect(f"PROXY TCP4 {client} 127.0.0.1 1 1\r\n".encode())
        else:
            wire = await proxy.connect(source=client)
        try:
            return await status_on(wire) == 200
        except (ConnectionError, asyncio.IncompleteReadError):
            return False

    assert [await is_served(HOG) for _ in range(3)] == [True, True, False]
    assert await is_served("127.0.0.8")
    assert [await is_served("127.0.0.1") for _ in range(3)] == [True] * 3


async def test_requests_that_cannot_be_read_are_counted_and_logged(launch):
    proxy = await launch(OBSERVED + "max_connections: 1")
    holder = await proxy.connect()
    assert await status_on(holder) == 200
    assert (await proxy.ask(b"")).status == 503
    holder.close()
    unreadable = {
        400: b"GET / HTTP/1.1\r\nBad Name: x\r\n\r\n",
        414: request("/" + "a" * 70_000),
        431: request(headers={"X": "a" * 70_000}),
    }
    for number, (status, data) in enumerate(unreadable.items()):
        await metric_reaches(proxy, 2 + number, "dripgate_requests_total")
        assert (await proxy.ask(data)).status == status
    assert await logged_statuses(proxy, 5) == [200, 503, *unreadable]
    for status in (503, *unreadable):
        await metric_reaches(proxy, 1, "dripgate_requests_total", code=str(status))
