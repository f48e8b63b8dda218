"""The supervisor. It owns the configuration, the sockets and the zones' folder.

Its loop waits for no lock, disk or worker, so it can always answer a probe, kill a worker and stop.
"""

import asyncio
import logging
import os
import secrets
import signal
import socket
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from dripgate.build import describe_build, is_compiled
from dripgate.clock import Clock
from dripgate.config.loading import load_config
from dripgate.config.policy import policy_of
from dripgate.config.settings import Config
from dripgate.config.warnings import warnings_for
from dripgate.engine.limiter import Limiter
from dripgate.errors import OperatorError
from dripgate.runtime.admin_port import AdminListener
from dripgate.runtime.cpus import usable_cpus
from dripgate.runtime.file_listener import serve_file_socket
from dripgate.runtime.local_zones import LocalZones
from dripgate.runtime.messages import Plan
from dripgate.runtime.sockets import Bound, ListeningSockets, raise_descriptor_limit, url_of
from dripgate.runtime.threads import use_daemon_threads
from dripgate.runtime.watch import Watch
from dripgate.runtime.worker_pool import WorkerPool
from dripgate.stores.local.store import LocalStore
from dripgate.telemetry.line_writer import check_writable
from dripgate.telemetry.report import WorkerReport
from dripgate.telemetry.totals import Totals

log = logging.getLogger(__name__)

WATCH_EVERY_S = 0.5
CHECK_ZONES_EVERY_S = 0.5
# A worker that cannot start, or dies at once, is retried at this interval.
REPLACE_EVERY_S = 1


class StoppingError(OperatorError):
    pass


class Supervisor:
    def __init__(self, config: Config, path: Path | None, watch: Watch, zones: LocalZones) -> None:
        self.config = config
        self.policy = policy_of(config)
        self.path = path
        self.clock = Clock()
        self.stopping = asyncio.Event()
        self._reload_requested = asyncio.Event()
        self.workers = WorkerPool(self)
        self._install_signal_handlers()
        self._zones = zones
        self._watch = watch
        self._plan = Plan(
            config,
            self.policy,
            zones.folder.path,
            self.clock,
            secrets.token_bytes(32),
            secrets.token_hex(8),
            nodes=1,
        )
        self._sockets = ListeningSockets()
        self._admin = AdminListener(self)
        self.totals = Totals()
        self._reload_lock = asyncio.Lock()
        # Held for only a part of a reload, so that a worker can be replaced during a long one.
        self._workers_lock = asyncio.Lock()
        self._needs_worker = asyncio.Event()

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
            yield Limiter(self.policy, self.local_store)
            return
        # Imported late, so that a proxy without Redis never loads its client.
        from dripgate.stores.fleet_store import FleetStore
        from dripgate.stores.redis.client import RedisClient

        client = RedisClient(settings, self.totals.errors.note)
        try:
            yield Limiter(self.policy, FleetStore(self.local_store, client, self.clock))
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
                await self._unless_stopping(self._apply(self.config))
                on_ready(url_of(self._sockets.current[0]))
                jobs = [
                    self._replace_workers(),
                    self._reload_on_request(),
                    self._zones.release_slots_of_the_dead(),
                    self._zones.keep_synced(),
                    self._check_zones(),
                    *([serve_file_socket(self.path, self._try_file)] if self.path else []),
                    *([self._watch_files()] if watches else []),
                ]
                tasks += map(asyncio.create_task, jobs)
                await self._unless_stopping(_raise_first_failure(tasks))
            log.info("draining")
        finally:
            await self._stop()
            for task in tasks:
                task.cancel()

    async def reload(self) -> None:
        """Reloads the file. On failure it raises OperatorError, and keeps the old configuration."""
        await self._unless_stopping(self._reload())

    async def _unless_stopping(self, work: Awaitable[None]) -> None:
        """Awaits the work. A stop cancels it, and raises StoppingError."""
        task = asyncio.ensure_future(work)
        stopping = asyncio.ensure_future(self.stopping.wait())
        try:
            if not self.stopping.is_set():
                await asyncio.wait([task, stopping], return_when=asyncio.FIRST_COMPLETED)
            if not task.done():
                raise StoppingError("dripgate is stopping")
            task.result()
        finally:
            task.cancel()
            stopping.cancel()

    async def _reload(self) -> None:
        async with self._reload_lock:
            try:
                await self._apply(await self._load_config())
            except Exception as error:
                # Any exception: a bug in loading the file must not stop the proxy.
                raise self._record_failure(error) from None
            log.info("reloaded %s", self.path)

    async def _try_file(self) -> None:
        """Records a failed reload if the file does not load here either. It applies nothing."""
        assert self.path
        async with self._reload_lock:
            try:
                await asyncio.to_thread(load_config, self.path)
            except Exception as error:
                self._record_failure(error)

    async def _load_config(self) -> Config:
        if not self.path:
            raise OperatorError("there is no file")
        config = await asyncio.to_thread(self._watch.load, self.path)
        if config.state_dir != self.config.state_dir:
            raise OperatorError("a new state_dir needs a restart")
        return config

    def _record_failure(self, error: Exception) -> OperatorError:
        if isinstance(error, OperatorError):
            failure = error
        elif isinstance(error, OSError):
            failure = OperatorError(str(error))
        else:
            self.totals.errors.note_exception(error)
            failure = OperatorError("internal error; the error log says where")
        log.error("the reload failed:\n%s", failure)
        self.totals.reload_error = str(failure)
        return failure

    async def _apply(self, config: Config) -> None:
        """Applies the configuration to every worker or, on failure, rolls all of them back."""
        warnings = await asyncio.to_thread(warnings_for, config)
        plan = replace(self._plan, config=config, policy=policy_of(config))
        zones = plan.policy.zone_specs
        async with AsyncExitStack() as stack:
            undo = stack.enter_context(ExitStack())
            sockets, admin_socket = await asyncio.to_thread(self._acquire, config, undo)
            async with self._zones.changing_to(zones, self.clock.now_ms()):
                await stack.enter_async_context(self._workers_lock)
                await self._reconfigure_workers(plan, list(sockets.values()))
            undo.pop_all()
            self.config, self.policy = config, plan.policy
            self._plan = replace(plan, nodes=self._plan.nodes)
            self.totals.note_load(config, self.clock.now_ms())
            added = self._sockets.switch_to(sockets)

        await self._admin.switch_to(admin_socket)
        await self._zones.remove_others(zones)
        for warning in warnings:
            log.warning("%s", warning)
        for bound, settings in zip(self._sockets.current, config.listen, strict=True):
            if bound in added:
                log.info("listening on %s", url_of(bound, "https" if settings.tls else "http"))

    def _acquire(self, config: Config, undo: ExitStack) -> tuple[Bound, Bound]:
        """Binds the clients' sockets and the admin port's, and tries the access log. Blocks."""
        sockets = self._sockets.prepare([each.address for each in config.listen], undo)
        admin_socket = self._admin.prepare(config.admin, undo)
        if config.access_log:
            check_writable(config.access_log)
        return sockets, admin_socket

    async def _reconfigure_workers(self, plan: Plan, sockets: list[socket.socket]) -> None:
        try:
            await self.workers.apply(plan, sockets, _worker_count(plan))
        except OperatorError:
            # At start-up there is nothing to go back to.
            if before := self._sockets.current:
                self._needs_worker.set()
                with suppress(OperatorError):
                    await self.workers.apply(self._plan, before, _worker_count(self._plan))
            raise

    def _install_signal_handlers(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self.stopping.set)
        loop.add_signal_handler(signal.SIGINT, self._interrupt)
        loop.add_signal_handler(signal.SIGHUP, self._reload_requested.set)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])

    async def _stop(self) -> None:
        self.stopping.set()
        async with self._workers_lock:
            self._sockets.switch_to({})
            await self.workers.stop(self.config.timeouts.drain_ms / 1000)
        await self._admin.close()
        self.totals.errors.flush()
        await self._zones.close()

    def _interrupt(self) -> None:
        """Handles SIGINT. A second one kills the workers without waiting."""
        if self.stopping.is_set():
            self.workers.signal_all(signal.SIGKILL)
        self.stopping.set()

    def on_report(self, report: WorkerReport) -> None:
        self.totals.add(report, self.clock.now_ms())
        if report.nodes:
            self._plan = replace(self._plan, nodes=report.nodes)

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

    async def _replace_workers(self) -> None:
        while await self._needs_worker.wait():
            self._needs_worker.clear()
            try:
                await self._unless_stopping(self._fill_pool())
            except StoppingError:
                pass
            except OperatorError as error:
                log.error("%s", error)
                self._needs_worker.set()
            await asyncio.sleep(REPLACE_EVERY_S)

    async def _fill_pool(self) -> None:
        while not await self._zones.can_be_opened():
            await asyncio.sleep(CHECK_ZONES_EVERY_S)
        async with self._workers_lock:
            await self.workers.fill(self._plan, self._sockets.current, _worker_count(self._plan))

    async def _check_zones(self) -> None:
        """Logs what the zones lose, and replaces files that have been deleted or damaged."""
        last_failure = None
        while True:
            await asyncio.sleep(CHECK_ZONES_EVERY_S)
            await self._zones.log_losses(self.clock.now_ms())
            try:
                await self._unless_stopping(self._mend_zones())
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
            self._reload_lock,
            self._zones.changing_to(self.policy.zone_specs, self.clock.now_ms()),
            self._workers_lock,
        ):
            await self.workers.apply(self._plan, self._sockets.current, _worker_count(self._plan))

    async def _reload_on_request(self) -> None:
        while await self._reload_requested.wait():
            self._reload_requested.clear()
            with suppress(OperatorError):
                await self.reload()

    async def _watch_files(self) -> None:
        while True:
            await asyncio.sleep(WATCH_EVERY_S)
            if not self._reload_lock.locked():
                async with self._reload_lock:
                    if await asyncio.to_thread(self._watch.has_stable_change):
                        self._reload_requested.set()

    async def _log_error_summaries(self) -> None:
        """Logs the errors of all workers together, so that a zone gets only one line a second."""
        while True:
            await asyncio.sleep(1)
            self.totals.errors.flush()


async def _raise_first_failure(tasks: list[asyncio.Task[None]]) -> None:
    """A background task ends only by a bug, and the supervisor cannot go on without it."""
    for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
        task.result()


def _worker_count(plan: Plan) -> int:
    return plan.config.workers or usable_cpus()


async def serve_file(path: Path, watches: bool) -> None:
    # There is nothing to drain yet. The file is read in a thread because Python would not run
    # the handler of a signal that came just before a read that blocks.
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, os._exit, 0)
    use_daemon_threads()
    watch = Watch()
    config = await asyncio.to_thread(watch.load, path)
    zones = await asyncio.to_thread(LocalZones, config.state_dir, policy_of(config).zone_specs)
    await Supervisor(config, path, watch, zones).run(watches, on_ready=lambda _: None)
    log.info("stopped")
