"""Zones and deny rules that read the body are judged after those that need none."""

import pytest

from dripgate.payloads.body import UnreadableBodyError
from tests.support.clock import START_MS
from tests.support.limiter import make_request

FORM = [("Content-Type", "application/x-www-form-urlencoded")]
LOGIN = """
max_inspected_body: 100
zones:
  by_account: {key: $body_email, rate: 1r/h, size: 32k, when: {$request_method: POST}, OPTIONS}
  by_address: {key: $remote_addr, rate: 1r/h, burst: 2, nodelay: true, size: 32k}
limits: [by_account, by_address]
"""


def login(options=""):
    return LOGIN.replace("OPTIONS", options)


def post(limiter, body, at_ms=0):
    request = make_request(method="POST", headers=FORM)
    ticket = limiter.check(request, START_MS + at_ms)
    if ticket.needs_body():
        limiter.check_body(request, ticket, body, START_MS + at_ms + ticket.wait_ms)
    return ticket


async def left_to_the_address(limiter):
    return (await limiter.look_up("by_address", "192.0.2.1", START_MS)).remaining


def test_a_body_is_needed_only_where_its_zone_applies(limiter):
    both = limiter(login())
    assert [both.decide(0, method=each).needs_body() for each in ("GET", "POST")] == [False, True]


def test_a_zone_on_the_head_refuses_before_the_body_is_read(limiter):
    both = limiter(login())
    both.outcomes(3)
    ticket = both.decide(0, method="POST")
    assert (ticket.refusal, ticket.needs_body()) == ("limit", False)


async def test_a_refusal_on_the_body_refunds_the_zones_on_the_head(limiter):
    both = limiter(login())
    assert post(both, b"email=a").outcome == "PASSED"
    refused = post(both, b"email=a")
    assert (refused.cause.charge.zone.name, refused.wait_ms) == ("by_account", 3_600_000)
    assert await left_to_the_address(both) == 2


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"email=a&email=b", 400),
        (b'{"email": ', 400),
        (b"email=" + b"a" * 95, 413),
        (UnreadableBodyError(415, "compressed"), 415),
    ],
)
async def test_a_body_that_cannot_be_read_is_refused_except_in_a_dry_run(limiter, body, status):
    both = limiter(login())
    assert post(both, body).status == status
    assert await left_to_the_address(both) == 3
    assert post(limiter(login("dry_run: true")), body).refusal is None


async def test_a_client_that_never_sends_its_body_has_paid_for_the_head(limiter):
    both = limiter(login())
    both.decide(0, method="POST").settle(START_MS)
    assert await left_to_the_address(both) == 2


async def test_a_deny_rule_on_the_body_comes_before_its_zones(limiter):
    both = limiter(login() + "deny: [{when: {$body_email: root}}]")
    assert [post(both, b"email=root").refusal for _ in range(2)] == ["denied", "denied"]
    assert await left_to_the_address(both) == 3
    assert post(both, b"email=a").outcome == "PASSED"


def test_a_delay_on_the_head_is_not_served_again_after_the_body(limiter):
    both = limiter(login().replace("1r/h, burst: 2, nodelay: true", "1r/s, burst: 2"))
    post(both, b"email=a")
    delayed = post(both, b"email=b")
    assert (delayed.outcome, delayed.wait_ms, delayed.delay_ms) == ("DELAYED", 0, 1000)
