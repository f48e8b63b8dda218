"""One process's use of Redis: its batchers, its leases and the count of nodes.

It outlives reloads that leave the `redis` settings as they were.
"""

import asyncio
import logging
import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from dripgate.stores.redis import wire
from dripgate.stores.redis.batcher import Batcher, Job
from dripgate.stores.redis.connection import BACKGROUND_TIMEOUT_MS, Call, RedisConnection
from dripgate.stores.redis.deadline import within
from dripgate.stores.redis.key_names import KeyNames
from dripgate.stores.redis.outages import OutageLog
from dripgate.stores.redis.settings import RedisSettings
from dripgate.stores.redis.sharding import hides_shards

log = logging.getLogger(__name__)

HEARTBEAT_EVERY_S = 1
# A node that has sent no heartbeat for this long no longer counts.
NODE_TIMEOUT_MS = 5000
RENEWALS_PER_LEASE = 3
# Between two heartbeats. Any more are enforced all the same, but not listed.
MAX_UNLISTED_BANS = 1000

# Gets what failed, the cause, and how many requests it affected.
OnError = Callable[[str, str, int], None]


class Lease:
    """The slots that this worker holds under one key. As a job, it sends their count to Redis."""

    __slots__ = ("_leases", "_packed_charge", "held", "keys", "tag")

    def __init__(
        self, tag: int, key: bytes, packed_charge: bytes, leases: dict[bytes, "Lease"]
    ) -> None:
        self.tag = tag
        self.keys = [key]
        self.held = 0
        self._packed_charge = packed_charge
        self._leases = leases

    def pack(self) -> bytes:
        # While this was queued, it may have ended and another begun under the same key.
        current = self._leases.get(self.keys[0], self)
        return wire.pack_adjustment(self._packed_charge, (current.held,))

    def finish(self, now_ms: int, results: Iterator[wire.Result]) -> None:
        pass

    def fail(self) -> None:
        """The next renewal sends the count again, or the lease expires."""


class RedisClient:
    def __init__(self, settings: RedisSettings, on_error: OnError, nodes: int = 1) -> None:
        self.settings = settings
        self.names = KeyNames(settings.prefix, settings.secret)
        self.connection = RedisConnection(settings)
        self.on_error = on_error
        self.outages = OutageLog(self.connection, self.names)
        # As last seen, so it holds through an outage.
        self.nodes = self._last_present = nodes
        # Decisions left to `on_failure`, since the last report.
        self.fallbacks = 0
        self.first_heartbeat = asyncio.Event()
        self._heartbeat_succeeded = False
        self._unlisted_bans: list[bytes | int] = []
        self._script = wire.batch_script()
        self._lease_arguments = secrets.randbits(52), settings.lease_ms
        # By server, and by tag for a slot that is migrating.
        self._batchers: dict[str | int, Batcher] = {}
        self._shards: list[str] = []
        self._batcher_by_tag = self._map_batchers()
        self._leases: dict[bytes, Lease] = {}
        self._background_tasks: list[asyncio.Task[None]] = []

    def join_fleet(self, node_id: str) -> None:
        """Starts the heartbeats and the renewal of leases. A worker needs them; a look-up not."""
        self.connection.log_sentinels()
        self._background_tasks = [
            asyncio.create_task(self._send_heartbeats(node_id)),
            asyncio.create_task(self._renew_leases()),
        ]

    async def close(self) -> None:
        """Waits briefly for the last releases and refunds."""
        batchers = list(self._batchers.values())
        if busy := [each.task for each in batchers if each.task and each.is_up]:
            await asyncio.wait(busy, timeout=1)
        for batcher in batchers:
            batcher.close()
        with suppress(TimeoutError):
            await within(1000, self.outages.send())
        tasks = {*self._background_tasks, *(each.task for each in batchers if each.task)}
        # Repeatedly: redis-py uses `wait_for`, which can swallow a cancellation on 3.11.
        while tasks:
            for task in tasks:
                task.cancel()
            _, tasks = await asyncio.wait(tasks, timeout=0.01)
        await self.connection.close()

    @property
    def is_up(self) -> bool:
        return self._heartbeat_succeeded and all(self._batchers[at].is_up for at in self._shards)

    @property
    def is_idle(self) -> bool:
        """Whether every job that was submitted has been answered or has failed."""
        return not any(each.task for each in self._batchers.values())

    def submit(self, job: Job) -> None:
        self._batcher_by_tag[job.tag].submit(job)

    async def run_jobs(self, keys: list[bytes], jobs: bytes) -> Any:
        """Runs packed jobs outside any batch."""
        return await self.connection.run(self._script, (keys, [jobs, *self._lease_arguments]))

    def hold(self, tag: int, key: bytes, packed_charge: bytes, slots: int) -> None:
        """Notes slots that Redis has just granted."""
        if key not in self._leases:
            self._leases[key] = Lease(tag, key, packed_charge, self._leases)
        self._leases[key].held += slots

    def change_lease(self, key: bytes, slots: int) -> None:
        lease = self._leases[key]
        lease.held += slots
        if not lease.held:
            del self._leases[key]
        self._send_lease(lease)

    def list_ban(self, key: bytes, label: str, until_ms: int) -> None:
        if len(self._unlisted_bans) < 2 * MAX_UNLISTED_BANS:
            self._unlisted_bans += [until_ms, b"%b %b" % (key, label.encode())]

    async def _send_bans(self, script: wire.Script) -> None:
        sent = self._unlisted_bans[:]
        with suppress(Exception):
            call = [self.names.bans], sent
            await within(BACKGROUND_TIMEOUT_MS, self.connection.run(script, call))
            del self._unlisted_bans[: len(sent)]

    def _send_lease(self, lease: Lease) -> None:
        # Ahead of the decisions in its batch, since the count that it sends cannot include them.
        self._batcher_by_tag[lease.tag].submit(lease, is_urgent=True)

    async def _renew_leases(self) -> None:
        while True:
            await asyncio.sleep(self.settings.lease_ms / RENEWALS_PER_LEASE / 1000)
            for lease in list(self._leases.values()):
                self._send_lease(lease)

    async def _send_heartbeats(self, node_id: str) -> None:
        script, bans_script = wire.script(wire.lua("heartbeat")), wire.script(wire.lua("list_bans"))
        call = [self.names.nodes], (node_id.encode(), NODE_TIMEOUT_MS)
        while True:
            self._heartbeat_succeeded = await self._send_heartbeat(script, call)
            if self.connection.is_sharded:
                self._batcher_by_tag = self._map_batchers()
            self.first_heartbeat.set()
            if self._unlisted_bans:
                await self._send_bans(bans_script)
            if self._heartbeat_succeeded:
                await self.outages.send()
            await asyncio.sleep(HEARTBEAT_EVERY_S)

    async def _send_heartbeat(self, script: wire.Script, call: Call) -> bool:
        try:
            if not self._heartbeat_succeeded:
                await within(BACKGROUND_TIMEOUT_MS, self._look_for_shards())
            present = await within(BACKGROUND_TIMEOUT_MS, self.connection.run(script, call))
        except Exception as error:
            self.connection.doubt_master()
            # Otherwise a wrong password would not be logged until a request failed.
            if self._heartbeat_succeeded or not self.first_heartbeat.is_set():
                log.warning("redis cannot be used: %s", self.connection.describe(error))
            return False
        if self.first_heartbeat.is_set() and not self._heartbeat_succeeded:
            log.info("redis can be used again")
        # The first node back after an outage sees only itself, so a drop must be seen twice.
        self.nodes, self._last_present = max(present, self._last_present), present
        return True

    async def _look_for_shards(self) -> None:
        if self.connection.is_sharded or self.settings.master:
            return
        if await hides_shards(self.connection, self.names):
            self.connection.is_sharded = True
            log.info("redis is sharded, so each script keeps to one slot")

    def _map_batchers(self) -> list[Batcher]:
        """A batcher for each server, so that one failing shard holds up only its own keys."""
        shards = [self.connection.shard_of(self.names.probe(tag)) for tag in range(wire.TAGS)]
        self._shards = list(set(shards))
        for shard in set(shards) - self._batchers.keys():
            self._batchers[shard] = self._new_batcher(self._divert)
        self._batchers = {
            shard: each for shard, each in self._batchers.items() if each.task or shard in shards
        }
        return [self._batchers.get(tag, self._batchers[at]) for tag, at in enumerate(shards)]

    def _divert(self, tag: int) -> Batcher:
        """The tag's own batcher, which it keeps until a heartbeat finds that idle."""
        if tag not in self._batchers:
            self._batchers[tag] = self._batcher_by_tag[tag] = self._new_batcher(None)
        return self._batchers[tag]

    def _new_batcher(self, divert: Callable[[int], Batcher] | None) -> Batcher:
        return Batcher(
            self.connection,
            self._script,
            self._lease_arguments,
            self.names,
            self.settings.timeout_ms,
            self._report,
            divert,
        )

    def _report(self, error: BaseException, jobs: int) -> None:
        self.on_error("redis failed", self.connection.describe(error), jobs)
