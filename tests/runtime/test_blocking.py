"""The supervisor of the real command, while a lock or a file keeps part of its work waiting."""

import asyncio
import os
import signal

from dripgate.stores.local.locking import open_lock
from tests.support.proxies import is_running
from tests.support.wire import Caller, request, until

HELD = """
admin: 127.0.0.1:0
state_dir: state
zones: {z: {algorithm: concurrency, key: all, limit: 1, size: 32k, ban: {after: 99, for: 1m}}}
routes: [{upstream: BACKEND, limits: z}, {path: /free, upstream: BACKEND}]
"""


async def admin_status(proxy, target, method="GET"):
    admin = Caller(int((await proxy.logs(r"admin port is \S+:(\d+)"))[1]))
    return (await admin.get(target, method=method, headers={"Host": "localhost"})).status


async def test_a_held_lock_delays_only_the_work_that_needs_it(launch, write, slow, tmp_path):
    proxy = await launch(HELD)
    (victim,) = proxy.workers
    await proxy.connect(request("/slow"))
    await slow.holds(1)
    with open_lock(tmp_path / "state", "z"):
        write(HELD.replace("32k", "64k"))
        proxy.process.send_signal(signal.SIGHUP)
        os.kill(victim, signal.SIGKILL)
        await proxy.logs("will be replaced")
        assert (await proxy.get("/free")).status == 200
        for target in ("/healthz", "/metrics", "/status", "/zones", "/bans"):
            assert await admin_status(proxy, target) == 200
        assert await admin_status(proxy, "/zones/z/keys/all", "DELETE") == 503
    await proxy.logs("reloaded")
    while (await proxy.get()).status != 200:
        await asyncio.sleep(0.05)


async def test_sigterm_works_while_a_lock_is_held(launch, write, tmp_path):
    proxy = await launch(HELD)
    with open_lock(tmp_path / "state", "z"):
        write(HELD.replace("32k", "64k"))
        proxy.process.send_signal(signal.SIGHUP)
        await until(lambda: len(list((tmp_path / "state").glob("z.*.keys.*"))) > 1)
        proxy.process.terminate()
        assert await proxy.exit_status() == 0


async def test_a_reload_whose_file_never_ends_keeps_nothing_else_waiting(launch, tmp_path):
    proxy, path = await launch(HELD), tmp_path / "dripgate.yaml"
    (victim,) = proxy.workers
    path.unlink()
    os.mkfifo(path)
    proxy.process.send_signal(signal.SIGHUP)
    with await asyncio.to_thread(path.open, "w"):
        os.kill(victim, signal.SIGKILL)
        await until(lambda: not is_running(victim))
        assert (await proxy.get()).status == 200
        assert await admin_status(proxy, "/healthz") == 200
        proxy.process.terminate()
        assert await proxy.exit_status() == 0


async def test_a_table_truncated_while_the_supervisor_waits_for_its_lock_spares_it(
    launch, tmp_path
):
    proxy, state = await launch(HELD), tmp_path / "state"
    (victim,) = proxy.workers
    with open_lock(state, "z"):
        os.kill(victim, signal.SIGKILL)
        await until(lambda: set(proxy.workers) - {victim})
        os.truncate(next(state.glob("z.*.holders.table")), 0)
    await proxy.logs("zone z starts afresh")
    assert (await proxy.get()).status == 200
