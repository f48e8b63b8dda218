"""The periodic sweep that counts every connection's timeouts down."""

import asyncio

from dripgate.clock import Clock
from dripgate.http.connection import Connection

SWEEP_MS = 100
SWEEP_SLICE = 1000
SWEEP_YIELDS_FOR_MS = 30


async def sweep(connections: set[Connection], clock: Clock) -> None:
    """It yields between slices, unless that would make timeouts late."""
    while True:
        await asyncio.sleep(SWEEP_MS / 1000)
        yields_until_ms = clock.now_ms() + SWEEP_YIELDS_FOR_MS
        for number, connection in enumerate(list(connections), start=1):
            connection.age(SWEEP_MS)
            if not number % SWEEP_SLICE and clock.now_ms() < yields_until_ms:
                await asyncio.sleep(0)
