"""Where packets begin and end decides which reader sees a head. It must change nothing else."""

import pytest

from tests.support.wire import chunked, dribble, request

PLAIN = [
    request("/a?b=c", {"Accept": "*/*", "X-Empty": "", "X_Odd": "1", "X-Text": "é"}),
    request("/post", {"Connection": "x-hop", "X-Hop": "1"}, "POST", b"GET / HTTP/1.1\r\n\r\n"),
    request("/repeats", {"User-Agent": "a", "user-agent": "b"}, "PURGE"),
    b"GET /old HTTP/1.0\r\nHost: a\r\nConnection: keep-alive\r\n\r\n",
]
NOT_PLAIN = [
    b"GET /spaces HTTP/1.1\r\nHost:a\r\nX-A: \tb \r\n\r\n",
    b"\r\n" + request("/after-an-empty-line"),
    request("http://example.com/absolute"),
    request("/chunked", {"Transfer-Encoding": "chunked"}, "POST") + chunked(b"a"),
]
RESPONSES = [
    b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nX-Empty: \r\nX-Text: \xe9\r\n\r\nok",
    b"HTTP/1.1 404 \r\nConnection: x-hop\r\nX-Hop: 1\r\nContent-Length: 0\r\n\r\n",
    b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length:2\r\n\r\nok",
]


def cuts(data):
    """In two at every place, and then byte by byte."""
    return [*([data[:at], data[at:]] for at in range(1, len(data))), data]


@pytest.fixture
async def forwarded(serve, backend):
    """Sends pieces on one kept connection, and returns what the backend gets."""
    wire = await (await serve()).connect()

    async def send(pieces, count=1):
        backend.requests.clear()
        await dribble(wire, pieces)
        assert [(await wire.read_message()).status for _ in range(count)] == [200] * count
        assert len(backend.requests) == count
        return list(backend.requests)

    return send


@pytest.mark.parametrize("data", PLAIN + NOT_PLAIN, ids=lambda data: data.split()[1].decode())
async def test_a_request_split_at_any_byte_is_forwarded_as_when_whole(forwarded, data):
    whole = await forwarded([data])
    for pieces in cuts(data):
        assert await forwarded(pieces) == whole, pieces


async def test_pipelined_requests_are_forwarded_as_when_sent_alone(forwarded):
    alone = {data: await forwarded([data]) for data in PLAIN + NOT_PLAIN}
    for first in alone:
        for second in alone:
            assert await forwarded([first + second], 2) == alone[first] + alone[second]


async def test_a_pipeline_split_at_any_byte_is_forwarded_as_when_sent_alone(forwarded):
    pipeline = [PLAIN[1], NOT_PLAIN[0], PLAIN[3], NOT_PLAIN[3], PLAIN[2]]
    alone = [(await forwarded([data]))[0] for data in pipeline]
    for pieces in cuts(b"".join(pipeline)):
        assert await forwarded(pieces, len(pipeline)) == alone, pieces


@pytest.mark.parametrize("data", RESPONSES, ids=lambda data: data.split()[1].decode())
async def test_a_response_split_at_any_byte_is_passed_on_as_when_whole(serve, backend, data):
    async def answer_in_pieces(wire):
        for pieces in [[data], *cuts(data)]:
            await wire.read_head()
            await dribble(wire, pieces)

    backend.script = answer_in_pieces
    wire = await (await serve()).connect(request())
    whole = await wire.read_message()
    assert whole.status in (200, 404)
    for pieces in cuts(data):
        wire.send(request())
        assert await wire.read_message() == whole, pieces


@pytest.mark.parametrize("data", [b"GET /\nA: \xff\r\n\r\n", b"PURGE /\nHost: a\r\n\r\n"])
async def test_a_request_line_that_ends_in_a_bare_line_feed_is_refused(serve, data):
    assert (await (await serve()).ask(data)).status == 400
