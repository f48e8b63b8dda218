"""Observes a running proxy: its admin routes, its metrics and its access log."""

import asyncio
import json
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.released.facts import json_facts, metric_facts
from tests.support.proxies import proxy_command
from tests.support.redis import Server, free_port
from tests.support.wire import PATIENCE_S, Backend, Caller

CONFIG = """
listen: 127.0.0.1:0
workers: 1
admin: {listen: "127.0.0.1:ADMIN_PORT", token: secret}
redis: {url: "REDIS_URL", timeout: 5s}
access_log: ./access.log
upstreams:
  app: {servers: ["BACKEND_URL"]}
zones:
  strict: {key: $remote_addr, rate: 1r/h, ban: {after: 1, for: 1h}}
  paced: {key: $remote_addr, algorithm: bandwidth, rate: 1m/s, burst: 1m}
  queue: {key: $remote_addr, rate: 1r/h, burst: 1, dry_run: true, store: local}
routes:
  - {path: = /strict, upstream: app, limits: [strict, paced]}
  - {path: /queue, upstream: app, limits: [queue]}
"""
BARE_CONFIG = '{listen: "127.0.0.1:0", workers: 1, admin: "127.0.0.1:ADMIN_PORT"}'
TRAFFIC = [("/strict", 200), ("/strict", 429), ("/queue", 200), ("/queue", 200), ("/none", 404)]
TOKEN = {"Authorization": "Bearer secret"}


@dataclass
class UsedProxy:
    """A proxy that has passed, delayed, refused and banned, so that no listing is empty."""

    admin: Caller
    config: Path
    redis: Server


@asynccontextmanager
async def used_proxy(env, folder):
    async with AsyncExitStack() as stack:
        backend = await Backend().start()
        stack.push_async_callback(backend.stop)
        redis = stack.enter_context(Server(folder))
        admin, config = Caller(free_port()), folder / "dripgate.yaml"
        text = CONFIG.replace("ADMIN_PORT", str(admin.port)).replace("REDIS_URL", redis.url)
        config.write_text(text.replace("BACKEND_URL", backend.url))
        proxy = await stack.enter_async_context(proxy_command("run", "-c", config, env=env))
        for path, status in TRAFFIC:
            assert (await proxy.get(path)).status == status
        yield UsedProxy(admin, config, redis)


async def observe_metrics(env, folder):
    async with used_proxy(env, folder) as proxy:
        return metric_facts((await proxy.admin.get("/metrics")).body.decode())


async def observe_access_log(env, folder):
    async with used_proxy(env, folder):
        pass
    lines = [json.loads(line) for line in (folder / "access.log").read_text().splitlines()]
    assert len(lines) == len(TRAFFIC)
    outcomes = {f"outcome: {line['limit_status']}" for line in lines if line.get("limit_status")}
    return json_facts("line", lines) | outcomes


async def observe_admin(env, folder):
    facts, documents = set(), defaultdict(list)

    async def ask(route, situation="", headers=TOKEN):
        method, target = route.split()
        answer = await proxy.admin.get(target, method=method, headers=headers)
        media_type = answer.header("content-type").partition(";")[0]
        facts.add(f"{route} {situation}".strip() + f": answers {answer.status} {media_type}")
        if media_type == "application/json":
            documents[f"{route} {answer.status}"].append(json.loads(answer.body))

    async with used_proxy(env, folder) as proxy:
        await wait_for_listed_ban(proxy.admin)
        for path in ["/healthz", "/readyz", "/metrics", "/", "/status"]:
            await ask(f"GET {path}", "without the token", headers={})
        for path in ["/", "/status", "/zones", "/bans"]:
            await ask(f"GET {path}")
        for zone in ["strict", "paced", "unknown"]:
            await ask(f"GET /zones/{zone}/keys/127.0.0.1")
            await ask(f"DELETE /zones/{zone}/keys/127.0.0.1")

        await ask("POST /reload")
        # This is how `dripgate reload` asks, and it may be older than the proxy.
        await ask("POST /reload?sha256=0")
        proxy.config.write_text("no_such_setting: 1")
        await ask("POST /reload", "with a bad file")
        await ask("GET /status", "after a failed reload")

        with proxy.redis.stopped():
            await ask("GET /zones/strict/keys/127.0.0.1", "while Redis is down")
        proxy.config.write_text(BARE_CONFIG.replace("ADMIN_PORT", str(proxy.admin.port)))
        await ask("POST /reload")
        await ask("GET /status", "without Redis", headers={"Host": "localhost"})
        await ask("GET /status", "with no token set, for another host")
    return facts.union(*(json_facts(*each) for each in documents.items()))


async def wait_for_listed_ban(admin):
    """The first of the bans. One in Redis is listed about a second after it begins."""
    async with asyncio.timeout(PATIENCE_S):
        while not (bans := json.loads((await admin.get("/bans", headers=TOKEN)).body)["bans"]):
            await asyncio.sleep(0.1)
    return bans[0]
