"""Limits as a client meets them, over real sockets."""

import asyncio
import json

import pytest

from dripgate.clock import Clock
from tests.support.wire import request, until


def one_zone(settings, key="$remote_addr", top=""):
    return (
        f"trusted_proxies: [127.0.0.1]\n{top}\nlimits: z\nzones:\n  z: {{key: {key}, {settings}}}"
    )


async def test_a_burst_is_forwarded_at_the_rate_and_the_rest_refused(serve, backend, clock):
    proxy = await serve(one_zone("rate: 5r/s, burst: 5"))
    answers = [asyncio.create_task(proxy.get()) for _ in range(10)]
    await until(lambda: sum(answer.done() for answer in answers) == 5)
    assert sorted(clock.sleepers.values()) == [200, 400, 600, 800, 1000]

    for forwarded in range(1, 6):
        assert len(backend.requests) == forwarded
        clock.advance(200)
        await until(lambda: len(backend.requests) > forwarded)  # noqa: B023
    assert (
        sorted(answer.status for answer in await asyncio.gather(*answers)) == [200] * 6 + [429] * 4
    )


async def test_nodelay_forwards_the_whole_burst_at_once(serve, backend):
    proxy = await serve(one_zone("rate: 5r/s, burst: 5, nodelay: true"))
    answers = await asyncio.gather(*(proxy.get() for _ in range(10)))
    assert sorted(answer.status for answer in answers) == [200] * 6 + [429] * 4
    assert len(backend.requests) == 6


async def test_a_real_delay_never_ends_early():
    clock = Clock()
    for duration_ms in (1, 2, 3, 5, 8) * 4:
        started_ms, fired = clock.now_ms(), asyncio.Event()
        clock.call_later(duration_ms, fired.set)
        await fired.wait()
        assert clock.now_ms() - started_ms >= duration_ms


async def test_without_a_burst_requests_must_be_evenly_spaced(serve, clock):
    proxy = await serve(one_zone("rate: 50r/s"))
    assert await proxy.statuses(27) == [200] + [429] * 26
    clock.advance(19)
    assert await proxy.statuses(1) == [429]
    clock.advance(1)
    assert await proxy.statuses(1) == [200]

    proxy = await serve(one_zone("rate: 50r/s, burst: 26, nodelay: true"))
    assert await proxy.statuses(27) == [200] * 27


async def test_an_hourly_rate_is_exact_and_so_is_retry_after(serve, clock):
    proxy = await serve(one_zone("rate: 2r/h"))
    assert (await proxy.get()).status == 200
    assert (await proxy.get()).header("retry-after") == "1800"
    clock.advance(1_799_000)
    refusal = await proxy.get()
    assert (refusal.status, refusal.header("retry-after")) == (429, "1")
    clock.advance(1000)
    assert (await proxy.get()).status == 200


async def test_a_strangers_forwarded_address_is_ignored(serve):
    proxy = await serve("limits: z\nzones: {z: {key: $remote_addr, rate: 1r/m}}")
    assert (await proxy.get(client="192.0.2.1")).status == 200
    assert (await proxy.get(client="192.0.2.2")).status == 429


@pytest.mark.parametrize("separator", [", ", "\r\nX-Forwarded-For: "])
async def test_a_client_cannot_hide_behind_addresses_it_prepends(serve, separator):
    proxy = await serve(one_zone("rate: 1r/m"))
    assert (await proxy.get(client=f"192.0.2.1{separator}198.51.100.7")).status == 200
    assert (await proxy.get(client=f"192.0.2.2{separator}198.51.100.7")).status == 429
    assert (await proxy.get(client="198.51.100.7:4711")).status == 429
    assert (await proxy.get(client="198.51.100.8")).status == 200


async def test_an_exempt_range_is_never_limited_and_others_are_apart(serve):
    proxy = await serve(one_zone("rate: 1r/m, unless: {$remote_addr: 192.0.2.0/24}"))
    assert await proxy.statuses(5, client="192.0.2.9") == [200] * 5
    assert await proxy.statuses(2, client="198.51.100.1") == [200, 429]
    assert await proxy.statuses(2, client="198.51.100.2") == [200, 429]


async def test_an_empty_key_is_not_limited(serve):
    proxy = await serve(one_zone("rate: 1r/m", key="$http_x_api_key"))
    assert await proxy.statuses(3) == [200] * 3
    assert await proxy.statuses(3, headers={"X-API-Key": ""}) == [200] * 3
    assert await proxy.statuses(2, headers={"X-API-Key": "k"}) == [200, 429]


async def test_a_fallback_key_has_buckets_of_its_own(serve):
    proxy = await serve(one_zone("rate: 1r/m", key="[$http_x_api_key, $remote_addr]"))
    assert await proxy.statuses(2, client="192.0.2.1") == [200, 429]
    assert await proxy.statuses(1, client="192.0.2.1", headers={"X-API-Key": ""}) == [429]
    assert await proxy.statuses(2, headers={"X-API-Key": "192.0.2.1"}) == [200, 429]


async def test_a_key_that_arrives_twice_is_refused(serve, backend):
    proxy = await serve(one_zone("rate: 1r/m", key="$http_x_api_key"))
    answer = await proxy.get(headers={"X-API-Key": "a", "x-api-key": "b"})
    assert (answer.status, backend.requests) == (400, [])
    assert b"$http_x_api_key" in answer.body


async def test_an_ipv6_client_is_its_whole_prefix(serve):
    proxy = await serve(one_zone("rate: 1r/m"))
    clients = ["2001:db8:0:1::1", "2001:db8:0:1::2", "2001:db8:0:2::1"]
    assert [(await proxy.get(client=client)).status for client in clients] == [200, 429, 200]


async def test_no_spelling_of_a_path_escapes_its_limit(serve):
    proxy = await serve("""
        zones: {login: {key: $remote_addr, rate: 1r/m}}
        routes:
          - {path: = /login, upstream: BACKEND, limits: login}
          - {path: /static/, upstream: BACKEND}
    """)
    spellings = ["/login", "/login?x=1", "//login", "/./login", "/%6cogin", "/static/../login"]
    spellings += ["/static/%2e%2e/login", "/static%2F..%2Flogin", "http://example.com/login"]
    assert [(await proxy.get(target)).status for target in spellings] == [200] + [429] * 8
    others = ["/login/", "/LOGIN", "/login;x"]
    assert [(await proxy.get(target)).status for target in others] == [404] * 3


async def test_a_route_a_zone_and_the_top_level_set_the_status_in_that_order(serve):
    proxy = await serve("""
        status: 503
        zones:
          plain: {key: $uri, rate: 1r/m}
          teapot: {key: $uri, rate: 1r/m, status: 418}
        routes:
          - {path: /top, respond: {status: 204}, limits: plain}
          - {path: /zone, respond: {status: 204}, limits: teapot}
          - {path: /route, respond: {status: 204}, limits: teapot, status: 403}
    """)
    for path, status in [("/top", 503), ("/zone", 418), ("/route", 403)]:
        assert await proxy.statuses(2, path) == [204, status]


async def test_status_444_closes_without_a_reply(serve):
    proxy = await serve(one_zone("rate: 1r/m, status: 444"))
    await proxy.get()
    assert await (await proxy.connect(request())).read_to_end() == b""


async def test_the_request_past_max_delayed_gets_503_and_is_not_charged(serve, clock, caplog):
    proxy = await serve(one_zone("rate: 1r/s, burst: 9", top="max_delayed: 1"))
    await proxy.get()
    waiting = asyncio.create_task(proxy.get())
    await until(lambda: clock.sleepers)
    turned_away = await proxy.get()
    assert (turned_away.status, turned_away.header("retry-after")) == (503, "2")
    proxy.worker.state.errors.flush()
    assert "max_delayed refused 1 request" in caplog.text
    assert await proxy.statuses(1, client="192.0.2.1") == [200]

    clock.advance(1000)
    assert (await waiting).status == 200
    clock.advance(1000)
    assert (await proxy.get()).status == 200


async def test_a_client_that_leaves_while_delayed_stays_charged(serve, backend, clock):
    proxy = await serve(one_zone("rate: 1r/s, burst: 1"))
    await proxy.get()
    leaver = await proxy.connect(request())
    await until(lambda: clock.sleepers)
    leaver.close()
    await until(lambda: not clock.sleepers)
    assert (await proxy.get()).status == 429
    assert len(backend.requests) == 1


async def test_a_dry_run_neither_refuses_nor_delays_but_is_logged(serve, tmp_path):
    log = tmp_path / "access.log"
    proxy = await serve(one_zone("rate: 1r/s, burst: 1, dry_run: true", top=f"access_log: {log}"))
    assert await proxy.statuses(3) == [200] * 3
    await until(lambda: log.read_text().count("\n") == 3)
    lines = map(json.loads, log.read_text().splitlines())
    assert [(line["limit_status"], line["zone"], line["delay_ms"]) for line in lines] == [
        ("PASSED", None, 0),
        ("DELAYED_DRY_RUN", "z", 1000),
        ("REJECTED_DRY_RUN", "z", 0),
    ]


async def test_a_header_that_the_backend_will_not_get_sways_no_limit(serve):
    proxy = await serve(one_zone("rate: 1r/h, unless: {$http_authorization: '~.'}"))
    hidden = {"Authorization": "x", "Connection": "keep-alive, Authorization"}
    assert await proxy.statuses(2, headers=hidden) == [200, 429]
    assert await proxy.statuses(1, headers={"Authorization": "x"}) == [200]


@pytest.mark.parametrize("name", ["X_API_Key", "X.API.Key", "X~API~Key"])
async def test_a_header_that_no_limit_saw_does_not_reach_the_backend(serve, backend, name):
    proxy = await serve(one_zone("rate: 1r/h", key="$http_x_api_key"))
    await proxy.get(headers={name: "smuggled"})
    assert b"smuggled" not in backend.requests[0].head


async def test_an_absolute_target_names_the_host_for_keys_too(serve):
    proxy = await serve(one_zone("rate: 1r/h", key="$http_host"))
    assert (await proxy.get("http://a.example/", headers={"Host": "one"})).status == 200
    assert (await proxy.get("http://a.example/", headers={"Host": "two"})).status == 429


async def test_a_delayed_client_is_seen_to_leave_behind_an_unread_body(serve, clock):
    proxy = await serve(one_zone("rate: 1r/s, burst: 1"))
    await proxy.get()
    leaver = await proxy.connect(request(method="PUT", headers={"Content-Length": 99_999}))
    leaver.send(bytes(40_000))
    await until(
        lambda: clock.sleepers and any(connection.paused for connection in proxy.connections)
    )
    leaver.close()
    await until(lambda: not clock.sleepers)
