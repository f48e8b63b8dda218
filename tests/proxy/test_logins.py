"""Limits on failed logins: through two workers in each store, and as the recipe has them."""

import asyncio
import json
import re
from collections import Counter
from pathlib import Path

import aiohttp
import pytest

from tests.support.wire import request, until

ROOT = Path(__file__).parents[2]
RECIPE = (ROOT / "config/recipes/login.yaml").read_text()
GUIDE = (ROOT / "docs/logins.md").read_text()
THREE_ATTEMPTS = """
workers: 2
zones:
  failures:
    key: $body_email
    ignore_case: true
    rate: 1r/h
    burst: 2
    nodelay: true
    count_when: {$status: 401}
limits: [failures]
"""


def login(email, password="guess", target="/login", method="POST"):
    return request(target, method=method, body=f"email={email}&password={password}".encode())


def address(number):
    return f"127.0.1.{number + 1}"


class Site:
    """A backend's script. The password is `right`, and `is_open` can hold the answers back."""

    def __init__(self):
        self.attempts = 0
        self.is_open = asyncio.Event()
        self.is_open.set()
        self.failure, self.success = b"401 No", b"200 OK"

    async def __call__(self, wire):
        while True:
            message = await wire.read_message()
            self.attempts += 1
            await self.is_open.wait()
            is_right = message.body.endswith(b"password=right")
            start = self.success if is_right else self.failure
            if not message.body:
                start = b"200 OK"
            wire.send(b"HTTP/1.1 %b\r\nContent-Length: 0\r\n\r\n" % start)


@pytest.fixture
def site(backend):
    backend.script = Site()
    return backend.script


@pytest.mark.parametrize("store", ["memory", "redis"])
async def test_two_workers_allow_three_guesses_and_any_number_of_logins(
    launch, site, prefix, request, store
):
    yaml = THREE_ATTEMPTS
    if store == "redis":
        url = request.getfixturevalue("redis").url
        yaml += f"redis: {{url: '{url}', prefix: {prefix}, timeout: 10s, on_failure: closed}}\n"
    proxy = await launch(yaml + "trusted_proxies: [127.0.0.1]")
    await until(lambda: len(proxy.workers) == 2)
    wires = [await proxy.connect_to(worker) for worker in proxy.workers for _ in range(25)]

    for wire in wires * 2:
        wire.send(login("ann", "right"))
        assert (await wire.read_message()).status == 200

    # No guess is answered until all have been decided, so only reservations can stop them.
    site.attempts = 0
    site.is_open.clear()
    for number, wire in enumerate(wires):
        forwarded = f"\r\nX-Forwarded-For: 192.0.2.{number}\r\n".encode()
        wire.send(login("Ann" if number % 2 else "ann").replace(b"\r\n", forwarded, 1))
    answers = [asyncio.create_task(wire.read_message()) for wire in wires]
    await until(lambda: sum(each.done() for each in answers) + site.attempts == 50)
    site.is_open.set()
    assert Counter(each.status for each in await asyncio.gather(*answers)) == {401: 3, 429: 47}
    assert (await proxy.ask(login("ann"))).status == 429
    assert site.attempts == 3
    assert (await proxy.ask(login("bob", "right"))).status == 200


@pytest.fixture
def recipe(serve, site):
    def start(old="", new=""):
        assert old in RECIPE
        yaml = RECIPE.replace(old, new).replace("listen: 8080", "")
        return serve(yaml.replace("http://127.0.0.1:9000", "BACKEND"))

    return start


async def statuses(proxy, requests, source=None):
    """Without `source`, each comes from another address."""
    return [
        (await proxy.ask(each, source or address(number))).status
        for number, each in enumerate(requests)
    ]


async def test_the_recipe_limits_an_account_over_many_addresses(recipe, site):
    proxy = await recipe()
    guesses = (proxy.ask(login("ann"), address(number)) for number in range(50))
    assert Counter(each.status for each in await asyncio.gather(*guesses)) == {401: 30, 429: 20}
    assert await statuses(proxy, [login("ann", "right"), login("bob", "right")]) == [429, 200]


async def test_the_recipe_limits_an_address_over_many_accounts_and_spares_logins(recipe, clock):
    proxy = await recipe()
    assert await statuses(proxy, [login("ann", "right")] * 40, address(0)) == [200] * 40
    clock.advance(10_000)
    guesses = [login(f"user{number}") for number in range(21)]
    assert await statuses(proxy, guesses, address(0)) == [401] * 20 + [429]


async def test_one_address_cannot_lock_an_owner_out(recipe, clock):
    proxy = await recipe()
    for _ in range(20):
        while (await proxy.ask(login("ann"), address(0))).status == 401:
            pass
        assert (await proxy.ask(login("ann", "right"), address(1))).status == 200
        clock.advance(360_000)


async def test_no_spelling_gets_past_the_recipe(recipe, site):
    proxy = await recipe()
    await statuses(proxy, [login("ann")] * 30)
    as_json = json.dumps({"Email": ["ann"]}).encode()
    limited = [
        *[login(each) for each in ("ANN", "+ann%0A", "%EF%BD%81nn")],
        *[login("ann", target=each) for each in ("/LOGIN/", "/login.json", "/login?next=/email")],
        *[login("ann", method=each) for each in ("GET", "PUT", "OPTIONS")],
        request("/login", {"Content-Type": "text/plain"}, "POST", as_json),
    ]
    assert set(await statuses(proxy, limited)) == {429}
    queries = ("email=ann", "x=1;EMAIL[]=ann", "x&%65mail=ann", "+email=ann", "user[email]=ann")
    refused = [
        *[login("decoy", target=f"/login?{each}") for each in queries],
        *[request(f"/login?{each}") for each in queries],
        *[login(each) for each in ("", "+", "decoy&email=ann", "ann%00")],
        request("/login", method="POST"),
        request("/login", method="PUT", body=b"username=ann"),
    ]
    assert set(await statuses(proxy, refused)) == {400}
    assert site.attempts == 30
    assert (await proxy.get("/login?next=%2Femail")).status == 200


async def test_the_recipe_reads_a_real_clients_multipart_form(recipe):
    proxy = await recipe("burst: 29", "burst: 1")
    async with aiohttp.ClientSession() as session:
        for status in (401, 401, 429):
            form = aiohttp.FormData({"email": "änn@example.com"})
            form.add_field("photo", bytes(range(256)), filename='my "photo".png')
            async with session.post(f"http://127.0.0.1:{proxy.port}/login", data=form) as answer:
                assert answer.status == status


@pytest.mark.parametrize(
    ("row", "failure", "success"),
    [
        ("200, with the form", b"200 OK", b"302 Found"),
        ("A redirect to the form", b"302 No\r\nLocation: /login?error", b"302 OK\r\nLocation: /"),
    ],
)
async def test_the_guides_settings_for_other_backends(recipe, site, row, failure, success):
    setting = re.search(rf"^\| {row}.* `(count_.*)` \|$", GUIDE, re.MULTILINE)[1]
    proxy = await recipe("count_when: {$status: 4xx}", setting)
    site.failure, site.success = failure, success
    assert await statuses(proxy, [login("ann", "right")] * 31) == [302] * 31
    assert await statuses(proxy, [request("/login")] * 21, address(99)) == [200] * 21
    assert await statuses(proxy, [login("ann")] * 31) == [int(failure[:3])] * 30 + [429]


async def test_the_guides_rule_for_accounts_in_ascii(recipe):
    old, new = re.search(r"change `(.*?)` in the second rule to `(.*?)`", GUIDE).groups()
    proxy = await recipe(old, new)
    assert await statuses(proxy, [login("ann"), login("%C3%A1nn"), login("")]) == [401, 400, 400]


def test_the_guide_shows_the_recipe():
    shown = re.search(r"```yaml\n(.*?)```", GUIDE, re.DOTALL)[1]
    lines = {line.partition(" #")[0].rstrip() for line in RECIPE.splitlines()}
    assert set(shown.splitlines()) - lines == {"    upstream: http://127.0.0.1:9000"}
