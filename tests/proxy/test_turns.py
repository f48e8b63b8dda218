"""Connections that could keep a worker busy get only a part of each turn of its loop."""

import asyncio
from types import SimpleNamespace

import pytest

from dripgate.frontends.turns import TurnQueue
from tests.support.wire import chunked, request, status_on, until

ONCE_EACH = """
    zones: {z: {key: $arg_key, rate: 1r/h}}
    routes: [{respond: {status: 200}, limits: z}]
"""


def answered(proxy):
    return sum(proxy.worker.state.counters.requests.as_dict().values())


async def served_end_of(proxy):
    """A new connection's two ends. Bytes given to the proxy's end arrive in this very turn."""
    before = set(proxy.server.clients)
    wire = await proxy.connect()
    (client,) = await until(lambda: proxy.server.clients - before)
    return wire, client


@pytest.mark.parametrize(("waiting", "served"), [(100, 16), (800, 100)])
async def test_a_turn_serves_the_front_of_the_queue(waiting, served):
    queue, order = TurnQueue(), []
    for number in range(waiting):
        queue.add(SimpleNamespace(take_turn=lambda number=number: order.append(number)))
    await asyncio.sleep(0)
    assert order == list(range(served))
    await until(lambda: order == list(range(waiting)))


async def test_pipelined_requests_are_served_one_in_a_turn(serve):
    proxy = await serve(ONCE_EACH)
    _, client = await served_end_of(proxy)
    client.data_received(request() * 50)
    for turn in range(1, 51):
        assert answered(proxy) == turn
        await asyncio.sleep(0)


async def test_a_refused_connection_waits_behind_others_until_it_is_admitted_again(serve):
    proxy = await serve(ONCE_EACH)
    (wire, refused), (_, other) = await served_end_of(proxy), await served_end_of(proxy)
    assert [await status_on(wire, "/?key=a") for _ in range(2)] == [200, 429]
    refused.data_received(request("/?key=b"))
    assert answered(proxy) == 2
    other.data_received(request("/?key=b"))
    assert (await wire.read_message()).status == 429

    assert await status_on(wire, "/?key=c") == 200
    refused.data_received(request())
    assert answered(proxy) == 6


@pytest.mark.parametrize(("chunk_bytes", "takes_turns"), [(1, True), (4000, False)])
async def test_only_tiny_chunks_are_decoded_over_several_turns(serve, chunk_bytes, takes_turns):
    proxy = await serve()
    wire, client = await served_end_of(proxy)
    pieces = [bytes(chunk_bytes)] * (24_000 // chunk_bytes)
    # The 400 tells when decoding has reached the end.
    body = chunked(*pieces, trailers=b"no trailer\r\n")
    client.data_received(request(headers={"Transfer-Encoding": "chunked"}) + body)
    assert answered(proxy) == (0 if takes_turns else 1)
    assert (await wire.read_message()).status == 400
