"""The local zones' tables: when they are full, resized, deleted, or short of space."""

import asyncio
import json
import os
import re
import shutil
import signal
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.proxies import complete, finished_command, is_running, proxy_command
from tests.support.wire import PATIENCE_S, Caller, request, status_on, until

LOCALHOST = {"Host": "localhost"}


def zone(settings, rest=""):
    return f"""
        admin: 127.0.0.1:0
        zones: {{z: {{key: $uri, rate: 1r/h, {settings}}}}}
        routes: [{{respond: {{status: 200}}, limits: z}}]
        {rest}
    """


async def admin_of(proxy):
    return Caller(int((await proxy.logs(r"admin port is \S+:(\d+)"))[1]))


async def metric(admin, name):
    metrics = (await admin.get("/metrics")).body.decode()
    found = re.search(rf'\ndripgate_{name}{{zone="z"}} (\S+)', metrics)
    return found and float(found[1])


async def ban_count(admin):
    return json.loads((await admin.get("/bans", headers=LOCALHOST)).body)["total"]


async def visit(proxy, keys, times=1):
    """Requests each key so many times, and counts the statuses."""
    wire, statuses = await proxy.connect(), Counter()
    for first in range(0, len(keys), 100):
        batch = keys[first : first + 100]
        wire.send(b"".join(request(f"/{key}") * times for key in batch))
        for _ in range(len(batch) * times):
            head = await wire.reader.readuntil(b"\r\n\r\n")
            await wire.reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            statuses[int(head.split()[1])] += 1
    return statuses


async def test_keys_that_are_refused_once_evict_no_ban(launch):
    proxy = await launch(zone("size: 1m, ban: {after: 2, within: 1h, for: 1d}"))
    admin = await admin_of(proxy)
    await visit(proxy, range(1000), times=3)
    assert await ban_count(admin) == 1000
    assert await visit(proxy, range(1000, 6000), times=2) == {200: 5000, 429: 5000}
    assert await ban_count(admin) == 1000
    assert await metric(admin, "zone_lost_bans_total") == 0
    assert await metric(admin, "zone_lost_ban_counts_total") >= 6000 - 1712


async def test_a_ban_that_is_lost_shows_in_the_metrics_and_the_log(launch):
    proxy = await launch(zone("size: 32k, ban: {after: 1, for: 1d}"))
    admin = await admin_of(proxy)
    await visit(proxy, range(100), times=2)
    lost = 100 - await ban_count(admin)
    assert lost > 0
    assert await metric(admin, "zone_lost_bans_total") == lost
    await proxy.logs(r"zone z has no room for all its bans, and lost \d+\. Raise its size")


def is_being_filled(folder):
    """Whether a new table has some of its keys, and has yet to replace the old one."""
    for draft in folder.glob("*.keys.draft"):
        with suppress(FileNotFoundError), draft.open("rb") as file:
            return bool(file.read(1 << 16)[512:].strip(b"\0"))
    return False


@pytest.mark.parametrize("step_mib", [1, -1], ids=["growing", "shrinking"])
async def test_requests_are_answered_in_the_middle_of_a_resize(launch, backend, tmp_path, step_mib):
    def yaml(size_mib):
        return zone(f"size: {size_mib}m", "state_dir: state")

    proxy, state = await launch(yaml(32)), tmp_path / "state"
    assert await visit(proxy, range(5000)) == {200: 5000}
    wire, begun, ended = await proxy.connect(), 0, 0
    # On a busy machine, this process may sleep through a whole resize.
    for attempt in range(1, 9):
        (tmp_path / "dripgate.yaml").write_text(
            complete(yaml(32 + attempt * step_mib), backend.url)
        )
        reloading = asyncio.create_task(proxy.reloaded())
        while not reloading.done():
            was_under_way = is_being_filled(state)
            assert await status_on(wire, "/0") == 429
            begun += was_under_way
            ended += was_under_way and is_being_filled(state)
        assert await reloading
        if ended:
            break
    assert ended, f"all {begun} requests that were sent during a resize waited for its end"
    assert await visit(proxy, range(5000)) == {429: 5000}


def delete(pattern):
    return lambda folder: [path.unlink() for path in folder.glob(pattern)]


def truncate(pattern):
    return lambda folder: [os.truncate(path, 0) for path in folder.glob(pattern)]


@pytest.mark.parametrize(
    "harm",
    [
        pytest.param(delete("*.table"), id="tables deleted"),
        pytest.param(shutil.rmtree, id="folder deleted"),
        pytest.param(truncate("*"), id="all truncated"),
    ],
)
async def test_a_zone_whose_files_are_harmed_starts_afresh(launch, tmp_path, harm):
    proxy = await launch(zone("ban: {after: 99, for: 1h}", "state_dir: state\n        workers: 2"))
    admin = await admin_of(proxy)
    assert await proxy.statuses(2) == [200, 429]
    harm(tmp_path / "state")

    for path in ("/metrics", "/zones", "/bans", "/zones/z/keys/x"):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            await admin.get(path, headers=LOCALHOST)
    assert is_running(proxy.process.pid), "the supervisor died"
    assert await proxy.reloaded(), proxy.stderr.decode()
    await proxy.logs(r"zone z starts afresh, because \S+ was (deleted|truncated)")

    victim = proxy.workers[0]
    os.kill(victim, signal.SIGKILL)
    async with asyncio.timeout(PATIENCE_S):
        await proxy.logs(f"worker {victim} was killed")
        while json.loads((await admin.get("/status", headers=LOCALHOST)).body)["workers"] < 2:
            await asyncio.sleep(0.02)
    # The old worker and the new one share one table.
    wires = [await proxy.connect_to(worker) for worker in proxy.workers]
    assert [await status_on(wire) for wire in wires] == [200, 429]
    assert await metric(admin, "zone_resets_total") == 1


def with_tmpfs(unshare, size, script):
    return [*unshare("--mount"), "sh", "-c", f"mount -t tmpfs -o size={size} tmpfs {script}", "sh"]


async def test_a_killed_runs_folder_is_cleared_before_space_is_measured(tmp_path, unshare):
    path = tmp_path / "dripgate.yaml"
    path.write_text(complete(zone("size: 20m"), ""))
    # The namespace lasts as long as this process, which each proxy joins.
    holder = await asyncio.create_subprocess_exec(
        *with_tmpfs(unshare, "64m", "/dev/shm && echo && exec cat"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        await holder.stdout.readline()
        under = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        shared_memory = Path(f"/proc/{holder.pid}/root/dev/shm")
        async with proxy_command("run", "-c", path, under=under) as killed:
            (abandoned,), (worker,) = shared_memory.iterdir(), killed.workers
            killed.process.kill()
            await until(lambda: not is_running(worker))
        async with proxy_command("run", "-c", path, under=under):
            assert not abandoned.exists()
            assert len(list(shared_memory.iterdir())) == 1
    finally:
        holder.stdin.close()
        await holder.communicate()


async def test_a_start_that_fails_for_want_of_space_says_what_to_do(tmp_path, unshare):
    (tmp_path / "state").mkdir()
    path = tmp_path / "dripgate.yaml"
    path.write_text(complete(zone("size: 20m", "state_dir: state"), ""))
    under = with_tmpfs(unshare, "8m", 'state && exec "$@"')
    status, output = await finished_command("run", "-c", path, under=under, cwd=tmp_path)
    assert status == 1
    assert "The new tables need 20.0 MiB, and 8.0 MiB is free" in output
    assert "lower the zones' size, or set state_dir" in output
