"""What a backend may answer, well or badly, and what the client gets of it."""

import asyncio
import gzip
from email.utils import parsedate_to_datetime

import pytest

from tests.support.wire import DATE, OK, answering, chunked, dribble, request, until

STATUS_LINE = b"HTTP/1.1 200 OK\r\n" + DATE
CHUNKED_HEAD = STATUS_LINE + b"Transfer-Encoding: chunked\r\n\r\n"
OLD_REQUEST = b"GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n"
FRAMINGS = {
    "length": OK,
    "chunks": CHUNKED_HEAD + chunked(b"o", b"k", trailers=b"X-Trailer: 1\r\n"),
    "close": STATUS_LINE + b"\r\nok",
    "1xx first": b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nX-Trailer: 1\r\n\r\n" + OK,
    "bare LF": OK.replace(b"\r", b""),
    "bare LF in chunks": (CHUNKED_HEAD + chunked(b"o", b"k", trailers=b"X: 1\n")).replace(
        b"\r", b""
    ),
    "loose chunks": CHUNKED_HEAD + b"001 \r\no\r\n1 ;a=b c\r\nk\r\n0\r\nnot a trailer\r\n\r\n",
    "h2c on offer": OK.replace(b"OK\r\n", b"OK\r\nUpgrade: h2c\r\nConnection: Upgrade\r\n"),
}
BROKEN = {
    "nothing": b"",
    "not HTTP": b"SSH-2.0\r\n",
    "half a head": STATUS_LINE,
    "two lengths": STATUS_LINE + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nok",
    "length and chunks": CHUNKED_HEAD[:-2] + b"Content-Length: 5\r\n\r\n" + chunked(),
    "other coding": STATUS_LINE + b"Transfer-Encoding: gzip, chunked\r\n\r\n" + chunked(),
    "two lengths in a list": STATUS_LINE + b"Content-Length: 2, 1\r\n\r\nok",
    "signed length": STATUS_LINE + b"Content-Length: +2\r\n\r\nok",
    "empty length": STATUS_LINE + b"Content-Length:\r\n\r\nok",
    "endless length": STATUS_LINE + b"Content-Length: %b\r\n\r\nok" % (b"9" * 5000),
    "no length and chunks": CHUNKED_HEAD[:-2] + b"Content-Length: 0\r\n\r\n" + chunked(),
    "chunked twice": CHUNKED_HEAD[:-2] + b"Transfer-Encoding: chunked\r\n\r\n" + chunked(),
    "chunk over its size": CHUNKED_HEAD + b"2\r\nok0\r\n\r\n",
    "signed chunk size": CHUNKED_HEAD + b"+2\r\nok\r\n0\r\n\r\n",
    "space before a colon": STATUS_LINE + b"Content-Length : 2\r\n\r\nok",
    "folded line": STATUS_LINE + b"X: 1\r\n Content-Length: 2\r\n\r\nok",
    "lone CR": STATUS_LINE + b"X: 1\rContent-Length: 2\r\n\r\nok",
    "lone CR in the reason": b"HTTP/1.1 200 OK\rContent-Length: 2\r\n\r\nok",
    "NUL": STATUS_LINE + b"X: \0\r\n\r\n",
    "status 2000": b"HTTP/1.1 2000 Odd\r\n\r\n",
    "large head": STATUS_LINE + b"X: %b\r\n\r\n" % (b"a" * 70_000),
    "status 99": b"HTTP/1.1 099 Odd\r\n\r\n",
    "unasked upgrade": b"HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
}


@pytest.mark.parametrize("bytewise", [False, True])
@pytest.mark.parametrize("response", FRAMINGS.values(), ids=FRAMINGS)
async def test_every_framing_arrives_whole_and_keeps_the_client(serve, backend, response, bytewise):
    async def script(wire):
        await wire.read_head()
        await dribble(wire, response if bytewise else [response])

    backend.script = script
    wire = await (await serve()).connect()
    for _ in range(2):
        wire.send(request())
        answer = await wire.read_message()
        assert (answer.first_line, answer.body) == (b"HTTP/1.1 200 OK", b"ok")
        assert answer.values("x-trailer") + answer.values("upgrade") == []


@pytest.mark.parametrize(
    ("clean", "sloppy"),
    [
        (b"Content-Length: 2", b"Content-Length: 2\r\ncontent-length: 02"),
        (b"Content-Length: 2", b"Content-Length:\t2 , 2\r"),
        (b"Content-Length: 2", b"Content-Length: 2\r\nTransfer-Encoding: identity"),
        (b"HTTP/1.1 200 OK", b"HTTP/1.2  200.1\tOK"),
        (b"HTTP/1.1 200 OK", b"HTTP/1.1 200 OK\r\nHTTP/1.1 200 OK\r\nword\r\nX(\xe9): 1"),
    ],
)
async def test_a_sloppy_head_is_passed_on_clean(serve, backend, clean, sloppy):
    backend.script = answering(OK.replace(clean, sloppy), OK)
    wire = await (await serve()).connect(request() * 2)
    assert await wire.read_exactly(2 * len(OK)) == 2 * OK
    assert len(backend.wires) == 1


async def test_an_answer_without_a_date_gets_the_time_of_its_arrival(serve, backend, clock):
    async def answer_late(wire):
        await wire.read_head()
        clock.advance(5000)
        wire.send(OK.replace(DATE, b""))

    backend.script = answer_late
    date = parsedate_to_datetime((await (await serve()).get()).header("date"))
    assert date.timestamp() == clock.now_ms() // 1000


async def test_endless_trailers_end_the_answer(serve, backend):
    start = CHUNKED_HEAD + b"2\r\nok\r\n"
    backend.script = answering(start)
    wire = await (await serve()).connect(request())
    assert await wire.read_exactly(len(start)) == start
    backend.wires[0].send(b"0\r\n" + b"X: 1\r\n" * 20_000)
    assert await wire.read_to_end() == b""


async def test_a_redirect_its_cookies_and_a_compressed_body_pass_unchanged(serve, backend):
    body = gzip.compress(b"moved")
    response = (
        b"HTTP/1.1 302 Over There\r\nSet-Cookie: b=1\r\nlocation: /x\r\nSet-Cookie: a=\xff\r\n"
        b"Content-Encoding: gzip\r\n%bContent-Length: %d\r\n\r\n%b" % (DATE, len(body), body)
    )
    hops = b"\r\nConnection: x-hop, content-length\r\nX-Hop: 1\r\nKeep-Alive: timeout=5\r\n"
    backend.script = answering(response.replace(b"\r\n", hops, 1))
    answer = await (await serve()).get()
    assert answer.head + answer.body == response


@pytest.mark.parametrize(
    ("method", "head"),
    [
        ("HEAD", STATUS_LINE + b"Content-Length: 9\r\n\r\n"),
        ("HEAD", CHUNKED_HEAD),
        ("GET", b"HTTP/1.1 204 No Content\r\n%b\r\n" % DATE),
        ("GET", b"HTTP/1.1 304 Not Modified\r\n%bContent-Length: 9\r\n\r\n" % DATE),
    ],
)
async def test_an_answer_without_a_body_ends_at_its_head(serve, backend, method, head):
    backend.script = answering(head, OK)
    wire = await (await serve()).connect(request(method=method) + request())
    assert (await wire.read_head()).head == head.replace(b"Transfer-Encoding: chunked\r\n", b"")
    assert await wire.read_exactly(len(OK)) == OK
    assert len(backend.wires) == 1


async def test_an_http_1_0_client_stays_after_a_length_and_gets_no_chunks(serve, backend):
    backend.script = answering(OK, FRAMINGS["chunks"])
    wire = await (await serve()).connect(OLD_REQUEST * 2)
    assert (await wire.read_message()).header("connection") == "keep-alive"
    assert await wire.read_to_end() == STATUS_LINE + b"Connection: close\r\n\r\nok"


@pytest.mark.parametrize("response", BROKEN.values(), ids=BROKEN)
async def test_a_broken_answer_is_a_502(serve, backend, response):
    backend.script = answering(response, close=True)
    answer = await (await serve()).get()
    assert (answer.status, answer.body) == (502, b"502 Bad Gateway\n")


@pytest.mark.parametrize(
    "response",
    [
        STATUS_LINE + b"X: " + b"a" * 70_000,
        b"HTTP/1.1 102 Processing\r\n\r\n" * 3000,
    ],
    ids=["header", "1xx"],
)
async def test_an_endless_head_is_a_502(serve, backend, response):
    backend.script = answering(response)
    assert (await (await serve()).get()).status == 502


@pytest.mark.parametrize(
    ("start", "rest"),
    [
        (STATUS_LINE + b"Content-Length: 9\r\n\r\nok", b""),
        (CHUNKED_HEAD + b"2\r\nok\r\n", b""),
        (CHUNKED_HEAD + b"2\r\nok\r\n", b"zz\r\n" + chunked()),
    ],
)
async def test_a_body_cut_short_is_left_visibly_unfinished(serve, backend, start, rest):
    backend.script = answering(start)
    wire = await (await serve()).connect(request() * 2)
    assert await wire.read_exactly(len(start)) == start
    backend.wires[0].send(rest)
    backend.wires[0].writer.close()
    assert await wire.read_to_end() == b""


@pytest.mark.parametrize("leaver", ["backend", "client"])
async def test_a_body_that_only_a_close_could_end_is_cut_by_a_reset(serve, backend, leaver):
    backend.script = answering(CHUNKED_HEAD + b"2\r\nok\r\n")
    wire = await (await serve()).connect(OLD_REQUEST)
    await wire.read_until(b"\r\n\r\nok")
    (wire if leaver == "client" else backend.wires[0]).writer.write_eof()
    with pytest.raises(ConnectionResetError):
        await wire.read_to_end()


async def test_events_pass_one_by_one_and_a_leaving_client_ends_the_stream(serve, backend):
    backend.script = answering(STATUS_LINE + b"Content-Type: text/event-stream\r\n\r\n")
    proxy = await serve()
    wire = await proxy.connect(request())
    await wire.read_head()
    for number in range(3):
        backend.wires[0].send(b"data: %d\n\n" % number)
        assert await wire.read_until(b"\n\n\r\n") == b"9\r\ndata: %d\n\n\r\n" % number
    wire.close()
    await until(lambda: not proxy.connections)


async def test_an_early_answer_is_relayed_and_neither_connection_is_kept(serve, backend):
    backend.script = answering(OK)
    wire = await (await serve()).connect(request(headers={"Content-Length": 100}) + b"start")
    assert (await wire.read_message()).body == b"ok"
    assert await wire.read_to_end() == b""
    await until(backend.wires[0].writer.is_closing)


async def test_an_early_answer_survives_a_backend_that_closes_on_the_upload(serve, backend):
    backend.script = answering(b"HTTP/1.1 413 No\r\nContent-Length: 2\r\n\r\nno", close=True)
    proxy = await serve()
    for _ in range(5):
        answer = await proxy.get(method="POST", body=bytes(4 << 20))
        assert (answer.status, answer.body) == (413, b"no")


async def test_both_bodies_can_stream_at_once(serve, backend):
    async def echo(wire):
        await wire.read_head()
        wire.send(STATUS_LINE + b"Content-Length: 3\r\n\r\n")
        for _ in range(3):
            wire.send(await wire.read_exactly(1))

    backend.script = echo
    wire = await (await serve()).connect(request(method="POST", headers={"Content-Length": 3}))
    await wire.read_head()
    for letter in (b"a", b"b", b"c"):
        wire.send(letter)
        assert await wire.read_exactly(1) == letter


async def test_concurrent_clients_get_their_own_answers_while_others_leave(serve, backend):
    async def echo(wire):
        while True:
            body = (await wire.read_message()).body
            await dribble(wire, [CHUNKED_HEAD, chunked(body)])

    async def visit(number):
        for turn in range(10):
            body = b"%d.%d" % (number, turn)
            wire = await proxy.connect(request(body=body))
            if (number + turn) % 3:
                assert (await wire.read_message()).body == body
            else:
                await dribble(wire, [b""] * turn)
            wire.close()

    backend.script = echo
    proxy = await serve()
    await asyncio.gather(*map(visit, range(20)))


async def test_an_empty_line_after_an_interim_response_is_skipped(serve, backend):
    async def script(wire):
        await wire.read_head()
        await dribble(wire, [b"HTTP/1.1 103 Early Hints\r\n\r\n\r\n", OK])

    backend.script = script
    proxy = await serve()
    assert (await proxy.get()).body == b"ok"
