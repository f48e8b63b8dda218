"""The real command, when a resize is interrupted or a zone's files are harmed."""

import os
import signal
import struct

import pytest

from dripgate.stores.local import table_file
from tests.support.proxies import frozen, is_running
from tests.support.wire import request, status_on, until

YAML = """
    state_dir: state
    zones:
      z: {key: $uri, rate: 1r/h, size: 32m, ban: {after: 1, for: 1d}}
      held: {algorithm: concurrency, key: all, limit: 1, size: 32k}
    routes: [{upstream: BACKEND, limits: z}, {path: /slow, upstream: BACKEND, limits: held}]
"""


def keys_table(tmp_path):
    return next((tmp_path / "state").glob("z.*.keys.table"))


async def in_mid_resize(proxy, write, tmp_path):
    """Reloads until a resize is caught copying, and returns its process, stopped."""

    def is_copying():
        with keys_table(tmp_path).open("rb") as file:
            return struct.unpack_from("=q", file.read(512), table_file.COPIED * 8)[0]

    for size_mib in range(33, 43):
        write(YAML.replace("32m", f"{size_mib}m"))
        start = len(proxy.stderr)
        proxy.process.send_signal(signal.SIGHUP)
        await until(lambda: b"reloaded" in proxy.stderr[start:] or proxy.resizers)  # noqa: B023
        resizers = proxy.resizers
        await until(lambda: b"reloaded" in proxy.stderr[start:] or is_copying())  # noqa: B023
        if resizers and is_running(resizers[0]):
            os.kill(resizers[0], signal.SIGSTOP)
            if is_copying():
                del proxy.stderr[:start]
                return resizers[0]
            os.kill(resizers[0], signal.SIGCONT)
        await until(lambda: b"reloaded" in proxy.stderr[start:])  # noqa: B023
    raise AssertionError("no resize was caught halfway")


async def test_a_worker_killed_in_a_resize_is_replaced_before_it_ends(launch, write, tmp_path):
    proxy = await launch(YAML)
    assert await proxy.statuses(2) == [200, 429]
    (worker,), resizer = proxy.workers, await in_mid_resize(proxy, write, tmp_path)
    try:
        os.kill(worker, signal.SIGKILL)
        await until(lambda: set(proxy.workers) - {worker})
    finally:
        os.kill(resizer, signal.SIGCONT)
    assert await proxy.statuses(2, "/meanwhile") == [200, 429]
    await proxy.logs("reloaded")
    for target in ("/", "/meanwhile"):
        assert int((await proxy.get(target)).header("retry-after")) > 3600


async def test_a_resize_that_is_killed_fails_only_its_reload(launch, write, tmp_path):
    proxy = await launch(YAML)
    assert await proxy.statuses(1) == [200]
    os.kill(await in_mid_resize(proxy, write, tmp_path), signal.SIGKILL)
    await proxy.logs("zone z: its resize was interrupted")
    assert await proxy.statuses(1, "/between") == [200]
    assert await proxy.reloaded()
    assert await proxy.statuses(1) == await proxy.statuses(1, "/between") == [429]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
async def test_a_resize_ends_with_its_supervisor_and_the_next_run_has_every_limit(
    launch, write, tmp_path, number
):
    proxy = await launch(YAML)
    assert await proxy.statuses(1) == [200]
    resizer = await in_mid_resize(proxy, write, tmp_path)
    proxy.process.send_signal(number)
    await until(lambda: not is_running(proxy.process.pid))
    if is_running(resizer):
        os.kill(resizer, signal.SIGCONT)
    await proxy.exit_status()
    proxy = await launch(YAML)
    assert await proxy.statuses(1) == [429]
    assert not list((tmp_path / "state").glob("*.draft"))


async def test_a_table_truncated_in_a_resize_spares_the_supervisor(launch, write, tmp_path):
    proxy = await launch(YAML)
    resizer = await in_mid_resize(proxy, write, tmp_path)
    os.truncate(keys_table(tmp_path), 0)
    os.kill(resizer, signal.SIGCONT)
    await proxy.logs("zone z starts afresh")
    assert await proxy.reloaded()
    assert await proxy.statuses(2) == [200, 429]


async def test_a_worker_that_dies_of_a_truncated_table_is_replaced_and_other_zones_are_kept(
    launch, tmp_path, slow
):
    proxy = await launch(YAML.replace("32m", "32k") + "    workers: 2")
    doomed, other = [await proxy.connect_to(worker) for worker in proxy.workers]
    other.send(request("/slow"))
    await slow.holds(1)
    victim, survivor = proxy.workers
    with frozen([proxy.process.pid]):
        os.truncate(keys_table(tmp_path), 0)
        doomed.send(request())
        await until(lambda: not is_running(victim))
    await proxy.logs(f"worker {victim} was killed by signal {signal.SIGBUS:d}")
    await proxy.logs("zone z starts afresh, because .* was truncated")
    # With no reload. The new worker starts once the other has moved to the new files.
    (newcomer,) = await until(lambda: set(proxy.workers) - {victim, survivor})
    wire = await proxy.connect_to(newcomer)
    assert [await status_on(wire), await status_on(wire, "/slow")] == [200, 429]
    slow.finish()
    assert (await other.read_message()).status == 200
    assert await status_on(other) == 429


async def test_a_resize_that_is_stopped_holds_up_no_drain(launch, write, tmp_path, slow):
    proxy = await launch(YAML)
    wire = await proxy.connect(request("/slow"))
    await slow.holds(1)
    resizer = await in_mid_resize(proxy, write, tmp_path)
    proxy.process.terminate()
    await until(lambda: not is_running(resizer))
    assert b"was stuck" not in proxy.stderr
    slow.finish()
    assert (await wire.read_message()).status == 200
    assert await proxy.exit_status() == 0
