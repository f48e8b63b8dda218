"""A connection to one Redis, a Sentinel's master or a Cluster, through redis-py.

Nothing is ever retried here: a call whose reply was lost may have run, and would be charged again.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from redis.asyncio import Redis, RedisCluster
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import Sentinel
from redis.backoff import NoBackoff
from redis.exceptions import NoScriptError

from dripgate.sockets import SocketAddress
from dripgate.stores.redis.settings import RedisSettings, RedisUrl, SentinelMaster
from dripgate.stores.redis.wire import Script

# How long a sentinel or a Cluster's node may keep us from asking the next one.
DISCOVERY_TIMEOUT_S = 2
# For a call that no request waits for, and that may have to find the server and connect first.
BACKGROUND_TIMEOUT_MS = 3 * DISCOVERY_TIMEOUT_S * 1000

# Failures are logged through `describe`, once a second. redis-py would add a line for each.
logging.getLogger("redis").setLevel(logging.CRITICAL)

# The keys and the arguments of one run of a script.
Call = tuple[Sequence[bytes], Sequence[bytes | int]]


class RedisConnection:
    def __init__(self, settings: RedisSettings) -> None:
        self._sentinel: Sentinel | None = None
        self._passwords = {url.password for url in settings.urls}
        self.client: Redis | RedisCluster
        if settings.master:
            self.client = self._master_of(settings.urls, settings.master)
        elif settings.is_cluster:
            self.client = _cluster(settings)
        else:
            self.client = _server(settings.urls[0], timeout_s=None)

    def _master_of(self, sentinels: Sequence[RedisUrl], settings: SentinelMaster) -> Redis:
        options = _options(sentinels[0], timeout_s=None)
        options["db"] = sentinels[0].db
        if settings.username or settings.password:
            options["username"] = settings.username
        if settings.password:
            options["password"] = settings.password
            self._passwords.add(options["password"])
        self._sentinel = Sentinel([], **options)
        self._sentinel.sentinels = [_server(url, DISCOVERY_TIMEOUT_S, db=0) for url in sentinels]
        master: Redis = self._sentinel.master_for(settings.name)
        return master

    async def close(self) -> None:
        for client in (self.client, self._sentinel):
            if client is not None:
                with suppress(Exception):
                    await client.aclose()

    async def disconnect(self) -> None:
        """Closes idle connections: the server's name may lead to a new master by now."""
        if isinstance(self.client, Redis):
            with suppress(Exception):
                await self.client.connection_pool.disconnect(inuse_connections=False)

    @property
    def is_cluster(self) -> bool:
        return isinstance(self.client, RedisCluster)

    def shard_of(self, key: bytes) -> str:
        """The server that holds a key, as far as is known."""
        if isinstance(self.client, RedisCluster):
            nodes = self.client.nodes_manager.slots_cache.get(self.client.keyslot(key))
            return nodes[0].name if nodes else ""
        return ""

    async def run(self, script: Script, call: Call) -> Any:
        keys, arguments = call
        try:
            return await self.client.execute_command(
                "EVALSHA", script.sha, len(keys), *keys, *arguments
            )
        except NoScriptError:
            # Nothing ran. This sends the script along, and Redis keeps it for the next time.
            return await self.client.execute_command(
                "EVAL", script.source, len(keys), *keys, *arguments
            )

    async def run_each(self, script: Script, calls: Sequence[Call]) -> list[Any]:
        """In one round trip. A call that failed by itself has its exception for a result."""
        if len(calls) == 1:
            return [await self.run(script, calls[0])]
        results = await self._pipeline(("EVALSHA", script.sha), calls)
        unknown = [at for at, result in enumerate(results) if isinstance(result, NoScriptError)]
        if unknown:
            again = await self._pipeline(("EVAL", script.source), [calls[at] for at in unknown])
            for at, result in zip(unknown, again, strict=True):
                results[at] = result
        return results

    async def _pipeline(self, command: tuple[str, str], calls: Sequence[Call]) -> list[Any]:
        pipeline = self.client.pipeline(transaction=False)
        for keys, arguments in calls:
            pipeline.execute_command(*command, len(keys), *keys, *arguments)
        return await pipeline.execute(raise_on_error=False)

    def describe(self, error: BaseException) -> str:
        """One line for the log, with no password in it."""
        text = str(error) or ("no answer in time" if isinstance(error, OSError) else repr(error))
        for password in filter(None, self._passwords):
            # As it is, as Python quotes it, and as much of it as Redis echoes.
            for form in (password, repr(password)[1:-1], password[:128]):
                text = text.replace(form, "***")
        return " ".join(text.split())[:300]


def _options(url: RedisUrl, timeout_s: float | None) -> dict[str, Any]:
    return {
        "username": url.username,
        "password": url.password,
        "retry": Retry(NoBackoff(), 0),
        "socket_timeout": timeout_s,
        "socket_connect_timeout": timeout_s,
        "socket_keepalive": True,
        # No HELLO and no CLIENT SETINFO: a new connection is ready after fewer round trips.
        "protocol": 2,
        "driver_info": None,
        **({} if url.tls is None else {"ssl": True, **dict(url.tls)}),
    }


def _server(url: RedisUrl, timeout_s: float | None, db: int | None = None) -> Redis:
    options = _options(url, timeout_s)
    options["db"] = url.db if db is None else db
    if isinstance(url.address, Path):
        return Redis(unix_socket_path=str(url.address), **options)
    return Redis(host=url.address.host, port=url.address.port, **options)


def _cluster(settings: RedisSettings) -> RedisCluster:
    addresses = [url.address for url in settings.urls if isinstance(url.address, SocketAddress)]
    # Only its own timeout makes redis-py look for a frozen master's successor.
    timeout_s = DISCOVERY_TIMEOUT_S + settings.timeout_ms / 1000
    return RedisCluster(
        startup_nodes=[ClusterNode(address.host, address.port) for address in addresses],
        require_full_coverage=False,
        # KeyNames outlive addresses, as when every node of the Cluster is replaced.
        dynamic_startup_nodes=False,
        **_options(settings.urls[0], timeout_s),
    )
