"""Small writes go out together after the loop's turn, and nothing overtakes or loses them."""

import asyncio
import socket

import pytest

from dripgate.http.connection import Connection
from dripgate.http.write_batch import WriteBatch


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
