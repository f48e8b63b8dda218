"""config/recipes/plans.yaml and the commands of its guide, from a token to an invoice."""

import asyncio
import shlex
from pathlib import Path

import yaml

from tests.support.issuer import bearer, token
from tests.support.programs import need
from tests.support.wire import OK
from tests.test_docs import blocks

ROOT = Path(__file__).parents[2]
FAILURE = b"HTTP/1.1 500 Internal Server Error\r\nContent-Length: 0\r\n\r\n"


def recipe(issuer):
    """With the mock issuer, and a free quota of 3."""
    text = (ROOT / "config/recipes/plans.yaml").read_text()
    settings = yaml.safe_load(text.replace("http://127.0.0.1:9000", "BACKEND"))
    del settings["listen"], settings["admin"]
    settings["zones"]["monthly"] |= {"limit": 3, "size": "64k"}
    return yaml.safe_dump(settings | yaml.safe_load(issuer.setting))


async def failing_on_request(wire):
    while True:
        wire.send(FAILURE if b"/fail" in (await wire.read_message()).first_line else OK)


async def test_customers_get_their_plans_and_the_export_has_what_they_used(node, issuer, backend):
    backend.script = failing_on_request
    proxy = await node(recipe(issuer))

    async def statuses(count, target="/", **claims):
        return await proxy.statuses(count, target, headers=bearer(token(**claims)))

    assert await proxy.statuses(1) == [401]
    assert await statuses(2, "/fail", sub="acme") == [500, 500]
    assert await statuses(2, sub="acme") == [200, 200]
    assert await statuses(2, sub="acme", jti="refreshed") == [200, 429]
    assert await statuses(2, sub="acme", plan="pro") == [200, 200]
    assert await statuses(30, sub="ops", plan="internal") == [200] * 30
    rows = (await proxy.admin.json("/zones/monthly/usage"))["keys"]
    exported = {row["key"]: (row["used"], row["limit"]) for row in rows}
    assert exported == {"acme": (5, 100_000), "ops": (30, None)}

    (commands,) = blocks(ROOT / "docs/plans.md", "sh")
    quotas = []
    for command in commands.replace("localhost:9090", f"127.0.0.1:{proxy.admin.port}").splitlines():
        arguments = [*shlex.split(command)[1:], "--fail", "--silent", "--noproxy", "*"]
        curl = await asyncio.create_subprocess_exec(need("curl"), *arguments)
        assert await curl.wait() == 0, command
        answer = await proxy.get(headers=bearer(token(sub="acme")))
        quotas.append(answer.header("ratelimit-policy").partition('"monthly";q=')[2])
    assert quotas == ["5000", "100000", "100000", "3"]
