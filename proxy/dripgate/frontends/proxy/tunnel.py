"""A WebSocket: bytes both ways, each side read only as fast as the other is written."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from dripgate.config.settings import Timeouts
from dripgate.frontends.exchange import Exchange
from dripgate.frontends.proxy.request_head import UPGRADE_LINES, asks_for_websocket
from dripgate.http.connection import FOREVER_MS, Connection
from dripgate.http.errors import UpstreamError
from dripgate.upstream.backend import SWITCHING_PROTOCOLS, BackendConnection


async def tunnel(exchange: Exchange, backend: BackendConnection, timeouts: Timeouts) -> None:
    """Returns when either side closes or stops reading, or after `tunnel` of silence."""
    if not asks_for_websocket(exchange.message) or backend.upgrade.strip().lower() != b"websocket":
        raise UpstreamError(502, "it switched to a protocol that nobody asked for")
    client = exchange.client
    exchange.status = SWITCHING_PROTOCOLS
    client.write(backend.head + UPGRADE_LINES + b"\r\n")

    def pipe(source: Connection, sink: Connection) -> Callable[[bytes], None]:
        def pass_on(data: bytes) -> None:
            sink.write(data)
            if sink is client:
                exchange.sent_bytes += len(data)
            if sink.congested:
                source.set_paused(True)
                source.readable.fire()
            # Traffic either way keeps the tunnel alive. The backend's signal keeps that time.
            backend.readable.left_ms = timeouts.tunnel_ms

        return pass_on

    async def regulate(source: Connection, sink: Connection, silence_ms: int) -> None:
        with suppress(TimeoutError):
            while source.is_open:
                await sink.drain(timeouts.send_ms)
                source.set_paused(False)
                if source.is_open:
                    await source.readable.wait(silence_ms)

    backend.divert(pipe(backend, client))
    client.divert(pipe(client, backend))
    directions = [
        asyncio.create_task(regulate(client, backend, FOREVER_MS)),
        asyncio.create_task(regulate(backend, client, timeouts.tunnel_ms)),
    ]
    try:
        await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for direction in directions:
            direction.cancel()
        # Also when the client has left: its last frames are still to be delivered.
        with suppress(TimeoutError):
            await backend.close(timeouts.send_ms)
