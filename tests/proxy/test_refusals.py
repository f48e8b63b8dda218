"""What a client is told: rate-limit headers, a refusal's body, and CORS."""

import asyncio
import json

import http_sfv
import pytest

from tests.support.wire import answering, request, until

ZONES = """
zones:
  daily: {algorithm: fixed_window, key: a, limit: 1000, window: 1d}
  minute: {algorithm: sliding_window, key: a, limit: 2, window: 1m}
  tokens: {algorithm: token_bucket, key: a, rate: 1r/s, capacity: 5}
  leaky: {key: a, rate: 6r/m, burst: 1, nodelay: true}
  slots: {algorithm: concurrency, key: a, limit: 4}
  bytes: {algorithm: bandwidth, key: a, rate: 1m/s, burst: 1m}
  trial: {key: a, rate: 1r/h, dry_run: true}
  absent: {key: $http_x_absent, rate: 1r/h}
"""
PROBLEM_TYPES = "https://iana.org/assignments/http-problem-types"
APP = "https://app.example.com"


def members(message, name):
    """A Structured Field list, as each member's parameters by its name."""
    parsed = http_sfv.List()
    parsed.parse(", ".join(message.values(name)).encode())
    assert all(type(item.value) is str for item in parsed)
    return {item.value: dict(item.params) for item in parsed}


def x_ratelimit(message):
    return [int(message.header(f"x-ratelimit-{name}")) for name in ("limit", "remaining", "reset")]


def backend_saying(*lines):
    return answering("\r\n".join(["HTTP/1.1 204 No Content", *lines, "", ""]).encode())


async def test_each_zone_that_can_refuse_this_request_is_advertised(serve, clock):
    proxy = await serve(
        ZONES + "limits: [daily, minute, tokens, leaky, slots, bytes, trial, absent]"
    )
    clock.advance(20_500)
    answer = await proxy.get()
    assert members(answer, "ratelimit-policy") == {
        "daily": {"q": 1000, "w": 86400},
        "minute": {"q": 2, "w": 60},
        "tokens": {"q": 5, "w": 5},
        "leaky": {"q": 2, "w": 20},
        "slots": {"q": 4, "qu": "concurrent-requests"},
    }
    assert members(answer, "ratelimit") == {
        "daily": {"r": 999, "t": 86380},
        "minute": {"r": 1, "t": 100},
        "tokens": {"r": 4, "t": 1},
        "leaky": {"r": 1, "t": 10},
        "slots": {"r": 3},
    }


async def test_a_refusal_reports_its_refusers_and_no_time_past_retry_after(serve):
    proxy = await serve(ZONES + "limits: [daily, leaky, trial, minute]")
    assert await proxy.statuses(2) == [200, 200]
    refusal = await proxy.get()
    assert refusal.header("retry-after") == "90"
    assert members(refusal, "ratelimit") == {
        "leaky": {"r": 0, "t": 10},
        "minute": {"r": 0, "t": 90},
    }
    assert list(members(refusal, "ratelimit-policy")) == ["daily", "leaky", "minute"]


async def test_the_backends_own_members_are_kept(serve, backend):
    backend.script = backend_saying('RateLimit-Policy: "app";q=7;w=1', 'ratelimit: "app";r=6')
    answer = await (await serve(ZONES + "limits: tokens")).get()
    assert members(answer, "ratelimit") == {"app": {"r": 6}, "tokens": {"r": 4, "t": 1}}
    assert list(members(answer, "ratelimit-policy")) == ["app", "tokens"]


async def test_dripgates_own_answers_to_an_admitted_request_are_advised_too(serve, backend):
    backend.script = answering(close=True)
    routes = "routes: [{path: /own, respond: {status: 403}}, {upstream: BACKEND}]"
    proxy = await serve(f"{ZONES}limits: tokens\n{routes}")
    for path, status, remaining in [("/own", 403, 4), ("/", 502, 3)]:
        answer = await proxy.get(path)
        assert (answer.status, members(answer, "ratelimit")["tokens"]["r"]) == (status, remaining)


@pytest.mark.parametrize("style", ["ietf", "x-ratelimit"])
async def test_a_dry_run_is_not_advertised(serve, style):
    proxy = await serve(f"{ZONES}limits: trial\nheaders: {style}")
    for _ in range(2):
        assert b"ratelimit" not in (await proxy.get()).head.lower()


async def test_x_ratelimit_tells_of_the_zone_nearest_exhaustion(serve):
    proxy = await serve(ZONES + "limits: [daily, leaky, tokens]\nheaders: x-ratelimit")
    answers = [await proxy.get() for _ in range(3)]
    assert list(map(x_ratelimit, answers)) == [[2, 1, 10], [2, 0, 10], [2, 0, 10]]
    assert answers[2].header("retry-after") == "10"
    assert not any(answer.values("ratelimit") for answer in answers)


async def test_nearness_to_exhaustion_counts_the_cost(serve):
    proxy = await serve(ZONES + "limits: [tokens, {zone: daily, cost: 400}]\nheaders: x-ratelimit")
    assert x_ratelimit(await proxy.get()) == [1000, 600, 86400]


@pytest.mark.parametrize(("theirs", "shown"), [(3, [50, 3, 7]), (49, [5, 4, 1])])
async def test_of_two_x_ratelimits_the_one_with_less_left_is_sent(serve, backend, theirs, shown):
    backend.script = backend_saying(
        "x-ratelimit-limit: 50", f"X-RateLimit-Remaining: {theirs}", "X-Ratelimit-Reset: 7"
    )
    proxy = await serve(ZONES + "limits: tokens\nheaders: x-ratelimit")
    assert x_ratelimit(await proxy.get()) == shown


async def test_headers_none_leaves_only_retry_after(serve):
    proxy = await serve(ZONES + "limits: leaky\nheaders: none")
    answers = [await proxy.get() for _ in range(3)]
    assert not any(b"ratelimit" in answer.head.lower() for answer in answers)
    assert [answer.header("retry-after") for answer in answers] == [None, None, "10"]


@pytest.mark.parametrize(
    ("status", "title"), [(429, "Too Many Requests"), (503, "Service Unavailable")]
)
async def test_a_refusal_is_a_problem_that_names_the_violated_policies(serve, status, title):
    proxy = await serve(f"{ZONES}limits: [daily, minute, trial, leaky]\nstatus: {status}")
    await proxy.statuses(2)
    refusal = await proxy.get()
    assert refusal.header("content-type") == "application/problem+json"
    assert refusal.header("cache-control") == "no-store"
    assert json.loads(refusal.body) == {
        "type": f"{PROBLEM_TYPES}#quota-exceeded",
        "title": title,
        "status": status,
        "violated-policies": ["minute", "leaky"],
    }


async def test_a_refused_head_request_gets_no_body(serve):
    proxy = await serve(ZONES + "limits: leaky")
    await proxy.statuses(2)
    wire = await proxy.connect(request(method="HEAD") + request())
    assert (await wire.read_head()).status == 429
    assert (await wire.read_head()).first_line == b"HTTP/1.1 429 Too Many Requests"


@pytest.mark.parametrize(
    ("setting", "content_type"),
    [("", "text/plain; charset=utf-8"), (", content_type: text/html", "text/html")],
)
async def test_the_operators_body_replaces_the_problem(serve, setting, content_type):
    proxy = await serve(f'{ZONES}limits: leaky\nrefusal: {{body: "Später.\\n"{setting}}}')
    await proxy.statuses(2)
    refusal = await proxy.get()
    assert (refusal.body.decode(), refusal.header("content-type")) == ("Später.\n", content_type)
    assert members(refusal, "ratelimit")["leaky"]["t"] == int(refusal.header("retry-after"))


async def test_a_browser_can_read_a_refusal_and_other_origins_are_not_reflected(serve):
    proxy = await serve(f"""
        cors: {{origins: [{APP}]}}
        limits: z
        zones:
          z:
            algorithm: sliding_window
            key: $remote_addr
            limit: 2
            window: 1m
            unless: {{$request_method: OPTIONS}}
    """)
    posts = []
    for _ in range(3):
        preflight = {"Origin": APP, "Access-Control-Request-Method": "POST"}
        assert (await proxy.get(method="OPTIONS", headers=preflight)).status == 200
        posts.append(await proxy.get(method="POST", headers={"Origin": APP}))
    assert [post.status for post in posts] == [200, 200, 429]
    assert [post.header("access-control-allow-origin") for post in posts] == [None, None, APP]
    refusal = posts[2]
    assert refusal.header("access-control-allow-credentials") == "true"
    exposed = refusal.header("access-control-expose-headers").split(", ")
    assert exposed == ["Retry-After", "RateLimit", "RateLimit-Policy"]
    assert all(map(refusal.header, exposed))
    assert refusal.header("vary") == "Origin"

    for origin in ["https://example.org", f"{APP}.example.org", f"{APP}:8443", "null", ""]:
        refusal = await proxy.get(method="POST", headers={"Origin": origin})
        assert (refusal.status, refusal.header("vary")) == (429, "Origin")
        assert b"access-control" not in refusal.head.lower()


async def test_any_origin_is_allowed_without_credentials(serve):
    proxy = await serve(ZONES + "limits: leaky\nheaders: x-ratelimit\ncors: {origins: '*'}")
    await proxy.statuses(2)
    refusal = await proxy.get(headers={"Origin": APP})
    assert refusal.header("access-control-allow-origin") == "*"
    assert refusal.header("access-control-allow-credentials") is None
    assert "X-RateLimit-Reset" in refusal.header("access-control-expose-headers")


async def test_a_browser_can_read_the_503_past_max_delayed(serve, clock):
    proxy = await serve(f"""
        zones: {{z: {{key: a, rate: 1r/s, burst: 9}}}}
        limits: z
        max_delayed: 1
        cors: {{origins: [{APP}]}}
    """)
    await proxy.get()
    waiting = asyncio.create_task(proxy.get())
    await until(lambda: clock.sleepers)
    refusal = await proxy.get(headers={"Origin": APP})
    assert (refusal.status, refusal.header("access-control-allow-origin")) == (503, APP)
    assert json.loads(refusal.body)["type"] == f"{PROBLEM_TYPES}#temporary-reduced-capacity"
    clock.advance(1000)
    await waiting


async def test_a_window_rounded_up_to_seconds_still_tells_the_true_rate(serve):
    proxy = await serve("limits: z\nzones: {z: {key: k, rate: 10r/s, burst: 20}}")
    assert (await proxy.get()).header("ratelimit-policy") == '"z";q=30;w=3'
