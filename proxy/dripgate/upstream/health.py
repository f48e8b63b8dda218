"""Active health checks. Two failures in a row take a server out, and one success brings it back."""

import asyncio
import logging
from collections.abc import Callable

from dripgate.config.upstreams import Health
from dripgate.http.errors import HttpError, UpstreamError
from dripgate.http.heads import ResponseHead
from dripgate.upstream.pool import Pool

log = logging.getLogger(__name__)

FAILURES_TO_MARK_DOWN = 2


async def keep_checking(
    pool: Pool, health: Health, set_healthy: Callable[[bool, str], None]
) -> None:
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
        set_healthy(failures < FAILURES_TO_MARK_DOWN, fault or "")
        await asyncio.sleep(health.every_ms / 1000)


async def _check(pool: Pool, health: Health) -> str | None:
    """What is wrong, if anything. A new connection proves that the server still accepts them."""
    request = (
        f"GET {health.path} HTTP/1.1\r\nHost: {pool.server_name or pool.url.authority}\r\n"
        "User-Agent: dripgate-health\r\nConnection: close\r\n\r\n"
    )
    try:
        backend = await pool.connect(health.every_ms)
    except HttpError as error:
        return str(error)
    result = HealthResult()
    try:
        backend.expect_within(health.every_ms)
        backend.send_request(result, request.encode(), False, None)
        return await result.fault
    finally:
        backend.is_reusable = False
        pool.release(backend)


class HealthResult:
    """Listens for the head of the check's response."""

    def __init__(self) -> None:
        self.fault: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()

    def on_response(self, head: ResponseHead, data: bytes, is_last: bool) -> None:
        self._set(None if 200 <= head.status < 400 else f"it answers {head.status}")

    def on_backend_error(self, error: UpstreamError) -> None:
        self._set(str(error))

    def on_internal_error(self, error: Exception) -> None:
        self._set("internal error")
        raise error

    def on_response_body(self, data: bytes, is_last: bool) -> None:
        pass

    def on_backend_writable(self) -> None:
        pass

    def on_backend_send_timeout(self) -> None:
        pass

    def _set(self, fault: str | None) -> None:
        if not self.fault.done():
            self.fault.set_result(fault)
