"""`max_in_flight` and its queue, in one worker."""

import json

import pytest

from dripgate.config import parse_config
from tests.support.holding import HoldingBackend, in_flight, queue_of, queued, wait_in_queue
from tests.support.ports import free_port
from tests.support.proxies import complete
from tests.support.sign_in import sign_in, signing_in_connections, user_on
from tests.support.wire import chunked, request, until

STREAM_HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket"}
SWITCHING = b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"


@pytest.fixture
def busy(serve, holding):
    """Gives a proxy whose only slot is taken by a request for /first."""

    async def start(settings="", more=""):
        proxy = await serve(queued(holding.url, settings, more=more))
        proxy.first = await proxy.connect(request("/first", client="10.9.9.9"))
        await holding.has("/first")
        return proxy

    return start


@pytest.fixture
async def second():
    backend = await HoldingBackend().start()
    yield backend
    await backend.stop()


@pytest.fixture
def port():
    with free_port() as port:
        yield port


def events(proxy):
    return dict(proxy.worker.state.counters.events)


async def test_requests_beyond_the_limit_wait_and_are_served_in_order(serve, holding):
    proxy = await serve(queued(holding.url, limit=2))
    wires = [await proxy.connect(request(f"/{number}")) for number in range(2)]
    await holding.has("/0", "/1")
    wires += [await wait_in_queue(proxy, f"/{number}") for number in range(2, 8)]
    await holding.answer_in_turn(8)
    assert [(await wire.read_message()).status for wire in wires] == [200] * 8
    assert holding.most_held == 2
    assert holding.seen[-2:] in (["/6", "/7"], ["/7", "/6"])
    assert (queue_of(proxy).length, in_flight(proxy)) == (0, 0)


async def test_the_lowest_priority_goes_first_and_an_odd_one_is_five(busy, holding):
    proxy = await busy("queue: {priority: $http_x_priority}")
    for priority in ("9", "6", "x", "4", "10", "0"):
        await wait_in_queue(proxy, f"/{priority}", headers={"X-Priority": priority})
    assert await holding.answer_in_turn(7) == ["/first", "/0", "/4", "/x", "/10", "/6", "/9"]


@pytest.mark.parametrize(
    ("settings", "greedy", "polite"),
    [
        ("", lambda _: {"client": "10.0.0.1"}, {"client": "10.0.0.2"}),
        ("", lambda number: {"client": f"2001:db8::{number + 1}"}, {"client": "2001:db9::1"}),
        ("queue: {fair_by: $http_k}", lambda _: {"headers": {"K": "a"}}, {"headers": {"K": "b"}}),
        # Without a key, by address.
        ("queue: {fair_by: $http_k}", lambda _: {"client": "10.0.0.1"}, {"client": "10.0.0.2"}),
    ],
)
async def test_a_polite_key_passes_a_greedy_one(busy, holding, settings, greedy, polite):
    proxy = await busy(settings)
    for number in range(5):
        await wait_in_queue(proxy, f"/greedy{number}", **greedy(number))
    await wait_in_queue(proxy, "/polite", **polite)
    holding.answer("/first")
    await holding.has("/greedy0")
    proxy.clock.advance(50)
    assert await holding.answer_in_turn(3) == ["/greedy0", "/polite", "/greedy1"]


async def test_a_request_that_waits_too_long_is_refused_refunded_and_logged(
    busy, holding, tmp_path
):
    zone = "zones: {z: {key: $remote_addr, algorithm: fixed_window, limit: 1, window: 1h}}"
    log = tmp_path / "access.log"
    proxy = await busy("queue: {max_wait: 3s}", f"{zone}\nlimits: z\naccess_log: {log}")
    wire = await wait_in_queue(proxy, "/late")
    proxy.clock.advance(2999)
    answer = await wire.read_message()
    assert (answer.status, answer.header("retry-after")) == (503, "3")
    assert json.loads(answer.body)["type"].endswith("#temporary-reduced-capacity")
    assert events(proxy) == {("shed_timeout", "app"): 1}
    (subject,) = proxy.worker.state.refusals.take().entries
    assert "overload" in subject

    wire.send(request("/again"))
    assert await holding.answer_in_turn(2) == ["/first", "/again"]
    assert (await wire.read_message()).status == 200
    await until(lambda: log.read_text().count("\n") == 3)
    late, first, _ = map(json.loads, log.read_text().splitlines())
    assert (late["status"], late["queued_ms"]) == (503, 3000)
    assert "queued_ms" not in first


async def test_in_a_full_queue_the_key_with_the_most_waiting_gives_way(busy, holding):
    proxy = await busy("queue: {size: 3}")
    greedy = [await wait_in_queue(proxy, f"/{n}", client="10.0.0.1") for n in range(3)]
    await proxy.connect(request("/polite", client="10.0.0.2"))
    answer = await greedy[0].read_message()
    assert (answer.status, answer.header("retry-after")) == (503, "1")
    assert events(proxy) == {("shed_full", "app"): 1}
    assert set(await holding.answer_in_turn(4)) == {"/first", "/1", "/2", "/polite"}


async def test_a_queue_of_no_size_refuses_at_once(busy):
    proxy = await busy("queue: {size: 0}")
    assert await proxy.statuses(2) == [503, 503]


@pytest.mark.parametrize("settings", ["", "client_abort: close"])
async def test_a_client_that_has_left_takes_no_slot(busy, holding, settings):
    proxy = await busy(settings)
    (await wait_in_queue(proxy, "/left")).close()
    await until(lambda: not queue_of(proxy).length)
    await wait_in_queue(proxy, "/next")
    assert await holding.answer_in_turn(2) == ["/first", "/next"]
    assert events(proxy) == {("queue_left", "app"): 1}


async def test_nor_does_one_that_left_behind_a_body_that_was_not_read(busy, holding):
    proxy = await busy()
    head = request("/left", {"Content-Length": 1 << 20}, "POST")
    wire = await proxy.connect(head + bytes(40_000))
    await until(lambda: queue_of(proxy).length and any(c.paused for c in proxy.server.clients))
    await wait_in_queue(proxy, "/next")
    wire.writer.close()
    await wire.writer.wait_closed()
    assert await holding.answer_in_turn(2) == ["/first", "/next"]
    assert len(holding.wires) == 1


async def test_once_requests_are_lost_the_newest_goes_first(busy, holding):
    proxy = await busy()
    impatient = await wait_in_queue(proxy, "/impatient")
    await wait_in_queue(proxy, "/old")
    proxy.clock.advance(1000)
    await wait_in_queue(proxy, "/new")
    impatient.close()
    await until(lambda: queue_of(proxy).length == 2)
    assert await holding.answer_in_turn(3) == ["/first", "/new", "/old"]


async def test_two_values_for_the_key_are_refused(serve, holding):
    proxy = await serve(queued(holding.url, "queue: {fair_by: $arg_k}"))
    assert (await proxy.get("/?k=a&k=b")).status == 400


@pytest.mark.parametrize(("limit", "while_streaming"), [(1, 1), ("adaptive", 0)])
async def test_a_stream_holds_its_slot_only_under_a_fixed_limit(
    serve, holding, limit, while_streaming
):
    proxy = await serve(queued(holding.url, limit=limit))
    wire = await proxy.connect(request("/stream"))
    await holding.has("/stream")
    holding.held["/stream"].send(STREAM_HEAD)
    await wire.read_head()
    assert in_flight(proxy) == while_streaming
    holding.answer("/stream", chunked(b"end"))
    await wire.read_until(b"0\r\n\r\n")
    assert in_flight(proxy) == 0


async def test_a_websocket_gives_its_slot_back(serve, holding):
    proxy = await serve(queued(holding.url))
    wire = await proxy.connect(request("/ws", UPGRADE))
    await holding.has("/ws")
    holding.answer("/ws", SWITCHING)
    assert (await wire.read_head()).status == 101
    await proxy.connect(request("/short"))
    await holding.has("/short")


async def test_each_server_has_its_own_slots(serve, holding, second):
    proxy = await serve(queued(f"{holding.url}, {second.url}"))
    await proxy.connect(request("/a"))
    await holding.has("/a")
    await proxy.connect(request("/b"))
    await second.has("/b")
    await wait_in_queue(proxy, "/c")
    second.answer("/b")
    await second.has("/c")


async def test_the_free_slots_of_a_server_that_is_down_lose_no_request(serve, holding, port):
    proxy = await serve(queued(f"http://127.0.0.1:{port}, {holding.url}"))
    wires = [await proxy.connect(request(f"/{number}")) for number in range(12)]
    for _ in wires:
        await holding.answer_in_turn(1)
        proxy.clock.advance(100)
    assert [(await wire.read_message()).status for wire in wires] == [200] * 12
    assert holding.most_held == 1


async def test_a_server_that_comes_back_is_used_though_a_queue_stands(serve, holding, port):
    proxy = await serve(queued(f"{holding.url}, http://127.0.0.1:{port}", "breaker: {failures: 1}"))
    for number in range(6):
        await proxy.connect(request(f"/{number}"))
    await until(lambda: (queue_of(proxy).length, in_flight(proxy)) == (5, 1))
    restarted = await HoldingBackend().start(port)
    try:
        # The request that has failed there turns it down once.
        await until(lambda: proxy.clock.advance(50) or restarted.held)
    finally:
        await restarted.stop()
    assert holding.seen == ["/0"]


async def test_a_request_that_has_failed_once_waits_for_any_server(serve, holding, second, port):
    proxy = await serve(queued(f"{holding.url}, http://127.0.0.1:{port}"))
    for number in range(3):
        await proxy.connect(request(f"/{number}"))
    await until(lambda: (queue_of(proxy).length, in_flight(proxy)) == (2, 1))
    await proxy.load(parse_config(complete(queued(second.url, limit=2), "")))
    proxy.clock.advance(50)
    await until(lambda: len(second.held) == 2)


async def test_when_the_only_server_goes_down_nobody_waits_on(busy, holding):
    proxy = await busy()
    wires = [await wait_in_queue(proxy, f"/{number}") for number in range(10)]
    await holding.stop()
    assert {(await wire.read_message()).status for wire in wires} == {502, 503}
    assert (queue_of(proxy).length, in_flight(proxy)) == (0, 0)


async def test_a_reload_keeps_counting_and_brings_new_servers_to_those_who_wait(
    busy, holding, second
):
    proxy = await busy()
    for target in ("/a", "/b", "/c"):
        await wait_in_queue(proxy, target)
    await proxy.load(parse_config(complete(queued(holding.url, limit=2), "")))
    proxy.clock.advance(50)
    await holding.has("/first", "/a")
    await proxy.load(parse_config(complete(queued(second.url), "")))
    holding.answer("/first")
    assert await second.answer_in_turn(2) == ["/b", "/c"]
    assert holding.seen == ["/first", "/a"]


async def test_those_who_wait_are_served_after_a_reload_removes_the_limit(busy, holding):
    proxy = await busy()
    wire = await wait_in_queue(proxy, "/waiting")
    await proxy.load(parse_config(complete("", holding.url)))
    assert await holding.answer_in_turn(2) == ["/first", "/waiting"]
    assert (await wire.read_message()).status == 200


async def test_a_signed_in_client_waits_for_its_own_server(serve, backend, holding):
    backend.script = signing_in_connections
    proxy = await serve(queued(f"{backend.url}, {holding.url}", limit=1))
    alice = await proxy.connect()
    assert await sign_in(alice, "alice") == "alice"
    assert [await user_on(alice) for _ in range(3)] == ["alice"] * 3
    assert holding.seen == []
