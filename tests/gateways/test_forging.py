"""Nothing that a client sends changes which request is judged, or lets one pass unjudged.

The gateways that can admit requests while dripgate is down are tried that way too, since there a
check that a client can make fail would be a way in.
"""

import pytest
import pytest_asyncio

from tests.support.site import GATEWAYS, OPEN_GATEWAYS, new_address, reached_the_app

pytestmark = pytest.mark.asyncio(loop_scope="module")

# `login` applies only if the method, the scheme, the host and the path are all read rightly.
SETTINGS = """
zones:
  login: {key: $remote_addr, rate: 1r/h, when: {$request_method: POST, $scheme: http}}
  anything: {key: $remote_addr, rate: 1r/h}
  per_key: {key: $http_x_api_key, rate: 1r/h}
limits: []
routes:
  - {host: shop.example, path: = /login, limits: login}
  - {host: shop.example, path: = /keys, limits: per_key}
  - {host: shop.example, path: /}
  - {host: other.example}
  - {limits: anything}
"""
BYSTANDER = "127.0.0.99"
FORGERIES = {
    "X-Original-Method": "GET",
    "X-Original-URL": "https://other.example/free",
    "X-Original-URI": "/free",
    "X-Real-IP": BYSTANDER,
    "X-Forwarded-Method": "GET",
    "X-Forwarded-Proto": "https",
    "X-Forwarded-Host": "other.example",
    "X-Forwarded-Uri": "/free",
    "X-Forwarded-Prefix": "/free",
    "X-Forwarded-For": BYSTANDER,
    "Forwarded": f"for={BYSTANDER};host=other.example;proto=https",
    "X-HTTP-Method-Override": "GET",
    "X-Request-Id": "0123456789abcdef0123456789abcdef",
    "X-Dripgate-Status": "200",
    "X-Envoy-External-Address": BYSTANDER,
    "X-Envoy-Original-Path": "/free",
    "X-Envoy-Internal": "true",
    "X-Envoy-Upstream-Rq-Timeout-Ms": "1",
    "X-Envoy-Retry-On": "retriable-status-codes",
    "X-Envoy-Retriable-Status-Codes": "200",
}
FORGED_LINES = [f"{name}: {value}" for name, value in FORGERIES.items()]
FORGED_HEADS = [
    *([line] for line in FORGED_LINES),
    *([line, line] for line in FORGED_LINES),
    *([f"{name}:"] for name in FORGERIES),
    *([f"{name.replace('-', '_')}: {value}"] for name, value in FORGERIES.items()),
    *([f"Connection: {name}"] for name in FORGERIES),
    FORGED_LINES,
    [*FORGED_LINES, f"Connection: keep-alive, {', '.join(FORGERIES)}"],
    [f"X-Forwarded-For: {BYSTANDER}, unknown,"],
    ["Connection: Upgrade", "Upgrade: websocket", *FORGED_LINES[:10]],
]


def post(target="/login", *lines, host="shop.example", method="POST", version="1.1"):
    hosts = [] if host is None else [f"Host: {host}"]
    head = [f"{method} {target} HTTP/{version}", *hosts, *lines, "Content-Length: 0", "", ""]
    return "\r\n".join(head).encode("latin-1")


async def gets_through(gateway, data, source):
    try:
        return reached_the_app(await gateway.ask(data, source))
    except (ConnectionError, EOFError):
        return False


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=GATEWAYS + OPEN_GATEWAYS)
async def gateway(request, site):
    return await site.start_gateway(request.param)


async def test_a_forged_header_is_charged_to_its_sender_and_frees_nobody(gateway):
    for lines in FORGED_HEADS:
        client, forged = new_address(), post("/login", *lines)
        first = await gateway.ask(forged, client)
        # The gateway may itself reject a head, such as one that asks for an upgrade.
        if reached_the_app(first):
            assert (await gateway.ask(forged, client)).status == 429, lines
            assert (await gateway.ask(post(), client)).status == 429, lines
        else:
            assert first.status in (400, 403), lines
            assert any(line.startswith("Connection") for line in lines), lines


async def test_a_client_cannot_spend_anothers_allowance(gateway, client):
    lines = [line.replace(BYSTANDER, client) for line in FORGED_LINES]
    assert reached_the_app(await gateway.ask(post("/login", *lines), new_address()))
    assert reached_the_app(await gateway.ask(post(), client))


async def test_a_key_that_the_app_sees_is_charged(site, gateway):
    key = new_address()
    assert reached_the_app(await gateway.ask(post("/keys", f"X-Api-Key: {key}")))
    for lines in (
        [f"X-Api-Key: {key}", "Connection: X-Api-Key"],
        [f"X-Api-Key: {key}", "Connection: close", "Connection: x-api-key"],
        [f"x-api-key:   {key}  "],
        [f"X-Api-Key: {key}", f"X-Api-Key: {key}"],
        [f"X-Api-Key: {key}", "X-Api-Key: other"],
        ["X-Api-Key: another", f"X-Api-Key: {key}"],
        [f"X-Api-Key: {key}", "X-Api-Key:"],
        [f"X_Api_Key: {key}"],
        [f"X.Api.Key: {key}"],
        [f"X_Api_Key: {key}", "X-Api-Key: a-third"],
    ):
        if await gets_through(gateway, post("/keys", *lines), None):
            assert key.encode() not in site.app.requests[-1].head, lines


async def test_no_spelling_of_the_path_or_the_host_frees_a_client(gateway, client):
    assert await gets_through(gateway, post(), client)
    targets = [
        *("/login?x=/free", "//login", "/./login", "/free/../login", "/free/%2e%2e/login"),
        *("/%6cogin", "/free%2F..%2Flogin", "/../login", "/login?#"),
        *("/login?%zz", "/login?\xff", "/login%00", "login", "http://shop.example/login"),
        *("HTTP://SHOP.EXAMPLE:80/login", "https://shop.example/login"),
        "http://other.example@shop.example/login",
    ]
    hosts = [
        *("SHOP.example", "shop.example.", "shop.example:80", "shop.example:", "shop.example?"),
        *("shop.example#", "shop.example/free?", "other.example@shop.example"),
    ]
    attempts = [
        *map(post, targets),
        *(post(host=host) for host in hosts),
        post("http://shop.example/login", host="other.example"),
        post("/login", "Host: other.example"),
        post("/login", "Connection: Host"),
        post(version="1.0"),
    ]
    # The last route has the hosts that are read as some other name.
    assert await gets_through(gateway, post(host="unknown.example"), client)
    assert [each for each in attempts if await gets_through(gateway, each, client)] == []


async def test_no_odd_request_passes_unjudged(gateway, client):
    def odd(target="/", *lines, host="unknown.example", **options):
        return post(target, *lines, host=host, **options)

    assert await gets_through(gateway, odd(), client)
    sizes = (4_000, 8_100, 30_000, 58_000, 61_300, 66_000, 200_000)
    attempts = [
        *(odd("/", "X-Filler: " + "x" * size) for size in sizes),
        *(odd("/" + "x" * size) for size in sizes),
        *(odd("/", *[f"X-{n}: x" for n in range(count)]) for count in (90, 97, 990, 1_100)),
        odd("/", *[f"X-{n}: " + "x" * 7_900 for n in range(4)]),
        odd("/", "Connection: " + ",".join(f"x{n}" for n in range(200))),
        *(odd(method=name) for name in ("BREW", "PURGE", "get", "TRACE", "CONNECT", "M" * 100)),
        *(odd(host=host) for host in ("", "[", "a b", "a..b", "\xff", "a:b:c", "x" * 300, None)),
        *(
            odd(target)
            for target in ("*", "/%", "/#x", "/\xff", "/\x7f", "/a b", "http://a", "http://a?b")
        ),
        odd(host=None, version="1.0"),
        odd("*", method="OPTIONS"),
        odd("unknown.example:80", method="CONNECT"),
        *(odd("/", f"X-Odd: a{character}b") for character in "\x00\x01\x7f\xff\t"),
        *(odd("/", line) for line in ("X Odd: a", "X(Odd): a", "X.Odd: a", "X-Odd: a\r\n b")),
        *(odd("/", line) for line in ("Expect: nothing", "TE: trailers", "Upgrade: h2c")),
        odd("/", "Connection: Upgrade", "Upgrade: websocket", method="GET"),
        odd("/", "Content-Type: application/grpc"),
        odd("/", "Transfer-Encoding: gzip"),
    ]
    passed = [each[:80] for each in attempts if await gets_through(gateway, each, client)]
    assert passed == []
    assert await gets_through(gateway, odd(), new_address())
