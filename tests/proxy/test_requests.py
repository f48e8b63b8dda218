"""What a client may send, and what the backend gets of it."""

import asyncio
import gzip
import json

import pytest

from dripgate.frontends.client import LINGER_BYTES, LINGER_MS
from dripgate.telemetry.access_log import MAX_MASKED_ARGUMENTS
from tests.support.wire import chunked, dribble, flood, request, until

CHUNKED = {"Transfer-Encoding": "chunked"}
ONE_A_MINUTE = "limits: z\nzones: {z: {key: $remote_addr, rate: 1r/m}}"


def padding(count, size):
    return {f"X-{number}": "a" * size for number in range(count)}


REFUSED = {
    "long target": (request("/" + "a" * 65536), 414),
    "long header": (request(headers=padding(1, 65536)), 431),
    "many headers": (request(headers=padding(1001, 1)), 431),
    "many options": (request(headers={"Connection": ",".join(map(str, range(101)))}), 431),
    "large head": (request(headers=padding(9, 8000)), 431),
    "large unfinished head": (request(headers=padding(9, 8000))[:-2], 431),
    "above the root": (request("/../x"), 400),
    "bad escape": (request("/%zz"), 400),
    "escaped NUL": (request("/%00"), 400),
    "method that is no token": (request(method="BR(EW"), 400),
    "CONNECT": (request("example.com:443", method="CONNECT"), 405),
    "CONNECT to nothing": (b"CONNECT \r\nHost: \xff\r\n\r\n", 400),
    "post": (request(method="post"), 400),
    "Head": (request(method="Head"), 400),
    "connect": (request(method="connect"), 400),
    "GET *": (request("*"), 400),
    "other scheme": (request("ftp://example.com/"), 400),
    "user in target": (request("http://user@example.com/"), 400),
    "HTTP/2.0": (b"GET / HTTP/2.0\r\nHost: a\r\n\r\n", 505),
    "HTTP/2 preface": (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400),
    "TLS": (b"\x16\x03\x01\x02\x00\x01", 400),
    "bad host": (request(headers={"Host": "a/b c"}), 400),
    "no host": (b"GET / HTTP/1.1\r\n\r\n", 400),
    "two hosts": (request(headers={"host": "b"}), 400),
    "bare line feed": (b"GET / HTTP/1.1\r\nHost: a\nX: b\r\n\r\n", 400),
    "folded header": (request(headers={"X": "a\r\n b"}), 400),
    "space before colon": (request(headers={"Content-Length ": 0}), 400),
    "two lengths": (request(headers={"content-length": 1}, body=b"ab"), 400),
    "control in a length": (request(headers={"Content-Length": "1\x0b1"}), 400),
    "control in a name": (request(headers={"Content-Length\x0b": "1"}), 400),
    "fold behind an odd name": (request(headers={"X[y]": "a\r\n b"}), 400),
    "signed length": (request(headers={"Content-Length": "+1"}) + b"a", 400),
    "length and chunks": (request(headers=CHUNKED, body=chunked(b"a")), 400),
    "gzip, chunked": (request(headers={"Transfer-Encoding": "gzip, chunked"}) + chunked(), 501),
    "identity": (request(headers={"Transfer-Encoding": "identity"}), 400),
    "chunks in 1.0": (b"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n" + chunked(), 400),
    "bad chunk size": (request(headers=CHUNKED) + b"zz\r\n", 400),
}


@pytest.mark.parametrize(("data", "status"), REFUSED.values(), ids=REFUSED)
async def test_a_bad_request_is_refused_and_reaches_no_backend(serve, backend, data, status):
    proxy = await serve()
    assert (await proxy.ask(data)).status == status
    assert not backend.wires


@pytest.mark.parametrize(("data", "status"), REFUSED.values(), ids=REFUSED)
async def test_a_bad_request_is_counted_and_logged(serve, tmp_path, data, status):
    path = tmp_path / "access.log"
    proxy = await serve(f"access_log: {path}")
    await proxy.ask(data)
    assert json.loads(await until(path.read_text))["status"] == status
    assert proxy.worker.report().counters.requests.as_dict() == {("", status): 1}


@pytest.mark.parametrize("length", ["5\t", "\t5", "5 ", "05"])
async def test_space_around_a_length_does_not_change_it(serve, backend, length):
    proxy = await serve()
    await proxy.ask(request(headers={"Content-Length": length}) + b"hello" + request("/next"))
    assert backend.requests[0].body == b"hello"


async def test_nothing_behind_a_connect_is_served(serve, backend):
    proxy = await serve()
    wire = await proxy.connect(request("example.com:443", method="CONNECT") + request())
    assert (await wire.read_message()).status == 405
    assert await wire.read_to_end() == b""
    assert not backend.wires


async def test_a_refused_head_request_gets_no_body(serve):
    proxy = await serve()
    wire = await proxy.connect(b"HEAD / HTTP/2.0\r\nHost: a\r\n\r\n")
    assert (await wire.read_head()).status == 505
    assert await wire.read_to_end() == b""


async def test_a_head_within_the_limits_passes_even_with_a_body_behind_it(serve):
    proxy = await serve()
    answer = await proxy.get("/" + "a" * 8000, headers=padding(7, 8000), body=bytes(100_000))
    assert answer.status == 200


async def test_a_pipelined_head_has_the_same_limit(serve):
    proxy = await serve()
    wire = await proxy.connect(request() + request(headers=padding(9, 8000)))
    assert [(await wire.read_message()).status for _ in range(2)] == [200, 431]


async def test_the_parsers_refusal_quotes_nothing_and_is_logged_as_a_count(serve, caplog):
    proxy = await serve()
    wire = await proxy.connect(b"GET / HTTP/1.1\r\nsecret line\r\n\r\n")
    assert (await wire.read_message()).body == b"400 Bad Request\n"
    assert await wire.read_to_end() == b""
    proxy.worker.state.errors.flush()
    assert caplog.messages == ["the parser refused 1 request (latest: 127.0.0.1)"]


async def test_target_headers_and_a_compressed_body_pass_as_the_same_bytes(serve, backend):
    proxy = await serve()
    body = gzip.compress(b"a" * 1000)
    lines = b"x-b: 1\r\nX-A: \xff\xfe\r\nX-B: 2\r\nX-Empty: \r\nContent-Encoding: gzip\r\n"
    lines += b"Content-Length: %d\r\n\r\n" % len(body)
    await proxy.ask(b"POST /a//b/../%7e?q=%zz+ HTTP/1.1\r\nHost: a\r\n" + lines + body)
    (seen,) = backend.requests
    assert seen.first_line == b"POST /a//b/../%7e?q=%zz+ HTTP/1.1"
    assert seen.head.endswith(lines)
    assert seen.body == body


@pytest.mark.parametrize("target", ["/admin", "//admin", "/x/../admin", "/%61dmin", "/./admin"])
async def test_routes_match_the_normalised_path(serve, target):
    proxy = await serve("routes: [{path: /admin, respond: {status: 403}}, {upstream: BACKEND}]")
    assert (await proxy.get(target)).status == 403


async def test_an_absolute_target_names_the_host_for_routes_keys_and_backend(serve, backend):
    proxy = await serve("""
        limits: z
        zones: {z: {key: $host, rate: 1r/m}}
        routes: [{host: real.test, upstream: BACKEND}]
    """)
    assert (await proxy.get("http://real.test:81?q")).status == 200
    assert backend.requests[0].first_line == b"GET /?q HTTP/1.1"
    assert backend.requests[0].header("host") == "real.test:81"
    assert (await proxy.get(headers={"Host": "real.test"})).status == 429
    assert (await proxy.get()).status == 404


async def test_options_star_is_answered_locally(serve, backend):
    proxy = await serve()
    assert (await proxy.get("*", method="OPTIONS")).status == 200
    assert not backend.wires


async def test_hop_by_hop_and_underscored_headers_are_dropped(serve, backend):
    proxy = await serve()
    names = "Keep-Alive Proxy-Authorization Proxy-Connection TE Trailer Upgrade X-Named X_Real_IP"
    headers = dict.fromkeys(names.split(), "dropped")
    headers["Connection"] = "x-named, host, content-length, x-real-ip"
    await proxy.get(headers=headers, method="POST", body=b"body")
    (seen,) = backend.requests
    assert b"dropped" not in seen.head
    assert seen.header("connection") is None
    assert (seen.header("host"), seen.header("x-real-ip")) == ("example.com", "127.0.0.1")
    assert seen.body == b"body"


CLAIMS = {
    "X-Forwarded-For": "192.0.2.1",
    "X-Forwarded-Proto": "https",
    "X-Forwarded-Host": "public.test",
    "X-Real-IP": "192.0.2.2",
    "Forwarded": "for=192.0.2.3",
    "X-Forwarded-Port": "443",
}


@pytest.mark.parametrize(
    ("trusted", "values"),
    [
        ("", ["127.0.0.1", "http", "example.com", "127.0.0.1", None, None]),
        (
            "127.0.0.1",
            ["192.0.2.1, 127.0.0.1", "https", "public.test", "192.0.2.1", "for=192.0.2.3", "443"],
        ),
    ],
)
async def test_only_a_trusted_peers_forwarding_headers_pass(serve, backend, trusted, values):
    proxy = await serve(f"trusted_proxies: [{trusted}]")
    await proxy.get(headers=CLAIMS)
    assert [backend.requests[0].header(name) for name in CLAIMS] == values


async def test_an_http_1_0_request_without_a_host_gets_the_backends(serve, backend):
    proxy = await serve()
    await proxy.ask(b"GET / HTTP/1.0\r\n\r\n")
    assert backend.requests[0].header("host") == f"127.0.0.1:{backend.port}"


async def test_trailers_are_dropped_and_the_connection_serves_the_next_request(serve, backend):
    proxy = await serve()
    body = chunked(b"ab", b"c", trailers=b"X-Trailer: 1\r\n")
    wire = await proxy.connect(request(method="POST", headers=CHUNKED) + body + request("/next"))
    assert [(await wire.read_message()).body for _ in range(2)] == [b"ok", b"ok"]
    assert [seen.body for seen in backend.requests] == [b"abc", b""]
    assert not any(seen.header("x-trailer") for seen in backend.requests)


@pytest.mark.parametrize("body", [b"", b"body"])
async def test_an_h2c_upgrade_is_served_as_a_plain_request(serve, backend, body):
    proxy = await serve()
    headers = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AA"}
    wire = await proxy.connect(request(headers=headers, body=body) + request("/next"))
    assert (await wire.read_message()).body == b"ok"
    assert await wire.read_to_end() == b""
    (seen,) = backend.requests
    assert seen.values("upgrade") + seen.values("http2-settings") == []
    assert seen.body == body


@pytest.mark.parametrize(
    "data", [request(body=b"abc"), request(headers=CHUNKED) + chunked(b"ab", b"c")]
)
async def test_a_request_may_arrive_a_byte_at_a_time(serve, backend, data):
    proxy = await serve()
    wire = await proxy.connect()
    await dribble(wire, data)
    assert (await wire.read_message()).status == 200
    assert backend.requests[0].body == b"abc"


async def test_a_bad_chunk_in_mid_body_gets_400_and_the_backend_no_last_chunk(serve, backend):
    proxy = await serve()
    wire = await proxy.connect(request(method="POST", headers=CHUNKED) + b"1\r\na\r\n")
    await until(lambda: backend.wires)
    wire.send(b"zz\r\n")
    assert (await wire.read_message()).status == 400
    await until(backend.wires[0].writer.is_closing)
    assert not backend.requests


async def test_continue_is_sent_only_after_the_delay_and_expect_is_dropped(serve, backend, clock):
    proxy = await serve("limits: z\nzones: {z: {key: $remote_addr, rate: 1r/s, burst: 1}}")
    await proxy.get()
    wire = await proxy.connect(request(headers={"Expect": "100-continue", "Content-Length": 2}))
    await until(lambda: clock.sleepers)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(wire.reader.read(1), 0.02)
    clock.advance(1000)
    assert (await wire.read_head()).status == 100
    wire.send(b"ab")
    assert (await wire.read_message()).status == 200
    assert (backend.requests[1].header("expect"), backend.requests[1].body) == (None, b"ab")


async def test_a_refusal_instead_of_continue_ends_the_connection(serve):
    proxy = await serve(ONE_A_MINUTE)
    await proxy.get()
    wire = await proxy.connect(request(headers={"Expect": "100-continue", "Content-Length": 2}))
    assert (await wire.read_message()).status == 429
    assert await wire.read_to_end() == b""


async def test_a_client_that_sends_all_before_it_reads_still_sees_its_refusal(serve):
    proxy = await serve(ONE_A_MINUTE)
    await proxy.get()
    wire = await proxy.connect(request(method="POST", body=bytes(6 << 20)))
    await wire.writer.drain()
    assert (await wire.read_message()).status == 429
    assert await wire.read_to_end() == b""


async def test_discarding_a_refused_body_has_a_limit_in_bytes_and_in_time(serve):
    proxy = await serve("max_body_size: 1k")
    wire = await proxy.connect(request(headers={"Content-Length": 1 << 40}))
    assert (await wire.read_message()).status == 413
    (connection,) = proxy.connections
    assert await flood(wire, lambda: connection.paused) >= LINGER_BYTES
    proxy.age(LINGER_MS)
    await until(lambda: not connection.is_open)


@pytest.mark.parametrize(
    ("target", "size", "status"), [("/", 1024, 200), ("/", 1025, 413), ("/big", 99_999, 200)]
)
async def test_max_body_size_holds_for_declared_and_chunked(serve, backend, target, size, status):
    proxy = await serve("""
        max_body_size: 1k
        routes: [{path: /big, upstream: BACKEND, max_body_size: 0}, {upstream: BACKEND}]
    """)
    assert (await proxy.get(target, body=bytes(size))).status == status
    in_chunks = request(target, headers=CHUNKED) + chunked(bytes(size - 1), b"a")
    assert (await proxy.ask(in_chunks)).status == status
    assert len(backend.requests) == (2 if status == 200 else 0)


async def test_a_respond_route_answers_alone_and_head_gets_no_body(serve, backend):
    proxy = await serve("routes: [{respond: {status: 200, body: hi, headers: {X-A: b}}}]")
    wire = await proxy.connect(request(method="HEAD") + request(body=b"unread") + request())
    assert (await wire.read_head()).header("content-length") == "2"
    for _ in range(2):
        answer = await wire.read_message()
        assert answer.first_line == b"HTTP/1.1 200 OK"
        assert (answer.header("x-a"), answer.body) == ("b", b"hi")
    assert not backend.wires


async def test_444_closes_without_a_reply(serve):
    proxy = await serve("status: 444\n" + ONE_A_MINUTE)
    wire = await proxy.connect(request() * 3)
    assert (await wire.read_message()).status == 200
    assert await wire.read_to_end() == b""


async def test_a_limit_on_a_method_holds_in_any_case(serve, backend):
    proxy = await serve("limits: z\nzones: {z: {key: $request_method, rate: 1r/m}}")
    assert [(await proxy.get(method=each)).status for each in ("purge", "PURGE")] == [200, 429]
    assert backend.requests[0].first_line == b"purge / HTTP/1.1"


@pytest.mark.parametrize("target", [b"/caf\xc3%A9?q=caf%C3%A9", b"/caf%C3%A9?q=caf%c3\xa9"])
async def test_a_character_that_is_half_escaped_is_the_same_character(serve, target):
    proxy = await serve("""
        zones: {z: {key: all, rate: 1r/m, when: {$arg_q: café}}}
        routes: [{path: /café, upstream: BACKEND, limits: z}, {upstream: BACKEND}]
    """)
    data = request().replace(b"/", target, 1)
    assert [(await proxy.ask(data)).status for _ in range(2)] == [200, 429]


async def test_thousands_of_arguments_hide_none_from_a_limit_or_from_masking(serve, tmp_path):
    log = tmp_path / "access.log"
    proxy = await serve(f"access_log: {log}\n" + ONE_A_MINUTE.replace("remote_addr", "arg_key"))
    assert await proxy.statuses(2, "/?" + "a&" * 30_000 + "%4Bey=secret") == [200, 429]
    await until(lambda: log.read_text().count("\n") == 2)
    assert "secret" not in log.read_text()
    assert log.read_text().count("a&") == 2 * MAX_MASKED_ARGUMENTS


async def test_each_request_on_a_connection_is_routed_by_its_own_host(serve):
    proxy = await serve("""
        routes: [{host: a.test, respond: {status: 201}}, {respond: {status: 202}}]
    """)
    wire, statuses = await proxy.connect(), []
    for host in ["a.test", "a.test", "b.test", "a,b", "a,b", "A.test:80"]:
        wire.send(request(headers={"Host": host}))
        statuses.append((await wire.read_message()).status)
    wire.send(b"GET / HTTP/1.0\r\n\r\n")
    statuses.append((await wire.read_message()).status)
    assert statuses == [201, 201, 202, 400, 400, 201, 202]
