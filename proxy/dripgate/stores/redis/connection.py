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
from redis.backoff import NoBackoff
from redis.exceptions import AskError, MovedError, NoScriptError, TryAgainError

from dripgate.sockets import SocketAddress
from dripgate.stores.redis.sentinels import Sentinels
from dripgate.stores.redis.settings import RedisSettings, RedisUrl, SentinelMaster
from dripgate.stores.redis.wire import Script
from dripgate.tls import FLAGS_OFF, FLAGS_ON

# How long a sentinel or a Cluster's node may take to answer.
DISCOVERY_TIMEOUT_S = 2
# For a call that no request waits for, and that may have to find the server and connect first.
BACKGROUND_TIMEOUT_MS = 3 * DISCOVERY_TIMEOUT_S * 1000

_TLS_OPTIONS = {
    "ssl": True,
    "ssl_include_verify_flags": [FLAGS_ON],
    "ssl_exclude_verify_flags": [FLAGS_OFF],
}

# Failures are logged through `describe`, once a second. redis-py would add a line for each.
logging.getLogger("redis").setLevel(logging.CRITICAL)

# The keys and the arguments of one run of a script.
Call = tuple[Sequence[bytes], Sequence[bytes | int]]


class RedisConnection:
    def __init__(self, settings: RedisSettings) -> None:
        self._sentinels: Sentinels | None = None
        self._passwords = {url.password for url in settings.urls}
        # Whether a script's keys must share a slot. A server behind `url` may turn out to ask it.
        self.is_sharded = settings.is_cluster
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
        clients = {str(url): _server(url, DISCOVERY_TIMEOUT_S, db=0) for url in sentinels}
        self._sentinels = Sentinels(clients, settings.name, options, self.describe)
        return self._sentinels.master

    def log_sentinels(self) -> None:
        """From now on, logs each sentinel that fails and each new master."""
        if self._sentinels:
            self._sentinels.logs_changes = True

    def doubt_master(self) -> None:
        """After a failure, lets the sentinels that still answer name any other master."""
        if self._sentinels:
            self._sentinels.doubt_master()

    async def close(self) -> None:
        if self._sentinels:
            await self._sentinels.close()
        with suppress(Exception):
            await self.client.aclose()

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
        """In one round trip. A call that failed by itself has its exception for a result.

        Unlike `run`, it does not wait for a slot that is migrating.
        """
        if len(calls) == 1 and not self.is_cluster:
            return [await self.run(script, calls[0])]
        by_sha, by_source = ("EVALSHA", script.sha), ("EVAL", script.source)
        results = await self._pipeline(by_sha, calls, follows=False)
        # After either error, nothing ran.
        for error, command in (MovedError, by_sha), (NoScriptError, by_source):
            if places := [at for at, result in enumerate(results) if isinstance(result, error)]:
                again = await self._pipeline(
                    command, [calls[at] for at in places], error is MovedError
                )
                for at, result in zip(places, again, strict=True):
                    results[at] = result
        return results

    async def _pipeline(
        self, command: tuple[str, str], calls: Sequence[Call], follows: bool
    ) -> list[Any]:
        """`follows` says whether a Cluster's redirections are followed, or are results."""
        pipeline: Any = self.client.pipeline(transaction=False)
        for keys, arguments in calls:
            pipeline.execute_command(*command, len(keys), *keys, *arguments)
        options = {"allow_redirections": follows} if self.is_cluster else {}
        results: list[Any] = await pipeline.execute(raise_on_error=False, **options)
        return results

    def describe(self, error: BaseException) -> str:
        """One line for the log, with no password in it."""
        text = str(error) or ("no answer in time" if isinstance(error, OSError) else repr(error))
        if isinstance(error, AskError) and not self.is_cluster:
            text = f"this is one node of a Cluster, so name it under cluster, not url: {text}"
        for password in filter(None, self._passwords):
            # As it is, as Python quotes it, and as much of it as Redis echoes.
            for form in (password, repr(password)[1:-1], password[:128]):
                text = text.replace(form, "***")
        return " ".join(text.split())[:300]


def is_migrating(result: object) -> bool:
    """Whether a call did not run because its slot is on its way to another shard."""
    return isinstance(result, AskError | TryAgainError) and not isinstance(result, MovedError)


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
        **({} if url.tls is None else {**_TLS_OPTIONS, **dict(url.tls)}),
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
        # Names outlive addresses, as when every node of the Cluster is replaced.
        dynamic_startup_nodes=False,
        **_options(settings.urls[0], timeout_s),
    )
