"""Reloads of the real command."""

import asyncio
import json
import os
import resource
import signal
import socket
from collections import Counter
from pathlib import Path

import pytest

from tests.support.proxies import frozen
from tests.support.wire import Caller, request, until


def saying(word, rest=""):
    return f"routes: [{{respond: {{status: 200, body: {word}}}}}]\n{rest}"


async def body_on(wire):
    wire.send(request())
    return (await wire.read_message()).body


def descriptors_of(pid):
    return [int(path.name) for path in Path(f"/proc/{pid}/fd").iterdir()]


async def test_twenty_reloads_forgive_nobody_and_a_higher_limit_admits_the_rest(
    launch, write, slow
):
    yaml = """
        workers: 2
        max_delayed: {}
        zones: {{z: {{algorithm: sliding_window, key: $remote_addr, limit: {}, window: 1h}}}}
        limits: z
    """.format
    proxy = await launch(yaml(0, 5))
    wire = await proxy.connect(request("/slow"))
    await slow.holds(1)
    assert await proxy.statuses(5) == [200] * 4 + [429]
    for edit in range(20):
        write(yaml(edit, 5))
        assert await proxy.reloaded()
        assert await proxy.statuses(2) == [429, 429]
    slow.finish()
    assert (await wire.read_message()).body == b"ok"

    write(yaml(0, 7))
    assert await proxy.reloaded()
    assert await proxy.statuses(4) == [200, 200, 429, 429]


async def test_reloads_under_traffic_lose_no_request_no_count_and_no_descriptor(launch, write):
    yaml = """
        workers: 2
        access_log: {log}
        zones:
          counted: {{algorithm: fixed_window, key: all, limit: 1000000, window: 300d, size: {size}}}
          held: {{algorithm: concurrency, key: all, limit: 8, size: {size}}}
          fresh: {{key: "{key}", rate: 1000r/s, burst: 10000, nodelay: true, size: 32k}}
          paced: {{key: all, rate: 50r/s, burst: 100, size: {size}}}
        headers: x-ratelimit
        routes:
          - {{upstream: BACKEND, limits: [counted, held, fresh]}}
          - {{path: /waits, upstream: BACKEND, limits: [counted, paced]}}
          - {{path: /count, upstream: BACKEND, limits: counted}}
    """.format
    proxy = await launch(yaml(log="off", size="32k", key="first"))
    pids, statuses, is_done = [proxy.process.pid, *proxy.workers], Counter(), False
    before = {pid: len(descriptors_of(pid)) for pid in pids}

    async def client(target, keeps_alive):
        wire = await proxy.connect()
        while not is_done:
            if keeps_alive:
                wire.send(request(target))
            statuses[
                (await (wire.read_message() if keeps_alive else proxy.get(target))).status
            ] += 1
            await asyncio.sleep(0.001)
        wire.close()

    clients = asyncio.gather(
        *(client(target, keeps) for target in ("/", "/waits") for keeps in (True, False))
    )
    for edit in range(1, 16):
        write(yaml(log="./log" if edit % 2 == 0 else "off", size=f"{32 + edit}k", key=edit))
        assert await proxy.reloaded()
    is_done = True
    await clients

    assert set(statuses) == {200}
    left = int((await proxy.get("/count")).header("x-ratelimit-remaining"))
    assert left == 1_000_000 - statuses[200] - 1
    # All that they may have gained is idle connections to the backend, one for each client.
    await until(lambda: all(len(descriptors_of(pid)) <= before[pid] + 4 for pid in pids))
    assert pids[1:] == proxy.workers


async def test_a_reload_that_fails_changes_nothing(launch, write, tmp_path):
    proxy = await launch(saying("old"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for setting, reason in [
            ("status: soon", r"dripgate.yaml:2: status"),
            (f"listen: 127.0.0.1:{taken.getsockname()[1]}", "Address already in use"),
            (f"admin: 127.0.0.1:{taken.getsockname()[1]}", "Address already in use"),
            ("access_log: absent/log", "cannot open the log"),
            ("state_dir: state", "a new state_dir needs a restart"),
        ]:
            proxy.stderr.clear()
            write(saying("new", setting))
            assert not await proxy.reloaded()
            await proxy.logs(reason)
            assert (await proxy.get()).body == b"old"
    (tmp_path / "dripgate.yaml").unlink()
    assert not await proxy.reloaded()
    write(saying("new"))
    assert await proxy.reloaded()
    assert (await proxy.get()).body == b"new"


async def test_a_state_dir_that_is_moved_away_is_made_again(launch, tmp_path):
    proxy = await launch("state_dir: state\nzones: {z: {key: all, rate: 1r/h}}\nlimits: z")
    assert await proxy.statuses(2) == [200, 429]
    (tmp_path / "state").rename(tmp_path / "elsewhere")
    assert await proxy.reloaded()
    await proxy.logs("zone z.* afresh")
    assert await proxy.statuses(2) == [200, 429]


async def test_if_one_worker_cannot_follow_none_does_and_a_dead_one_is_no_obstacle(launch, write):
    proxy = await launch(saying("old", "workers: 2"))
    starved = proxy.workers[0]
    wires = [await proxy.connect_to(worker) for worker in proxy.workers]
    limits = resource.prlimit(starved, resource.RLIMIT_NOFILE)
    resource.prlimit(starved, resource.RLIMIT_NOFILE, (3, limits[1]))
    write(saying("new", "workers: 2"))
    assert not await proxy.reloaded()
    await proxy.logs(
        f"worker {starved} could not apply the configuration: it has too many open files"
    )
    assert [await body_on(wire) for wire in wires] == [b"old", b"old"]
    resource.prlimit(starved, resource.RLIMIT_NOFILE, limits)
    assert await body_on(await proxy.connect_to(starved)) == b"old"

    with frozen([starved]):
        reload = asyncio.create_task(proxy.reloaded())
        while await body_on(wires[1]) != b"new":
            assert not reload.done()
        os.kill(starved, signal.SIGKILL)
        assert await reload
    assert [await body_on(await proxy.connect_to(each)) for each in proxy.workers] == [b"new"] * 2


async def test_a_stop_during_a_reload_leaves_no_worker(launch, write):
    proxy = await launch()
    write("workers: 2")
    proxy.process.send_signal(signal.SIGHUP)
    await until(lambda: len(proxy.workers) == 2)
    workers = proxy.workers
    proxy.process.terminate()
    assert await proxy.exit_status() == 0
    assert not any(Path(f"/proc/{pid}").exists() for pid in workers)


async def test_workers_come_and_go_and_finish_their_requests(launch, write, slow):
    proxy = await launch()
    write("workers: 2")
    assert await proxy.reloaded()
    wires = [await proxy.connect_to(worker) for worker in proxy.workers]
    for wire in wires:
        wire.send(request("/slow"))
    await slow.holds(2)

    write("workers: 1")
    assert await proxy.reloaded()
    assert await proxy.statuses(10) == [200] * 10
    slow.finish()
    assert [(await wire.read_message()).status for wire in wires] == [200, 200]
    proxy.hang_up()
    await until(lambda: len(proxy.workers) == 1)
    assert b"will be replaced" not in proxy.stderr


async def test_a_listener_is_added_and_another_removed_and_connections_stay(launch, write):
    proxy = await launch(saying("old"))
    wire = await proxy.connect()
    assert await body_on(wire) == b"old"
    write(saying("new", "listen: [127.0.0.1:0, 127.0.0.1:0]"))
    proxy.stderr.clear()
    assert await proxy.reloaded()
    added = Caller(int((await proxy.logs(r"listening on \S+:(\d+)"))[1]))
    assert [(await each.get()).body for each in (proxy, added)] == [b"new", b"new"]
    its_wire = await added.connect()
    assert await body_on(its_wire) == b"new"

    write(saying("newer"))
    assert await proxy.reloaded()
    with pytest.raises(ConnectionRefusedError):
        await added.connect()
    assert [await body_on(each) for each in (wire, its_wire)] == [b"newer", b"newer"]
    added.hang_up()


async def test_a_reload_follows_a_rotated_access_log(launch, tmp_path):
    def logged(path):
        return [json.loads(line)["uri"] for line in path.read_text().splitlines()]

    proxy, log = await launch("access_log: access.log"), tmp_path / "access.log"
    await proxy.get("/before")
    await until(lambda: logged(log))
    rotated = log.rename(tmp_path / "access.log.1")
    assert await proxy.reloaded()
    await proxy.get("/after")
    assert await until(lambda: logged(log)) == ["/after"]
    assert logged(rotated) == ["/before"]


async def test_watch_reloads_on_an_edit_and_outlives_a_bad_one(launch, write):
    proxy = await launch(saying("old"), "--watch")
    assert not await proxy.reloaded(lambda: write("routes: ["))
    assert (await proxy.get()).body == b"old"
    assert await proxy.reloaded(lambda: write(saying("new")))
    assert (await proxy.get()).body == b"new"
