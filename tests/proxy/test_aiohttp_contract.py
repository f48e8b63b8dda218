"""The undocumented behaviour of aiohttp's request parser that `frontends/client.py` relies on."""

import asyncio
from unittest.mock import Mock, call

import pytest
from aiohttp.http import HttpProcessingError, HttpRequestParser
from aiohttp.http_exceptions import LineTooLong
from aiohttp.streams import EMPTY_PAYLOAD

from tests.support.wire import chunked, request

LIMIT = 64
CHUNKED = request(headers={"Transfer-Encoding": "chunked"})


@pytest.fixture
def protocol():
    """Anything else that the parser asks of it is an AttributeError."""
    return Mock(spec=["pause_reading", "resume_reading"])


@pytest.fixture
async def parser(protocol):
    parser = HttpRequestParser(
        protocol,
        asyncio.get_running_loop(),
        LIMIT,
        max_line_size=50,
        max_field_size=50,
        max_headers=4,
        auto_decompress=False,
        max_msg_queue_size=1,
    )
    protocol.pause_reading.side_effect = parser.pause_reading
    return parser


def only_message(parser, data):
    (found,), _, _ = parser.feed_data(data)
    return found


def test_the_parser_is_the_compiled_one():
    assert HttpRequestParser.__module__ == "aiohttp._http_parser"


async def test_it_stops_after_each_request_and_keeps_the_rest(parser):
    message, body = only_message(parser, request("/1") + request("/2") + b"nonsense\r\n")
    assert (message.path, body) == ("/1", EMPTY_PAYLOAD)
    parser.message_consumed()
    assert only_message(parser, b"")[0].path == "/2"
    parser.message_consumed()
    with pytest.raises(HttpProcessingError):
        parser.feed_data(b"")


async def test_headers_and_bodies_stay_raw(parser):
    data = b"PUT /%7e HTTP/1.0\r\nx-A: \xff\r\nContent-Encoding: gzip\r\nContent-Length: 1\r\n\r\na"
    message, body = only_message(parser, data)
    assert (message.path, message.raw_headers[0]) == ("/%7e", (b"x-A", b"\xff"))
    assert (message.should_close, body.read_nowait()) == (True, b"a")


async def test_a_full_body_pauses_and_an_empty_feed_carries_on(parser, protocol):
    _, body = only_message(parser, request(body=bytes(2 * LIMIT + 1)))
    assert not body.is_eof()
    assert len(body.read_nowait()) == 2 * LIMIT + 1
    parser.feed_data(b"")
    assert body.at_eof()
    assert protocol.mock_calls == [
        call.pause_reading(),
        call.resume_reading(),
        call.resume_reading(resume_parser=False),
    ]


async def test_a_bad_chunk_is_raised_by_the_parser(parser):
    only_message(parser, CHUNKED)
    with pytest.raises(HttpProcessingError):
        parser.feed_data(b"zz\r\n")


async def test_a_trailer_leaks_into_the_next_request_so_chunks_must_end_a_connection(parser):
    only_message(parser, CHUNKED + chunked(trailers=b"X-Trailer: 1\r\n") + request())
    parser.message_consumed()
    assert "X-Trailer" in only_message(parser, b"")[0].headers


async def test_an_empty_feed_yields_the_bytes_behind_a_websocket_handshake(parser):
    handshake = request(headers={"Connection": "upgrade", "Upgrade": "websocket"})
    assert only_message(parser, handshake + b"early")[0].upgrade
    assert parser.feed_data(b"")[2] == b"early"


@pytest.mark.parametrize(
    ("data", "kind"), [(request("/" * 51), bytearray), (request(headers={"X": "a" * 51}), bytes)]
)
async def test_a_long_target_can_be_told_from_a_long_header(parser, data, kind):
    with pytest.raises(LineTooLong) as raised:
        parser.feed_data(data)
    assert type(raised.value.args[0]) is kind


async def test_too_many_headers_are_named_in_the_message(parser):
    with pytest.raises(HttpProcessingError) as raised:
        parser.feed_data(request(headers=dict.fromkeys("abcd", 1)))
    assert raised.value.message.startswith("Too many headers")
