"""What becomes of a request whose client leaves, or only closes its sending half."""

import asyncio

import pytest

from tests.support.holding import in_flight, queue_of, queued, wait_in_queue
from tests.support.wire import OK, chunked, request, until

STREAM_HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def waiting(url, more=""):
    upstreams = f"upstreams: {{app: {{servers: [{url}], client_abort: wait}}}}"
    return f"{more}\n{upstreams}\nroutes: [{{upstream: app}}]"


def statuses(proxy):
    return {status: n for (_, status), n in proxy.worker.state.counters.requests.as_dict().items()}


async def leave(proxy, wire):
    """Returns once the proxy has noticed."""
    (connection,) = [each for each in proxy.server.clients if each.is_open and each.listener]
    wire.close()
    await until(lambda: not connection.is_open)


@pytest.mark.parametrize("body", [b"", bytes(200_000)], ids=["whole", "streamed"])
async def test_the_slot_is_kept_until_the_backend_answers(serve, holding, body):
    proxy = await serve(queued(holding.url))
    wire = await proxy.connect(request("/left", method="POST", body=body))
    await holding.has("/left")
    await leave(proxy, wire)
    await wait_in_queue(proxy, "/next")
    assert await holding.answer_in_turn(2) == ["/left", "/next"]
    await until(lambda: statuses(proxy) == {499: 1, 200: 1})
    assert (holding.most_held, len(holding.wires), len(proxy.server.clients)) == (1, 1, 1)


async def test_with_close_it_is_free_at_once(serve, holding):
    proxy = await serve(queued(holding.url, "client_abort: close"))
    wire = await proxy.connect(request("/left"))
    await holding.has("/left")
    await leave(proxy, wire)
    assert in_flight(proxy) == 0


async def test_so_are_the_slots_of_a_concurrency_zone(serve, holding):
    zone = "zones: {z: {key: $remote_addr, algorithm: concurrency, limit: 1}}\nlimits: z"
    proxy = await serve(waiting(holding.url, zone))
    wire = await proxy.connect(request("/left"))
    await holding.has("/left")
    await leave(proxy, wire)
    assert await proxy.statuses(1) == [429]
    holding.answer("/left")
    await until(lambda: 499 in statuses(proxy))
    await proxy.connect(request("/next"))
    await holding.has("/next")


async def test_a_backend_that_never_answers_gets_the_read_timeout(serve, holding):
    proxy = await serve(queued(holding.url))
    wire = await proxy.connect(request("/left"))
    await holding.has("/left")
    await leave(proxy, wire)
    proxy.age(60_000)
    assert (in_flight(proxy), statuses(proxy), proxy.server.connections) == (0, {499: 1}, 0)


async def test_it_is_not_sent_again_for_nobody(serve, holding):
    proxy = await serve(queued(holding.url))
    wire = await proxy.connect(request("/left"))
    await holding.has("/left")
    await leave(proxy, wire)
    holding.held["/left"].close()
    await until(lambda: statuses(proxy) == {499: 1})
    assert holding.seen == ["/left"]


@pytest.fixture
def broken_upload(serve, backend):
    """Gives the proxy and the backend's connection, after the backend has seen the upload end."""

    async def break_off(rest):
        heads, ends = asyncio.Queue(), asyncio.Queue()

        async def script(wire):
            heads.put_nowait(await wire.read_head())
            await wire.read_to_end()
            ends.put_nowait(wire)
            await asyncio.Event().wait()

        backend.script = script
        proxy = await serve(queued(backend.url, more="max_body_size: 1k"))
        wire = await proxy.connect(request("/", {"Transfer-Encoding": "chunked"}, "POST"))
        await heads.get()
        wire.send(rest) if rest else wire.close()
        return proxy, await asyncio.wait_for(ends.get(), 5)

    return break_off


@pytest.mark.parametrize(
    ("rest", "status"),
    [(b"", 499), (b"no chunk\r\n", 400), (chunked(bytes(2000)), 413)],
    ids=["left", "malformed", "too large"],
)
async def test_an_upload_that_breaks_off_keeps_its_slot_too(broken_upload, rest, status):
    proxy, at_backend = await broken_upload(rest)
    assert (in_flight(proxy), statuses(proxy)) == (1, {status: 1})
    at_backend.send(OK)
    await until(lambda: not in_flight(proxy))


@pytest.mark.parametrize("closes", [True, False])
async def test_until_the_backend_closes_or_times_out_which_is_not_its_fault(broken_upload, closes):
    proxy, at_backend = await broken_upload(b"")
    at_backend.close() if closes else proxy.age(60_000)
    await until(lambda: not in_flight(proxy))
    assert not proxy.worker.state.counters.events


async def test_a_silent_stream_ends_when_its_client_has_left(serve, holding):
    proxy = await serve(queued(holding.url))
    wire = await proxy.connect(request("/stream"))
    await holding.has("/stream")
    holding.held["/stream"].send(STREAM_HEAD)
    await wire.read_head()
    wire.close()
    await until(lambda: not in_flight(proxy))


async def test_requests_without_a_client_count_against_max_connections(serve, holding):
    proxy = await serve(waiting(holding.url, "max_connections_per_address: 2"))
    for target in ("/a", "/b"):
        wire = await proxy.connect(request(target))
        await until(lambda target=target: target in holding.held)
        await leave(proxy, wire)
    assert await proxy.statuses(1) == [503]
    holding.answer("/a")
    await until(lambda: 499 in statuses(proxy))
    await proxy.connect(request("/c"))
    await holding.has("/b", "/c")


async def test_a_half_closed_client_gets_its_answers(serve, holding):
    proxy = await serve(waiting(holding.url))
    wire = await proxy.connect(request("/a") + request("/b"))
    wire.writer.write_eof()
    first_byte = await wire.read_exactly(1)
    await holding.answer_in_turn(2)
    assert first_byte + await wire.read_to_end() == OK * 2


async def half_closed_in_a_stream(serve, holding):
    proxy = await serve(waiting(holding.url))
    wire = await proxy.connect(request("/stream"))
    await holding.has("/stream")
    holding.held["/stream"].send(STREAM_HEAD)
    await wire.read_head()
    wire.writer.write_eof()
    assert await wire.read_exactly(1) == b"0"
    return wire


async def test_also_in_the_middle_of_one(serve, holding):
    wire = await half_closed_in_a_stream(serve, holding)
    holding.answer("/stream", chunked(b"end"))
    assert await wire.read_to_end() == chunked(b"end")


@pytest.mark.parametrize(("waited_ms", "status"), [(0, 200), (10_000, 503)])
async def test_also_from_the_queue(serve, holding, waited_ms, status):
    proxy = await serve(queued(holding.url))
    await proxy.connect(request("/first"))
    await holding.has("/first")
    wire = await wait_in_queue(proxy, "/half")
    wire.writer.write_eof()
    assert await wire.read_exactly(1) == b"H"
    assert queue_of(proxy).length == 1
    proxy.clock.advance(waited_ms)
    if not waited_ms:
        await holding.answer_in_turn(2)
    assert (await wire.read_to_end()).startswith(b"TTP/1.1 %d " % status)


async def test_also_after_a_delay(serve, backend, clock):
    zone = "zones: {z: {key: $remote_addr, rate: 1r/s, burst: 5}}\nlimits: z"
    proxy = await serve(waiting(backend.url, zone))
    await proxy.get()
    wire = await proxy.connect(request())
    wire.writer.write_eof()
    assert await wire.read_exactly(1) == b"H"
    clock.advance(1000)
    assert (await wire.read_to_end()).startswith(b"TTP/1.1 200 ")


async def test_also_behind_a_body_that_has_not_been_read(serve, holding):
    proxy = await serve(queued(holding.url))
    await proxy.connect(request("/first"))
    await holding.has("/first")
    wire = await wait_in_queue(proxy, "/half", method="POST", body=bytes(40_000))
    wire.writer.write_eof()
    proxy.age(1000)
    assert await holding.answer_in_turn(2) == ["/first", "/half"]
    assert await wire.read_to_end() == OK


async def test_the_probe_does_not_pass_for_the_end_of_a_response_that_breaks_off(serve, holding):
    wire = await half_closed_in_a_stream(serve, holding)
    holding.held["/stream"].close()
    with pytest.raises(ConnectionResetError):
        await wire.reader.read()
