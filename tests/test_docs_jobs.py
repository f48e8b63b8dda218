"""Each job in the README, and the guide to floods, does what its text says."""

import re

import pytest
import yaml

from dripgate.config import parse_config
from dripgate.config.warnings import warnings_for
from tests.support import llm
from tests.support.holding import wait_in_queue
from tests.support.issuer import SECRET, bearer, token
from tests.support.wire import OK, answering, request
from tests.test_docs import ROOT, blocks

JOB = re.compile(r"^\*\*\[(.*?)\].*?```yaml\n(.*?)```", re.MULTILINE | re.DOTALL)
JOBS = dict(JOB.findall((ROOT / "README.md").read_text()))
(FLOODS,) = blocks(ROOT / "docs/floods.md", "yaml")
WRONG_PASSWORD = b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n"


@pytest.fixture
def start(serve, backend):
    """Serves an example in front of the tests' backend, with some of its settings replaced."""

    def serve_example(example, **settings):
        written = yaml.safe_load(example.replace("http://127.0.0.1:9000", backend.url))
        return serve(yaml.safe_dump(written | settings))

    return serve_example


@pytest.mark.parametrize("example", [*JOBS.values(), FLOODS], ids=[*JOBS, "floods"])
def test_check_warns_of_nothing(example):
    assert warnings_for(parse_config(example)) == []


@pytest.mark.parametrize("example", [JOBS["Stop a flood"], FLOODS], ids=["readme", "guide"])
async def test_a_flood_is_refused_and_then_banned_for_ten_minutes(example, start, clock):
    # Nothing would end a delay, as the clock stands still.
    proxy = await start(example.replace("burst: 1000", "burst: 1000, nodelay: true"))
    assert await proxy.statuses(41 + 99) == [200] * 41 + [429] * 99
    assert (await proxy.get()).header("retry-after") == "600"
    clock.advance(600_000)
    assert await proxy.statuses(1) == [200]


async def test_only_wrong_passwords_count(start, backend):
    backend.script = answering(*[OK] * 30, *[WRONG_PASSWORD] * 20, OK)
    proxy = await start(JOBS["Protect a login"])
    assert await proxy.statuses(51, "/login") == [200] * 30 + [401] * 20 + [429]
    assert await proxy.statuses(1) == [200]


async def test_a_customer_gets_the_quota_of_their_plan(start):
    proxy = await start(JOBS["Sell plans"], jwt={"secret": SECRET, "algorithms": "HS256"})
    assert await proxy.statuses(1) == [401]
    for plan, left in [("free", 999), ("pro", 99_998)]:
        answer = await proxy.get(headers=bearer(token(algorithm="HS256", plan=plan)))
        assert answer.header("ratelimit").startswith(f'"monthly";r={left};')


async def test_an_answers_tokens_are_charged_to_its_customer(start, backend):
    async def answer_at_length(wire):
        while await wire.read_message():
            await llm.send_answer(wire, llm.chat(output_tokens=60_000))

    backend.script = answer_at_length
    proxy = await start(JOBS["Meter tokens"])
    keys = ["example-key-1", "example-key-1", "example-key-2", "invented"]
    answers = [await proxy.get(method="POST", headers=bearer(key), body=b"{}") for key in keys]
    assert [answer.status for answer in answers] == [200, 429, 200, 401]


async def test_the_backend_gets_four_requests_and_a_quiet_client_goes_next(start, holding):
    example = JOBS["Survive an overload"].replace("http://127.0.0.1:9000", holding.url)
    proxy = await start(example, trusted_proxies="127.0.0.1")
    for number in range(4):
        await proxy.connect(request(f"/{number}", client="192.0.2.1"))
    await holding.has("/0", "/1", "/2", "/3")
    await wait_in_queue(proxy, "/4", client="192.0.2.1")
    await wait_in_queue(proxy, "/quiet", client="192.0.2.2")
    holding.answer("/0")
    await holding.has("/1", "/2", "/3", "/quiet")


async def test_nginxs_checks_are_limited(start):
    proxy = await start(JOBS["Sit behind a gateway"])
    check = {"X-Original-Method": "GET", "X-Original-URL": "http://a/", "X-Real-IP": "192.0.2.1"}
    assert await proxy.statuses(22, headers=check) == [200] * 21 + [403]
