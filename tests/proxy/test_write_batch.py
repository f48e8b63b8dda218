"""Small writes go out together after the loop's turn, and nothing overtakes or loses them."""

import asyncio
import socket

import pytest

from dripgate.http.connection import Connection
from dripgate.http.write_batch import WriteBatch
from tests.support.wire import request, until

BODY = "x" * 4000
SMALL_ANSWERS = f"""
    timeouts: {{idle: 1m, head: 1m, send: 10m}}
    routes: [{{respond: {{status: 200, body: {BODY}}}}}]
"""


@pytest.fixture
async def ends():
    """A connection, and the socket at its other end."""
    ours, theirs = socket.socketpair()
    loop = asyncio.get_running_loop()
    transport, connection = await loop.create_connection(lambda: Connection(set()), sock=ours)
    with theirs:
        theirs.setblocking(False)
        yield connection, theirs
    transport.abort()


async def test_a_small_write_waits_for_the_end_of_the_turn(ends):
    connection, peer = ends
    WriteBatch().write(connection, b"first")
    with pytest.raises(BlockingIOError):
        peer.recv(100)
    await asyncio.sleep(0)
    assert peer.recv(100) == b"first"


async def test_a_large_write_goes_at_once(ends):
    connection, peer = ends
    WriteBatch().write(connection, bytes(10_000))
    assert peer.recv(20_000) == bytes(10_000)


@pytest.mark.parametrize(
    ("then", "received"),
    [
        (lambda connection, batch: connection.write(b", second"), b"first, second"),
        (lambda connection, batch: batch.write(connection, b", second"), b"first, second"),
        (lambda connection, batch: connection.close(), b"first"),
        (lambda connection, batch: connection.close_now(), b"first"),
        (lambda connection, batch: connection.reset(), b"first"),
        (lambda connection, batch: connection.eof_received(), b"first"),
    ],
)
async def test_it_is_sent_once_and_before_whatever_the_connection_does_next(ends, then, received):
    (connection, peer), batch = ends, WriteBatch()
    batch.write(connection, b"first")
    then(connection, batch)
    assert peer.recv(100) == received
    await asyncio.sleep(0)
    connection.close()
    assert await asyncio.get_running_loop().sock_recv(peer, 100) == b""


async def connect_without_reading(proxy):
    """The client's end, and the proxy's."""
    wire = await proxy.connect()
    wire.writer.transport.pause_reading()
    (connection,) = await until(lambda: proxy.server.clients)
    connection.live_socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 16_384)
    return wire, connection


def answered(proxy):
    return sum(proxy.worker.state.counters.requests.as_dict().values())


@pytest.mark.parametrize("early_bytes", [0, 10], ids=["idle", "head"])
async def test_only_the_send_timeout_runs_once_a_batched_answer_congests(serve, early_bytes):
    proxy = await serve(SMALL_ANSWERS)
    wire, connection = await connect_without_reading(proxy)
    start, rest, sent = request()[:early_bytes], request()[early_bytes:], 0
    wire.send(start)
    while not connection.congested:
        wire.send(rest + start)
        sent += 1
        await until(lambda sent=sent: answered(proxy) == sent and connection.batched is None)
    wire.send(rest)
    proxy.age(2 * 60_000)
    wire.writer.transport.resume_reading()
    for _ in range(sent + 1):
        assert (await wire.read_message()).body == BODY.encode()


async def test_a_pipeline_that_is_not_read_stops_at_congestion_and_loses_nothing(serve):
    proxy = await serve(SMALL_ANSWERS)
    wire, connection = await connect_without_reading(proxy)
    wire.send(request() * 2000)
    await until(lambda: connection.congested and connection.paused)
    for _ in range(2000):
        await asyncio.sleep(0)
    assert connection.transport.get_write_buffer_size() < 80 * 1024
    wire.writer.transport.resume_reading()
    for _ in range(2000):
        assert (await wire.read_message()).body == BODY.encode()
