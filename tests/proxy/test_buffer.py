"""`buffer`: slow clients take no slot of the backend."""

import socket

import pytest

from dripgate.frontends import body_reader
from tests.support.holding import in_flight, queued, wait_in_queue
from tests.support.wire import chunked, request, until

MIB = 1 << 20


def upload(target, size_bytes, **options):
    headers = {"Content-Length": size_bytes, **options.pop("headers", {})}
    return request(target, headers, "POST", **options)


def response(size_bytes):
    return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (size_bytes, bytes(size_bytes))


def events(proxy):
    return {name: count for (name, _), count in proxy.worker.state.counters.events.items()}


async def slow_reader(proxy, holding, target, size_bytes, **options):
    """Asks for a response and reads none of it. The kernel holds little."""
    known = set(proxy.server.clients)
    wire = await proxy.connect(request(target, **options))
    wire.writer.transport.pause_reading()
    await until(lambda: target in holding.held)
    (connection,) = proxy.server.clients - known
    connection.live_socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 16 * 1024)
    holding.answer(target, response(size_bytes))
    await until(lambda: connection.congested or not connection.is_open)
    return wire


async def read_all(wire):
    wire.writer.transport.resume_reading()
    return len((await wire.read_message()).body)


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr(body_reader, "MIN_BUDGET_BYTES", 0)


@pytest.mark.parametrize(
    ("start", "rest"),
    [
        (upload("/slow", 8) + b"half", b"more"),
        (
            request("/slow", {"Transfer-Encoding": "chunked"}, "POST") + b"4\r\nhalf\r\n",
            chunked(b"more"),
        ),
    ],
)
async def test_an_upload_takes_a_slot_only_once_it_is_whole(serve, holding, start, rest):
    proxy = await serve(queued(holding.url, "buffer: 1m"))
    slow = await proxy.connect(start)
    await proxy.connect(request("/quick"))
    await holding.answer_in_turn(1)
    slow.send(rest)
    await holding.answer_in_turn(1)
    assert (holding.seen, holding.requests[1].body) == (["/quick", "/slow"], b"halfmore")
    assert (await slow.read_message()).status == 200


async def test_a_larger_one_streams_from_then_on(serve, holding):
    proxy = await serve(queued(holding.url, "buffer: 64k"))
    body = bytes(range(256)) * 1024
    wire = await proxy.connect(upload("/large", len(body)) + body[:100_000])
    await until(lambda: in_flight(proxy))
    wire.send(body[100_000:])
    await holding.answer_in_turn(1)
    assert holding.requests[0].body == body
    assert not proxy.worker.state.body_blocks


async def test_a_client_is_asked_for_its_body_once(serve, holding):
    proxy = await serve(queued(holding.url, "buffer: 1m"))
    wire = await proxy.connect(upload("/", 100_000, headers={"Expect": "100-continue"}))
    assert (await wire.read_head()).status == 100
    wire.send(bytes(100_000))
    await holding.answer_in_turn(1)
    assert (await wire.read_head()).status == 200


async def test_it_goes_on_from_where_a_dry_run_gave_up(serve, holding):
    zone = "zones: {z: {key: $body_user, rate: 1r/s, dry_run: true}}\nlimits: z"
    proxy = await serve(queued(holding.url, "buffer: 1m", more=f"{zone}\nmax_inspected_body: 1k"))
    head = request("/slow", {"Transfer-Encoding": "chunked"}, "POST")
    slow = await proxy.connect(head + chunked(b"a" * 20_000)[:-5])
    await until(lambda: proxy.worker.state.body_blocks)
    assert in_flight(proxy) == 0
    slow.send(chunked(b"b"))
    await holding.answer_in_turn(1)
    assert holding.requests[0].body == b"a" * 20_000 + b"b"


async def test_an_upload_that_stalls_or_is_too_large_never_reaches_the_backend(serve, holding):
    proxy = await serve(queued(holding.url, "buffer: 1m", more="max_body_size: 1k"))
    stalled = await proxy.connect(upload("/", 8) + b"half")
    head = request("/", {"Transfer-Encoding": "chunked"}, "POST")
    assert (await proxy.ask(head + chunked(bytes(2000))[:-5])).status == 413
    proxy.age(60_000)
    assert (await stalled.read_message()).status == 408
    assert holding.wires == []


async def test_a_body_that_loses_its_room_in_the_queue_is_free(serve, holding, small_budget):
    zone = "zones: {z: {key: $remote_addr, algorithm: fixed_window, limit: 9, window: 1h}}"
    more = f"{zone}\nlimits: z\nmax_inspected_body: 1k"
    proxy = await serve(queued(holding.url, "buffer: 64k", more=more))
    await proxy.connect(request("/first"))
    await holding.has("/first")
    greedy = []
    for number in range(8):
        greedy.append(await proxy.connect(upload(f"/{number}", 1 << 16, client="10.0.0.1")))
        await until(lambda: proxy.server.gateway.in_flight == len(greedy) + 1)
        greedy[-1].send(bytes(1 << 16))
        await until(lambda: len(proxy.worker.state.body_blocks) == 8 * len(greedy))
    await proxy.connect(upload("/polite", 1 << 16, client="10.0.0.2") + bytes(20_000))
    assert (await greedy[-1].read_message()).status == 503
    for target in ("/a", "/b"):
        await wait_in_queue(proxy, target, client="10.0.0.1")
    assert await proxy.statuses(1, client="10.0.0.1") == [429]


async def test_a_slow_reader_frees_the_slot_and_gets_every_byte(serve, holding):
    proxy = await serve(queued(holding.url, "buffer: 4m"))
    wire = await slow_reader(proxy, holding, "/slow", 3 * MIB)
    await until(lambda: not in_flight(proxy))
    assert proxy.worker.state.response_blocks
    assert await read_all(wire) == 3 * MIB
    await until(lambda: not proxy.worker.state.response_blocks)


@pytest.mark.parametrize("settings", ["", "buffer: 256k"])
async def test_beyond_the_buffer_the_backend_is_held_back(serve, holding, settings):
    proxy = await serve(queued(holding.url, settings))
    wire = await slow_reader(proxy, holding, "/slow", 3 * MIB)
    await until(lambda: any(each.paused for each in proxy.connections))
    assert in_flight(proxy) == 1
    assert await read_all(wire) == 3 * MIB


async def test_a_paced_response_frees_the_slot(serve, holding):
    zone = "zones: {z: {key: $remote_addr, algorithm: bandwidth, rate: 10k/s}}\nlimits: z"
    proxy = await serve(queued(holding.url, "buffer: 1m", more=zone))
    await proxy.connect(request("/paced"))
    await holding.has("/paced")
    holding.answer("/paced", response(800_000))
    await until(lambda: not in_flight(proxy))
    assert proxy.server.gateway.in_flight == 1


async def test_one_address_leaves_room_for_others_and_loses_nothing(serve, holding, small_budget):
    proxy = await serve(queued(holding.url, "buffer: 2m", limit=20))
    greedy = [
        await slow_reader(proxy, holding, f"/{number}", 2 * MIB - 1, client="10.0.0.1")
        for number in range(12)
    ]
    await until(lambda: len(proxy.worker.state.response_blocks) == 8 * MIB // 8192)
    slowed = in_flight(proxy)
    polite = await slow_reader(proxy, holding, "/polite", 2 * MIB - 1, client="10.0.0.2")
    await until(lambda: in_flight(proxy) <= slowed)
    assert events(proxy)["responses_unbuffered"]
    assert [await read_all(wire) for wire in [polite, *greedy]] == [2 * MIB - 1] * 13


async def test_without_room_responses_are_only_slowed(serve, holding, small_budget):
    proxy = await serve(queued(holding.url, "buffer: 2m", limit=20))
    wires = [
        await slow_reader(proxy, holding, f"/{number}", 2 * MIB - 1, client=f"10.0.0.{number}")
        for number in range(12)
    ]
    await until(lambda: events(proxy).get("responses_unbuffered"))
    assert [await read_all(wire) for wire in wires] == [2 * MIB - 1] * 12
