"""How a body gets from the client to the limits that read it, and on to the backend."""

import asyncio
import random

import pytest

from dripgate.config import parse_config
from tests.support.ports import free_port
from tests.support.proxies import complete
from tests.support.wire import OK, chunked, dribble, request, until

CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
EXPECT = {"Expect": "100-continue"}
CHUNKED = {"Transfer-Encoding": "chunked"}
ZONES = """
zones:
  address: {key: $remote_addr, rate: 1r/h, burst: 1, nodelay: true}
  account: {key: $body_user, rate: 1r/h}
  paced: {key: $body_user, rate: 1r/s, burst: 5}
  paced_address: {key: $remote_addr, rate: 1r/s, burst: 5}
"""
ACCOUNT = ZONES + "limits: [account]\n"
BOTH = ZONES + "limits: [address, account]\n"
DRY_RUN = ZONES + "limits: [{zone: account, dry_run: true}]\n"


def post(body=b"", headers=None, target="/"):
    return request(target, headers, "POST", body)


def head_for(size_bytes, headers=None):
    return post(headers={"Content-Length": size_bytes, **(headers or {})})


def form(user, size_bytes):
    """It is random, so that no piece can be lost, repeated or moved unnoticed."""
    start = b"user=%b&text=" % user
    return start + random.Random(1).randbytes(size_bytes).hex()[len(start) : size_bytes].encode()


def pieces(data, size_bytes):
    return [data[at : at + size_bytes] for at in range(0, len(data), size_bytes)]


def sized(body):
    return post(body)


def in_chunks(body):
    return post(headers=CHUNKED) + chunked(*pieces(body, 5000))


each_framing = pytest.mark.parametrize("framed", [sized, in_chunks])


@each_framing
@pytest.mark.parametrize("size_bytes", [20, 32 * 1024, 32 * 1024 + 1, 1 << 20])
async def test_a_body_is_judged_and_forwarded_unchanged(serve, backend, framed, size_bytes):
    proxy = await serve(ACCOUNT)
    ann, bob = form(b"ann", size_bytes), form(b"bob", size_bytes)
    assert [(await proxy.ask(framed(each))).status for each in (ann, ann, bob)] == [200, 429, 200]
    assert [each.body for each in backend.requests] == [ann, bob]
    assert len(proxy.worker.state.body_blocks) == 0


@each_framing
async def test_a_body_may_arrive_byte_by_byte(serve, backend, framed):
    proxy = await serve(ACCOUNT)
    for status in (200, 429):
        wire = await proxy.connect()
        await dribble(wire, framed(b"a=1&user=ann"))
        assert (await wire.read_message()).status == status
    assert [each.body for each in backend.requests] == [b"a=1&user=ann"]


async def test_a_request_without_a_body_has_empty_fields(serve):
    proxy = await serve(ACCOUNT)
    assert await proxy.statuses(2, headers={"Content-Encoding": "gzip"}) == [200, 200]
    assert proxy.worker.state.counters.events["empty_keys", "account"] == 2


async def test_pipelined_requests_are_judged_each_by_its_own_body(serve, backend):
    proxy = await serve(ACCOUNT)
    large = form(b"bob", 100_000)
    requests = [sized(b"user=ann"), in_chunks(b"user=ann"), request(), sized(large), sized(large)]
    wire = await proxy.connect(b"".join([*requests, in_chunks(b"user=cy")]))
    assert [(await wire.read_message()).status for _ in range(6)] == [200, 429, 200, 200, 429, 200]
    assert [each.body for each in backend.requests] == [b"user=ann", b"", large, b"user=cy"]


@pytest.mark.parametrize("size_bytes", [20, 100_000])
@pytest.mark.parametrize("yaml", [ACCOUNT, DRY_RUN, DRY_RUN + "max_inspected_body: 1k"])
async def test_a_client_that_waits_is_asked_for_its_body_once(serve, backend, yaml, size_bytes):
    proxy, body = await serve(yaml), form(b"ann", size_bytes)
    wire = await proxy.connect(head_for(size_bytes, EXPECT))
    assert (await wire.read_head()).head == CONTINUE
    wire.send(body)
    assert (await wire.read_message()).status == 200
    assert [(each.body, each.header("expect")) for each in backend.requests] == [(body, None)]


async def test_a_body_is_not_asked_for_if_the_head_is_refused(serve):
    proxy = await serve(BOTH)
    assert await proxy.statuses(2) == [200, 200]
    assert (await proxy.ask(head_for(8, EXPECT))).status == 429


@pytest.mark.parametrize("setting", ["max_inspected_body", "max_body_size"])
async def test_a_body_over_a_limit_gets_413_before_its_end_and_is_free(serve, backend, setting):
    proxy = await serve(f"{BOTH}{setting}: 1k")
    unfinished = post(headers=CHUNKED) + b"401\r\n" + form(b"ann", 1025)
    for data in (head_for(1025), head_for(1025, EXPECT), unfinished, unfinished):
        assert (await proxy.ask(data)).status == 413
    assert (await proxy.ask(sized(form(b"ann", 1024)))).status == 200
    assert (await proxy.ask(in_chunks(form(b"bob", 1024)))).status == 200
    assert len(backend.requests) == 2


async def test_a_route_may_read_more_than_the_others(serve):
    routes = "[{upstream: BACKEND}, {path: /more, upstream: BACKEND, max_inspected_body: 2k}]"
    proxy = await serve(f"{ACCOUNT}max_inspected_body: 1k\nroutes: {routes}")
    assert (await proxy.ask(post(form(b"ann", 2048)))).status == 413
    assert (await proxy.ask(post(form(b"ann", 2048), target="/more"))).status == 200


@each_framing
@pytest.mark.parametrize("body", [form(b"ann", 900_000), b'{"user": '], ids=["large", "malformed"])
async def test_a_dry_run_forwards_whole_what_it_cannot_read(serve, backend, framed, body):
    proxy = await serve(DRY_RUN + "max_inspected_body: 100k")
    wire = await proxy.connect(framed(body) * 2)
    assert [(await wire.read_message()).status for _ in range(2)] == [200, 200]
    assert [each.body for each in backend.requests] == [body, body]


async def test_max_body_holds_under_a_dry_run(serve, backend):
    proxy = await serve(DRY_RUN + "max_inspected_body: 1k\nmax_body_size: 100k")
    assert (await proxy.ask(in_chunks(form(b"ann", 110_000)))).status == 413
    assert backend.requests == []


async def test_a_body_that_stops_gets_408(serve, backend):
    proxy = await serve(ACCOUNT + "timeouts: {body: 5s}")
    wire = await proxy.connect(head_for(100, EXPECT))
    await wire.read_head()
    proxy.age(5000)
    assert (await wire.read_message()).status == 408
    assert backend.wires == []


async def test_bad_chunks_get_400(serve, backend):
    proxy = await serve(ACCOUNT)
    wire = await proxy.connect(post(headers=CHUNKED | EXPECT))
    await wire.read_head()
    wire.send(b"8\r\nuser=ann\r\nzz\r\n")
    assert (await wire.read_message()).status == 400
    assert backend.wires == []


async def test_a_client_that_leaves_is_counted_and_its_body_is_freed(serve, backend):
    proxy = await serve(ACCOUNT)
    state = proxy.worker.state
    wire = await proxy.connect(sized(form(b"ann", 100_000))[:-1])
    await until(lambda: len(state.body_blocks))
    wire.close()
    await until(lambda: state.counters.requests["/", 499])
    assert (len(state.body_blocks), backend.wires) == (0, [])
    assert (await proxy.ask(sized(b"user=ann"))).status == 200


async def test_a_refusal_by_the_body_refunds_the_head_and_has_one_set_of_headers(serve):
    proxy = await serve(BOTH)
    assert (await proxy.ask(sized(b"user=ann"))).status == 200
    for _ in range(3):
        refusal = await proxy.ask(sized(b"user=ann"))
        assert (refusal.status, len(refusal.values("ratelimit"))) == (429, 1)
    assert [(await proxy.ask(sized(each))).status for each in (b"user=b", b"user=c")] == [200, 429]


async def test_the_head_delays_first_and_then_the_body(serve, backend, clock):
    proxy = await serve(ZONES + "limits: [paced_address, paced]\ntimeouts: {body: 5s}")
    for source in ("127.0.0.1", "127.0.0.2", "127.0.0.3"):
        await proxy.connect(sized(b"user=ann"), source)
    await until(lambda: len(clock.sleepers) == 2 and backend.requests)
    wire = await proxy.connect(head_for(8, EXPECT))
    await until(lambda: len(clock.sleepers) == 3)
    clock.advance(1000)
    assert (await wire.read_head()).head == CONTINUE
    wire.send(b"user=ann")
    await until(lambda: 3000 in clock.sleepers.values())
    # The body has arrived, so its timeout is over.
    proxy.age(5000)
    clock.advance(2000)
    assert (await wire.read_message()).status == 200


@each_framing
@pytest.mark.parametrize("size_bytes", [20, 100_000])
async def test_the_next_server_gets_the_whole_body(serve, backend, framed, size_bytes):
    bodies = [form(b"ann", size_bytes), form(b"bob", size_bytes)]
    with free_port() as closed:
        upstreams = f"upstreams: {{app: {{servers: ['http://127.0.0.1:{closed}', BACKEND]}}}}"
        proxy = await serve(f"{ACCOUNT}{upstreams}\nroutes: [{{upstream: app}}]")
        assert [(await proxy.ask(framed(each))).status for each in bodies] == [200, 200]
    assert [each.body for each in backend.requests] == bodies
    assert any(name == "upstream_failures" for name, _ in proxy.worker.state.counters.events)


async def test_a_put_is_sent_again_if_a_kept_connection_closes(serve, backend):
    async def answer_once(wire):
        backend.requests.append(await wire.read_message())
        wire.send(OK)
        await wire.read_message()

    backend.script, proxy = answer_once, await serve(ACCOUNT)
    for body in (b"user=ann", b"user=bob"):
        assert (await proxy.get(method="PUT", body=body)).status == 200
    assert [each.body for each in backend.requests] == [b"user=ann", b"user=bob"]


async def test_a_route_that_responds_itself_is_limited_too(serve):
    proxy = await serve(ACCOUNT + "routes: [{respond: {status: 202}}]")
    wire = await proxy.connect(sized(form(b"ann", 100_000)) * 2)
    assert [(await wire.read_message()).status for _ in range(2)] == [202, 429]
    await until(lambda: not len(proxy.worker.state.body_blocks))


async def test_an_upgrade_passes_with_the_bytes_behind_it(serve, backend):
    async def echo(wire):
        await wire.read_head()
        wire.send(b"HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")
        wire.send(await wire.read_exactly(5))

    backend.script, proxy = echo, await serve(ACCOUNT)
    upgrade = request(headers={"Connection": "upgrade", "Upgrade": "websocket"})
    wire = await proxy.connect(upgrade + b"hello")
    assert (await wire.read_head()).status == 101
    assert await wire.read_exactly(5) == b"hello"


async def test_a_body_under_way_outlasts_a_reload_and_a_drain(serve, backend):
    proxy = await serve(ACCOUNT)
    assert (await proxy.ask(sized(b"user=ann"))).status == 200
    wires = [await proxy.connect(head_for(8, EXPECT)) for _ in range(2)]
    for wire in wires:
        await wire.read_head()
    await proxy.load(parse_config(complete("", backend.url)))
    draining = asyncio.create_task(proxy.server.drain())
    for wire, body, status in zip(wires, (b"user=ann", b"user=bob"), (429, 200), strict=True):
        wire.send(body)
        assert (await wire.read_message()).status == status
    proxy.hang_up()
    await draining


async def test_a_faulty_field_is_refused_only_by_a_limit_that_enforces_it(serve):
    zones = "  note: {key: $body_note, rate: 1r/h}\n"
    proxy = await serve(ZONES + zones + "limits: [account, {zone: note, dry_run: true}]")
    faulty_note, faulty_user = b'{"user": "ann", "note": {}}', b'{"user": {"$eq": "ann"}}'
    assert [(await proxy.ask(post(faulty_note))).status for _ in range(2)] == [200, 429]
    refusal = await proxy.ask(post(faulty_user))
    assert refusal.status == 400
    assert b"the field user has fields of its own" in refusal.body
