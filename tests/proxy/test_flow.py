"""Pipelining, back-pressure, timeouts and the cap on connections."""

import asyncio
import gc
import random
import socket
import weakref

import pytest
import uvloop
from hypothesis import given, settings
from hypothesis import strategies as st

from dripgate.http.sweep import SWEEP_SLICE, sweep
from tests.support.clock import FakeClock
from tests.support.proxies import complete, proxy_in_process
from tests.support.wire import OK, Backend, answering, chunked, dribble, flood, request, until

ENDLESS = {"Content-Length": 1 << 40}
UNSIZED_HEAD = b"HTTP/1.1 200 OK\r\n\r\n"
# Around the sizes at which the parser pauses.
SIZES = st.sampled_from([0, 1, 100, 32_768, 32_769, 70_000, 300_000])


async def echo(wire):
    while True:
        body = (await wire.read_message()).body
        wire.send(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))


def is_holding_back(proxy):
    return lambda: (
        any(connection.paused for connection in proxy.connections)
        and any(connection.congested for connection in proxy.connections)
    )


async def read_only_the_head(wire):
    """A backend script that reads no body."""
    await wire.read_head()
    await asyncio.Event().wait()


@settings(max_examples=40)
@given(st.lists(SIZES, min_size=1, max_size=5), st.booleans(), st.randoms(use_true_random=False))
def test_pipelined_requests_are_answered_in_order_however_they_are_split(sizes, chunks, chance):
    bodies = [random.Random(number).randbytes(size) for number, size in enumerate(sizes)]
    messages = [request(method="POST", body=body) for body in bodies]
    if chunks:
        pieces = [bodies[-1][at : at + 20] for at in range(0, sizes[-1], 20)]
        messages[-1] = request(headers={"Transfer-Encoding": "chunked"}) + chunked(*pieces)
    data, cuts, start = b"".join(messages), {0}, 0
    for message in messages:
        cuts |= {max(0, start + chance.randint(-5, 80)), start + chance.randint(0, len(message))}
        start += len(message)
    cuts = sorted(cut for cut in cuts if not cut or chance.random() < 0.6)

    async def run():
        backend = await Backend().start()
        backend.script = echo
        try:
            async with proxy_in_process(complete("", backend.url), FakeClock()) as proxy:
                wire = await proxy.connect()
                ends = [*cuts[1:], None]
                await dribble(wire, [data[a:b] for a, b in zip(cuts, ends, strict=True)])
                return [(await wire.read_message()).body for _ in bodies]
        finally:
            await backend.stop()

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        assert runner.run(run()) == bodies


async def test_a_fault_in_a_pipeline_spares_the_requests_before_it(serve):
    wire = await (await serve()).connect(request() * 2 + b"nonsense\r\n" + request())
    assert [(await wire.read_message()).status for _ in range(3)] == [200, 200, 400]
    assert await wire.read_to_end() == b""


async def test_a_long_pipeline_is_held_back_and_then_served(serve, clock):
    proxy = await serve("""
        zones: {z: {key: $remote_addr, rate: 1r/s, burst: 1}}
        routes: [{path: /slow, limits: z, respond: {status: 204}}, {respond: {status: 200}}]
    """)
    wire = await proxy.connect(request("/slow") * 2)
    await until(lambda: clock.sleepers)
    wire.send(request(headers={"X": "a" * 1000}) * 500)
    await until(lambda: any(connection.paused for connection in proxy.connections))
    clock.advance(1000)
    assert [(await wire.read_message()).status for _ in range(502)] == [204] * 2 + [200] * 500


async def test_a_pipeline_gets_one_request_served_in_each_turn_of_the_loop(serve):
    proxy = await serve("routes: [{respond: {status: 200}}]")
    wire = await proxy.connect(request() * 99 + request(headers={"Connection": "close"}))
    answers, turns = asyncio.create_task(wire.read_to_end()), 0
    while not answers.done():
        await asyncio.sleep(0)
        turns += 1
    assert answers.result().count(b"HTTP/1.1 200") == 100
    assert turns >= 100


async def test_a_slow_backend_holds_an_upload_back_and_loses_none_of_it(serve, backend):
    backend.script = read_only_the_head
    proxy = await serve()
    wire = await proxy.connect(request(method="POST", headers=ENDLESS))
    sent_bytes = await flood(wire, is_holding_back(proxy))
    assert await backend.wires[0].read_exactly(sent_bytes) == bytes(sent_bytes)


async def test_a_slow_client_holds_a_download_back_and_loses_none_of_it(serve, backend):
    backend.script = answering(UNSIZED_HEAD)
    proxy = await serve()
    wire = await proxy.connect(b"GET / HTTP/1.0\r\n\r\n")
    await wire.read_head()
    sent_bytes = await flood(backend.wires[0], is_holding_back(proxy))
    backend.wires[0].writer.close()
    assert await wire.read_to_end() == bytes(sent_bytes)


@pytest.mark.parametrize("size", [0, 60_000])
async def test_a_client_that_leaves_while_delayed_is_not_forwarded(serve, backend, clock, size):
    proxy = await serve("limits: z\nzones: {z: {key: $remote_addr, rate: 1r/s, burst: 1}}")
    await proxy.get()
    await until(lambda: len(proxy.connections) == 1)
    wire = await proxy.connect(request(method="POST", body=bytes(size)))
    await until(lambda: clock.sleepers)
    wire.close()
    await wire.writer.wait_closed()
    await until(
        lambda: not clock.sleepers or any(connection.paused for connection in proxy.connections)
    )
    clock.advance(1000)
    await until(lambda: len(proxy.connections) == 1)
    assert len(backend.requests) == 1


async def test_connections_over_the_cap_get_503_until_one_leaves(serve):
    proxy = await serve("max_connections: 2\nroutes: [{respond: {status: 200}}]")
    wires = [await proxy.connect(request()) for _ in range(2)]
    assert [(await wire.read_message()).status for wire in wires] == [200, 200]
    assert (await proxy.ask(b"")).status == 503
    wires[0].close()
    await until(lambda: len(proxy.connections) == 1)
    assert (await proxy.get()).status == 200


async def test_a_silent_new_connection_has_the_head_timeout(serve):
    wire = await (await serve("timeouts: {head: 1ms}")).connect()
    assert await wire.read_to_end() == b""


async def test_a_trickle_does_not_extend_the_head_timeout(serve):
    proxy = await serve("routes: [{respond: {status: 200}}]")
    wire = await proxy.connect(request())
    await wire.read_message()
    (connection,) = proxy.connections
    for piece in (b"GET / HT", b"TP/1.1\r\n"):
        await dribble(wire, [piece, b""])
        await until(lambda: not connection.is_idle)
        proxy.age(8000)
    assert await wire.read_to_end() == b""


async def test_a_kept_connection_has_the_idle_timeout(serve):
    proxy = await serve()
    wire = await proxy.connect()
    for idle_ms in (60_000, 60_000, 75_000):
        wire.send(request())
        assert (await wire.read_message()).status == 200
        proxy.age(idle_ms)
    assert await wire.read_to_end() == b""


async def test_a_stalled_body_gets_408_and_the_read_timeout_waits_for_it(serve):
    proxy = await serve("timeouts: {body: 300ms, read: 1ms}")
    assert (await proxy.ask(request(headers=ENDLESS) + b"start")).status == 408


@pytest.mark.parametrize("size", [0, 100_000])
async def test_a_silent_backend_gets_504_after_the_routes_read_timeout(serve, backend, size):
    backend.script = answering(b"HTTP/1.1 102 Processing\r\n\r\n")
    proxy = await serve("routes: [{upstream: BACKEND, timeouts: {read: 1ms}}]")
    assert (await proxy.get(body=bytes(size))).status == 504
    await until(lambda: not proxy.connections)


async def test_a_route_may_wait_longer_than_the_rest(serve, backend):
    backend.script = answering(OK[:-2])
    proxy = await serve("routes: [{upstream: BACKEND, timeouts: {read: 10m}}]")
    wire = await proxy.connect(request())
    await wire.read_head()
    proxy.age(9 * 60_000)
    backend.wires[0].send(b"o")
    assert await wire.read_exactly(1) == b"o"
    proxy.age(10 * 60_000)
    assert await wire.read_to_end() == b""


async def test_a_backend_that_accepts_nothing_gets_504(serve):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full:
        host, port = full.getsockname()
        with socket.create_connection((host, port)):
            proxy = await serve(
                f"timeouts: {{connect: 50ms}}\nroutes: [{{upstream: '{host}:{port}'}}]"
            )
            assert (await proxy.get()).status == 504


async def test_a_backend_that_stops_reading_gets_504(serve, backend):
    backend.script = read_only_the_head
    proxy = await serve("timeouts: {send: 1ms}")
    assert (await proxy.ask(request(headers=ENDLESS) + bytes(24 << 20))).status == 504


@pytest.mark.parametrize("ending", ["none", "backend", "client"])
async def test_a_client_that_stops_reading_is_reset_whoever_has_finished(serve, backend, ending):
    backend.script = answering(UNSIZED_HEAD)
    proxy = await serve()
    wire = await proxy.connect(b"GET / HTTP/1.0\r\n\r\n")
    await wire.read_head()
    wire.writer.transport.pause_reading()
    (connection,) = proxy.server.clients
    if ending != "none":
        # As if what is left unsent were too little to count as congestion.
        connection.transport.set_write_buffer_limits(1 << 30)
    await flood(backend.wires[0], lambda: connection.transport.get_write_buffer_size() > 1 << 16)
    backend.wires[0].send(bytes(8 << 20))
    if ending == "backend":
        backend.wires[0].writer.close()
        await until(lambda: len(proxy.connections) == 1)
    elif ending == "client":
        wire.writer.write_eof()
        await until(connection.transport.is_closing)
        backend.wires[0].send(b"more")
    await until(lambda: connection.age(60_000) or not proxy.connections)
    wire.writer.transport.resume_reading()
    with pytest.raises(ConnectionResetError):
        await wire.read_to_end()


async def test_an_early_answer_may_end_by_a_half_close_while_the_upload_is_stuck(serve, backend):
    backend.script = read_only_the_head
    proxy = await serve()
    wire = await proxy.connect(request(headers=ENDLESS))
    await until(lambda: backend.wires and len(proxy.connections) == 2)
    (connection,) = proxy.connections - proxy.server.clients
    await until(lambda: connection.listener)
    # More than the kernel takes, however far its buffers grow.
    connection.write(bytes(24 << 20))
    backend.wires[0].send(UNSIZED_HEAD + b"enough")
    backend.wires[0].writer.write_eof()
    assert (await wire.read_message()).body == b"enough"


async def test_finished_connections_leave_no_task_behind(serve, backend):
    def tasks():
        return asyncio.all_tasks() - set(backend.tasks)

    backend.script = answering(OK, b"")
    proxy = await serve()
    await proxy.get()
    await until(lambda: not proxy.server.connections)
    at_rest = tasks()
    wire = await proxy.connect(request(headers=ENDLESS))
    await until(lambda: proxy.server.gateway.in_flight)
    wire.close()
    await until(lambda: not proxy.connections and tasks() <= at_rest)


async def test_a_sweep_over_many_connections_lets_others_run_and_misses_none(clock):
    aged = []

    class Counted:
        def age(self, elapsed_ms):
            aged.append(self)

    connections = {Counted() for _ in range(2 * SWEEP_SLICE + 1)}
    sweeping, seen = asyncio.create_task(sweep(connections, clock)), set()
    while len(aged) < len(connections):
        await asyncio.sleep(0)
        seen.add(len(aged))
    sweeping.cancel()
    assert seen == {0, SWEEP_SLICE, 2 * SWEEP_SLICE, len(connections)}
    assert set(aged) == connections


async def test_a_closed_connection_is_freed_without_the_garbage_collector(serve):
    proxy = await serve("routes: [{respond: {status: 200}}]")
    wire = await proxy.connect(request())
    await wire.read_message()
    (connection,) = map(weakref.ref, proxy.connections)
    gc.disable()
    try:
        wire.send(request(headers={"Connection": "close"}))
        await until(lambda: connection() is None)
    finally:
        gc.enable()


async def test_routes_that_differ_in_one_setting_share_nothing_that_it_affects(serve):
    proxy = await serve("""
        zones: {z: {key: $uri, rate: 1r/m}}
        routes:
          - {path: /plain, upstream: BACKEND, limits: z}
          - {path: /status, upstream: BACKEND, limits: z, status: 503}
          - {path: /burst, upstream: BACKEND, limits: {zone: z, burst: 1, nodelay: true}}
          - {path: /small, upstream: BACKEND, max_body_size: 1}
          - {path: /large, upstream: BACKEND}
    """)
    assert await proxy.statuses(2, "/plain") == [200, 429]
    assert await proxy.statuses(2, "/status") == [200, 503]
    assert await proxy.statuses(3, "/burst") == [200, 200, 429]
    for path, status in (("/small", 413), ("/large", 200)):
        data = request(path, method="POST", headers={"Transfer-Encoding": "chunked"})
        assert (await proxy.ask(data + chunked(b"ab"))).status == status


async def test_a_bug_while_a_timeout_is_handled_ends_only_that_request(serve, backend):
    topics = []

    def note(topic, latest):
        topics.append(topic)
        if topic.startswith("upstream"):
            raise RuntimeError

    backend.script = answering()
    proxy = await serve()
    proxy.worker.state.errors.note = note
    wire = await proxy.connect(request())
    await until(lambda: sum(each.listener is not None for each in proxy.connections) == 2)
    proxy.age(60_000)
    assert (await wire.read_message()).status == 500
    assert topics[-1] == "internal error"
