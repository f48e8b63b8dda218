"""A zone's lock, between processes that are killed."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from fcntl import LOCK_EX, flock

import pytest

from dripgate.stores.local.lock import FileLock, waits
from dripgate.stores.local.locking import lock_path, open_lock
from tests.support.redis import wait_until
from tests.support.wire import PATIENCE_S

HOLDER = """
import sys, pathlib
from dripgate.stores.local.locking import open_lock
with open_lock(pathlib.Path(sys.argv[1]), "zone"):
    print("locked", flush=True)
    sys.stdin.read()
"""


def holder_in(folder):
    pipe = subprocess.PIPE
    return subprocess.Popen([sys.executable, "-c", HOLDER, folder], stdin=pipe, stdout=pipe)


def test_a_waiter_gets_the_lock_of_a_holder_that_is_killed(tmp_path):
    lock = open_lock(tmp_path, "zone")

    def pass_through():
        with lock:
            return True

    with holder_in(tmp_path) as holder, ThreadPoolExecutor(1) as thread:
        holder.stdout.readline()
        assert not lock.try_acquire()
        waiter = thread.submit(pass_through)
        holder.kill()
        assert waiter.result(PATIENCE_S)


@pytest.mark.parametrize("opened", [open_lock, lambda folder, name: FileLock(folder / name)])
def test_a_lock_excludes_a_thread_that_shares_it_and_shows_the_wait(tmp_path, opened):
    lock = opened(tmp_path, "zone")
    with ThreadPoolExecutor(1) as thread:
        with lock:
            assert not waits.current
            assert not thread.submit(lock.try_acquire).result()
            thread.submit(lock.acquire)
            wait_until(lambda: waits.current)
        thread.submit(lock.release).result(PATIENCE_S)
    assert not waits.current


def test_a_mutex_whose_maker_died_halfway_is_made_again(tmp_path):
    maker = os.open(tmp_path / "zone.mutex", os.O_CREAT | os.O_RDWR)
    flock(maker, LOCK_EX)
    with holder_in(tmp_path) as holder:
        with pytest.raises(subprocess.TimeoutExpired):
            holder.wait(0.5)
        os.close(maker)
        assert holder.stdout.readline() == b"locked\n"


def test_a_mutex_that_was_truncated_in_use_cannot_be_opened(tmp_path):
    if (path := lock_path(tmp_path, "zone")).suffix != ".mutex":
        pytest.skip("this build locks with flock")
    in_use = open_lock(tmp_path, "zone")
    os.truncate(path, 0)
    with pytest.raises(OSError, match="damaged while in use"):
        open_lock(tmp_path, "zone")
    del in_use
    with open_lock(tmp_path, "zone"):
        pass


@pytest.mark.parametrize(
    "settings", ["rate: 1r/h", "algorithm: token_bucket, rate: 1r/h, capacity: 1"]
)
def test_a_long_wait_for_the_lock_is_not_taken_for_a_clock_set_back(limiter, settings):
    zones = limiter(f"limits: z\nzones: {{z: {{key: $uri, size: 32k, {settings}}}}}")
    # Others were served while the waiter's reading of the clock grew old.
    assert zones.outcomes(2, 1050) == ["PASSED", "REJECTED"]
    with ThreadPoolExecutor(1) as thread:
        with zones.store.zones["z"].lock:
            waiter = thread.submit(zones.outcomes, 1, 0)
            wait_until(lambda: waits.current)
            time.sleep(0.06)
        assert waiter.result(PATIENCE_S) == ["REJECTED"]
    assert zones.decide(1050).wait_ms == 3_600_000
