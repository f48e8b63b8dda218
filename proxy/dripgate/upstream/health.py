"""Active health checks. Two failures in a row take a server out, and one success brings it back."""

import asyncio
import logging
from collections.abc import Callable

from dripgate.config.upstreams import Health
from dripgate.http.errors import HttpError
from dripgate.upstream.pool import Pool

log = logging.getLogger(__name__)

FAILURES_TO_MARK_DOWN = 2


async def keep_checking(pool: Pool, health: Health, set_healthy: Callable[[bool], None]) -> None:
    failures = 0
    while True:
        if fault := await _check(pool, health):
            failures += 1
            if failures == FAILURES_TO_MARK_DOWN:
                log.warning("upstream %s fails its health check: %s", pool.url, fault)
        else:
            if failures >= FAILURES_TO_MARK_DOWN:
                log.info("upstream %s passes its health check again", pool.url)
            failures = 0
        set_healthy(failures < FAILURES_TO_MARK_DOWN)
        await asyncio.sleep(health.every_ms / 1000)


async def _check(pool: Pool, health: Health) -> str | None:
    """What is wrong, if anything. A new connection proves that the server still accepts them."""
    request = (
        f"GET {health.path} HTTP/1.1\r\nHost: {pool.server_name or pool.url.authority}\r\n"
        "User-Agent: dripgate-health\r\nConnection: close\r\n\r\n"
    )
    try:
        backend = await pool.connect(health.every_ms)
        try:
            backend.send_request(request.encode(), "GET", health.every_ms)
            while not backend.status:
                await backend.wait()
            return None if 200 <= backend.status < 400 else f"it answers {backend.status}"
        finally:
            backend.is_reusable = False
            pool.release(backend)
    except HttpError as error:
        return str(error)
