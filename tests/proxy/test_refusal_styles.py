"""The style `openai`, and in every style the refusals that waiting does not help."""

import json

import pytest

from tests.support.wire import request

STYLES = ["ietf", "openai", "x-ratelimit", "none"]
APP = "https://app.example.com"
FINAL = f"""
cors: {{origins: ["{APP}"]}}
refusal: {{body: "Slow down."}}
deny: [{{when: {{$arg_deny: "yes"}}}}, {{when: {{$arg_deny: drop}}, status: 444}}]
zones: {{z: {{algorithm: fixed_window, key: k, limit: 10, window: 1m, cost: $body_cost}}}}
limits: z
"""
BUCKET = "zones: {z: {algorithm: token_bucket, key: k, rate: 1r/s, capacity: 100, cost: $arg_n}}"


@pytest.mark.parametrize("style", STYLES)
async def test_a_refusal_that_waiting_does_not_help_never_says_to_wait(serve, style):
    proxy = await serve(f"headers: {style}{FINAL}")
    for target, body, status, code, text in [
        ("/?deny=yes", b"", 403, "denied", "Forbidden"),
        ("/", b"{oops", 400, "unreadable_body", "he body"),
        ("/", b'{"cost": 11}', 429, "cost_too_high", "more than the whole limit of z, which is 10"),
    ]:
        refusal = await proxy.get(target, method="POST", body=body, headers={"Origin": APP})
        assert refusal.status == status
        assert text in refusal.body.decode()
        assert refusal.values("retry-after") == refusal.values("retry-after-ms") == []
        assert refusal.header("x-should-retry") == ("false" if style == "openai" else None)
        assert refusal.header("access-control-allow-origin") == APP
        assert refusal.header("cache-control") == "no-store"
        if style == "openai":
            assert json.loads(refusal.body)["error"]["code"] == code
    assert await (await proxy.connect(request("/?deny=drop"))).read_to_end() == b""


async def test_sdks_are_told_to_retry_for_up_to_a_minute(serve, clock):
    proxy = await serve(f"headers: openai\ncors: {{origins: '*'}}\n{BUCKET}\nlimits: z")
    assert (await proxy.get("/?n=100")).header("ratelimit") == '"z";r=0;t=100'
    clock.advance(999)
    for step_ms, wait_s, wait_ms, advice in [(0, 61, "60001", "false"), (1, 60, "60000", None)]:
        clock.advance(step_ms)
        refusal = await proxy.get("/?n=61")
        assert refusal.header("retry-after") == str(wait_s)
        assert refusal.header("retry-after-ms") == wait_ms
        assert refusal.header("x-should-retry") == advice
        assert refusal.header("content-type") == "application/json"
        assert json.loads(refusal.body)["error"] == {
            "message": f"Rate limit reached (z). Try again in {wait_s} s.",
            "type": "rate_limit_error",
            "param": None,
            "code": "rate_limit_exceeded",
        }
    assert refusal.header("access-control-expose-headers") == (
        "Retry-After, RateLimit, RateLimit-Policy, retry-after-ms, x-should-retry"
    )


async def test_a_configured_body_replaces_the_sdks_error(serve):
    proxy = await serve(f"headers: openai\nrefusal: {{body: Wait}}\n{BUCKET}\nlimits: z")
    await proxy.get("/?n=100")
    refusal = await proxy.get("/?n=1")
    assert (refusal.body, refusal.header("retry-after-ms")) == (b"Wait", "1000")


@pytest.mark.parametrize("style", STYLES)
async def test_refusals_in_one_millisecond_each_tell_the_wait_of_their_own_cost(serve, style):
    proxy = await serve(f"headers: {style}\n{BUCKET}\nlimits: z")
    await proxy.get("/?n=95")
    for cost in (10, 50, 10):
        refusal, wait_s = await proxy.get(f"/?n={cost}"), cost - 5
        assert refusal.header("retry-after") == str(wait_s)
        assert refusal.header("ratelimit") in (None, f'"z";r=5;t={wait_s}')
        assert refusal.header("x-ratelimit-reset") in (None, str(wait_s))
        assert (f"in {wait_s} s".encode() in refusal.body) == (style == "openai")
    assert (await proxy.get("/?n=5")).status == 200
