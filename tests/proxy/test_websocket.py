"""The tunnel behind a WebSocket handshake."""

import asyncio

import pytest
import websockets

from tests.support.wire import OK, answering, flood, request, until

HANDSHAKE = request(headers={"Connection": "keep-alive, Upgrade", "Upgrade": "WebSocket"})
SWITCHED = b"HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n"


@pytest.fixture
async def tunnel(serve, backend):
    """The proxy, and the two ends of an open tunnel."""

    async def switch(wire):
        assert (await wire.read_head()).header("upgrade") == "websocket"
        wire.send(SWITCHED + b"early down")
        await asyncio.Event().wait()

    backend.script = switch
    proxy = await serve()
    near = await proxy.connect(HANDSHAKE + b"early up")
    assert await near.read_until(b"early down") == SWITCHED + b"early down"
    assert await backend.wires[0].read_exactly(8) == b"early up"
    return proxy, near, backend.wires[0]


async def test_a_real_client_and_server_talk_and_close_cleanly(serve):
    async def echo(connection):
        async for message in connection:
            await connection.send(message)

    async with websockets.serve(echo, "127.0.0.1", 0) as server:
        proxy = await serve(
            f"routes: [{{upstream: '127.0.0.1:{server.sockets[0].getsockname()[1]}'}}]"
        )
        async with websockets.connect(f"ws://127.0.0.1:{proxy.port}/", proxy=None) as client:
            for message in ("text", bytes(range(256)) * 2000):
                await client.send(message)
                assert await client.recv() == message
        assert client.close_code == 1000
        await until(lambda: not proxy.connections)


@pytest.mark.parametrize("direction", [1, -1], ids=["up", "down"])
async def test_a_slow_reader_holds_the_writer_back_and_gets_all_up_to_the_close(tunnel, direction):
    proxy, *ends = tunnel
    writer, reader = ends[::direction]
    sent_bytes = await flood(
        writer, lambda: any(connection.paused for connection in proxy.connections)
    )
    writer.writer.close()
    assert await reader.read_to_end() == bytes(sent_bytes)


@pytest.mark.parametrize("direction", [1, -1], ids=["up", "down"])
async def test_a_reader_that_has_stopped_ends_the_tunnel(tunnel, direction):
    proxy, *ends = tunnel
    writer, reader = ends[::direction]
    reader.writer.transport.pause_reading()
    await flood(writer, lambda: any(connection.paused for connection in proxy.connections))
    writer.send(bytes(8 << 20))
    await until(lambda: proxy.age(30_000) or not proxy.connections)


async def test_traffic_either_way_keeps_a_tunnel_and_silence_ends_it(tunnel):
    proxy, near, far = tunnel
    for writer, reader in [(near, far), (near, far), (far, near), (far, near)]:
        proxy.age(50 * 60_000)
        writer.send(b"x")
        assert await reader.read_exactly(1) == b"x"
    proxy.age(60 * 60_000)
    assert await near.read_to_end() + await far.read_to_end() == b""


async def test_a_declined_handshake_opens_no_way_around_the_limits(serve, backend):
    wire = await (await serve()).connect(HANDSHAKE + request("/behind"))
    assert (await wire.read_message()).body == OK[-2:]
    assert await wire.read_to_end() == b""
    assert len(backend.requests) == 1


async def test_a_switch_to_another_protocol_is_a_502(serve, backend):
    backend.script = answering(SWITCHED.replace(b"websocket", b"h2c"))
    assert (await (await serve()).ask(HANDSHAKE)).status == 502
