"""The real command, when descriptors, disk space or its outputs' readers run out."""

import asyncio
import fcntl
import json
import os
import re
import resource
import signal
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

from dripgate.telemetry.line_writer import MAX_PENDING_BYTES, LineWriter
from tests.support.proxies import proxy_command, started_command
from tests.support.redis import wait_until
from tests.support.wire import PATIENCE_S, Caller, request, status_on, until

ADMIN = 'admin: {listen: "127.0.0.1:0"}\n'
QUOTA = """
zones: {z: {algorithm: sliding_window, key: $uri, limit: 2, window: 1d, size: 32k}}
limits: z
"""
LONG_TARGET = "/" + "x" * 8000


@contextmanager
def limited(pids, kind, most):
    before = {pid: resource.prlimit(pid, kind) for pid in pids}
    try:
        for pid, (_, hard) in before.items():
            resource.prlimit(pid, kind, (most, hard))
        yield
    finally:
        for pid, limits in before.items():
            with suppress(ProcessLookupError):
                resource.prlimit(pid, kind, limits)


def without_descriptors(pid):
    """No new one can be had, as the lowest numbers are taken."""
    return limited([pid], resource.RLIMIT_NOFILE, 3)


async def crowd_out(proxy, worker, preamble=b""):
    """Connections that use up all of a worker's 64 descriptors."""
    crowd = [await proxy.connect(preamble) for _ in range(100)]
    # It may have inherited higher ones, which do not count against the limit.
    await until(lambda: all(Path(f"/proc/{worker}/fd/{each}").is_symlink() for each in range(64)))
    return crowd


async def admin_of(proxy):
    return Caller(int((await proxy.logs(r"admin port is \S+:(\d+)"))[1]))


async def dropped_lines(admin):
    metrics = await admin.get("/metrics", headers={"Host": "localhost"})
    return float(re.search(rb"\ndripgate_access_log_dropped_lines_total (\S+)", metrics.body)[1])


async def eventually(ask, is_right):
    async with asyncio.timeout(PATIENCE_S):
        while not is_right(await ask()):
            await asyncio.sleep(0.02)


@pytest.mark.parametrize(
    ("listen", "preamble"),
    [
        ("listen: 127.0.0.1:0", b""),
        ('listen: [{address: "127.0.0.1:0", proxy_protocol: true}]', b"PROXY UNKNOWN\r\n"),
    ],
    ids=["plain", "PROXY"],
)
async def test_a_crowd_beyond_the_descriptor_limit_harms_no_open_connection(
    write, listen, preamble
):
    path = write(f"{listen}\ntrusted_proxies: 127.0.0.1\n")
    async with proxy_command("run", "-c", path) as proxy:
        (worker,) = proxy.workers
        # Had it known of the limit, it would have kept the crowd smaller.
        resource.prlimit(worker, resource.RLIMIT_NOFILE, (64, 64))
        regular = await proxy.connect(preamble)
        assert await status_on(regular) == 200
        for _ in range(3):
            crowd = await crowd_out(proxy, worker, preamble)
            assert await status_on(regular) == 200
            for wire in crowd:
                wire.close()

            async def newcomer():
                with suppress(ConnectionError, asyncio.IncompleteReadError):
                    return (await proxy.ask(preamble + request())).status

            await eventually(newcomer, lambda status: status == 200)
        assert proxy.workers == [worker]


async def test_with_no_descriptor_for_the_backend_a_request_gets_502_until_there_is_one(launch):
    proxy = await launch()
    (worker,) = proxy.workers
    wire = await proxy.connect_to(worker)
    with without_descriptors(worker):
        assert [await status_on(wire) for _ in range(10)] == [502] * 10
        await proxy.logs("cannot connect: Too many open files")
    # The server is not to blame, so its breaker has stayed closed.
    assert await status_on(wire) == 200


async def test_with_no_descriptor_for_redis_on_failure_decides_until_there_is_one(
    launch, own_redis
):
    redis = own_redis()
    proxy = await launch(f"""
        redis: {{url: "{redis.url}", on_failure: closed, timeout: 5s}}
        zones: {{z: {{key: all, rate: 1000r/s, burst: 1000, nodelay: true}}}}
        routes: [{{respond: {{status: 200}}, limits: z}}]
    """)
    (worker,) = proxy.workers
    wire = await proxy.connect_to(worker)
    assert await status_on(wire) == 200
    with without_descriptors(worker):
        redis.client.client_kill_filter(_type="normal")
        await eventually(lambda: status_on(wire), lambda status: status == 503)
    await eventually(lambda: status_on(wire), lambda status: status == 200)
    assert proxy.workers == [worker]


async def test_a_worker_without_descriptors_follows_resizes_and_loses_no_count(launch, write):
    yaml = QUOTA + "routes: [{respond: {status: 200}}]"
    proxy = await launch(yaml)
    (worker,) = proxy.workers
    wire, statuses = await proxy.connect_to(worker), []
    with limited([worker], resource.RLIMIT_NOFILE, 64):
        for size in ("64k", "128k", "256k"):
            await crowd_out(proxy, worker)
            write(yaml.replace("32k", size))
            # The table is replaced all the same.
            assert not await proxy.reloaded()
            statuses.append(await status_on(wire))
    assert statuses == [200, 200, 429]
    assert await proxy.reloaded()
    assert await status_on(wire) == 429


async def test_a_supervisor_without_descriptors_fails_its_chores_and_takes_them_up_again(launch):
    proxy = await launch(ADMIN + "workers: 2\nstate_dir: state\n" + QUOTA, "--watch")
    admin, (victim, survivor) = await admin_of(proxy), proxy.workers
    with without_descriptors(proxy.process.pid):
        waiting = await admin.connect(request("/healthz", {"Host": "localhost"}))
        await proxy.logs("accepting on the admin port failed .*Too many open files")
        assert not await proxy.reloaded()
        os.kill(victim, signal.SIGKILL)
        await proxy.logs("a worker could not start: .*Too many open files")
        assert await proxy.statuses(3) == [200, 200, 429]
    assert (await waiting.read_message()).status == 200
    waiting.close()
    assert await proxy.reloaded()
    assert len(proxy.workers) == 2
    assert survivor in proxy.workers


async def test_a_full_disk_costs_whole_lines_which_are_counted(launch, tmp_path):
    proxy = await launch(ADMIN + "workers: 2\naccess_log: access.log\n")
    admin, log = await admin_of(proxy), tmp_path / "access.log"
    wires = [await proxy.connect_to(worker) for worker in proxy.workers]
    await until(lambda: log.read_text().count("\n") == 2)

    async def accounted_for():
        return await dropped_lines(admin) + log.read_text().count("\n")

    # As on a full disk, the write that reaches this size is cut short, and later ones fail.
    with limited(proxy.workers, resource.RLIMIT_FSIZE, 20_000):
        assert [await status_on(wire, LONG_TARGET) for wire in wires * 5] == [200] * 10
        await eventually(accounted_for, lambda lines: lines >= 12)
    assert [await status_on(wire, "/after") for wire in wires] == [200] * 2
    await until(lambda: log.read_text().count("/after") == 2)
    targets = [json.loads(line)["uri"] for line in log.read_text().splitlines()]
    assert targets == ["*"] * 2 + [LONG_TARGET] * 2 + ["/after"] * 2
    assert await dropped_lines(admin) == 8


async def test_a_state_dir_that_fills_up_goes_on_counting_new_keys(write, tmp_path, unshare):
    (tmp_path / "state").mkdir()
    mount = 'mount -t tmpfs -o size=512k tmpfs state && exec "$@"'
    under = [*unshare("--mount"), "sh", "-c", mount, "sh"]
    yaml = "state_dir: state\naccess_log: state/access.log\n" + QUOTA.replace("32k", "128k")
    async with proxy_command("run", "-c", write(yaml), under=under, cwd=tmp_path) as proxy:
        (worker,), state = proxy.workers, Path(f"/proc/{proxy.process.pid}/cwd/state")
        with pytest.raises(OSError, match="No space left"):
            (state / "ballast").write_bytes(bytes(1 << 20))
        # Enough keys to touch every page of the table.
        wire = await proxy.connect()
        assert {await status_on(wire, f"/{key}") for key in range(300)} == {200}
        assert proxy.workers == [worker]

        os.kill(worker, signal.SIGKILL)
        await proxy.logs("will be replaced")
        assert await proxy.statuses(2, "/0") == [200, 429]
        (state / "ballast").unlink()
        assert await proxy.statuses(1, "/after") == [200]
        await until(lambda: "/after" in (state / "access.log").read_text())


class Pipe:
    """A named pipe for the proxy to write to, which is read only on demand."""

    def __init__(self, path):
        os.mkfifo(path)
        self.path, self.text = path, ""
        self._descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)

    def read(self):
        with suppress(BlockingIOError):
            while True:
                self.text += os.read(self._descriptor, 1 << 20).decode()
        return self.text

    def clog(self):
        with suppress(BlockingIOError):
            while True:
                os.write(self._descriptor, b"\n")

    def close(self):
        os.close(self._descriptor)

    def taking(self, *descriptors):
        """A command that runs the rest of its arguments with these outputs going here."""
        redirections = " ".join(f'{descriptor}>"$0"' for descriptor in descriptors)
        return ["sh", "-c", f'exec "$@" {redirections}', self.path]


@pytest.fixture
def pipe(tmp_path):
    with closing(Pipe(tmp_path / "pipe")) as pipe:
        yield pipe


async def test_a_blocked_standard_output_costs_whole_lines_which_are_counted(write, pipe):
    path = write(ADMIN + "workers: 2\naccess_log: stdout\nroutes: [{respond: {status: 200}}]")
    async with proxy_command("run", "-c", path, under=pipe.taking(1)) as proxy:
        admin = await admin_of(proxy)
        wires = [await proxy.connect_to(worker) for worker in proxy.workers]
        rounds = MAX_PENDING_BYTES // len(LONG_TARGET) + 50
        assert {await status_on(wire, LONG_TARGET) for wire in wires * rounds} == {200}
        assert await proxy.reloaded()
        dropped = await dropped_lines(admin)
        assert dropped > 0

        await until(lambda: pipe.read().count("\n") == 2 + 2 * rounds - dropped)
        await eventually(lambda: status_on(wires[0], "/after"), lambda _: "/after" in pipe.read())
        lines = pipe.text.rpartition("\n")[0].splitlines()
        assert {json.loads(line)["uri"] for line in lines} == {"*", LONG_TARGET, "/after"}


@pytest.mark.parametrize("outputs", [(2,), (1, 2)], ids=["error", "both"])
async def test_with_standard_error_blocked_it_serves_reloads_and_replaces_workers(
    write, pipe, outputs
):
    yaml = "access_log: stdout\n" + QUOTA
    async with started_command("run", "-c", write(yaml), under=pipe.taking(*outputs)) as proxy:
        found = await until(lambda: re.search(r"listening on \S+:(\d+)", pipe.read()))
        proxy.port, (worker,) = int(found[1]), proxy.workers
        pipe.clog()
        assert await proxy.statuses(3) == [200, 200, 429]
        os.kill(worker, signal.SIGKILL)
        await until(lambda: worker not in proxy.workers)
        write(yaml.replace("limit: 2", "limit: 3"))
        proxy.process.send_signal(signal.SIGHUP)
        await eventually(proxy.get, lambda answer: answer.status == 200)

        await until(lambda: re.search(r"(?s)was killed by signal 9.*reloaded", pipe.read()))
        pipe.clog()
        assert await proxy.statuses(1) == [429]
        proxy.process.terminate()
        assert await proxy.exit_status() == 0


def test_a_log_waits_for_a_blocked_pipe_whatever_its_descriptors_number(pipe):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with limited([0], resource.RLIMIT_NOFILE, hard):
        low = os.open(pipe.path, os.O_WRONLY | os.O_NONBLOCK)
        with closing(LineWriter(fcntl.fcntl(low, fcntl.F_DUPFD, 1024))) as writer:
            os.close(low)
            writer.write(b"x" * 1_000_000 + b"\n")
            wait_until(lambda: pipe.read().endswith("\n"))
    assert (len(pipe.text), writer.dropped_lines) == (1_000_001, 0)


async def test_outputs_whose_reader_has_gone_stop_nothing(write, tmp_path):
    path, pipe = write(ADMIN + "access_log: stdout\n" + QUOTA), Pipe(tmp_path / "pipe")
    async with started_command("run", "-c", path, under=pipe.taking(1, 2)) as proxy:
        with closing(pipe):
            ports = r"(?s)admin port is \S+:(\d+).*listening on \S+:(\d+)"
            admin_port, proxy.port = map(
                int, (await until(lambda: re.search(ports, pipe.read()))).groups()
            )
        assert await proxy.statuses(3) == [200, 200, 429]
        await eventually(lambda: dropped_lines(Caller(admin_port)), lambda lines: lines == 3)
        proxy.process.terminate()
        assert await proxy.exit_status() == 0
