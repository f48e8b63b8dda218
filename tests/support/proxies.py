"""dripgate inside the test's process, on a fake clock, or as the real command."""

import asyncio
import os
import re
import secrets
import signal
import socket
import sys
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path
from textwrap import dedent

from dripgate.config import parse_config, policy_of
from dripgate.runtime.messages import WorkerSetup
from dripgate.runtime.queues import Queues
from dripgate.runtime.sockets import reserve
from dripgate.runtime.worker import Worker
from dripgate.sockets import SocketAddress
from dripgate.stores.local.folder import ZoneFolder
from tests.support.wire import PATIENCE_S, Caller, request, until

ANY_PORT = SocketAddress("127.0.0.1", 0)


def complete(yaml, backend_url):
    """`BACKEND` stands for the backend's URL. Without `routes`, everything goes there."""
    yaml = dedent(yaml)
    if not re.search(r"^routes:", yaml, re.MULTILINE):
        yaml += "\nroutes: [{upstream: BACKEND}]\n"
    if not re.search(r"^workers:", yaml, re.MULTILINE):
        yaml += "\nworkers: 1\n"
    if not re.search(r"^listen:", yaml, re.MULTILINE):
        yaml += "\nlisten: 127.0.0.1:0\n"
    return yaml.replace("BACKEND", f'"{backend_url}"')


class Proxy(Caller):
    """One worker, with the test for its supervisor."""

    def __init__(self, bound, folder, clock):
        super().__init__(bound.getsockname()[1])
        self.worker, self.clock, self.queues = Worker(clock), clock, Queues(clock)
        self.server, self.connections = self.worker.server, self.worker.state.connections
        self._bound, self._folder, self._node_id = bound, folder, secrets.token_hex(8)

    @property
    def limiter(self):
        return self.server.gateway.limiter

    async def load(self, config):
        policy = policy_of(config)
        self._folder.prepare(policy.zone_specs, self.clock.now_ms())
        constants = self._folder.path, self.clock, b"secret", self._node_id
        setup = WorkerSetup(config, policy, *constants, 1, self.queues.prepare(config))
        await self.worker.apply(setup, [self._bound], self.queues.descriptors_of(config))
        self.queues.switch_to(config)
        self._folder.remove_others(policy.zone_specs)

    def age(self, elapsed_ms):
        """Take this much off every timeout that is running."""
        for step_ms in (elapsed_ms, 0):
            for connection in list(self.connections):
                connection.age(step_ms)


@asynccontextmanager
async def proxy_in_process(yaml, clock):
    config = parse_config(yaml)
    is_grpc = config.listen[0].is_grpc
    with (
        reserve(ANY_PORT) if is_grpc else socket.create_server(("127.0.0.1", 0)) as bound,
        closing(ZoneFolder.temporary(policy_of(config).zone_specs)) as folder,
    ):
        proxy = Proxy(bound, folder, clock)
        try:
            await proxy.load(config)
            yield proxy
        finally:
            proxy.hang_up()
            for connection in list(proxy.connections):
                connection.reset()
            await proxy.worker.stop()
            proxy.queues.close()
            proxy.worker.state.errors.flush()


def _status_of(pid):
    """A process's state and parent, or Nones once it is gone."""
    with suppress(OSError):
        state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
        return state, int(parent)
    return None, None


def is_running(pid):
    return _status_of(pid)[0] not in (None, "Z")


def children_of(pid):
    """Zombies too."""
    everybody = (int(path.name) for path in Path("/proc").glob("[0-9]*"))
    return sorted(each for each in everybody if _status_of(each)[1] == pid)


def _leads_a_group(pid):
    with suppress(ProcessLookupError):
        return os.getpgid(pid) == pid
    return None


@contextmanager
def frozen(pids):
    try:
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        yield
    finally:
        for pid in filter(is_running, pids):
            os.kill(pid, signal.SIGCONT)


class Command(Caller):
    """A running `dripgate`, with what it has printed so far."""

    def __init__(self, process):
        super().__init__(None)
        self.process = process
        self.stdout, self.stderr = bytearray(), bytearray()
        self._readers = asyncio.gather(
            self._collect(process.stdout, self.stdout), self._collect(process.stderr, self.stderr)
        )

    @staticmethod
    async def _collect(stream, output):
        while data := await stream.read(65536):
            output += data

    async def logs(self, pattern, patience_s=PATIENCE_S):
        """Wait for a line of the error log."""
        try:
            return await until(lambda: re.search(pattern, self.stderr.decode()), patience_s)
        except TimeoutError:
            raise AssertionError(f"no {pattern!r} in:\n{self.stderr.decode()}") from None

    @property
    def workers(self):
        return [pid for pid in children_of(self.process.pid) if _leads_a_group(pid) is False]

    @property
    def resizers(self):
        """The process that copies a table during a resize, if there is one."""
        return [pid for pid in children_of(self.process.pid) if _leads_a_group(pid)]

    async def connect_to(self, worker):
        """A connection that this worker has accepted. The others must be idle."""
        others = [pid for pid in self.workers if pid != worker]
        with frozen(others):
            await until(lambda: all(_status_of(pid)[0] in ("T", "Z", None) for pid in others))
            wire = await self.connect(request("*", method="OPTIONS"))
            await wire.read_message()
        return wire

    async def reloaded(self, cause=None):
        """Send SIGHUP, or call `cause`, and tell whether the reload that follows succeeds."""
        start = len(self.stderr)
        cause() if cause else self.process.send_signal(signal.SIGHUP)
        found = await until(lambda: re.search(rb"(reloaded)|reload failed", self.stderr[start:]))
        return bool(found[1])

    async def exit_status(self):
        await asyncio.wait_for(asyncio.shield(self._readers), PATIENCE_S)
        return await self.process.wait()


@asynccontextmanager
async def started_command(*arguments, under=(), **options):
    """`under` is a command that runs the rest of its arguments."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *under, sys.executable, "-m", "dripgate", *arguments, stdout=pipe, stderr=pipe, **options
    )
    command = Command(process)
    try:
        yield command
    finally:
        command.hang_up()
        if process.returncode is None:
            process.terminate()
        try:
            await command.exit_status()
        except TimeoutError:
            with suppress(ProcessLookupError):
                process.kill()
            raise
    assert b"Traceback" not in command.stderr, command.stderr.decode()


@asynccontextmanager
async def proxy_command(*arguments, **options):
    async with started_command(*arguments, **options) as command:
        # Starting takes seconds of CPU time, which a busy machine stretches.
        listening = await command.logs(r"listening on https?://\S+:(\d+)", 4 * PATIENCE_S)
        command.port = int(listening[1])
        yield command


async def finished_command(*arguments, **options):
    """The exit status, and all that was printed."""
    async with started_command(*arguments, **options) as command:
        return await command.exit_status(), (command.stdout + command.stderr).decode()
