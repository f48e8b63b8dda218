"""A request's id: who sets it, and who gets it."""

import json
import re

import pytest

from tests.support.wire import answering, request, until

SETTING = "request_id: X-Request-Id\n"
TRUSTING = SETTING + "trusted_proxies: [127.0.0.1]\n"
NAME = "x-request-id"


def is_made(request_id):
    return re.fullmatch("[0-9a-f]{32}", request_id) is not None


async def test_the_backend_the_client_and_the_log_get_one_new_id(serve, backend, tmp_path):
    path = tmp_path / "access.log"
    proxy = await serve(f"""
        request_id: X-Request-Id
        allow_underscores: true
        access_log: {{to: {path}, fields: {{again: $request_id}}}}
    """)
    forged = {"x-request-ID": "mine", "X_Request_Id": "mine", "Connection": "X-Request-Id"}
    ids = [(await proxy.get(headers=headers)).header(NAME) for headers in (forged, {NAME: "mine"})]
    assert all(map(is_made, ids))
    assert ids[0] != ids[1]
    assert [each.header(NAME) for each in backend.requests] == ids
    assert not any(b"mine" in each.head for each in backend.requests)
    await until(lambda: path.read_text().count("\n") == 2)
    lines = map(json.loads, path.read_text().splitlines())
    assert [(line["request_id"], line["again"]) for line in lines] == [(each, each) for each in ids]


@pytest.mark.parametrize(
    "sent", ["7", "f81d4fae-7dec-11d0-a765-00a0c91e6bf6", "Root=1-67891233-abc;Self=1", "x" * 128]
)
async def test_a_trusted_peers_id_is_kept(serve, backend, sent):
    proxy = await serve(TRUSTING)
    assert (await proxy.get(headers={NAME: sent})).header(NAME) == sent
    assert backend.requests[0].header(NAME) == sent
    assert is_made((await proxy.get(headers={NAME: sent}, source="127.0.0.2")).header(NAME))


@pytest.mark.parametrize(
    "sent", ["", "x" * 129, 'a"b', "a\\", "<b>", "a b", "é", f"a\r\n{NAME}: a"]
)
async def test_a_trusted_peers_odd_id_is_replaced(serve, backend, sent):
    proxy = await serve(TRUSTING)
    request_id = (await proxy.get(headers={NAME: sent})).header(NAME)
    assert is_made(request_id)
    assert backend.requests[0].header(NAME) == request_id


@pytest.mark.parametrize(
    ("status", "lines"),
    [(b"200 OK", b"Content-Length: 0"), (b"101 Yes", b"Connection: upgrade\r\nUpgrade: websocket")],
)
async def test_it_takes_the_place_of_the_backends(serve, backend, status, lines):
    backend.script = answering(b"HTTP/1.1 %b\r\nx-request-id: own\r\n%b\r\n\r\n" % (status, lines))
    proxy = await serve(SETTING)
    answer = await proxy.get(headers={"Connection": "Upgrade", "Upgrade": "websocket"})
    assert answer.first_line.endswith(status)
    assert is_made(answer.header(NAME))


async def test_every_answer_of_our_own_has_one(serve, backend):
    backend.script = answering(close=True)
    proxy = await serve("""
        request_id: X-Request-Id
        cors: {origins: "*"}
        zones: {z: {key: $remote_addr, rate: 1r/h}}
        routes:
          - {path: /own, limits: z, respond: {headers: {X-Request-Id: fixed}}}
          - {path: /broken, upstream: BACKEND}
    """)
    targets = "/own", "/own", "/own", "/nowhere", "/broken", "/%zz"
    sent = [*map(request, targets), request("*", method="OPTIONS"), b"GET / HTTP/1.1\r\n:\r\n\r\n"]
    answers = [await proxy.ask(data) for data in sent]
    assert [each.status for each in answers] == [200, 429, 429, 404, 502, 400, 200, 400]
    assert len({each.header(NAME) for each in answers if is_made(each.header(NAME))}) == len(sent)
    assert "X-Request-Id" in answers[1].header("access-control-expose-headers")


@pytest.mark.parametrize("gateway", ["traefik", "envoy"])
async def test_a_gateway_that_asks_is_trusted(serve, gateway):
    proxy = await serve(f"""
        request_id: X-Request-Id
        listen: [{{address: '127.0.0.1:0', decide_for: {gateway}}}]
        zones: {{z: {{key: $remote_addr, rate: 1r/h}}}}
        limits: z
    """)
    original = {"Method": "GET", "Proto": "http", "Host": "a", "Uri": "/", "For": "192.0.2.1"}
    check = {f"X-Forwarded-{name}": value for name, value in original.items()}
    admitted, refused = await proxy.get(headers=check), await proxy.get(headers=check | {NAME: "7"})
    assert (admitted.status, is_made(admitted.header(NAME))) == (200, True)
    assert (refused.status, refused.header(NAME)) == (429, "7")


COPYING = "routes: [{upstream: BACKEND, request_headers: {set: {A: $request_id, B: $request_id}}}]"


async def test_without_the_setting_only_the_variable_exists(serve, backend):
    proxy = await serve(COPYING)
    for _ in range(2):
        assert (await proxy.get(headers={NAME: "mine"})).header(NAME) is None
    first, second = backend.requests
    assert is_made(first.header("a"))
    assert first.header("a") == first.header("b") != second.header("a")
    assert first.header(NAME) == "mine"


async def test_a_map_of_that_name_keeps_its_meaning(serve, backend):
    proxy = await serve(
        f"{SETTING}maps: {{request_id: {{from: $uri, default: mapped}}}}\n{COPYING}"
    )
    assert is_made((await proxy.get()).header(NAME))
    assert backend.requests[0].header("a") == "mapped"
