"""When an answer's usage is settled, and what each kind of answer costs."""

import gzip
import json
import select

import pytest

from dripgate.engine.costs import Pricing
from tests.support import llm
from tests.support.fleet import in_flight
from tests.support.llm import JSON, LAST_CHUNK, SSE, chunk, head
from tests.support.wire import chunked, request, until

CAPACITY = 100_000
BUCKET = f"algorithm: token_bucket, key: k, rate: 1r/d, capacity: {CAPACITY}"
ZONES = f"""
zones:
  tokens: {{{BUCKET}, cost: $llm_tokens}}
  input: {{{BUCKET}, cost: $llm_input_tokens, reserve: 0}}
  output: {{{BUCKET}, cost: $llm_output_tokens, reserve: 0}}
  plain: {{{BUCKET}}}
  bytes: {{algorithm: bandwidth, key: k, rate: 1k/s}}
"""
# 10 tokens of prompt, and 500 of output.
BODY = json.dumps({"prompt": "word" * 10, "max_tokens": 500}).encode()
POST = request(method="POST", body=BODY)
TEXT = ["word" * 10] * 10


async def spent(proxy, zone="tokens"):
    return CAPACITY - (await proxy.limiter.look_up(zone, "k", proxy.clock.now_ms())).remaining


@pytest.fixture
def forwarded(serve, backend):
    """Sends a request, and gives the proxy and both ends once the backend has read it."""

    async def start(yaml="limits: tokens", data=POST):
        async def script(wire):
            backend.requests.append(await wire.read_message())
            await until(lambda: False)

        backend.script = script
        proxy = await serve(ZONES + yaml)
        client = await proxy.connect(data)
        await until(lambda: backend.requests)
        return proxy, client, backend.wires[0]

    return start


@pytest.mark.parametrize("make", llm.FORMATS, ids=lambda make: make.__name__)
async def test_each_variable_is_charged_as_reported(forwarded, make):
    proxy, client, server = await forwarded("limits: [input, output, tokens]")
    assert await spent(proxy) == 510
    answer = make()
    await llm.send_answer(server, answer, range(0, len(answer.body), 97))
    assert (await client.read_message()).body == answer.body
    assert tuple([await spent(proxy, z) for z in ("input", "output", "tokens")]) == answer.usage


@pytest.mark.parametrize(
    "make", [llm.chat_stream, llm.responses_stream, llm.anthropic_stream, llm.ollama_stream]
)
async def test_no_byte_is_held_back_and_the_last_event_finds_the_cost_settled(forwarded, make):
    proxy, client, server = await forwarded()
    answer = make()
    server.send(head(answer.content_type))
    await client.read_head()
    body = answer.body.rstrip()
    for piece in llm.cut(body, [*range(0, len(body), 61), len(body) - 1]):
        assert await spent(proxy) == 510
        server.send(chunk(piece))
        assert await client.read_exactly(len(chunk(piece))) == chunk(piece)
    assert await spent(proxy) == answer.usage[2]
    client.close()
    await until(lambda: not in_flight(proxy))
    assert await spent(proxy) == answer.usage[2]


@pytest.mark.parametrize("is_sized", [True, False])
async def test_a_plain_answer_is_settled_before_its_end_is_sent(forwarded, monkeypatch, is_sized):
    proxy, client, server = await forwarded()
    body, had_arrived = llm.chat().body, []
    server.send(head(JSON, len(body)) + body[:-1] if is_sized else head(JSON) + chunk(body))
    await client.read_until(body[:-1] if is_sized else chunk(body))
    after_response, client_socket = Pricing.after_response, client.writer.get_extra_info("socket")

    def spy(*arguments):
        had_arrived.append(bool(select.select([client_socket], [], [], 0.02)[0]))
        return after_response(*arguments)

    monkeypatch.setattr(Pricing, "after_response", spy)
    server.send(body[-1:] if is_sized else LAST_CHUNK)
    await client.read_exactly(1)
    assert (had_arrived, await spent(proxy)) == ([False], llm.chat().usage[2])


@pytest.mark.parametrize("leaver", ["client", "backend"])
async def test_a_stream_cut_short_costs_the_text_that_passed(forwarded, leaver):
    proxy, client, server = await forwarded()
    part = chunk(b"".join(llm.chat_stream(TEXT).events[:6]))
    server.send(head(SSE) + part)
    await client.read_until(part)
    (client if leaver == "client" else server).close()
    await until(lambda: not in_flight(proxy))
    assert await spent(proxy) == 10 + 50


async def test_a_client_that_leaves_before_any_answer_keeps_its_reservation(forwarded):
    proxy, client, _ = await forwarded()
    client.close()
    await until(lambda: not in_flight(proxy))
    assert await spent(proxy) == 510


async def test_the_access_log_has_the_estimate_that_a_replay_needs(forwarded, tmp_path):
    log = tmp_path / "access.log"
    _, client, server = await forwarded(f"limits: tokens\naccess_log: {log}")
    await llm.send_answer(server, llm.chat_stream())
    await client.read_message()
    assert json.loads(await until(log.read_text))["llm_estimate"] == 510


@pytest.mark.parametrize(
    ("data", "prompt_tokens"),
    [
        (request(method="POST", body=bytes(400)), 100),
        (
            request(method="POST", headers={"Transfer-Encoding": "chunked"}) + chunked(bytes(8000)),
            2000,
        ),
    ],
    ids=["sized", "chunked"],
)
async def test_a_prompt_that_was_not_read_is_not_free(forwarded, data, prompt_tokens):
    proxy, client, server = await forwarded("limits: input", data)
    await llm.send_answer(server, llm.chat_stream(has_usage=False))
    await client.read_message()
    assert await spent(proxy, "input") == prompt_tokens


@pytest.mark.parametrize(
    ("data", "status"),
    [(head(JSON, 2, 400) + b"{}", 400), (b"nonsense\r\n\r\n", 502), (b"", 504)],
)
async def test_an_error_costs_nothing(forwarded, data, status):
    proxy, client, server = await forwarded("timeouts: {read: 5s}\nlimits: tokens")
    server.send(data) if data else proxy.age(6000)
    assert (await client.read_message()).status == status
    assert await spent(proxy) == 0


async def test_an_answer_to_head_costs_nothing(forwarded):
    proxy, client, server = await forwarded(data=request(method="HEAD"))
    server.send(head(JSON, 4000))
    await client.read_head()
    assert (in_flight(proxy), await spent(proxy)) == (0, 0)


@pytest.mark.parametrize(("status", "cost"), [(200, 10 + 2), (404, 0), (444, 0)])
async def test_a_routes_own_response_is_charged_like_a_backends(serve, status, cost):
    body = ", body: '12345678'" * (status != 444)
    proxy = await serve(
        ZONES + f"routes: [{{limits: tokens, respond: {{status: {status}{body}}}}}]"
    )
    await (await proxy.connect(POST)).reader.read(1)
    assert await spent(proxy) == cost


async def test_a_tunnel_keeps_its_reservation(forwarded):
    upgrade = {"Connection": "upgrade", "Upgrade": "websocket"}
    proxy, client, server = await forwarded(data=request(headers=upgrade))
    server.send(b"HTTP/1.1 101 Yes\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")
    server.send(llm.chat().body)
    await client.read_until(llm.chat().body)
    server.close()
    await until(lambda: not in_flight(proxy))
    assert await spent(proxy) == 1024


async def test_a_paced_answer_is_settled_when_it_has_arrived(forwarded, clock):
    proxy, client, server = await forwarded("limits: [tokens, bytes]")
    answer = llm.chat(["word" * 1000])
    server.send(head(JSON, len(answer.body)) + answer.body)
    await client.read_head()
    assert (in_flight(proxy), await spent(proxy)) == (1, answer.usage[2])
    await until(lambda: clock.advance(1000) or not in_flight(proxy))
    assert await client.read_exactly(len(answer.body)) == answer.body
    assert await spent(proxy) == answer.usage[2]


async def test_a_backend_that_compresses_all_the_same_is_read(forwarded):
    proxy, client, server = await forwarded()
    packed = gzip.compress(llm.chat().body)
    server.send(head(JSON, more="Content-Encoding: gzip\r\n") + chunk(packed) + LAST_CHUNK)
    assert (await client.read_message()).body == packed
    assert await spent(proxy) == llm.chat().usage[2]


@pytest.mark.parametrize(
    ("yaml", "encoding"),
    [
        ("limits: tokens", "identity"),
        ("limits: {zone: plain, cost: $llm_output_tokens}", "identity"),
        (
            "maps: {m: {from: $llm_tokens, values: {0: 0}, default: 1}}\n"
            "limits: {zone: plain, cost: $m}",
            "identity",
        ),
        ("limits: plain", "gzip, br"),
        ("limits: {zone: tokens, cost: 1}", "gzip, br"),
        (
            "routes: [{upstream: BACKEND, limits: tokens,"
            " request_headers: {set: {accept-encoding: gzip}}}]",
            "gzip",
        ),
    ],
)
async def test_only_a_route_that_reads_usage_asks_for_no_compression(
    forwarded, backend, yaml, encoding
):
    await forwarded(
        yaml, request(method="POST", headers={"Accept-Encoding": "gzip, br"}, body=BODY)
    )
    assert backend.requests[0].values("accept-encoding") == [encoding]
    assert backend.requests[0].body == BODY
