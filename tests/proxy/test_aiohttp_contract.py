"""The undocumented behaviour of aiohttp's parser that `http/request_parser.py` relies on."""

from unittest.mock import Mock

import pytest
from aiohttp.http import HttpProcessingError, HttpRequestParser
from aiohttp.http_exceptions import LineTooLong
from aiohttp.streams import EMPTY_PAYLOAD

from dripgate.http.request_parser import CHUNKED_STAND_IN
from tests.support.wire import chunked, request


@pytest.fixture
def parser():
    """It has no loop, and a call of any other method of its protocol is an AttributeError."""
    return HttpRequestParser(
        Mock(spec=["pause_reading", "resume_reading"]),
        None,
        1 << 20,
        max_line_size=50,
        max_field_size=50,
        max_headers=4,
        auto_decompress=False,
    )


def only_message(parser, data):
    (found,), _, _ = parser.feed_data(data)
    return found


async def test_the_parser_is_the_compiled_one():
    assert HttpRequestParser.__module__ == "aiohttp._http_parser"


async def test_it_reads_one_whole_head_after_another(parser):
    for path in ("/1", "/2"):
        message, body = only_message(parser, request(path))
        assert (message.path, body) == (path, EMPTY_PAYLOAD)


async def test_headers_stay_raw_and_a_head_is_given_before_its_body(parser):
    message, body = only_message(
        parser, b"PUT /%7e HTTP/1.0\r\nx-A: \xff \r\nContent-Length: 1\r\n\r\n"
    )
    assert (message.path, message.raw_headers[0]) == ("/%7e", (b"x-A", b"\xff"))
    assert (message.should_close, body is EMPTY_PAYLOAD) == (True, False)


async def test_a_bad_chunk_is_raised_by_the_parser(parser):
    only_message(parser, CHUNKED_STAND_IN)
    with pytest.raises(HttpProcessingError):
        parser.feed_data(b"zz\r\n")


async def test_it_returns_the_bytes_behind_the_chunked_body_of_an_upgrade(parser):
    _, body = only_message(parser, CHUNKED_STAND_IN)
    data = chunked(b"ab", b"c", trailers=b"X-Trailer: 1\r\n")
    assert parser.feed_data(data[:-1])[1:] == (False, b"")
    assert parser.feed_data(data[-1:] + b"behind")[1:] == (True, b"behind")
    assert body.read_nowait() == b"abc"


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
