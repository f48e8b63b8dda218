"""The supervisor and its workers, as real processes."""

import asyncio
import os
import signal
from collections import Counter
from pathlib import Path

import pytest

from dripgate.runtime.cpus import usable_cpus
from dripgate.stores.local.folder import ZoneFolder
from dripgate.stores.local.locking import open_lock
from tests.support.proxies import children_of, is_running, proxy_command, started_command
from tests.support.wire import request, status_on, until


def quota(limit, window):
    zone = f"{{algorithm: sliding_window, key: all, limit: {limit}, window: {window}}}"
    return f"zones: {{z: {zone}}}\nlimits: z\n"


def zone_folder_of(pid):
    links = (path.resolve() for path in Path(f"/proc/{pid}/fd").iterdir())
    return next(link.parent for link in links if link.name == ".owner")


async def test_four_workers_admit_exactly_100_of_1000_concurrent_requests(launch, backend):
    proxy = await launch("workers: 4\n" + quota(100, "1d"))
    assert len(proxy.workers) == 4
    wires = [await proxy.connect_to(worker) for worker in proxy.workers * 10]
    for wire in wires:
        wire.send(request() * 25)
    statuses = Counter([(await wire.read_message()).status for wire in wires for _ in range(25)])
    assert statuses == {200: 100, 429: 900}
    assert len(backend.requests) == 100


async def test_ten_a_minute_over_two_workers_admits_ten_of_sixty(launch):
    proxy = await launch("workers: 2\n" + quota(10, "1m"))
    wires = [await proxy.connect_to(worker) for worker in proxy.workers]
    assert [await status_on(wire) for wire in wires * 30] == [200] * 10 + [429] * 50


async def test_a_killed_worker_is_replaced_and_only_its_slots_come_back(launch, slow):
    proxy = await launch("""
        workers: 2
        zones: {z: {algorithm: concurrency, key: all, limit: 3}}
        limits: z
    """)
    victim, survivor = proxy.workers
    wires = [await proxy.connect_to(pid) for pid in (victim, victim, *[survivor] * 4)]
    for wire in wires[:3]:
        wire.send(request("/slow"))
    await slow.holds(3)
    assert await status_on(wires[-1]) == 429

    os.kill(victim, signal.SIGKILL)
    await proxy.logs(f"worker {victim} was killed by signal 9, and will be replaced")
    (recruit,) = await until(lambda: set(proxy.workers) - {victim, survivor})
    recruits_wire = await proxy.connect_to(recruit)
    for wire in wires[3:5]:
        wire.send(request("/slow"))
    await slow.holds(5)
    assert await status_on(recruits_wire) == 429
    assert set(proxy.workers) == {survivor, recruit}


async def test_a_worker_killed_while_it_holds_a_lock_blocks_nobody(launch):
    proxy = await launch("""
        workers: 2
        zones: {a: {key: all, rate: 1r/h}, b: {key: all, rate: 1r/h}}
        routes: [{upstream: BACKEND, limits: a}, {path: /both, upstream: BACKEND, limits: [a, b]}]
    """)
    victim = proxy.workers[0]
    doomed, other = [await proxy.connect_to(worker) for worker in proxy.workers]
    folder = zone_folder_of(proxy.process.pid)

    a, b = open_lock(folder, "a"), open_lock(folder, "b")

    def a_is_locked():
        if not a.try_acquire():
            return True
        a.release()
        return False

    # The victim takes a, then waits for b.
    with b:
        doomed.send(request("/both"))
        await until(a_is_locked)
        other.send(request())
        os.kill(victim, signal.SIGKILL)
        assert (await other.read_message()).status == 200
        assert await status_on(other) == 429


async def test_a_worker_told_to_stop_is_replaced_while_it_still_drains(launch, slow):
    proxy = await launch()
    (first,) = proxy.workers
    wire = await proxy.connect(request("/slow"))
    await slow.holds(1)
    os.kill(first, signal.SIGTERM)
    await proxy.logs(f"worker {first} was told to stop")
    assert (await proxy.get()).status == 200
    slow.finish()
    assert (await wire.read_message()).status == 200
    wire.close()
    await until(lambda: first not in proxy.workers)


async def test_the_workers_of_a_killed_supervisor_finish_their_requests_and_end(launch, slow):
    proxy = await launch("workers: 2\n" + quota(5, "1d"))
    workers, folder = proxy.workers, zone_folder_of(proxy.process.pid)
    wire = await proxy.connect(request("/slow"))
    await slow.holds(1)
    proxy.process.kill()
    await until(lambda: sum(map(is_running, workers)) == 1)
    slow.finish()
    assert (await wire.read_message()).status == 200
    wire.close()
    await until(lambda: not any(map(is_running, workers)))
    with pytest.raises(ConnectionRefusedError):
        await proxy.connect()

    # The next proxy to start clears up after it.
    ZoneFolder.temporary({}).close()
    await until(lambda: not folder.exists())


async def test_ctrl_c_drains_and_a_second_does_not_wait_or_leave_anything(write, slow):
    path = write(quota(5, "1d"))
    async with proxy_command("run", "-c", path, start_new_session=True) as proxy:
        (worker,), folder = proxy.workers, zone_folder_of(proxy.process.pid)
        await proxy.connect(request("/slow"))
        await slow.holds(1)
        os.killpg(proxy.process.pid, signal.SIGINT)
        await proxy.logs("draining")
        assert is_running(worker)
        os.killpg(proxy.process.pid, signal.SIGINT)
        assert await proxy.exit_status() == 0
    assert not Path(f"/proc/{worker}").exists()
    assert not folder.exists()


async def test_as_pid_1_it_reaps_orphans_replaces_workers_and_drains(write, slow, unshare):
    # The shell leaves it a child that it knows nothing of, and then becomes it.
    under = [*unshare("--pid", "--fork", "--kill-child"), "sh", "-c", 'sleep 60 & exec "$@"', "sh"]
    async with proxy_command("run", "-c", write(), under=under) as proxy:
        (supervisor,) = children_of(proxy.process.pid)
        assert Path(f"/proc/{supervisor}/status").read_text().count(f"NSpid:\t{supervisor}\t1\n")
        orphan_and_worker = set(children_of(supervisor))
        assert len(orphan_and_worker) == 2
        for pid in orphan_and_worker:
            os.kill(pid, signal.SIGKILL)
        await until(lambda: orphan_and_worker.isdisjoint(children_of(supervisor)))
        assert await proxy.reloaded(lambda: os.kill(supervisor, signal.SIGHUP))

        wire = await proxy.connect(request("/slow"))
        await slow.holds(1)
        os.kill(supervisor, signal.SIGTERM)
        await proxy.logs("draining")
        slow.finish()
        assert (await wire.read_message()).status == 200
        wire.close()
        assert await proxy.exit_status() == 0


@pytest.mark.parametrize(
    "number", [signal.SIGHUP, signal.SIGTERM, signal.SIGINT], ids=lambda each: each.name
)
async def test_a_signal_that_comes_while_the_file_is_first_read_is_not_lost(write, number):
    path = write()
    text, pipe = path.read_text(), path.with_name("pipe")
    path.unlink()
    os.mkfifo(pipe)
    os.link(pipe, path)
    async with started_command("run", "-c", path) as proxy:
        with await asyncio.to_thread(pipe.open, "w") as file:
            proxy.process.send_signal(number)
            if number != signal.SIGHUP:
                assert await proxy.exit_status() == 0
                return
            path.unlink()
            path.write_text(text)
            file.write(text)
        await proxy.logs("(?s)listening on.*reloaded")


async def test_a_stop_while_the_workers_start_is_a_clean_one(write):
    async with started_command("run", "-c", write()) as proxy:
        (worker,) = await until(lambda: proxy.workers)
        proxy.process.terminate()
        assert await proxy.exit_status() == 0
    assert not is_running(worker)


async def test_auto_follows_the_cpu_affinity(write):
    one_cpu = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    async with proxy_command("run", "-c", write("workers: auto"), under=one_cpu) as proxy:
        assert len(proxy.workers) == 1


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "200000 100000\n"}, 2),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "10000 100000\n"}, 1),
        ({"cpu.max": "6400000 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "150000\n", "cpu/cpu.cfs_period_us": "50000\n"}, 3),
    ],
)
def test_auto_follows_the_containers_quota_rounded_up(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cpus(tmp_path) == expected
