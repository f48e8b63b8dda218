"""The real SDKs of OpenAI and Anthropic, through dripgate to a mock of their APIs."""

import asyncio
import json
import random
import re
from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path

import anthropic
import openai
import pytest

from tests.support import llm
from tests.support.wire import PATIENCE_S, Caller, request, until

ROOT = Path(__file__).parents[2]
CAPACITY = 10_000
BUCKET = f"algorithm: token_bucket, key: $bearer_token$http_x_api_key, capacity: {CAPACITY}"
STORES = ("local", "redis")
FLEET = """
workers: 2
headers: openai
admin: {{listen: "127.0.0.1:0"}}
redis: {{url: "{url}", prefix: {prefix}, timeout: 10s, on_failure: closed}}
zones:
  local: {{{bucket}, rate: 1r/d, cost: $llm_tokens, store: local}}
  redis: {{{bucket}, rate: 1r/d, cost: $llm_tokens, store: redis}}
routes:
  - {{path: /local/, upstream: BACKEND, limits: local}}
  - {{path: /redis/, upstream: BACKEND, limits: redis}}
"""
# 10 tokens of prompt, and 100 of text in an answer.
PROMPT, TEXT = "word" * 10, ["word" * 10] * 10
ASKING = {"model": "m", "messages": [{"role": "user", "content": PROMPT}], "max_tokens": 990}


class Sdks:
    """Both clients, with one key. Neither takes a proxy from the environment."""

    def __init__(self, url, key, hooks=(), **options):
        """Each of `hooks` is called with a response whose body is yet to be read."""
        http = {"trust_env": False, "event_hooks": {"response": list(hooks)}}
        options = {"base_url": url, "api_key": key, "max_retries": 0, "timeout": 30, **options}
        self.openai = openai.AsyncOpenAI(
            http_client=openai.DefaultAsyncHttpxClient(**http), **options
        )
        self.anthropic = anthropic.AsyncAnthropic(
            http_client=anthropic.DefaultAsyncHttpxClient(**http), **options
        )

    def chat(self, **changes):
        return self.openai.chat.completions.create(**ASKING | changes)

    def message(self, **changes):
        return self.anthropic.messages.create(**ASKING | changes)


@pytest.fixture
async def sdks(monkeypatch):
    monkeypatch.delenv("ANTHROPIC_AUTH_TOKEN", raising=False)
    async with AsyncExitStack() as stack:

        def make(proxy, key="key", path="", **options):
            made = Sdks(f"http://127.0.0.1:{proxy.port}{path}", key, **options)
            stack.push_async_callback(made.openai.close)
            stack.push_async_callback(made.anthropic.close)
            return made

        yield make


@pytest.fixture
def model(backend):
    """The backend, which answers each request by calling `reply` with its wire."""

    async def script(wire):
        while True:
            backend.requests.append(await wire.read_message())
            await backend.reply(wire)

    backend.script, backend.reply = script, giving(llm.chat())
    return backend


def giving(answer, places=()):
    return lambda wire: llm.send_answer(wire, answer, places)


@pytest.fixture
async def node(launch, redis, prefix, model):
    """Two workers, with a zone in each store."""
    node = await launch(FLEET.format(url=redis.url, prefix=prefix, bucket=BUCKET))
    node.admin = Caller(int((await node.logs(r"admin.*://\S+:(\d+)"))[1]))
    return node


async def comes_to(node, store, key, tokens):
    """Waits until the key has spent just that. Redis hears of a settlement a moment late."""
    for _ in range(PATIENCE_S * 100):
        found = await node.admin.get(f"/zones/{store}/keys/{key}", headers={"Host": "127.0.0.1"})
        allowance = json.loads(found.body)
        # A token comes back each day, so this shows a debt too.
        if round(allowance["reset_ms"] / 86_400_000) == tokens:
            return
        await asyncio.sleep(0.01)
    raise AssertionError(f"{key} should have spent {tokens} in {store}: {allowance}")


async def chat(sdk):
    return (await sdk.chat()).usage.total_tokens


async def chat_stream(sdk):
    stream = await sdk.chat(stream=True, stream_options={"include_usage": True})
    return [chunk async for chunk in stream][-1].usage.total_tokens


async def completion(sdk):
    return (await sdk.openai.completions.create(model="m", prompt=PROMPT)).usage.total_tokens


async def embeddings(sdk):
    return (await sdk.openai.embeddings.create(model="m", input=PROMPT)).usage.total_tokens


async def responses(sdk):
    return (await sdk.openai.responses.create(model="m", input=PROMPT)).usage.total_tokens


async def responses_stream(sdk):
    stream = await sdk.openai.responses.create(model="m", input=PROMPT, stream=True)
    return [event async for event in stream][-1].response.usage.total_tokens


def total_of(usage):
    cached = usage.cache_creation_input_tokens + usage.cache_read_input_tokens
    return usage.input_tokens + cached + usage.output_tokens


async def anthropic_message(sdk):
    return total_of((await sdk.message()).usage)


async def anthropic_stream(sdk):
    async with sdk.anthropic.messages.stream(**ASKING) as stream:
        return total_of((await stream.get_final_message()).usage)


# Each is named as its format is, and returns the usage that the SDK has read.
CALLS = [
    *(chat, chat_stream, completion, embeddings, responses, responses_stream),
    *(anthropic_message, anthropic_stream),
]


@pytest.mark.filterwarnings("ignore:deprecated")  # the SDK says so of `completions`
async def test_they_are_charged_the_usage_that_they_read(node, model, sdks):
    chance = random.Random(0)
    for store in STORES:
        sdk, total = sdks(node, path=f"/{store}"), 0
        for call in CALLS:
            answer = getattr(llm, call.__name__)()
            for cuts in (0, 3, 100):
                model.reply = giving(answer, chance.sample(range(len(answer.body)), cuts))
                total += await call(sdk)
                await comes_to(node, store, "key", total)
    assert {each.header("accept-encoding") for each in model.requests} == {"identity"}


async def test_an_answer_cut_at_every_byte_is_not_held_back_and_costs_the_same(node, model, sdks):
    """The backend sends each byte only when the SDK has received the one before."""
    arrivals = asyncio.Queue()

    async def watch(response):
        class Watched(type(response.stream)):
            async def __aiter__(self):
                async for piece in super().__aiter__():
                    arrivals.put_nowait(piece)
                    yield piece

        response.stream.__class__ = Watched

    def in_step(answer):
        async def reply(wire):
            is_plain = len(answer.events) == 1
            *first, last = llm.cut(answer.body, range(len(answer.body)))
            frame = bytes if is_plain else llm.chunk
            wire.send(llm.head(answer.content_type, len(answer.body) if is_plain else None))
            for byte in first:
                wire.send(frame(byte))
                assert await arrivals.get() == byte
            wire.send(last if is_plain else llm.chunk(last) + llm.LAST_CHUNK)

        return reply

    for store in STORES:
        sdk, total = sdks(node, path=f"/{store}", hooks=[watch]), 0
        for call in (chat, chat_stream, anthropic_message, anthropic_stream):
            answer = getattr(llm, call.__name__)(['é\\"}'])
            model.reply = in_step(answer)
            total += await call(sdk)
            await comes_to(node, store, "key", total)
            assert arrivals.get_nowait() == answer.body[-1:]


async def test_an_abandoned_stream_and_one_without_usage_are_not_free(node, model, sdks):
    def stalling(events):
        async def reply(wire):
            wire.send(llm.head(llm.SSE) + llm.chunk(b"".join(events)))

        return reply

    async def abandon(stream, events):
        # The backend sends no more, so these arrive only if nothing is held back.
        async with stream:
            for _ in range(events):
                await anext(stream)

    for store in STORES:
        sdk = sdks(node, path=f"/{store}")
        model.reply = giving(llm.chat_stream(TEXT, has_usage=False))
        assert len([chunk async for chunk in await sdk.chat(stream=True)]) == 10
        await comes_to(node, store, "key", 10 + 100)
        model.reply = stalling(llm.chat_stream(TEXT).events[:6])
        await abandon(await sdk.chat(stream=True), 5)
        await comes_to(node, store, "key", 110 + 10 + 50)
        model.reply = stalling(llm.anthropic_stream(TEXT).events[:8])
        await abandon(await sdk.message(stream=True), 7)
        await comes_to(node, store, "key", 170 + 37 + 1 + 50)


async def test_twenty_at_once_spend_no_more_than_the_limit_and_their_excess(node, model, sdks):
    """Each reserves 1,000, and those that pass use 1,050. Each worker gets ten."""
    wires = [await node.connect_to(worker) for worker in node.workers * 10]
    body, release = json.dumps(ASKING).encode(), asyncio.Event()

    async def reply(wire):
        await release.wait()
        await llm.send_answer(wire, llm.chat(input_tokens=60, output_tokens=990))

    model.reply = reply
    for store in STORES:
        release.clear()
        model.requests.clear()
        for wire in wires:
            wire.send(request(f"/{store}/", {"X-Api-Key": "key"}, "POST", body))
        reads = [asyncio.ensure_future(wire.read_message()) for wire in wires]
        await until(lambda reads=reads: len(model.requests) + sum(e.done() for e in reads) == 20)
        release.set()
        assert Counter(each.status for each in await asyncio.gather(*reads)) == {200: 10, 429: 10}
        await comes_to(node, store, "key", CAPACITY + 500)
        # Tokens come back at one a day, and the next request needs 1,000 beyond the debt.
        with pytest.raises(anthropic.RateLimitError) as refused:
            await sdks(node, path=f"/{store}").message()
        assert round(int(refused.value.response.headers["retry-after"]) / 86_400) == 1500


REFUSING = """
headers: openai
deny: [{when: {$body_model: secret}}]
zones:
  quick: {algorithm: token_bucket, key: k, rate: 5r/s, capacity: 1}
  slow: {algorithm: token_bucket, key: k, rate: 1r/h, capacity: 1}
  small: {algorithm: token_bucket, key: k, rate: 1r/h, capacity: 100, cost: $llm_estimate}
routes:
  - {path: /quick/, upstream: BACKEND, limits: quick}
  - {path: /slow/, upstream: BACKEND, limits: slow}
  - {path: /small/, upstream: BACKEND, limits: small}
"""
each_sdk = pytest.mark.parametrize(
    ("library", "ask"),
    [(openai, Sdks.chat), (anthropic, Sdks.message)],
    ids=["openai", "anthropic"],
)


def sent_count(error):
    return int(error.request.headers["x-stainless-retry-count"]) + 1


@each_sdk
async def test_a_short_wait_is_slept_to_the_millisecond(
    serve, model, sdks, clock, monkeypatch, library, ask
):
    sdk, slept_s = sdks(await serve(REFUSING), path="/quick", max_retries=2), []

    async def sleep(seconds):
        slept_s.append(seconds)
        clock.advance(round(seconds * 1000))

    await ask(sdk)
    monkeypatch.setattr("anyio.sleep", sleep)
    await ask(sdk)
    assert ([each for each in slept_s if each], len(model.requests)) == ([0.2], 2)


@each_sdk
@pytest.mark.parametrize(
    ("path", "name", "error_class", "message"),
    [
        ("/slow", "m", "RateLimitError", "Rate limit reached (slow). Try again in 3600 s."),
        ("/small", "m", "RateLimitError", "The request costs more than the whole limit of small"),
        ("/quick", "secret", "PermissionDeniedError", "Forbidden."),
        ("/quick", "m" * (1 << 20), "APIStatusError", "bytes that limits can read."),
    ],
    ids=["long wait", "cost too high", "denied", "unreadable body"],
)
async def test_any_other_refusal_is_shown_at_once(
    serve, model, sdks, library, ask, path, name, error_class, message
):
    proxy = await serve(REFUSING)
    await ask(sdks(proxy, path="/slow"))
    with pytest.raises(getattr(library, error_class), match=re.escape(message)) as refused:
        await asyncio.wait_for(ask(sdks(proxy, path=path, max_retries=2), model=name), PATIENCE_S)
    assert sent_count(refused.value) == 1


async def test_the_recipe_limits_each_customer_and_the_expensive_models(serve, model, sdks, clock):
    recipe = (ROOT / "config/recipes/llm.yaml").read_text()
    proxy = await serve(recipe.replace("http://127.0.0.1:8000", "BACKEND"))
    alice, bob = sdks(proxy, "example-key-1"), sdks(proxy, "example-key-2")
    model.reply = giving(llm.chat(input_tokens=10_000, output_tokens=50_000))

    with pytest.raises(openai.AuthenticationError):
        await sdks(proxy, "invented").chat()
    both = {"Authorization": "Bearer invented", "X-Api-Key": "example-key-1"}
    assert (await proxy.ask(request(headers=both))).status == 401

    await alice.chat(model="large-model")
    with pytest.raises(anthropic.RateLimitError, match=r"\(tokens\)"):
        await alice.message(model="small-model")
    await bob.chat(model="large-model")

    for _ in range(3):
        clock.advance(60_000)
        await alice.message(model="large-model")
    clock.advance(60_000)
    for name in ("large-model", "Large-Model-latest"):
        with pytest.raises(openai.RateLimitError, match=r"\(expensive\)"):
            await alice.chat(model=name)
    await alice.chat(model="small-model")
    await bob.chat(model="large-model")


async def test_the_guides_example_gives_the_refusal_that_it_shows(serve, model, sdks):
    guide = (ROOT / "docs/llm.md").read_text()
    example, shown = (
        re.search(rf"```{each}\n(.*?)```", guide, re.S)[1] for each in ("yaml", "http")
    )
    proxy = await serve(example.replace("http://127.0.0.1:8000", "BACKEND"))
    model.reply = giving(llm.chat(input_tokens=10, output_tokens=60_490))
    await sdks(proxy).chat()
    body = json.dumps(ASKING).encode()
    refusal = await proxy.get(method="POST", headers={"Authorization": "Bearer key"}, body=body)
    lines = {*refusal.head.splitlines(), *refusal.body.splitlines()}
    assert set(shown.encode().splitlines()) <= lines
