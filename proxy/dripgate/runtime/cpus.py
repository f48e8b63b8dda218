"""How many workers `auto` means."""

import math
import os
from contextlib import suppress
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")


def usable_cpus(cgroup: Path = CGROUP) -> int:
    """Returns how many CPUs this process may use, or its container's quota if that is less."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        # No quota reads `max` in version 2 of cgroups, and -1 in version 1.
        with suppress(OSError, ValueError):
            words = " ".join((cgroup / name).read_text() for name in files).split()
            quota_us, period_us = map(int, words)
            if quota_us > 0:
                return min(cpus, math.ceil(quota_us / period_us))
    return cpus
