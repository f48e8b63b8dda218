"""The keeper of the keys and one worker, on an injected clock."""

import asyncio
import gzip
import json

import pytest

from dripgate.frontends import key_wait
from dripgate.runtime.jwks import REFRESH_EVERY_MS, JwksKeeper
from dripgate.telemetry.totals import Totals
from tests.support.issuer import answer, bearer, jwk, token
from tests.support.wire import request, until

RULE = "trusted_proxies: 127.0.0.1\ndeny: [{when: {$jwt_sub: ''}, status: 401}]\n"
FLOODER = "203.0.113.9"


@pytest.fixture
async def start(serve, issuer, clock):
    tasks = []

    async def start(is_ready=True, rule=RULE):
        proxy = await serve(issuer.setting + rule)
        url, wait = proxy.limiter.policy.jwt.terms.jwks_url, proxy.worker.state.key_wait
        keeper = JwksKeeper(url, frozenset(["ES256"]), None, clock, Totals(), proxy.worker.use_keys)
        wait.ask = keeper.request
        tasks.append(asyncio.create_task(keeper.run()))

        async def status(text, client="192.0.2.1"):
            return (await proxy.get(headers=bearer(text), client=client)).status

        async def waiting(text, client="192.0.2.1"):
            """A connection whose request has been read, and has not ended."""
            before = proxy.server.gateway.in_flight
            wire = await proxy.connect(request(headers=bearer(text), client=client))
            await until(lambda: proxy.server.gateway.in_flight > before)
            return wire

        async def fetched(count):
            await until(lambda: issuer.fetches == count and not wait.status.is_fetching)
            await until(lambda: clock.sleepers)
            clock.advance(1)

        proxy.status, proxy.waiting, proxy.fetched = status, waiting, fetched
        if is_ready:
            await fetched(1)
        return proxy

    yield start
    for task in tasks:
        assert task.cancel()


async def test_a_request_before_the_first_fetch_waits_for_it(start, issuer):
    issuer.is_open.clear()
    wire = await (await start(is_ready=False)).waiting(token())
    issuer.is_open.set()
    assert (await wire.read_message()).status == 200


async def test_a_dry_run_causes_a_fetch_and_does_not_wait_for_it(start, issuer):
    proxy = await start(rule=RULE.replace("status: 401", "dry_run: true"))
    issuer.is_open.clear()
    assert await proxy.status(token("two")) == 200
    await until(lambda: issuer.fetches == 2)
    assert proxy.worker.state.key_wait.status.is_fetching


async def test_a_new_key_waits_for_the_next_fetch_while_junk_does_not(start, issuer, clock):
    proxy = await start()
    assert await proxy.status(token("junk"), FLOODER) == 401
    await proxy.fetched(2)
    issuer.publish(jwk("one"), jwk("two"))
    wire = await proxy.waiting(token("two"))
    clock.advance(9_990)
    assert [await proxy.status(token("junk", jti=n), FLOODER) for n in range(20)] == [401] * 20
    assert (await proxy.status(token()), issuer.fetches) == (200, 2)
    clock.advance(10)
    assert ((await wire.read_message()).status, issuer.fetches) == (200, 3)


async def test_a_fetch_that_began_before_the_rotation_is_not_the_last_word(start, issuer, clock):
    proxy = await start()
    issuer.is_open.clear()
    clock.advance(REFRESH_EVERY_MS)
    await until(lambda: issuer.fetches == 2)
    clock.advance(100)
    issuer.publish(jwk("two"))
    wire = await proxy.waiting(token("two"))
    issuer.is_open.set()
    assert (await wire.read_message()).status == 200


@pytest.mark.parametrize("kid", ["one", None])
async def test_a_new_key_with_the_old_kid_or_none_is_fetched(start, issuer, kid):
    proxy = await start()
    issuer.publish(jwk("two", kid=kid))
    assert await proxy.status(token("two", header={"kid": kid})) == 200


@pytest.mark.parametrize("algorithm", ["ES256", "EdDSA"])
async def test_a_withdrawn_key_stops_verifying_cached_tokens(start, issuer, clock, algorithm):
    proxy, text = await start(), token()
    assert await proxy.status(text) == 200
    issuer.publish(jwk("two", algorithm))
    clock.advance(REFRESH_EVERY_MS)
    await proxy.fetched(2)
    assert await proxy.status(text) == 401


async def test_the_holders_of_a_withdrawn_key_do_not_wait_for_the_next_fetch(start, issuer):
    proxy = await start()
    issuer.publish(jwk("two"))
    assert await proxy.status(token("two")) == 200
    assert [await proxy.status(token(), f"192.0.2.{n}") for n in (2, 3)] == [401, 401]
    assert (proxy.worker.state.counters.events["jwt_withdrawn_key", ""], issuer.fetches) == (2, 2)


BAD_ANSWERS = {
    "status 503": answer(b"", 503),
    "is not JSON": answer(b"<html>"),
    "has no public key": answer(json.dumps({"keys": [{"kty": "oct", "k": "YQ"}]}).encode()),
    "discovery document": answer(b'{"jwks_uri": "/keys"}'),
    "larger than 1 MiB": answer(
        gzip.compress(b" " * (8 << 20)), 200, b"Content-Encoding: gzip\r\n"
    ),
    "not https": answer(b"", 302, b"Location: /elsewhere\r\n"),
    "exchange failed": b"nonsense\r\n\r\n",
}


@pytest.mark.parametrize("cause", BAD_ANSWERS)
async def test_keys_survive_a_bad_answer_which_is_retried(start, issuer, clock, caplog, cause):
    proxy = await start()
    issuer.answer = BAD_ANSWERS[cause]
    clock.advance(REFRESH_EVERY_MS)
    await proxy.fetched(2)
    assert [await proxy.status(token(key)) for key in ("one", "two")] == [200, 401]
    assert cause in caplog.text
    assert "hunter2" not in caplog.text
    issuer.publish(jwk("two"))
    clock.advance(key_wait.FETCH_INTERVAL_MS)
    await proxy.fetched(3)
    assert await proxy.status(token("two")) == 200


async def test_no_request_waits_for_the_retry_of_a_fetch_that_failed(start, issuer, clock):
    issuer.answer = answer(b"", 503)
    proxy = await start()
    issuer.is_open.clear()
    clock.advance(key_wait.FETCH_INTERVAL_MS)
    await until(lambda: issuer.fetches == 2)
    assert await proxy.status(token()) == 401
    assert proxy.worker.state.key_wait.status.is_fetching


async def test_the_wait_is_bounded_and_the_largest_holder_gives_way(
    start, issuer, clock, monkeypatch
):
    monkeypatch.setattr(key_wait, "MAX_WAITING", 3)
    issuer.is_open.clear()
    proxy = await start(is_ready=False)
    flood = [await proxy.waiting(token(), FLOODER) for _ in range(3)]
    assert await proxy.status(token(), FLOODER) == 503
    bystander = await proxy.connect(request(headers=bearer(token())))
    assert (await flood[2].read_message()).header("retry-after") == "1"
    assert proxy.server.gateway.in_flight == 3
    clock.advance(key_wait.MAX_WAIT_MS)
    assert (await bystander.read_message()).status == 503


async def test_an_address_whose_junk_took_time_waits_and_others_do_not(start, clock):
    proxy, cached = await start(), token()
    assert await proxy.status(cached) == 200
    now_ms = clock.now_ms

    def ticking():
        clock.elapsed_ms += 1
        return now_ms()

    clock.now_ms = ticking
    assert await proxy.status("junk", FLOODER) == 401
    clock.now_ms = now_ms
    wire = await proxy.waiting("more.junk", FLOODER)
    assert [await proxy.status(token(jti=1)), await proxy.status(cached, FLOODER)] == [200, 200]
    assert proxy.server.gateway.in_flight == 1
    clock.advance(10)
    assert (await wire.read_message()).status == 401
