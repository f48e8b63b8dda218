"""The tunnel behind a WebSocket handshake, or another upgrade."""

import asyncio

import pytest
import websockets

from tests.support.wire import OK, answering, chunked, flood, request, until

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


def allowing(upgrades):
    return f"routes: [{{upstream: BACKEND, upgrades: [{upgrades}]}}]\n"


def asking_for(protocols, method="POST", **headers):
    return request("/", {"Connection": "Upgrade", "Upgrade": protocols, **headers}, method)


@pytest.fixture
def switching_at_once(backend):
    """The backend switches to tcp as soon as it has the head."""

    async def switch(wire):
        await wire.read_head()
        wire.send(SWITCHED.replace(b"websocket", b"tcp"))
        await asyncio.Event().wait()

    backend.script = switch


@pytest.mark.parametrize(
    ("allowed", "method", "asked", "offered"),
    [
        ("websocket", "GET", "websocket, h2c", "websocket"),
        ("websocket", "GET", "h2c,WebSocket", "websocket"),
        ("websocket", "POST", "websocket", None),
        ("websocket", "POST", "tcp", None),
        ("tcp", "GET", "websocket", None),
        ("", "GET", "websocket", None),
        ("tcp, SPDY/3.1", "POST", "spdy/3.1, h2c, TCP, tcp", "SPDY/3.1, tcp"),
    ],
)
async def test_only_the_routes_protocols_are_offered(
    serve, backend, allowed, method, asked, offered
):
    await (await serve(allowing(allowed))).ask(asking_for(asked, method))
    assert backend.requests[0].header("upgrade") == offered


@pytest.mark.parametrize("granted", [b"h2c", b"tcp, h2c", b"websocket"])
async def test_a_switch_to_what_was_not_offered_is_a_502(serve, backend, granted):
    backend.script = answering(SWITCHED.replace(b"websocket", granted))
    proxy = await serve(allowing("tcp, websocket"))
    assert (await proxy.ask(asking_for("tcp, h2c"))).status == 502


@pytest.mark.usefixtures("switching_at_once")
@pytest.mark.parametrize(
    ("framing", "body"),
    [
        ({"Content-Length": 1 << 23}, bytes(1 << 23)),
        ({"Transfer-Encoding": "chunked"}, chunked(b"{}")),
    ],
    ids=["length", "chunks"],
)
async def test_a_body_that_outlasts_the_switch_comes_before_the_tunnel(
    serve, backend, framing, body
):
    proxy = await serve(allowing("tcp") + "max_body_size: 0")
    near = await proxy.connect(asking_for("tcp", **framing))
    assert (await near.read_head()).status == 101
    near.send(body + b"behind")
    assert await backend.wires[0].read_exactly(len(body) + 6) == body + b"behind"


@pytest.mark.usefixtures("switching_at_once")
@pytest.mark.parametrize("ending", ["close", "silence"])
async def test_a_half_closed_tunnel_carries_on_and_leaves_nothing(serve, backend, ending):
    proxy = await serve(allowing("tcp"))
    near = await proxy.connect(asking_for("tcp"))
    await near.read_head()
    near.writer.write_eof()
    (far,) = backend.wires
    assert await far.read_to_end() == b""
    sent_bytes = await flood(far, lambda: any(each.paused for each in proxy.connections))
    assert await near.read_exactly(sent_bytes) == bytes(sent_bytes)
    far.writer.close() if ending == "close" else proxy.age(60 * 60_000)
    assert await near.read_to_end() == b""
    await until(lambda: not proxy.connections)


@pytest.mark.parametrize(
    ("protocol", "body", "connections"), [("tcp", b"{}", 2), ("tcp", b"", 1), ("h2c", b"{}", 1)]
)
async def test_a_backend_connection_that_declined_an_upgrade_with_a_body_is_not_used_again(
    serve, backend, protocol, body, connections
):
    proxy = await serve(allowing("tcp"))
    headers = {"Connection": "Upgrade", "Upgrade": protocol}
    assert (await proxy.get(headers=headers, method="POST", body=body)).status == 200
    assert await proxy.statuses(1) == [200]
    assert len(backend.wires) == connections
