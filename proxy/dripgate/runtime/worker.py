"""A worker: the parts that serve requests, put together from one setup after another."""

import asyncio
import os
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from dripgate.clock import Clock
from dripgate.engine.limiter import Limiter
from dripgate.engine.worker_records import WorkerRecords
from dripgate.errors import OperatorError
from dripgate.frontends.checks.repeats import Repeats
from dripgate.frontends.gateway import Gateway
from dripgate.frontends.key_wait import KeyStatus
from dripgate.frontends.server import HttpServer
from dripgate.frontends.worker_state import WorkerState
from dripgate.http.sweep import sweep
from dripgate.runtime.messages import WorkerSetup
from dripgate.runtime.sockets import address_of
from dripgate.stores.local.store import LocalStore
from dripgate.stores.records.journal import ChangeSignal, Journal
from dripgate.stores.redis.settings import RedisSettings
from dripgate.stores.store import Store
from dripgate.telemetry.access_log import AccessLog
from dripgate.telemetry.counters import Counters
from dripgate.telemetry.line_writer import LineWriter
from dripgate.telemetry.report import WorkerReport
from dripgate.telemetry.server_states import ServerView
from dripgate.upstream.queue import UpstreamQueue

if TYPE_CHECKING:
    from dripgate.frontends.rls.server import GrpcServers
    from dripgate.stores.redis.client import RedisClient

# How long a setup waits for a Redis that is new to us, so that its first requests find it ready.
REDIS_READY_TIMEOUT_S = 1
MAINTAIN_EVERY_S = 1


class Worker:
    def __init__(self, clock: Clock, signal: ChangeSignal | None = None) -> None:
        """Without a `signal`, it shares its address bans with no other process."""
        self.state = WorkerState(clock)
        self.server = HttpServer(self.state)
        # From the first setup that has a listener for gRPC.
        self._grpc: GrpcServers | None = None
        # That of the current setup, if it has a `redis`.
        self.redis: RedisClient | None = None
        # The current one is last. Those before it still have requests in flight.
        self._gateways: list[Gateway] = []
        self._local_store: LocalStore | None = None
        self._records = WorkerRecords()
        self._signal = signal
        self._journal: Journal | None = None
        self._redis_clients: dict[RedisSettings, RedisClient] = {}
        # By their secret.
        self._queues: dict[bytes, UpstreamQueue] = {}
        self._access_log: LineWriter | None = None
        self._changing = asyncio.Lock()
        self._background_tasks = [
            asyncio.create_task(sweep(self.state.connections, clock)),
            asyncio.create_task(self._maintain()),
        ]

    async def apply(
        self, setup: WorkerSetup, sockets: Sequence[socket.socket], queue_descriptors: Sequence[int]
    ) -> None:
        async with self._changing:
            local = LocalStore(setup.folder, setup.policy.zone_specs, self._local_store)
            access_log = self._open_access_log(setup)
            store, redis = await self._open_store(setup, local)
            await self._open_journal(setup)
            listeners = zip(setup.config.listen, sockets, strict=True)
            for_grpc = [(each, address_of(bound)) for each, bound in listeners if each.is_grpc]
            if for_grpc and not self._grpc:
                self._grpc = await asyncio.to_thread(_load_grpc, self.state)
            # It indexes every route and condition, which for long lists takes long.
            limiter = await asyncio.to_thread(
                Limiter, setup.policy, store, self.state.delay_queue, self._records
            )
            self._open_queues(setup, queue_descriptors)
            if any(each.decide_for == "nginx" for each in setup.config.listen):
                self.state.repeats = self.state.repeats or Repeats(setup.folder)
            self._gateways.append(Gateway(setup.config, limiter, access_log, self.state))
            self._local_store, self.redis = local, redis
            self.state.refusals.fleet_fingerprint = redis.names.fingerprint if redis else None
            await self.server.switch_to(self._gateways[-1], sockets)
            if self._grpc:
                await self._grpc.switch_to(self._gateways[-1], for_grpc)

    def use_keys(self, status: KeyStatus) -> None:
        for gateway in self._gateways:
            if gateway.token_gate:
                gateway.token_gate.use_keys(status)
        self.state.key_wait.update(status)

    def report(self) -> WorkerReport:
        state = self.state
        counters, state.counters = state.counters, Counters()
        if self._access_log:
            counters.events["access_log_dropped", ""] += self._access_log.take_dropped_lines()
        for each in self._redis_clients.values():
            counters.events["redis_fallbacks", ""] += each.fallbacks
            each.fallbacks = 0
        for zone, count in self._records.lost_bans.items():
            counters.events["lost_address_bans", zone] += count
        self._records.lost_bans.clear()

        upstreams = self._gateways[-1].upstreams if self._gateways else {}
        return WorkerReport(
            state.errors.take(),
            counters,
            state.refusals.take(),
            self.server.connections,
            in_flight=sum(gateway.in_flight for gateway in self._gateways),
            waiting=state.delay_queue.length,
            servers={
                (name, str(target.pool.url)): ServerView(
                    target.is_up, target.breaker.seen_ms, target.breaker.failure, target.check_fault
                )
                for name, upstream in upstreams.items()
                for target in state.balancers[upstream].targets
            },
            is_redis_up=self.redis.is_up if self.redis else None,
            nodes=self.redis.nodes if self.redis else None,
        )

    async def stop(self) -> None:
        """Lets requests finish, then closes everything."""
        async with self._changing:
            if self._gateways:
                drains = [self._grpc.drain()] if self._grpc else []
                await asyncio.gather(self.server.drain(), *drains)
            for task in self._background_tasks:
                task.cancel()
            await self._close_all_but([])

    async def _open_journal(self, setup: WorkerSetup) -> None:
        if self._signal and not self._journal:
            self._journal = Journal(setup.folder, self._signal)
            await asyncio.to_thread(
                self._records.replica.follow, self._journal, self.state.errors.note
            )

    def _open_queues(self, setup: WorkerSetup, descriptors: Sequence[int]) -> None:
        state, queues = self.state, {}
        for (name, each), descriptor in zip(setup.queues.items(), descriptors, strict=True):
            if each.secret not in self._queues:
                self._queues[each.secret] = UpstreamQueue(descriptor, each.secret, state.clock)
            queues[name] = self._queues[each.secret]
            queues[name].configure(state.balancer_for(setup.config.upstreams[name]), each)
        state.queues = queues

    def _open_access_log(self, setup: WorkerSetup) -> AccessLog | None:
        if not (destination := setup.config.access_log.to):
            return None
        if self._access_log:
            self._access_log.reopen(destination)
        else:
            self._access_log = LineWriter.open(destination)
        return AccessLog(setup.policy, self._access_log, setup.log_secret)

    async def _open_store(
        self, setup: WorkerSetup, local: LocalStore
    ) -> tuple[Store, "RedisClient | None"]:
        if not (settings := setup.config.fleet):
            return local, None
        # Here, so that a proxy without Redis never imports its client.
        from dripgate.stores.fleet_store import FleetStore
        from dripgate.stores.redis.client import RedisClient

        if not (client := self._redis_clients.get(settings)):
            client = RedisClient(settings, self.state.errors.note, setup.nodes)
            self._redis_clients[settings] = client
            client.join_fleet(setup.node_id)
            with suppress(TimeoutError):
                await asyncio.wait_for(client.first_heartbeat.wait(), REDIS_READY_TIMEOUT_S)
        return FleetStore(local, client, self.state.clock), client

    async def _maintain(self) -> None:
        while True:
            await asyncio.sleep(MAINTAIN_EVERY_S)
            async with self._changing:
                busy = [gateway for gateway in self._gateways[:-1] if gateway.in_flight]
                await self._close_all_but(busy + self._gateways[-1:])
                self._records.replica.maintain(self.state.clock.now_ms())
            for balancer in self.state.balancers.values():
                balancer.maintain(self.state.clock.now_ms())

    async def _close_all_but(self, gateways: list[Gateway]) -> None:
        self._gateways = gateways
        balancers = self.state.balancers
        in_use = {each for gateway in gateways for each in gateway.upstreams.values()}
        queues = {queue for gateway in gateways for queue in gateway.queues}
        for secret in [secret for secret, queue in self._queues.items() if queue not in queues]:
            self._queues.pop(secret).close()
        of_queues = {queue.balancer for queue in queues}
        for upstream in balancers.keys() - in_use:
            if balancers[upstream] not in of_queues:
                balancers.pop(upstream).close()
        for settings in self._redis_clients.keys() - {each.config.fleet for each in gateways}:
            await self._redis_clients.pop(settings).close()
        if self._access_log and not any(gateway.config.access_log.to for gateway in gateways):
            await asyncio.to_thread(self._access_log.close)
            self._access_log = None


def _load_grpc(state: WorkerState) -> "GrpcServers":
    # Otherwise any peer could make gRPC write to standard error, without a bound.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    try:
        from dripgate.frontends.rls.server import GrpcServers
    except ImportError as error:
        raise OperatorError(f"the extra grpc cannot be loaded: {error}") from None
    return GrpcServers(state)
