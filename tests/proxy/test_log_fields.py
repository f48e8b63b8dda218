"""The access log's configured fields."""

import json
import re
from textwrap import dedent

import pytest

from dripgate.config.access_log import BUILT_IN_FIELDS
from tests.support.issuer import SECRET, bearer, token
from tests.support.simulating import Simulator
from tests.support.wire import answering, request, until

JWT = f"jwt: {{secret: {SECRET}, algorithms: [HS256], audience: api}}\n"
JSON = {"Content-Type": "application/json"}


@pytest.fixture
def logging(serve, tmp_path):
    """Starts a proxy with these fields. Its `logged(count)` waits for them in so many lines."""
    path = tmp_path / "access.log"

    async def start(fields, more=""):
        async def logged(count):
            await until(lambda: path.read_text().count("\n") >= count)
            lines = map(json.loads, path.read_text().splitlines())
            return [[line[name] for name in line if name not in BUILT_IN_FIELDS] for line in lines]

        named = json.dumps({f"f{number}": text for number, text in enumerate(fields)})
        yaml = f"access_log: {{to: {path}, fields: {named}}}\n{dedent(more)}"
        proxy = await serve(yaml)
        proxy.logged, proxy.log, proxy.yaml = logged, path, yaml
        return proxy

    return start


def is_hash(text):
    return re.fullmatch("[0-9a-f]{16}", text) is not None


async def test_fields_have_the_request_its_claims_and_its_response(logging, backend):
    backend.script = answering(b"HTTP/1.1 201 Made\r\nX-Cache: miss\r\nContent-Length: 0\r\n\r\n")
    fields = ["$jwt_sub", "$http_traceparent", "$status/$upstream_http_x_cache", "$kind", "eu"]
    more = """
        maps: {kind: {from: $status, values: {2xx: good}, default: bad}}
        routes: [{path: /a, upstream: BACKEND}]
    """
    proxy = await logging(fields, JWT + dedent(more))
    await proxy.get("/a", headers=bearer(token(algorithm="HS256")) | {"traceparent": "00-ab-01"})
    await proxy.get("/b", headers=bearer(token(algorithm="HS256", sub="bob")))
    await proxy.get("/b", headers=bearer("junk"))
    assert await proxy.logged(3) == [
        ["ann", "00-ab-01", "201/miss", "good", "eu"],
        ["bob", "", "404/", "bad", "eu"],
        ["", "", "404/", "bad", "eu"],
    ]


async def test_no_request_waits_for_keys_for_the_logs_sake(logging, issuer):
    proxy = await logging(["$jwt_sub"], issuer.setting)
    assert (await proxy.get(headers=bearer(token()))).status == 200
    assert await proxy.logged(1) == [[""]]


async def test_secrets_are_hashes_wherever_they_appear(logging, backend):
    backend.script = answering(b"HTTP/1.1 204 No\r\nSet-Cookie: s=sesame\r\n\r\n")
    secret = ["$arg_k", "$arg_access_token", "$http_x_client", "$http_x_apikey", "$bearer_token"]
    secret += ["$cookie_s", "$http_authorization", "$http_cookie", "$upstream_http_set_cookie"]
    secret += ["$part", "$chained", "$query"]
    shown = ["$name", "$http_x_tenant", "$args", "$request_uri", "key $arg_k", "$cookie_none"]
    more = """
        zones: {z: {key: $arg_k$http_x_client, rate: 1r/s}}
        limits: z
        maps:
          name: {from: $http_x_known, values: {sesame: acme}}
          part: {from: $http_x_known, values: {'~(.+)': $1}}
          chained: {from: $uri, default: $part}
          query: {from: $uri, default: $args}
    """
    proxy = await logging(secret + shown, more)
    headers = dict.fromkeys(["X-Client", "X-ApiKey", "X-Known"], "sesame") | bearer("sesame")
    headers |= {"Cookie": "s=sesame", "X-Tenant": "north"}
    await proxy.get("/?k=sesame&page=2&access_token=sesame", headers=headers)
    (values,) = await proxy.logged(1)
    assert "sesame" not in proxy.log.read_text()
    assert all(map(is_hash, values[: len(secret)]))
    assert len(set(values[:6])) == 1
    query = f"k={values[0]}&page=2&access_token={values[0]}"
    assert values[len(secret) :] == ["acme", "north", query, f"/?{query}", f"key {values[0]}", ""]


async def test_a_url_in_a_header_is_masked_as_the_uri_is(logging, backend):
    url = "https://ann:sesame@example.com/a?k=sesame&page=2"
    head = f"HTTP/1.1 302 Found\r\nLocation: {url}#token=sesame\r\nContent-Length: 0\r\n\r\n"
    backend.script = answering(head.encode())
    sent = ["Referer", "X-Original-URL", "X-Forwarded-Uri", "X-Envoy-Original-Path"]
    fields = [f"$http_{name.replace('-', '_')}" for name in sent]
    more = """
        zones: {z: {key: $arg_k, rate: 1r/s}}
        limits: z
        maps: {came_from: {from: $uri, default: $http_referer}}
    """
    proxy = await logging([*fields, "$upstream_http_location", "$came_from", "$arg_k"], more)
    await proxy.get("/?k=sesame", headers=dict.fromkeys(sent, url))
    ((*urls, location, mapped, key),) = await proxy.logged(1)
    assert "sesame" not in proxy.log.read_text()
    assert set(urls) == {location.partition("#")[0]} == {f"https://example.com/a?k={key}&page=2"}
    assert is_hash(mapped)


async def test_a_value_is_bounded_and_stays_text(logging):
    proxy = await logging(["$arg_a"])
    for text in "%22,%22status%22:1%0A%5C", "12", "%FF%C3%A9", "x" * 5000:
        await proxy.get(f"/?a={text}")
    cut = "x" * 509 + "..."
    assert await proxy.logged(4) == [['","status":1\n\\'], ["12"], ["\ufffdé"], [cut]]


async def test_what_is_ambiguous_or_not_known_is_null_and_refuses_nothing(logging):
    proxy = await logging(["a=$arg_a", "$body_model", "$llm_tokens", "$host$server_name", "eu"])
    sent = [
        request("/?a=1&a=2", JSON, "POST", b'{"model": "m"}'),
        request("*", method="OPTIONS"),
        request("/%zz"),
    ]
    assert [(await proxy.ask(data)).status for data in sent] == [200, 200, 400]
    assert await proxy.logged(3) == [
        [None, None, None, "example.com_", "eu"],
        ["a=", None, None, "example.com", "eu"],
        [None, None, None, None, "eu"],
    ]


async def test_a_body_that_a_limit_has_read_is_at_hand(logging):
    zones = "zones: {z: {key: $body_user, rate: 1r/h, burst: 9, nodelay: true}}\nlimits: z"
    proxy = await logging(["$body_model", "$body_user"], zones)
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    bodies = (JSON, b'{"model": "m", "user": "ann"}'), (form, b"user=ann&model=a&model=a&model=b")
    for headers, body in bodies:
        assert (await proxy.get(method="POST", headers=headers, body=body)).status == 200
    (model, user), second = await proxy.logged(2)
    assert (model, is_hash(user), second) == ("m", True, [None, user])


async def test_the_usage_that_a_cost_has_read_is_at_hand(logging, backend):
    body = b'{"usage": {"prompt_tokens": 3, "completion_tokens": 4, "total_tokens": 7}}'
    head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    backend.script = answering(head % len(body) + body)
    zone = (
        "{key: all, algorithm: fixed_window, limit: 99, window: 1h, cost: $llm_tokens, reserve: 1}"
    )
    proxy = await logging(["$llm_output_tokens"], f"zones: {{z: {zone}}}\nlimits: z")
    await proxy.get()
    assert await proxy.logged(1) == [["4"]]


async def test_the_log_replays_with_its_claims(logging, tmp_path):
    more = JWT + "request_id: X-Id\nzones: {z: {key: $jwt_sub, rate: 1r/h}}\nlimits: z"
    proxy = await logging(["$jwt_sub", "$body_a", "$status"], more)
    for subject in "ann", "bob", "ann":
        await proxy.get(headers=bearer(token(algorithm="HS256", sub=subject)))
    await proxy.logged(3)
    outcomes = Simulator(tmp_path).outcomes(proxy.log.read_bytes(), config=proxy.yaml)
    assert outcomes == ["PASSED", "PASSED", "REJECTED"]
