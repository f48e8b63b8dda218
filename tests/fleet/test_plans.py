"""Plans, on real sockets, wherever a zone's state is kept."""

import pytest

from tests.support.fleet import decide, redis_of, settled

# Each admits 3, and 8 on the plan `pro`.
RULES = {
    "leaky_bucket": ("rate: 1r/d, burst: 2, nodelay: true", "burst: 7"),
    "token_bucket": ("algorithm: token_bucket, rate: 1r/d, capacity: 3", "rate: 7r/d, capacity: 8"),
    "fixed_window": ("algorithm: fixed_window, limit: 3, window: 1d", "limit: 8"),
    "sliding_window": ("algorithm: sliding_window, limit: 3, window: 1d", "limit: 8"),
    "concurrency": ("algorithm: concurrency, limit: 3", "limit: 8"),
}


def zone(algorithm, more=""):
    own, pro = RULES[algorithm]
    return f"key: k, {own}, plan: $arg_plan, plans: {{pro: {{{pro}}}, staff: unlimited}}{more}"


@pytest.fixture(params=["memory", "redis", "cluster", "fallback"])
def in_each_store(request, serve, node, lua_clock, tmp_path):
    def start(zone):
        if request.param == "memory":
            return serve(f"zones: {{z: {{{zone}}}}}\nlimits: z\nroutes: [{{respond: {{}}}}]")
        if request.param == "fallback":
            return node(f"url: 'unix://{tmp_path}/absent'", zone, on_failure="local")
        where = request.getfixturevalue(request.param)
        return node(where.setting if request.param == "cluster" else where, zone)

    return start


async def admitted(proxy, plan, tries=10):
    """The requests stay in flight."""
    tickets = [await decide(proxy, f"/?plan={plan}") for _ in range(tries)]
    return sum(ticket.refusal is None for ticket in tickets)


@pytest.mark.parametrize("algorithm", RULES)
async def test_what_a_key_has_used_stays_with_it_from_plan_to_plan(in_each_store, algorithm):
    proxy = await in_each_store(zone(algorithm))
    plans = "", "unknown", "staff", "pro", "", "staff"
    assert [await admitted(proxy, plan) for plan in plans] == [3, 0, 10, 5, 0, 10]


async def test_headers_show_the_keys_own_plan_and_none_for_an_unlimited_key(in_each_store):
    proxy = await in_each_store(zone("fixed_window"))
    answers = [await proxy.get(f"/?plan={plan}") for plan in ("", "pro", "staff", "")]
    policies = [each.header("ratelimit-policy") for each in answers]
    assert policies == ['"z";q=3;w=86400', '"z";q=8;w=86400', None, '"z";q=3;w=86400']
    assert ";r=6;" in answers[1].header("ratelimit")


@pytest.mark.parametrize("algorithm", RULES)
@pytest.mark.parametrize("in_each_store", ["memory", "redis", "cluster"], indirect=True)
async def test_a_look_up_judges_by_the_plan_of_the_last_request(in_each_store, algorithm, clock):
    proxy = await in_each_store(zone(algorithm))

    async def standing_after(plan, count):
        await admitted(proxy, plan, count)
        found = await proxy.limiter.look_up("z", "k", clock.now_ms())
        return found.plan, found.limit, found.remaining, found.retry_after_ms > 0

    assert await standing_after("staff", 1) == ("staff", None, 0, False)
    assert await standing_after("pro", 5) == ("pro", 8, 3, False)
    # This request is refused, and counts all the same.
    assert await standing_after("", 1) == (None, 3, 0, True)
    assert await standing_after("staff", 1) == ("staff", None, 0, False)


@pytest.mark.parametrize(
    "size", ["burst: 19, nodelay: true", "algorithm: token_bucket, capacity: 20"]
)
@pytest.mark.parametrize(
    ("rate", "other", "first", "second", "counts"),
    [
        ("1r/m", "10r/s", "other", "", [20, 15, 1]),
        ("10r/s", "1r/m", "", "other", [20, 15, 1]),
        ("1r/m", "10r/s", "", "other", [20, 0, 20]),
    ],
)
async def test_a_bucket_drains_at_the_rate_of_the_plan_that_it_had(
    in_each_store, clock, size, rate, other, first, second, counts
):
    plans = f"plan: $arg_plan, plans: {{other: {{rate: {other}}}}}"
    proxy, found = await in_each_store(f"key: k, rate: {rate}, {size}, {plans}"), []
    for plan, pause_ms in (first, 1500), (second, 60_000), (second, 0):
        found.append(await admitted(proxy, plan, 25))
        clock.advance(pause_ms)
    assert found == counts


async def test_an_unlimited_key_passes_while_a_closed_zone_has_no_redis(node, tmp_path):
    proxy = await node(f"url: 'unix://{tmp_path}/absent'", zone("leaky_bucket"))
    assert [await admitted(proxy, plan) for plan in ("pro", "staff")] == [0, 10]


async def test_only_a_key_on_a_plan_has_a_second_value_in_redis(node, redis, prefix):
    proxy = await node(redis, zone("fixed_window").replace("key: k", "key: $uri"))
    client = redis_of(proxy).connection.client
    for target in ("/a", "/b?plan=unknown", "/c?plan=pro"):
        assert await proxy.statuses(1, target) == [200]
    await settled(proxy)
    (note,) = await client.keys(f"{prefix}:*:plan")
    assert await client.pttl(note) > await client.pttl(note.removesuffix(b":plan")) > 0
