"""Connections to the backend: kept, discarded, retried, and found by name."""

import asyncio
import socket
from contextlib import suppress

import pytest

from dripgate.config.addresses import ServerUrl
from dripgate.upstream import pool
from tests.support.wire import OK, answering, request, until

UNASKED = b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nsecret"


async def test_one_backend_connection_serves_clients_in_turn(serve, backend):
    proxy = await serve()
    assert await proxy.statuses(3) + await proxy.statuses(2, body=bytes(99_999)) == [200] * 5
    assert len(backend.wires) == 1


async def test_without_keepalive_each_request_has_a_connection_of_its_own(serve, backend):
    proxy = await serve(
        "upstreams: {app: {servers: BACKEND, keepalive: off}}\nroutes: [{upstream: app}]"
    )
    assert await proxy.statuses(3) == [200] * 3
    assert [each.header("connection") for each in backend.requests] == ["close"] * 3
    assert len(backend.wires) == 3
    await until(lambda: not proxy.connections)


@pytest.mark.parametrize(
    ("method", "response"),
    [
        ("GET", OK + UNASKED),
        ("GET", OK + b"H"),
        ("GET", b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n" + UNASKED),
        ("HEAD", OK),
        ("GET", OK.replace(b"OK\r\n", b"OK\r\nConnection: close\r\n")),
        ("GET", OK.replace(b"1.1", b"1.0")),
    ],
)
async def test_a_connection_is_not_kept_after_surplus_or_close(serve, backend, method, response):
    backend.script = answering(response)
    wire = await (await serve()).connect(request(method=method))
    assert (await wire.read_head()).status == 200
    await until(backend.wires[0].writer.is_closing)


@pytest.mark.parametrize("event", ["bytes", "close"])
async def test_anything_on_an_idle_connection_discards_it(serve, backend, event):
    proxy = await serve()
    await proxy.get()
    if event == "bytes":
        backend.wires[0].send(UNASKED)
    else:
        backend.wires[0].close()
    await until(lambda: not proxy.connections)
    assert (await proxy.get(method="POST")).body == b"ok"


async def test_bytes_that_arrive_in_the_same_turn_as_a_request_are_not_its_answer(serve, backend):
    proxy = await serve()
    wire = await proxy.connect(request())
    await wire.read_message()
    wire.send(request())
    backend.wires[0].send(UNASKED)
    assert (await wire.read_message()).body == b"ok"
    assert len(backend.wires) == 2


@pytest.mark.parametrize(
    ("method", "size", "status"),
    [("GET", 0, 200), ("PUT", 10, 200), ("POST", 10, 502), ("PUT", 500_000, 502)],
)
async def test_only_a_replayable_idempotent_request_is_resent(serve, backend, method, size, status):
    backend.script = answering(OK, b"", close=True)
    proxy = await serve()
    await proxy.get()
    assert (await proxy.get(method=method, body=bytes(size))).status == status
    assert len(backend.wires) == (2 if status == 200 else 1)


async def test_a_request_is_resent_only_once(serve, backend):
    backend.script = answering(OK, b"", close=True)
    proxy = await serve()
    await proxy.get()
    backend.script = answering(b"", close=True)
    assert (await proxy.get()).status == 502
    assert len(backend.wires) == 2


async def test_a_post_avoids_a_connection_that_the_backend_may_be_closing(serve, backend):
    proxy = await serve()
    await proxy.get()
    proxy.age(pool.RECENTLY_USED_MS)
    await proxy.get(method="POST")
    assert len(backend.wires) == 2


async def test_a_refused_connection_is_a_502_with_its_reason_in_the_log(serve, caplog):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        proxy = await serve(f"routes: [{{upstream: '127.0.0.1:{unlistening.getsockname()[1]}'}}]")
        wire = await proxy.connect(request() * 2)
        assert [(await wire.read_message()).status for _ in range(2)] == [502, 502]
    proxy.worker.state.errors.flush()
    assert "Connection refused" in caplog.text


async def test_a_connection_abandoned_at_any_step_of_connecting_is_forgotten(backend):
    links = set()
    connections = pool.Pool(ServerUrl("http", "127.0.0.1", backend.port), links, None, None)
    connections.release(await connections.connect(5000))
    for steps in range(12):
        connecting = asyncio.create_task(connections.connect(5000))
        for _ in range(steps):
            await asyncio.sleep(0)
        connecting.cancel()
        with suppress(asyncio.CancelledError):
            connections.release(await connecting)
    connections.close()
    await until(lambda: not links)


@pytest.fixture
async def addresses(monkeypatch):
    """What every name resolves to. Nothing is looked up."""
    known = []

    async def resolve(host, port, **options):
        if not known:
            raise socket.gaierror(socket.EAI_NONAME, "no such name")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (each, port)) for each in known]

    monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", resolve)
    return known


def by_name(backend):
    return f"routes: [{{upstream: 'app.invalid:{backend.port}'}}]"


async def test_a_name_may_begin_to_resolve_after_the_start(addresses, serve, backend, caplog):
    proxy = await serve(by_name(backend))
    assert (await proxy.get()).status == 502
    proxy.worker.state.errors.flush()
    assert "its name does not resolve: no such name" in caplog.text
    addresses.append("127.0.0.1")
    assert (await proxy.get()).status == 200


async def test_a_silent_resolver_costs_a_request_the_connect_timeout(serve, backend, monkeypatch):
    loop = asyncio.get_running_loop()
    monkeypatch.setattr(loop, "getaddrinfo", lambda *_, **__: loop.create_future())
    proxy = await serve("timeouts: {connect: 20ms}\n" + by_name(backend))
    assert (await proxy.get()).status == 502


async def test_a_probe_looks_the_name_up_again(addresses, serve, backend, clock):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.2", backend.port))
        addresses[:] = ["127.0.0.2"]
        proxy = await serve(by_name(backend))
        assert await proxy.statuses(6) == [502] * 5 + [503]
        addresses[:] = ["127.0.0.1"]
        for _ in range(2):
            clock.advance(250)
            answer = await proxy.get()
        assert answer.status == 200


async def test_a_name_is_followed_when_it_moves_and_addresses_stand_in(
    addresses, serve, backend, clock
):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.2", backend.port))
        backend.script = answering(OK, close=True)
        addresses[:] = ["127.0.0.2", "127.0.0.1"]
        proxy = await serve(by_name(backend))
        assert await proxy.statuses(3) == [200] * 3

        backend.script = backend.answer_ok
        await proxy.get()
        addresses[:] = ["127.0.0.2"]
        await until(lambda: clock.advance(1000) or backend.wires[-1].writer.is_closing())
        assert (await proxy.get()).status == 502
