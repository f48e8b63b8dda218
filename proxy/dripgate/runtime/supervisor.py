"""The supervisor. It owns the configuration, the sockets and the zones' folder.

Its loop waits for no lock or worker, so it can always answer a probe, kill a worker and stop.
"""

import asyncio
import logging
import secrets
import signal
import socket
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from importlib.metadata import version
from pathlib import Path

from dripgate.build import describe_build, is_compiled
from dripgate.clock import Clock
from dripgate.config.settings import Config
from dripgate.engine.limiter import Limiter
from dripgate.engine.policy import Policy
from dripgate.errors import OperatorError
from dripgate.runtime.admin_port import AdminListener
from dripgate.runtime.cpus import usable_cpus
from dripgate.runtime.jwks_follower import JwksFollower
from dripgate.runtime.loading import Loaded
from dripgate.runtime.local_zones import LocalZones
from dripgate.runtime.messages import PackedSetup, WorkerSetup
from dripgate.runtime.packing import Packed
from dripgate.runtime.peers import Peers
from dripgate.runtime.queues import Queues
from dripgate.runtime.records import RecordKeeper
from dripgate.runtime.reloader import Reloader
from dripgate.runtime.sockets import Bound, ListeningSockets, Wanted, raise_descriptor_limit, url_of
from dripgate.runtime.stopping import Stopping, StoppingError
from dripgate.runtime.watch import Watch
from dripgate.runtime.worker_pool import WorkerPool
from dripgate.runtime.zone_bans import follow_policy, reset_lifted
from dripgate.stores.local.store import LocalStore
from dripgate.telemetry.line_writer import check_writable
from dripgate.telemetry.report import WorkerReport
from dripgate.telemetry.totals import Totals

log = logging.getLogger(__name__)

CHECK_ZONES_EVERY_S = 0.5
# A worker that cannot start, or dies at once, is retried at this interval.
REPLACE_EVERY_S = 1


class Supervisor:
    def __init__(self, loaded: Loaded, path: Path | None, watch: Watch, zones: LocalZones) -> None:
        self._loaded = loaded
        self.path = path
        self.clock = Clock()
        self.stopping = Stopping()
        self.totals = Totals()
        self._reloader = Reloader(path, watch, self._apply, self.totals, self.stopping)
        self.records = RecordKeeper(
            zones.folder.path,
            self.clock,
            on_removed=lambda bans: reset_lifted(bans, self.policy, self.local_store),
        )
        self.workers = WorkerPool(self, self.records.signal.descriptor)
        self.queues = Queues(self.clock)
        self._jwks = JwksFollower(self.clock, self.totals, self.workers.share_keys)
        self._install_signal_handlers()
        self._zones = zones
        self._log_secret = secrets.token_bytes(32)
        self._node_id = secrets.token_hex(8)
        self.peers = Peers(
            self._node_id, self.totals.refusals, self.clock, self.workers.refresh_reports
        )
        self._nodes = 1
        # The setup in force, once there is one.
        self._packed: Packed | None = None
        self._sockets = ListeningSockets()
        self._admin = AdminListener(self)
        # Held for only a part of a reload, so that a worker can be replaced during a long one.
        self._workers_lock = asyncio.Lock()
        self._needs_worker = asyncio.Event()

    @property
    def config(self) -> Config:
        return self._loaded.config

    @property
    def policy(self) -> Policy:
        return self._loaded.policy

    @property
    def local_store(self) -> LocalStore:
        return self._zones.store

    @property
    def zone_resets(self) -> Counter[str]:
        return self._zones.folder.resets

    @property
    def is_ready(self) -> bool:
        workers = self.workers
        return not self.stopping.is_set() and workers.serving_count > 0 and not workers.trouble

    @asynccontextmanager
    async def open_limiter(self) -> AsyncIterator[Limiter]:
        if not (settings := self.config.fleet):
            yield await asyncio.to_thread(Limiter, self.policy, self.local_store)
            return
        # Imported late, so that a proxy without Redis never loads its client.
        from dripgate.stores.fleet_store import FleetStore
        from dripgate.stores.redis.client import RedisClient

        client = RedisClient(settings, self.totals.errors.note)
        try:
            store = FleetStore(self.local_store, client, self.clock)
            yield await asyncio.to_thread(Limiter, self.policy, store)
        finally:
            await client.close()

    async def run(self, watches: bool, on_ready: Callable[[str], None]) -> None:
        """Runs until SIGTERM or SIGINT. `on_ready` gets the first listener's URL."""
        log.info("dripgate %s (%s) is starting", version("dripgate"), describe_build())
        if not is_compiled():
            log.warning("this build is much slower; to compile it, install again with a C compiler")
        raise_descriptor_limit()
        jobs = [self.workers.watch(self.clock), self._log_error_summaries()]
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            with suppress(StoppingError):
                await self.stopping.interrupts(self.records.open())
                await self.stopping.interrupts(self._apply(self._loaded))
                on_ready(url_of(self._sockets.current[0]))
                jobs = [
                    self._replace_workers(),
                    self._zones.release_slots_of_the_dead(),
                    self._zones.keep_synced(),
                    self._check_zones(),
                    self.queues.keep_maintained(),
                    self.records.keep_maintained(),
                    self.records.keep_flushed(),
                    *self._reloader.jobs(watches),
                ]
                tasks += map(asyncio.create_task, jobs)
                await self.stopping.interrupts(_raise_first_failure(tasks))
            log.info("draining")
        finally:
            await self._stop()
            for task in tasks:
                task.cancel()

    async def reload(self) -> None:
        await self._reloader.reload()

    async def _apply(self, loaded: Loaded) -> None:
        """Applies the configuration to every worker or, on failure, rolls all of them back."""
        config, zones = loaded.config, loaded.policy.zone_specs
        if config.state_dir != self.config.state_dir:
            raise OperatorError("a new state_dir needs a restart")
        # At start-up, bans of other zones are left from an earlier run, or are other nodes'.
        before = self.policy if self._packed or config.fleet else None
        constants = self._zones.folder.path, self.clock, self._log_secret, self._node_id
        async with AsyncExitStack() as stack:
            stack.callback(lambda: self.queues.switch_to(self.config))
            queues = self.queues.prepare(config)
            setup = WorkerSetup(config, loaded.policy, *constants, self._nodes, queues)
            packed = await asyncio.to_thread(Packed.of, setup)
            undo = stack.enter_context(ExitStack())
            sockets, admin_socket = await asyncio.to_thread(self._acquire, config, undo)
            async with self._zones.changing_to(zones, self.clock.now_ms()):
                if not self._packed:
                    # So that the first request meets the fleet's bans.
                    await self.records.use_redis(config.fleet)
                await stack.enter_async_context(self._workers_lock)
                await self._reconfigure_workers(packed, list(sockets.values()), config)
            undo.pop_all()
            self._loaded, self._packed = loaded, packed
            self.totals.note_load(config, self.policy, self.clock.now_ms())
            added = self._sockets.switch_to(sockets)

        self._jwks.follow(config)
        await self.records.use_redis(config.fleet)
        await self.peers.use_redis(config.fleet)
        await follow_policy(self.records, before, self.policy, self.clock.now_ms())
        await self._admin.switch_to(admin_socket)
        await self._zones.remove_others(zones)
        for warning in loaded.warnings:
            log.warning("%s", warning)
        for bound, settings in zip(self._sockets.current, config.listen, strict=True):
            if bound in added:
                url = url_of(bound, "https" if settings.tls else "http")
                log.info("listening on %s%s", url, " (gRPC)" if settings.is_grpc else "")

    def _acquire(self, config: Config, undo: ExitStack) -> tuple[Bound, Bound]:
        """Binds the clients' sockets and the admin port's, and tries the access log. Blocks."""
        wanted = [Wanted(each.address, each.is_grpc) for each in config.listen]
        sockets = self._sockets.prepare(wanted, undo)
        admin_socket = self._admin.prepare(config.admin, undo)
        if config.access_log.to:
            check_writable(config.access_log.to)
        return sockets, admin_socket

    async def _reconfigure_workers(
        self, packed: Packed, sockets: list[socket.socket], config: Config
    ) -> None:
        try:
            setup = PackedSetup(packed, self._nodes, self.queues.descriptors_of(config))
            await self.workers.apply(setup, sockets, _worker_count(config))
        except OperatorError:
            # At start-up there is nothing to go back to.
            if self._packed:
                self._needs_worker.set()
                with suppress(OperatorError):
                    await self.workers.apply(*self._setup_in_force())
            raise

    def _setup_in_force(self) -> tuple[PackedSetup, list[socket.socket], int]:
        assert self._packed
        setup = PackedSetup(self._packed, self._nodes, self.queues.descriptors_of(self.config))
        return setup, self._sockets.current, _worker_count(self.config)

    def _install_signal_handlers(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self.stopping.set)
        loop.add_signal_handler(signal.SIGINT, self._interrupt)
        loop.add_signal_handler(signal.SIGHUP, self._reloader.request)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])

    async def _stop(self) -> None:
        self.stopping.set()
        # Before the workers drain, for which they may need a lock that a resize holds.
        self._zones.folder.stop_resizing()
        async with self._workers_lock:
            self._sockets.switch_to({})
            await self.workers.stop(self.config.timeouts.drain_ms / 1000)
        self._jwks.stop()
        await self._admin.close()
        self.queues.close()
        self.totals.errors.flush()
        await self.peers.use_redis(None)
        await self.records.close()
        await self._zones.close()

    def _interrupt(self) -> None:
        """Handles SIGINT. A second one kills the workers without waiting."""
        if self.stopping.is_set():
            self.workers.signal_all(signal.SIGKILL)
        self.stopping.set()

    def on_report(self, report: WorkerReport) -> None:
        self.totals.add(report, self.clock.now_ms())
        self._nodes = report.nodes or self._nodes

    def on_keys_wanted(self) -> None:
        self._jwks.request()

    def on_worker_lost(self, pid: int, how: str) -> None:
        if not self.stopping.is_set():
            log.warning("worker %d %s, and will be replaced", pid, how)
            self._needs_worker.set()

    def on_worker_stuck(self, pid: int, silent_ms: int) -> None:
        log.error("worker %d has been silent for %d s, and is killed", pid, silent_ms // 1000)
        self.totals.counters.events["stuck_workers", ""] += 1
        self._needs_worker.set()

    def on_worker_exit(self, pid: int) -> None:
        self._zones.note_exit(pid)
        self.queues.note_exit(pid)

    async def _replace_workers(self) -> None:
        while await self._needs_worker.wait():
            self._needs_worker.clear()
            interval = asyncio.create_task(asyncio.sleep(REPLACE_EVERY_S))
            try:
                await self.stopping.interrupts(self._fill_pool())
            except StoppingError:
                pass
            except OperatorError as error:
                log.error("%s", error)
                self._needs_worker.set()
            await interval

    async def _fill_pool(self) -> None:
        while not await self._zones.can_be_opened():
            await asyncio.sleep(CHECK_ZONES_EVERY_S)
        async with self._workers_lock:
            await self.workers.fill(*self._setup_in_force())

    async def _check_zones(self) -> None:
        """Logs what the zones lose, and replaces files that have been deleted or damaged."""
        last_failure = None
        while True:
            await asyncio.sleep(CHECK_ZONES_EVERY_S)
            await self._zones.log_losses(self.clock.now_ms())
            try:
                await self.stopping.interrupts(self._mend_zones())
                last_failure = None
            except StoppingError:
                pass
            except (OperatorError, OSError) as error:
                if str(error) != last_failure:
                    log.error("the zones' files cannot be replaced yet: %s", error)
                last_failure = str(error)

    async def _mend_zones(self) -> None:
        if not await self._zones.is_damaged():
            return
        async with (
            self._reloader.lock,
            self._zones.changing_to(self.policy.zone_specs, self.clock.now_ms()),
            self._workers_lock,
        ):
            await self.workers.apply(*self._setup_in_force())

    async def _log_error_summaries(self) -> None:
        """Logs the errors of all workers together, so that a zone gets only one line a second."""
        while True:
            await asyncio.sleep(1)
            self.totals.errors.flush()


async def _raise_first_failure(tasks: list[asyncio.Task[None]]) -> None:
    """A background task ends only by a bug, and the supervisor cannot go on without it."""
    for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
        task.result()


def _worker_count(config: Config) -> int:
    return config.workers or usable_cpus()
