"""The supervisor never blocks, and notices a worker that does."""

import asyncio
import json
import os
import re
import signal
from contextlib import suppress
from pathlib import Path

from tests.support.proxies import complete, finished_command, frozen, is_running, proxy_command
from tests.support.wire import PATIENCE_S, Caller, request, status_on, until

ADMIN = "admin: 127.0.0.1:0\n"
LOCALHOST = {"Host": "localhost"}


async def admin_of(proxy):
    return Caller(int((await proxy.logs(r"admin port is \S+:(\d+)"))[1]))


async def metric(admin, name):
    return float(re.search(rf"\n{name} (\S+)", (await admin.get("/metrics")).body.decode())[1])


async def probe_turns(admin, path, status):
    async with asyncio.timeout(2 * PATIENCE_S):
        while (await admin.get(path)).status != status:
            await asyncio.sleep(0.05)


async def freeze_with_the_lock(worker, its_wire, admin):
    """Stops the worker in the middle of its requests, until a look-up finds zone z0 locked."""
    # On a busy machine a worker is mostly stopped at a system call, where it holds no lock.
    for _ in range(300):
        # The answers are left unread, so that the worker never runs out of requests.
        its_wire.send(request() * 500)
        await asyncio.sleep(0.005)
        os.kill(worker, signal.SIGSTOP)
        await asyncio.sleep(0.02)
        answer = await admin.get("/zones/z0/keys/all", headers=LOCALHOST)
        if answer.status != 200:
            return answer
        os.kill(worker, signal.SIGCONT)
    raise AssertionError("the worker was never caught with the lock")


async def test_a_worker_frozen_with_a_zones_lock_is_replaced_and_its_waiter_spared(launch):
    # With so many zones, a worker holds the first one's lock most of the time.
    zone = {"algorithm": "fixed_window", "key": "all", "limit": 10**6, "window": "1d"}
    zones = {f"z{number}": zone | {"size": "32k"} for number in range(100)}
    proxy = await launch(
        f"{ADMIN}workers: 2\nheaders: none\nzones: {json.dumps(zones)}\n"
        f"routes: [{{respond: {{status: 200}}, limits: {list(zones)}}}]"
    )
    admin, (holder, waiter) = await admin_of(proxy), proxy.workers
    holders_wire, waiters_wire = [await proxy.connect_to(pid) for pid in (holder, waiter)]
    try:
        answer = await freeze_with_the_lock(holder, holders_wire, admin)
        assert answer.status == 503
        assert "zone z0 stayed locked" in json.loads(answer.body)["error"]

        waiters_wire.send(request())
        await probe_turns(admin, "/readyz", 503)
        health = await admin.get("/healthz")
        assert (health.status, health.body) == (503, b"workers are waiting for a zone's lock\n")
        assert (await admin.get("/bans", headers=LOCALHOST)).status == 200

        await probe_turns(admin, "/readyz", 200)
        assert (await waiters_wire.read_message()).status == 200
    finally:
        with suppress(ProcessLookupError):
            os.kill(holder, signal.SIGCONT)
    await proxy.logs(f"worker {holder} has been silent for 10 s, and is killed")
    (recruit,) = await until(lambda: set(proxy.workers) - {holder, waiter})
    assert await status_on(await proxy.connect_to(recruit)) == 200
    assert is_running(waiter)
    assert not is_running(holder)
    assert await metric(admin, "dripgate_stuck_workers_total") == 1


async def test_sigterm_ends_a_proxy_whose_reload_waits_for_a_frozen_worker(launch):
    proxy = await launch()
    (worker,) = proxy.workers
    with frozen([worker]):
        proxy.process.send_signal(signal.SIGHUP)
        await asyncio.sleep(0.2)
        proxy.process.terminate()
        assert await proxy.exit_status() == 0
    assert not is_running(worker)


async def test_silent_connections_to_the_admin_port_stop_no_probe_and_no_replacement(
    backend, tmp_path
):
    path = tmp_path / "dripgate.yaml"
    path.write_text(complete(ADMIN, backend.url))
    async with proxy_command("run", "-c", path, under=["prlimit", "--nofile=256"]) as proxy:
        admin, (victim,) = await admin_of(proxy), proxy.workers
        try:
            scraper = await admin.connect(source="127.0.0.2")
            assert await status_on(scraper, "/metrics") == 200
            for _ in range(270):
                await admin.connect()
            assert (await admin.get("/readyz")).status == 200
            assert await status_on(scraper, "/metrics") == 200

            os.kill(victim, signal.SIGKILL)
            await proxy.logs("will be replaced")
            assert (await proxy.get()).status == 200
            await proxy.logs(r"the admin port was full, and closed .*127\.0\.0\.1")
        finally:
            admin.hang_up()


async def test_a_syntax_error_that_the_reload_command_meets_shows_in_the_proxy(launch, tmp_path):
    proxy, path = await launch(ADMIN), tmp_path / "dripgate.yaml"
    admin = await admin_of(proxy)
    path.write_text(path.read_text() + "zones: {z: [\n")
    status, output = await finished_command("reload", "-c", path)
    assert status == 2
    assert await metric(admin, "dripgate_last_reload_success") == 0
    shown = json.loads((await admin.get("/status", headers=LOCALHOST)).body)["reload_error"]
    assert shown == output.strip()


def page_faults(pid):
    """Those of the thread that runs the process's event loop, and those of all its threads."""
    paths = [Path(f"/proc/{pid}/task/{pid}/stat"), Path(f"/proc/{pid}/stat")]
    return [int(path.read_text().rpartition(")")[2].split()[7]) for path in paths]


async def test_a_large_map_is_built_beside_the_loops_that_serve(launch, tmp_path):
    """A thread's page faults count the memory that it has filled, however busy the machine is."""
    values = tmp_path / "customers.yaml"
    values.write_text("")
    proxy = await launch(
        ADMIN
        + "maps: {customer: {from: $arg_key, values_file: customers.yaml}}\n"
        + "zones: {z: {key: $customer, rate: 1r/h}}\nlimits: z\n"
    )
    admin, pids = await admin_of(proxy), [*proxy.workers, proxy.process.pid]
    values.write_text("".join(f"key-{n:032}: c{n // 2}\n" for n in range(200_000)))
    wire, before = await proxy.connect(), [page_faults(pid) for pid in pids]

    proxy.process.send_signal(signal.SIGHUP)
    async with asyncio.timeout(6 * PATIENCE_S):
        while b"reloaded" not in proxy.stderr:
            assert await status_on(wire) == 200
            assert (await admin.get("/readyz")).status == 200
            await asyncio.sleep(0.1)

    for pid, (loops_before, all_before) in zip(pids, before, strict=True):
        loops, everybodys = page_faults(pid)
        assert loops - loops_before < (everybodys - all_before) / 4
    targets = [f"/?key=key-{n:032}" for n in (0, 1, 199_999)]
    assert [await status_on(wire, target) for target in targets] == [200, 429, 200]
