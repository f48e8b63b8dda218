"""What a request reserves at admission, and what it settles to."""

import pytest
from multidict import CIMultiDict

from dripgate.engine.request import Response
from dripgate.limits.rule import MAX_COST
from tests.support.clock import START_MS
from tests.support.limiter import make_request

LIMIT = 100


def window(settings, use="a", more=""):
    zone = f"{{key: k, algorithm: fixed_window, limit: {LIMIT}, window: 1d, size: 32k, {settings}}}"
    return f"zones: {{a: {zone}}}\nlimits: [{use}]\n{more}"


async def used(limiter):
    return LIMIT - (await limiter.look_up("a", "k", START_MS)).remaining


def answer(limiter, status=200, response_headers=(), **options):
    """The ticket of a request that has been decided, answered and ended."""
    request = make_request(**options)
    ticket = limiter.check(request, START_MS)
    if ticket.awaits_response:
        request.response = Response(status, CIMultiDict(response_headers))
        ticket.settle_costs(request, START_MS)
    ticket.settle(START_MS)
    return ticket


@pytest.mark.parametrize(
    ("target", "cost"), [("/?n=7", 7), ("/?n=007", 7), ("/?n=100", 100), ("/?n=", 1), ("/", 1)]
)
async def test_a_cost_that_the_request_names_is_charged_at_admission(limiter, target, cost):
    priced = limiter(window("cost: $arg_n"))
    ticket = priced.decide(0, target)
    assert (ticket.outcome, ticket.awaits_response) == ("PASSED", False)
    assert await used(priced) == cost


@pytest.mark.parametrize(
    "value", ["0", "-1", "1.5", "1e2", "0x10", "ten", "1_0", "%D9%A3", "1&n=2"]
)
async def test_a_clients_cost_that_is_no_positive_whole_number_gets_400(limiter, value):
    priced = limiter(window("cost: $arg_n"))
    assert priced.decide(0, f"/?n={value}").status == 400
    assert await used(priced) == 0


@pytest.mark.parametrize("value", ["101", "9" * 5000])
async def test_a_cost_above_the_whole_limit_is_refused_with_no_time_to_retry(limiter, value):
    priced = limiter(window("cost: $arg_n"))
    ticket = priced.decide(0, f"/?n={value}")
    assert (ticket.refusal, ticket.status, ticket.wait_ms) == ("cost_too_high", 429, 0)
    assert await used(priced) == 0


@pytest.mark.parametrize("value", ["ten", "101"])
def test_a_dry_run_refuses_no_cost(limiter, value):
    assert limiter(window("cost: $arg_n, dry_run: true")).decide(0, f"/?n={value}").refusal is None


async def test_a_uses_cost_replaces_the_zones(limiter):
    priced = limiter(window("cost: $arg_n", use="{zone: a, cost: 3}"))
    priced.decide(0, "/?n=50")
    assert await used(priced) == 3


async def test_a_map_can_give_the_cost(limiter):
    prices = "maps: {price: {from: $request_method, values: {POST: 10}, default: 2}}"
    priced = limiter(window("cost: $price", more=prices))
    priced.decide(0, method="POST")
    priced.decide(0)
    assert await used(priced) == 12


@pytest.mark.parametrize(
    ("values", "cost"),
    [
        (["30"], 30),
        (["0"], 0),
        ([" 30 "], 30),
        (["2.01"], 3),
        (["2.00"], 2),
        (["30", "30"], 30),
        (["9" * 40], MAX_COST),
        # The reservation stands.
        ([], 5),
        ([""], 5),
        (["-3"], 5),
        (["free"], 5),
        (["30", "31"], 5),
    ],
)
async def test_a_header_of_the_response_settles_the_reservation(limiter, values, cost):
    priced = limiter(window("cost: $upstream_http_x_cost, reserve: 5"))
    ticket = answer(priced, response_headers=[("X-Cost", value) for value in values])
    assert ticket.costs == {"a": cost}
    assert await used(priced) == min(cost, LIMIT)


@pytest.mark.parametrize(
    ("settings", "target", "reserved"),
    [
        ("cost: $upstream_http_x_cost", "/", 1),
        ("cost: $upstream_http_x_cost, reserve: 20", "/", 20),
        ("cost: $upstream_http_x_cost, reserve: $arg_n", "/?n=8", 8),
        ("cost: $upstream_http_x_cost, reserve: $arg_n", "/?n=5000", LIMIT),
        ("cost: 4, count_when: {$status: 200}", "/", 4),
        ("cost: $arg_n, count_when: {$status: 200}", "/?n=6", 6),
    ],
)
async def test_a_request_that_gets_no_answer_keeps_its_reservation(
    limiter, settings, target, reserved
):
    priced = limiter(window(settings))
    ticket = priced.decide(0, target)
    ticket.settle(START_MS)
    assert ticket.costs == {"a": reserved}
    assert await used(priced) == reserved


@pytest.mark.parametrize(
    ("settings", "counted"),
    [
        ("count_when: {$status: [401, 403]}", [401, 403]),
        ("count_when: {$status: '401, 403'}", [401, 403]),
        ("count_when: {$status: 4xx}", [401, 403, 404]),
        ("count_unless: {$status: 5xx}", [200, 401, 403, 404]),
        ("count_when: {$status: 4xx}, count_unless: {$status: 404}", [401, 403]),
    ],
)
async def test_only_the_responses_that_match_count(limiter, settings, counted):
    counting = limiter(window(f"cost: 2, {settings}"))
    costs = {status: answer(counting, status).costs["a"] for status in (200, 401, 403, 404, 503)}
    assert costs == {status: 2 if status in counted else 0 for status in costs}
    assert await used(counting) == 2 * len(counted)


async def test_a_condition_on_the_response_may_read_the_request_too(limiter):
    counting = limiter(window("count_when: {$status: 200, $arg_mode: full}"))
    targets = ["/?mode=full", "/", "/?mode=full&mode=lite"]
    assert [answer(counting, target=each).costs["a"] for each in targets] == [1, 0, 1]


def test_reservations_keep_parallel_requests_within_the_limit(limiter):
    priced = limiter(window("cost: $upstream_http_x_cost, reserve: 40"))
    assert priced.outcomes(3) == ["PASSED", "PASSED", "REJECTED"]


async def test_a_refused_request_has_nothing_to_settle(limiter):
    priced = limiter(window("cost: $upstream_http_x_cost, reserve: 60"))
    priced.decide(0)
    refused = answer(priced, 429, [("X-Cost", "0")])
    assert (refused.refusal, refused.costs) == ("limit", None)
    assert await used(priced) == 60
