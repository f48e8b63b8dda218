"""The channel between a supervisor and a worker."""

import asyncio
import socket
import threading

import pytest

from dripgate.runtime.channel import Channel


@pytest.fixture
async def channels():
    pairs = [socket.socketpair(type=kind) for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM)]
    ends = [Channel(*sockets) for sockets in zip(*pairs, strict=True)]
    yield ends
    for end in ends:
        await end.close()


async def test_a_last_report_is_read_even_after_a_write_to_its_sender_has_failed(channels):
    supervisor, worker = channels
    supervisor.send("never read")
    worker.send("last report")
    await worker.close()
    supervisor.send("too late")
    assert (await supervisor.receive())[0] == "last report"
    with pytest.raises(EOFError):
        await supervisor.receive()


async def test_closing_waits_until_a_large_message_has_gone(channels):
    supervisor, worker = channels
    worker.send(bytes(5_000_000))
    _, (message, _) = await asyncio.gather(worker.close(), supervisor.receive())
    assert len(message) == 5_000_000


async def test_lock_notices_need_no_loop_and_never_block_their_sender(channels):
    supervisor, worker = channels
    thread = threading.Thread(target=lambda: [worker.send_lock_notice() for _ in range(5000)])
    thread.start()
    thread.join()
    assert [supervisor.take_lock_notices() for _ in range(2)] == [True, False]
