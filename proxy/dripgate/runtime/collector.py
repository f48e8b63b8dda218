"""Schedules a worker's full garbage collections, which stop every request while they run.

Requests leave no cycles, so there is little to find. Python would still run one whenever the number
of objects has grown by a quarter, which is just when a crowd of connections arrives. Here they run
when the worker is quiet, and under lasting load only rarely. Young objects are collected as usual.
"""

import asyncio
import gc
from collections.abc import Callable

CHECK_EVERY_S = 10
QUIET_CONNECTIONS = 500
MAX_CHECKS_WITHOUT = 60
NEVER = 1 << 30


async def collect_when_quiet(count_connections: Callable[[], int]) -> None:
    # What exists by now lives as long as the process, and would only lengthen every collection.
    gc.freeze()
    gc.set_threshold(*gc.get_threshold()[:2], NEVER)
    while True:
        for _ in range(MAX_CHECKS_WITHOUT):
            await asyncio.sleep(CHECK_EVERY_S)
            if count_connections() <= QUIET_CONNECTIONS:
                break
        gc.collect()
