"""Schedules full garbage collections, which stop a whole process while they run.

Requests leave no cycles, so a worker finds little. Python would still run one whenever the number
of objects has grown by a quarter, which is just when a crowd of connections arrives. Here they run
when the worker is quiet, and under lasting load only rarely.
"""

import asyncio
import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

CHECK_EVERY_S = 10
QUIET_CONNECTIONS = 500
MAX_CHECKS_WITHOUT = 60
NEVER = 1 << 30
# Python's 700 would visit the requests in flight over and over. The second generation is collected
# more often in return, so that its pauses stay about as short.
YOUNG_THRESHOLDS = (4000, 1)


async def collect_when_quiet(count_connections: Callable[[], int]) -> None:
    gc.set_threshold(*YOUNG_THRESHOLDS, NEVER)
    while True:
        for _ in range(MAX_CHECKS_WITHOUT):
            await asyncio.sleep(CHECK_EVERY_S)
            if count_connections() <= QUIET_CONNECTIONS:
                break
        gc.collect()


@contextmanager
def full_collections_paused() -> Iterator[None]:
    """For work that makes very many objects and then drops them, such as reading a large map."""
    before = gc.get_threshold()
    gc.set_threshold(*before[:2], NEVER)
    try:
        yield
    finally:
        gc.set_threshold(*before)
