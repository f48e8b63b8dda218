"""`dripgate run` with two workers, and an issuer on a real socket."""

import asyncio
import json
import os
import signal
import time
from pathlib import Path

from tests.admin.conftest import Operator
from tests.support.issuer import bearer, jwk, token, unsigned
from tests.support.wire import request, until

NODE = """
workers: 2
admin: 127.0.0.1:0
access_log: stdout
deny: [{when: {$jwt_sub: ''}, status: 401}]
zones: {quota: {key: $jwt_sub, algorithm: token_bucket, rate: 1r/h, capacity: 3}}
routes: [{path: /quota, upstream: BACKEND, limits: quota}, {upstream: BACKEND}]
"""


async def asking_each_worker(proxy):
    wires = [await proxy.connect_to(pid) for pid in proxy.workers]

    async def statuses(text, target="/"):
        for wire in wires:
            wire.send(request(target, bearer(text)))
        return [(await wire.read_message()).status for wire in wires]

    return statuses


async def scrape(proxy):
    return await Operator(int((await proxy.logs(r"the admin port is \S+:(\d+)"))[1])).scrape()


async def test_quotas_bad_tokens_a_rotation_and_a_flood(launch, issuer):
    proxy = await launch(issuer.setting + NODE)
    statuses, now_s = await asking_each_worker(proxy), time.time()
    first, refreshed = token(exp=now_s + 600), token(exp=now_s + 1200)
    assert await statuses(first, "/quota") == [200, 200]
    assert sorted(await statuses(refreshed, "/quota")) == [200, 429]
    assert await statuses(token(sub="bob"), "/quota") == [200, 200]
    for bad in token(exp=now_s - 60), unsigned({"alg": "none"}), token(aud="other"):
        assert await statuses(bad) == [401, 401]
    assert issuer.fetches == 1

    issuer.publish(jwk("one"), jwk("two"))
    began_s = time.monotonic()
    rotated = [proxy.get(headers=bearer(token("two", jti=n))) for n in range(40)]
    assert {each.status for each in await asyncio.gather(*rotated)} == {200}
    assert await statuses(token("two")) == await statuses(first) == [200, 200]
    assert issuer.fetches == 2

    for number in range(100):
        assert await statuses(token("thief", header={"kid": "one"}, jti=number)) == [401, 401]
    assert await proxy.reloaded()
    junk = [request(headers=bearer(token("thief", header={"kid": str(n)}))) for n in range(100)]
    for each in junk:
        await proxy.connect(each)
    assert await statuses(token("two", jti="new")) == [200, 200]
    metrics = await scrape(proxy)
    assert issuer.fetches <= 2 + (time.monotonic() - began_s) // 10

    failures = metrics.series("jwt_failures_total")
    expected = {"expired": 2, "algorithm": 2, "audience": 2, "signature": 200}
    assert {reason: failures[reason,] for reason in expected} == expected
    assert (metrics.value("jwks_keys"), metrics.value("jwks_up")) == (2, 1)
    await proxy.logs(r"jwt: no claims \(signature\) for \d+ requests")
    printed = (proxy.stdout + proxy.stderr).decode() + metrics.text
    assert not [each for each in ("hunter2", *first.split(".")) if each in printed]


async def test_an_outage_loses_no_request_over_a_reload_a_new_worker_and_a_restart(launch, issuer):
    yaml = issuer.setting + NODE + "state_dir: state\n"
    proxy = await launch(yaml)
    assert await (await asking_each_worker(proxy))(token()) == [200, 200]
    await issuer.stop()
    assert (await proxy.get(headers=bearer(token("two")))).status == 401
    await proxy.logs("cannot fetch .*Connection refused. The last keys stay in use")
    assert await proxy.reloaded()
    killed = proxy.workers[0]
    os.kill(killed, signal.SIGKILL)
    await until(lambda: len(set(proxy.workers) - {killed}) == 2)
    assert await (await asking_each_worker(proxy))(token(jti=1)) == [200, 200]
    proxy.hang_up()
    proxy.process.terminate()
    await proxy.exit_status()

    proxy = await launch(yaml)
    assert await (await asking_each_worker(proxy))(token(jti=2)) == [200, 200]
    await proxy.logs("cannot fetch")
    metrics = await scrape(proxy)
    assert metrics.value("jwks_up") == 0 < metrics.value("jwks_age_seconds")


async def test_a_file_of_keys_is_watched_and_a_token_in_the_query_is_masked(launch, tmp_path):
    def write(name):
        (tmp_path / "keys.json").write_text(json.dumps({"keys": [jwk(name)]}))

    async def statuses():
        return [(await proxy.get(f"/?t={text}")).status for text in texts]

    write("one")
    texts = token("one"), token("two")
    proxy = await launch(
        "jwt: {jwks: keys.json, algorithms: ES256, from: $arg_t}" + NODE, "--watch"
    )
    assert await statuses() == [200, 401]
    assert await proxy.reloaded(lambda: write("two"))
    assert await statuses() == [401, 200]
    await until(lambda: proxy.stdout.count(b"/?t=") == 4)
    assert texts[0].encode() not in proxy.stdout


async def test_a_proxy_without_jwt_loads_no_cryptography(launch):
    proxy = await launch("admin: 127.0.0.1:0")
    await proxy.get(headers=bearer(token()))
    await scrape(proxy)
    # PyJWT imports it too.
    for pid in proxy.process.pid, *proxy.workers:
        assert "/cryptography/" not in Path(f"/proc/{pid}/maps").read_text()
