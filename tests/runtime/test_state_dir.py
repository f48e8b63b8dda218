"""`state_dir`: what a restart keeps."""

import os
import shutil
import signal
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.clock import START_MS
from tests.support.limiter import LocalLimiter
from tests.support.proxies import finished_command, proxy_command
from tests.support.wire import request

YAML = """
    state_dir: state
    zones:
      daily: {algorithm: sliding_window, key: $remote_addr, limit: 3, window: 1d, size: 32k}
      strict: {key: $remote_addr, rate: 1r/h, size: 32k, ban: {after: 1, for: 1d}}
    routes: [{upstream: BACKEND, limits: daily}, {path: /login, upstream: BACKEND, limits: strict}]
"""


async def test_a_quota_and_a_ban_survive_a_kill_a_restart_and_a_move(launch, tmp_path):
    proxy = await launch(YAML)
    assert await proxy.statuses(1) == [200]
    assert await proxy.statuses(2, "/login") == [200, 429]
    proxy.process.kill()
    await proxy.exit_status()

    proxy = await launch(YAML)
    assert await proxy.statuses(1) == [200]
    status, output = await finished_command("run", "-c", tmp_path / "dripgate.yaml")
    assert (status, output) == (1, f"another dripgate is using the state_dir {tmp_path}/state\n")
    proxy.process.terminate()
    assert await proxy.exit_status() == 0

    shutil.copytree(tmp_path / "state", tmp_path / "copy")
    proxy = await launch(YAML.replace("state_dir: state", "state_dir: copy"))
    assert await proxy.statuses(2) == [200, 429]
    assert int((await proxy.get("/login")).header("retry-after")) > 80_000


async def test_a_full_disk_fails_the_reload_and_the_zones_go_on(write, tmp_path, unshare):
    (tmp_path / "state").mkdir()
    mount = 'mount -t tmpfs -o size=256k tmpfs state && exec "$@"'
    under = [*unshare("--mount"), "sh", "-c", mount, "sh"]
    async with proxy_command("run", "-c", write(YAML), under=under, cwd=tmp_path) as proxy:
        assert await proxy.statuses(2) == [200, 200]
        write(YAML.replace("32k", "1m"))
        assert not await proxy.reloaded()
        await proxy.logs("zone daily: cannot make its table in .*: No space left on device")
        write(YAML.replace("32k", "64k"))
        assert await proxy.reloaded()
        assert await proxy.statuses(2) == [200, 429]


async def test_a_ban_in_a_concurrency_zone_survives_a_restart_that_frees_its_slots(launch, slow):
    yaml = """
        state_dir: state
        zones: {z: {algorithm: concurrency, key: $arg_k, limit: 1, ban: {after: 1, for: 1d}}}
        limits: z
    """
    proxy = await launch(yaml)
    for key in ("banned", "other"):
        await proxy.connect(request(f"/slow?k={key}"))
    await slow.holds(2)
    assert await proxy.statuses(1, "/?k=banned") == [429]
    for pid in [proxy.process.pid, *proxy.workers]:
        os.kill(pid, signal.SIGKILL)
    await proxy.exit_status()

    proxy = await launch(yaml)
    assert [(await proxy.get(f"/?k={key}")).status for key in ("banned", "other")] == [429, 200]


@pytest.mark.parametrize("lose", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_zone_that_loses_its_keys_lists_no_ban_that_it_cannot_enforce(tmp_path, lose):
    def listed(limiter):
        return limiter.store.zones["strict"].list_bans("strict", START_MS)

    with closing(LocalLimiter(YAML, tmp_path)) as limiter:
        assert limiter.outcomes(2, target="/login") == ["PASSED", "REJECTED"]
        assert len(listed(limiter)) == 1
    lose(next(tmp_path.glob("strict.*.keys.table")))
    with closing(LocalLimiter(YAML, tmp_path)) as limiter:
        assert limiter.outcomes(1, target="/login") == ["PASSED"]
        assert listed(limiter) == []
