"""Who gives way when a worker has no room for another connection."""

import pytest

from tests.support.wire import answering, request, status_on, until

HOG, OTHER = "127.0.0.9", "127.0.0.8"
UNFINISHED = {
    "silent": b"",
    "in its head": b"GET / HTTP/1.1\r\nHo",
}


@pytest.fixture
def stuck(backend):
    """The backend never answers /stuck. This waits until it has so many of them."""
    held = []

    async def script(wire):
        while b"/stuck" not in (await wire.read_head()).first_line:
            wire.send(b"HTTP/1.1 204 No Content\r\n\r\n")
        held.append(wire)
        await wire.reader.read()

    backend.script = script
    return lambda count: until(lambda: len(held) == count)


async def connected(proxy, data=b"", source=None):
    before = set(proxy.server.clients)
    wire = await proxy.connect(data, source)
    await until(lambda: proxy.server.clients - before)
    return wire


@pytest.mark.parametrize("data", UNFINISHED.values(), ids=UNFINISHED)
async def test_an_idle_connection_goes_before_a_busy_one(serve, stuck, data):
    proxy = await serve("max_connections: 3")
    busy = [await connected(proxy, request("/stuck"), HOG)]
    idle = await connected(proxy, data, HOG)
    busy.append(await connected(proxy, request("/stuck"), HOG))
    await stuck(2)
    assert (await proxy.get()).status == 204
    assert await idle.read_to_end() == b""
    assert proxy.server.gateway.in_flight == len(busy)


async def test_the_newest_request_of_the_largest_holder_gets_503(serve, stuck):
    proxy = await serve("max_connections: 4")
    bystander = await connected(proxy, source=OTHER)
    wires = [await connected(proxy, request("/stuck"), HOG) for _ in range(3)]
    await stuck(3)
    assert (await proxy.get()).status == 204
    assert (await wires[-1].read_message()).status == 503
    assert await wires[-1].read_to_end() == b""
    assert await status_on(bystander) == 204
    assert proxy.worker.state.counters.requests["/", 503] == 1


async def test_a_displaced_client_that_reads_nothing_is_gone_at_the_next_sweep(serve, backend):
    async def download(wire):
        await wire.read_head()
        wire.send(b"HTTP/1.1 200 OK\r\nContent-Length: 99999999\r\n\r\n" + bytes(24 << 20))
        await wire.reader.read()

    backend.script = download
    proxy = await serve("max_connections: 2")
    for _ in range(2):
        (await connected(proxy, request(), HOG)).writer.transport.pause_reading()
    await until(lambda: all(each.congested for each in proxy.server.clients))
    await connected(proxy)
    await until(lambda: proxy.server.connections == 2)


async def test_among_equals_only_an_idle_connection_gives_way(serve, stuck):
    proxy = await serve("max_connections: 2")
    await connected(proxy, request("/stuck"), HOG)
    idle = await connected(proxy, source=OTHER)
    await stuck(1)
    await connected(proxy, request("/stuck"))
    assert await idle.read_to_end() == b""
    await stuck(2)
    assert (await proxy.ask(b"", OTHER)).status == 503


async def test_behind_a_proxy_a_request_counts_against_its_client(serve, stuck):
    proxy = await serve("max_connections: 4\ntrusted_proxies: 127.0.0.1")
    clients = ["2001:db8::1", "2001:db8::2", "2001:db8::3", "192.0.2.1"]
    wires = [await connected(proxy, request("/stuck", client=client)) for client in clients]
    await stuck(4)
    assert (await proxy.get(client="192.0.2.2")).status == 204
    assert (await wires[2].read_message()).status == 503


async def test_a_proxy_may_replace_its_own_idle_connection(serve):
    proxy = await serve("max_connections: 1\ntrusted_proxies: 127.0.0.1")
    idle = await connected(proxy)
    assert (await proxy.get()).status == 200
    assert await idle.read_to_end() == b""


async def test_with_the_proxy_protocol_the_named_client_gives_way(serve):
    def header(client):
        return f"PROXY TCP4 {client} 127.0.0.1 1 1\r\n".encode()

    proxy = await serve("""
        listen: [{address: "127.0.0.1:0", proxy_protocol: true}]
        trusted_proxies: 127.0.0.1
        max_connections: 3
    """)
    clients = ["192.0.2.1", "192.0.2.9", "192.0.2.9"]
    bystander, oldest, _ = [await connected(proxy, header(client)) for client in clients]
    assert (await proxy.ask(header("192.0.2.2") + request())).status == 200
    assert await oldest.read_to_end() == b""
    assert await status_on(bystander) == 200


async def test_a_tunnel_gives_way_at_both_ends(serve, backend):
    backend.script = answering(b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\n\r\n")
    proxy = await serve("max_connections: 2")
    handshake = request(headers={"Connection": "upgrade", "Upgrade": "websocket"})
    for _ in range(2):
        newest = await connected(proxy, handshake, HOG)
        assert (await newest.read_head()).status == 101
    await connected(proxy)
    assert await newest.read_to_end() == b""
    await until(lambda: [task.done() for task in backend.tasks] == [False, True])
    assert proxy.server.gateway.in_flight == 1
