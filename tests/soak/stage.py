"""The processes of one soak: a proxy with two workers, two backends, and Redis."""

import asyncio
import json
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import count
from textwrap import dedent
from time import monotonic

from tests.soak.processes import BackendProcess
from tests.soak.setting import BACKENDS, configuration
from tests.support.proxies import proxy_command
from tests.support.redis import Server, sentinel_settings
from tests.support.wall_clock import WallClock
from tests.support.wire import PATIENCE_S, Caller, until

POLL_EVERY_S = 0.2


class Stage:
    def __init__(self, folder):
        self.folder = folder
        self.complaints = folder / "backends.log"
        self._editions = count()

    @asynccontextmanager
    async def running(self):
        async with AsyncExitStack() as stack:
            await self._start_redis(stack)
            self.backends = {
                name: stack.enter_context(BackendProcess(self.complaints)) for name in BACKENDS
            }
            path = self.write_next_edition()
            self.proxy = await stack.enter_async_context(proxy_command("run", "-c", path))
            self._admin_port = int((await self.proxy.logs(r"admin port is \S+:(\d+)"))[1])
            for backend in self.backends.values():
                await until(backend.is_listening)
            # This worker is never killed, since a kill would hide what it has leaked.
            self.elder = self.proxy.workers[0]
            self.long_lived = {"supervisor": self.proxy.process.pid, "worker": self.elder}
            yield self

    async def _start_redis(self, stack):
        """A master and a replica on one clock that can be stepped, and their sentinel."""
        self.redis_clock = WallClock(self.folder)

        def start(name, *settings, **options):
            (self.folder / name).mkdir()
            return stack.enter_context(Server(self.folder / name, *settings, **options))

        sync_at_once, clock = "repl-diskless-sync-delay 0", self.redis_clock
        self.redis = start("a", sync_at_once, wall_clock=clock)
        following = f"replicaof 127.0.0.1 {self.redis.port}"
        self.replica = start("b", sync_at_once, following, wall_clock=clock)
        # A sentinel looks for replicas as it starts, and then only every ten seconds.
        await until(lambda: self.redis.client.info("replication")["connected_slaves"])
        self.sentinel = start("s", *sentinel_settings(self.redis), flags=["--sentinel"])

    def write_next_edition(self):
        (self.folder / "access.log").unlink(missing_ok=True)
        urls = {name: backend.url for name, backend in self.backends.items()}
        path = self.folder / "dripgate.yaml"
        path.write_text(dedent(configuration(urls, self.sentinel.url, next(self._editions))))
        return path

    async def status(self):
        answer = await Caller(self._admin_port).get("/status", headers={"Host": "localhost"})
        return json.loads(answer.body)

    async def reaches(self, what, condition, patience_s=PATIENCE_S):
        deadline_s = monotonic() + patience_s
        while not condition(status := await self.status()):
            assert monotonic() < deadline_s, f"waited in vain for {what}: {status}"
            await asyncio.sleep(POLL_EVERY_S)
