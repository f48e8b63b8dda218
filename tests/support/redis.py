"""Real Redis servers on loopback, a relay that loses their replies, and a clock for their Lua."""

import asyncio
import os
import re
import secrets
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager, suppress

from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from dripgate.stores.redis import wire
from dripgate.stores.redis.connection import RedisConnection
from tests.support.programs import go_without, need
from tests.support.wire import PATIENCE_S

# Below the ports that the kernel hands to outgoing connections, so that a server can come back.
PORTS = range(10_000, 30_000)
CLUSTER_SLOTS = 16_384


def wait_until(condition):
    deadline = time.monotonic() + 2 * PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "Redis did not get there in time"
        time.sleep(0.01)


def free_port():
    while True:
        port = secrets.choice(PORTS)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def program():
    path = need("redis-server")
    if re.search(rb" v=[2-6]\.", subprocess.check_output([path, "--version"])):
        go_without("redis-server is older than version 7")
    return path


class Server:
    """`settings` are lines of redis.conf. The test's own `client` comes by the Unix socket."""

    def __init__(self, folder, *settings, flags=(), password=None, wall_clock=None):
        self._environment = wall_clock and wall_clock.environment
        self.folder, self.port, self.socket = folder, free_port(), folder / "s"
        self.url = f"redis://127.0.0.1:{self.port}"
        self._command = [program(), folder / "redis.conf", *flags]
        self._process = None
        common = ["bind 127.0.0.1", f"port {self.port}", f'unixsocket "{self.socket}"', 'save ""']
        (folder / "redis.conf").write_text("\n".join([*common, *settings, ""]))
        self.client = Redis(
            unix_socket_path=str(self.socket),
            password=password,
            socket_timeout=PATIENCE_S,
            retry=Retry(NoBackoff(), 0),
            protocol=2,
        )

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self):
        log = self.folder / "log"
        with log.open("w") as output:
            self._process = subprocess.Popen(
                self._command, cwd=self.folder, env=self._environment, stdout=output, stderr=output
            )

        def is_ready():
            assert self._process.poll() is None, log.read_text()
            return re.search(r"(?i)ready to accept|sentinel id is", log.read_text())

        wait_until(is_ready)
        return self

    def stop(self):
        self.client.close()
        self._process.kill()
        self._process.wait()

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def frozen(self):
        self._process.send_signal(signal.SIGSTOP)
        os.waitpid(self._process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    @contextmanager
    def read_only(self):
        # A replica of itself never syncs, and keeps its data.
        self.client.replicaof("127.0.0.1", self.port)
        try:
            yield
        finally:
            self.client.replicaof("NO", "ONE")

    @contextmanager
    def out_of_memory(self):
        self.client.config_set("maxmemory", 1)
        try:
            yield
        finally:
            self.client.config_set("maxmemory", 0)

    def zone_keys(self, prefix):
        return sorted(self.client.keys(f"{prefix}:{{??}}:*:*"))


def sentinel_settings(master, *more):
    """For a sentinel that fails over only when it is told to."""
    return [
        f"sentinel monitor main 127.0.0.1 {master.port} 1",
        "sentinel down-after-milliseconds main 600000",
        *more,
    ]


def is_ready_to_fail_over(sentinel, replica):
    known = {each["port"]: each for each in sentinel.client.sentinel_slaves("main")}
    return (
        known.get(replica.port, {}).get("flags") == "slave"
        and known[replica.port]["master-host"] != "?"
        and replica.client.info("replication").get("master_link_status") == "up"
    )


def master_port_of(sentinel):
    return sentinel.client.execute_command("SENTINEL GET-MASTER-ADDR-BY-NAME", "main")[1]


class Cluster:
    """Three masters. None gives up on another, so a test decides alone what is down."""

    def __init__(self, new_folder):
        settings = ["cluster-enabled yes", "cluster-node-timeout 600000"]
        self._bus_ports = [free_port() for _ in range(3)]
        self.shards = [
            Server(new_folder(), *settings, f"cluster-port {port}") for port in self._bus_ports
        ]
        self.setting = f"cluster: [{', '.join(shard.url for shard in self.shards)}]"

    @contextmanager
    def running(self):
        with ExitStack() as stack:
            for number, shard in enumerate(self.shards):
                command = stack.enter_context(shard).client.execute_command
                first, end = (CLUSTER_SLOTS * n // 3 for n in (number, number + 1))
                command("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
                command("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
                for other, bus_port in zip(self.shards[:number], self._bus_ports, strict=False):
                    command("CLUSTER", "MEET", "127.0.0.1", other.port, bus_port)
            wait_until(self.is_whole)
            yield self

    def is_whole(self):
        reports = [shard.client.execute_command("CLUSTER", "INFO") for shard in self.shards]
        return all(b"cluster_state:ok" in report for report in reports)


class Relay:
    """Passes bytes to a port. It can hang up in place of the reply to a call that has a marker."""

    def __init__(self, target_port):
        self.target_port = target_port
        self.marker, self.marked_calls, self.loses_reply = None, 0, False
        self._tasks, self._writers = [], []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for writer in self._writers:
            writer.transport.abort()

    def _accept(self, reader, writer):
        self._writers.append(writer)
        self._tasks.append(asyncio.create_task(self._relay(reader, writer)))

    async def _relay(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self.target_port)
        self._writers.append(to_server)
        is_doomed = False

        async def replies():
            while (data := await from_server.read(1 << 16)) and not is_doomed:
                to_client.write(data)
            to_client.close()

        self._tasks.append(asyncio.create_task(replies()))
        while data := await from_client.read(1 << 16):
            if self.marker and self.marker in data:
                self.marked_calls += data.count(self.marker)
                is_doomed, self.loses_reply = is_doomed or self.loses_reply, False
            to_server.write(data)


class ShardingProxy:
    """Sends each command to the shard of its first key's hash tag, as twemproxy and Envoy do."""

    def __init__(self, shards):
        self._shards, self._tasks = shards, []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"redis://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _serve(self, reader, writer):
        self._tasks.append(asyncio.current_task())
        with closing(writer), ExitStack() as stack, suppress(asyncio.CancelledError):
            links = [await asyncio.open_unix_connection(each.socket) for each in self._shards]
            for _, to_shard in links:
                stack.callback(to_shard.close)
            while command := await _read_message(reader):
                tag = re.search(rb":\{(\w\w)\}:", command)
                from_shard, to_shard = links[int(tag[1], 16) % len(links) if tag else 0]
                to_shard.write(command)
                writer.write(await _read_message(from_shard))


async def _read_message(reader):
    """The bytes of one command or reply, or none at the end of the stream."""
    line = await reader.readline()
    if line.startswith(b"*"):
        return line + b"".join([await _read_message(reader) for _ in range(int(line[1:]))])
    if line.startswith(b"$") and int(line[1:]) >= 0:
        return line + await reader.readexactly(int(line[1:]) + 2)
    return line


def put_lua_on(clock, monkeypatch):
    """Scripts take the time from a last argument, which every call gets from `clock`."""
    lua, run, pipeline = wire.lua, RedisConnection.run, RedisConnection._pipeline
    # Redis still expires keys by its own clock, so the slack must outlast any test.
    told_clock = "local now_ms, SLACK_MS = tonumber(ARGV[#ARGV]), 3600000"

    def timed(call):
        return call[0], [*call[1], clock.now_ms()]

    monkeypatch.setattr(wire, "lua", lambda name: told_clock if name == "clock" else lua(name))
    monkeypatch.setattr(
        RedisConnection, "run", lambda self, script, call: run(self, script, timed(call))
    )
    monkeypatch.setattr(
        RedisConnection,
        "_pipeline",
        lambda self, command, calls, follows: pipeline(
            self, command, [*map(timed, calls)], follows
        ),
    )
