"""What a call is charged and told, on a clock that stands still."""

import asyncio
import json
from contextlib import AsyncExitStack

import pytest

from dripgate.frontends.checks import listeners
from dripgate.limits.ledger import current_account
from tests.rls.asking import (
    OK,
    OVER,
    asker_of,
    deciding,
    descriptor,
    error_of,
    headers_of,
    status_of,
    usual,
)
from tests.support.clock import START_MS
from tests.support.issuer import AUDIENCE, ISSUER, SECRET, token
from tests.support.ports import free_port
from tests.support.wire import until

# Each admits ten at once, and gives none back for a minute or more.
TEN = {
    "leaky_bucket": "rate: 1r/m, burst: 9, nodelay: true",
    "token_bucket": "algorithm: token_bucket, rate: 1r/m, capacity: 10",
    "fixed_window": "algorithm: fixed_window, limit: 10, window: 1h",
    "sliding_window": "algorithm: sliding_window, limit: 10, window: 1h",
    "calendar": "algorithm: fixed_window, limit: 10, window: month",
}
HOURLY = "algorithm: fixed_window, window: 1h"
ONCE = f"zones: {{z: {{key: $remote_addr, {HOURLY}, limit: 1}}}}\nlimits: z\n"
every_algorithm = pytest.mark.parametrize("ten", TEN.values(), ids=TEN)


@pytest.fixture
async def start(serve):
    async with AsyncExitStack() as stack:

        async def start(yaml):
            proxy = await serve(deciding(yaml))
            asker = await stack.enter_async_context(asker_of(proxy.port))
            asker.state, asker.limiter = proxy.worker.state, proxy.limiter
            return asker

        yield start


@pytest.fixture(params=["local", "redis"])
def limited(start, request, prefix):
    """Starts with these zones on every request, in either store."""
    settings = ""
    if request.param == "redis":
        request.getfixturevalue("lua_clock")
        url = request.getfixturevalue("redis").url
        settings = f"redis: {{url: '{url}', prefix: {prefix}, timeout: 10s, on_failure: closed}}\n"

    def with_zones(**zones):
        table = ", ".join(f"{name}: {{size: 64k, {zone}}}" for name, zone in zones.items())
        return start(f"{settings}zones: {{{table}}}\nlimits: [{', '.join(zones)}]")

    return with_zones


@pytest.mark.parametrize(
    ("key", "differing"),
    [
        ("$remote_addr", {"remote_address": "2001:db8::1"}),
        ("$request_method", {"method": "DELETE"}),
        ("$host", {"host": "other.example"}),
        ("$http_host", {"host": "example.com:8443"}),
        ("$uri", {"path": "/b"}),
        ("$arg_a", {"path": "/?a=2"}),
        ("$http_x_key", {"http_X-Key": b"\xff"}),
        ("$descriptor_tenant_id", {"Tenant.Id": "2"}),
        ("'${descriptor_tenant-id}'", {"Tenant.Id": "2"}),
    ],
)
async def test_variables_are_read_from_the_entries(start, key, differing):
    asker = await start(f"zones: {{z: {{key: {key}, rate: 1r/m}}}}\nlimits: z")
    first = {"path": "/?a=1", "http_X-Key": "1", "Tenant.Id": "1"}
    assert [await asker.status(**each) for each in (first, first, first | differing)] == [
        200,
        429,
        200,
    ]


async def test_a_proxied_request_has_no_entries(serve):
    proxy = await serve("zones: {z: {key: $descriptor_user, rate: 1r/m}}\nlimits: z")
    assert await proxy.statuses(2, headers={"User": "a", "Descriptor-User": "a"}) == [200, 200]


async def test_an_answer_tells_the_limit_and_a_true_wait(limited, clock):
    asker = await limited(z=f"key: $remote_addr, {HOURLY}, limit: 2")
    clock.advance(1500)
    first, _, refused = [await asker.ask() for _ in range(3)]
    [status] = first.statuses
    limit, reset = status.current_limit, status.duration_until_reset
    assert (status.code, status.limit_remaining) == (OK, 1)
    assert (limit.name, limit.requests_per_unit, limit.unit) == ("z", 2, 3)
    assert (reset.seconds, reset.nanos) == (3598, 500_000_000)
    assert headers_of(first) == {
        "ratelimit-policy": '"z";q=2;w=3600',
        "ratelimit": '"z";r=1;t=3599',
    }
    assert (refused.overall_code, refused.statuses[0].code) == (OVER, OVER)
    assert headers_of(refused)["retry-after"] == "3599"
    assert json.loads(refused.raw_body)["violated-policies"] == ["z"]
    clock.advance(3_598_000)
    assert await asker.status() == 429
    clock.advance(1000)
    assert await asker.status() == 200


async def test_descriptors_inherit_the_request_and_charge_a_key_once(limited):
    asker = await limited(
        ip=f"key: $remote_addr, {HOURLY}, limit: 5",
        user=f"key: $descriptor_user, when: {{$uri: /a}}, {HOURLY}, limit: 3",
    )
    answer = await asker.ask(descriptor(user="ann"), usual(path="/a"), descriptor(user="ann"))
    told = [(each.current_limit.name, each.limit_remaining) for each in answer.statuses]
    assert told == [("user", 2), ("ip", 4), ("user", 2)]
    assert await asker.remaining() == 4


@pytest.mark.parametrize("users", [("ann", "bob"), ("bob", "ann")])
async def test_a_call_is_charged_all_or_none(limited, users):
    asker = await limited(
        ip=f"key: $remote_addr, {HOURLY}, limit: 9",
        user=f"key: $descriptor_user, {HOURLY}, limit: 2",
    )
    assert await asker.status(user="ann", hits=2) == 200
    answer = await asker.ask(usual(), *[descriptor(user=each) for each in users])
    told = [(each.code, each.limit_remaining) for each in answer.statuses]
    assert answer.overall_code == OVER
    assert told == [(OK, 7), *[{"ann": (OVER, 0), "bob": (OK, 2)}[each] for each in users]]
    assert (await asker.remaining(), await asker.remaining(user="bob")) == (7, 2)
    assert asker.state.counters.requests["/", 429] == 1


async def test_descriptors_on_two_routes_are_all_or_none_too(start):
    asker = await start(f"""
        zones:
          a: {{key: $remote_addr, {HOURLY}, limit: 5}}
          b: {{key: $remote_addr, {HOURLY}, limit: 1, status: 503}}
        routes: [{{path: /a, limits: a}}, {{path: /b, limits: b}}]
    """)
    both = usual(path="/a"), descriptor(path="/b")
    assert [status_of(await asker.ask(*both)) for _ in range(2)] == [200, 503]
    decisions = asker.state.counters.decisions.as_dict()
    assert decisions == {("a", "PASSED"): 1, ("b", "PASSED"): 1, ("b", "REJECTED"): 1}
    assert await asker.remaining(path="/a") == 4


@every_algorithm
async def test_hits_are_the_cost_and_a_descriptors_own_come_first(limited, ten):
    asker = await limited(z=f"key: $remote_addr, {ten}")
    left = [
        (await asker.ask(usual(hits=own), hits=of_call)).statuses[0].limit_remaining
        for own, of_call in [(None, 0), (None, 3), (2, 5), (0, 5)]
    ]
    assert left == [9, 6, 4, 4]
    assert [await asker.status(hits=each) for each in (5, 0, 4, 0)] == [429, 200, 200, 429]


async def test_a_hit_costs_what_the_zone_says_and_too_many_can_never_pass(limited):
    asker = await limited(z=f"key: $remote_addr, {HOURLY}, limit: 10, cost: 3")
    refused = await asker.ask(usual(hits=2**64 - 1))
    assert (refused.overall_code, refused.statuses[0].code) == (OVER, OVER)
    assert "retry-after" not in headers_of(refused)
    assert await asker.status(hits=2) == 200
    assert await asker.remaining() == 4


@every_algorithm
async def test_a_refund_never_leaves_more_than_the_whole_allowance(limited, ten):
    asker = await limited(z=f"key: $remote_addr, {ten}")
    left = []
    for hits, is_negative in [(5, True), (8, False), (3, True), (2**63, True)]:
        assert await asker.status(hits=hits, is_negative=is_negative) == 200
        left.append(await asker.remaining())
    assert left == [10, 2, 5, 10]
    assert await asker.statuses(11) == [200] * 10 + [429]


async def test_a_refused_call_refunds_nothing(limited):
    asker = await limited(z=f"key: $descriptor_user, {HOURLY}, limit: 1")
    assert [await asker.status(user=each) for each in ("ann", "bob")] == [200, 200]
    answer = await asker.ask(usual(user="ann", is_negative=True), usual(user="bob"))
    assert [each.code for each in answer.statuses] == [OK, OVER]
    assert await asker.status(user="ann") == 429


@every_algorithm
async def test_a_streams_cost_leaves_a_debt_and_only_in_zones_that_wait_for_it(limited, ten):
    asker = await limited(
        tokens=f"key: $descriptor_user, {ten}, cost: $llm_tokens",
        requests=f"key: $remote_addr, {HOURLY}, limit: 100",
    )
    done = {"user": "ann", "stream_done": "yes"}
    assert await asker.status(user="ann") == 200
    assert await asker.status(hits=4, **done) == 200
    assert await asker.remaining(user="ann") == 6
    assert await asker.status(hits=16, **done) == 200
    assert await asker.status(hits=9, is_negative=True, **done) == 200
    assert await asker.status(user="ann") == 429
    assert await asker.status(hits=3, is_negative=True, **done) == 200
    assert (await asker.remaining(user="ann"), await asker.remaining()) == (2, 99)
    assert asker.state.counters.events["settled_cost", "tokens"] == 20


@every_algorithm
async def test_the_largest_debt_is_told_as_a_valid_duration_and_can_be_refunded(limited, ten):
    asker = await limited(z=f"key: $remote_addr, {ten}, cost: $llm_tokens")
    assert await asker.statuses(2, hits=2**64 - 1, stream_done="yes") == [200, 200]
    [status] = (await asker.ask()).statuses
    assert status.code == OVER
    assert 0 < status.duration_until_reset.seconds <= 315_576_000_000
    await asker.statuses(3, hits=2**64 - 1, is_negative=True)
    assert await asker.statuses(11, hits=1) == [200] * 10 + [429]


async def test_a_streams_cost_is_charged_to_a_banned_key_and_is_no_request(limited, clock):
    ban = "ban: {after: 1, within: 1m, for: 1m}"
    asker = await limited(z=f"key: $remote_addr, {HOURLY}, limit: 10, cost: $llm_tokens, {ban}")
    assert [await asker.status(hits=each) for each in (6, 6, 1)] == [200, 429, 429]
    assert await asker.status(hits=3, stream_done="yes") == 200
    assert sum(asker.state.counters.requests.as_dict().values()) == 3
    clock.advance(60_000)
    assert await asker.remaining() == 1


async def test_rules_routes_plans_and_tokens_hold(start):
    asker = await start(f"""
        jwt: {{secret: {SECRET}, algorithms: [HS256], issuer: "{ISSUER}", audience: {AUDIENCE}}}
        deny: [{{when: {{$descriptor_country: xx}}, status: 444}}]
        zones:
          z: {{key: $jwt_sub, {HOURLY}, limit: 1, plan: $jwt_plan, plans: {{pro: {{limit: 2}}}}}}
          slots: {{key: $remote_addr, algorithm: concurrency, limit: 1}}
        routes:
          - {{path: /api/, limits: [z, slots]}}
          - {{path: /gone, respond: {{status: 410}}}}
    """)
    signed = token(algorithm="HS256", plan="pro", exp=START_MS // 1000 + 60)
    as_ann = {"path": "/x/../%61pi/", "http_authorization": f"Bearer {signed}"}
    assert await asker.statuses(3, **as_ann) == [200, 200, 429]
    assert await asker.statuses(2, path="/api/", http_authorization="Bearer junk") == [200, 200]
    assert await asker.status(path="/unrouted") == 200
    for other, status in [(descriptor(country="xx"), 403), (descriptor(path="/gone"), 410)]:
        answer = await asker.ask(usual(), other)
        assert (status_of(answer), [each.code for each in answer.statuses]) == (status, [OK, OVER])


async def test_a_delay_lasts_at_most_half_of_the_callers_timeout(start, clock):
    asker = await start("zones: {z: {key: $remote_addr, rate: 1r/s, burst: 99}}\nlimits: z")
    assert await asker.status() == 200
    for hits, least_ms, most_ms in [(60, 1000, 1000), (1, 1001, 5000)]:
        call = asyncio.create_task(asker.status(hits=hits))
        [due_ms] = (await until(lambda: clock.sleepers)).values()
        assert least_ms <= due_ms - clock.elapsed_ms <= most_ms + 50
        assert not call.done()
        clock.advance(due_ms - clock.elapsed_ms)
        assert await call == 200
    assert asker.state.delay_queue.length == 0


async def test_a_call_that_loses_its_place_is_refused_at_once(start, clock):
    zone = "key: $descriptor_user, rate: 1r/m, burst: 9"
    asker = await start(f"max_delayed: 2\nzones: {{z: {{{zone}}}}}\nlimits: z")
    assert [await asker.status(user=each) for each in ("ann", "bob")] == [200, 200]
    calls = [asyncio.create_task(asker.status(user="ann")) for _ in range(2)]
    await until(lambda: len(clock.sleepers) == 2)
    calls.append(asyncio.create_task(asker.status(user="bob")))
    [displaced], waiting = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
    assert (await displaced, len(clock.sleepers)) == (503, 2)
    clock.advance(60_000)
    assert await asyncio.gather(*waiting) == [200, 200]


async def test_a_call_that_is_given_up_stays_charged(start, clock):
    asker = await start("zones: {z: {key: $remote_addr, rate: 1r/s, burst: 1}}\nlimits: z")
    assert await asker.status() == 200
    call = asyncio.create_task(asker.status())
    await until(lambda: clock.sleepers)
    call.cancel()
    await until(lambda: asker.state.counters.requests["/", 499])
    assert (clock.sleepers, asker.state.delay_queue.length) == ({}, 0)
    assert await asker.status() == 429


@pytest.mark.parametrize(
    "entries",
    [
        {"path": "/%zz"},
        {"path": "/../a"},
        {"path": "a"},
        {"path": "*", "method": "POST"},
        {"host": 'a"b'},
        {"method": 'G"T'},
        {"remote_address": b"\xff"},
        {"path": ["/a", "/b"]},
        {"user": ["a", "b"]},
    ],
)
async def test_a_bad_request_is_refused_since_an_error_would_admit_it(start, entries):
    asker = await start("zones: {z: {key: $descriptor_user, rate: 1r/s}}\nlimits: z")
    answer = await asker.ask(usual(**entries))
    assert (status_of(answer), [each.code for each in answer.statuses]) == (400, [OVER])


async def test_a_call_beyond_its_bounds_is_an_error_and_costs_nothing(start):
    asker = await start(ONCE)
    calls = [
        asker.send(b"\xff"),
        asker.send(b""),
        asker.ask(*[usual()] * 65),
        asker.ask(usual(a=["1"] * 61)),
        asker.ask(usual(**{"a" * 129: "1"})),
    ]
    assert [await error_of(each) for each in calls] == ["INVALID_ARGUMENT"] * 5
    assert await error_of(asker.ask(usual(a="a" * (1 << 20)))) == "RESOURCE_EXHAUSTED"
    assert status_of(await asker.ask(*[usual(a=["1"] * 60)] * 64)) == 200


@pytest.mark.parametrize(
    ("trusted", "error"), [("192.0.2.9", "PERMISSION_DENIED"), ("127.0.0.1", None)]
)
async def test_only_a_trusted_peer_may_ask_and_any_may_probe(start, monkeypatch, trusted, error):
    monkeypatch.setattr(listeners, "LOOPBACK", ())
    asker = await start(f"trusted_proxies: [{trusted}]\n{ONCE}")
    assert await error_of(asker.ask()) == error
    assert await asker.health() == 1


async def test_a_refusal_shows_an_entry_unless_its_name_says_that_it_is_secret(start):
    asker = await start("""
        zones:
          user: {key: $descriptor_user, rate: 1r/m}
          key: {key: $descriptor_api_key, rate: 1r/m}
        limits: [user, key]
    """)
    assert await asker.statuses(2, user="ann", api_key="0123456789abcdef") == [200, 429]
    shown = repr(asker.state.refusals.take())
    assert ("'ann'" in shown, "'***cdef'" in shown, "0123" in shown) == (True, True, False)


async def test_the_log_has_the_request_id_and_fields_from_entries(start, tmp_path):
    fields = "{user: $descriptor_user, token: $descriptor_token}"
    log = tmp_path / "access.log"
    asker = await start(f"request_id: X-Id\naccess_log: {{to: {log}, fields: {fields}}}\n{ONCE}")
    entries = {"user": "ann", "token": "hunter2"}
    assert await asker.status(http_x_id='a"b', **entries) == 200
    assert headers_of(await asker.ask(usual(http_x_id="abc", **entries)))["x-id"] == "abc"
    assert await asker.status(path="/%zz") == 400
    await until(lambda: log.read_text().count("\n") == 3)
    first, second, third = map(json.loads, log.read_text().splitlines())
    assert (len(first["request_id"]), second["request_id"], third["status"]) == (32, "abc", 400)
    assert (first["user"], len(first["token"])) == ("ann", 16)


async def test_hits_and_a_streams_cost_count_locally_while_redis_is_down(start):
    with free_port() as port:
        asker = await start(f"""
            redis: {{url: "redis://127.0.0.1:{port}", on_failure: local}}
            zones: {{z: {{key: $remote_addr, {HOURLY}, limit: 10, cost: $llm_tokens}}}}
            limits: z
        """)
        assert await asker.status(hits=3) == 200
        assert await asker.status(hits=5, stream_done="yes") == 200
        assert await asker.remaining() == 2


async def test_hits_and_refunds_are_booked_as_usage(limited):
    asker = await limited(
        z=f"key: $remote_addr, {HOURLY}, limit: 10, cost: $llm_tokens, report_usage: true"
    )
    assert await asker.status() == 200
    assert await asker.status(hits=25, stream_done="yes") == 200
    assert await asker.status(hits=4, is_negative=True) == 200
    assert await asker.status() == 429
    store, [zone] = asker.limiter.store, asker.limiter.policy.zone_specs
    position, used = "", []
    while position is not None:
        entries, position, now_ms = await store.read_usage(zone, position, START_MS)
        used += [current_account(each.ledger, now_ms).used for each in entries]
    assert used == [21]
