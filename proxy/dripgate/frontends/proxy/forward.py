"""Passing an admitted request to the backend and its answer back, both bodies as streams."""

import asyncio
from dataclasses import dataclass
from time import perf_counter

from aiohttp import HttpVersion11

from dripgate.config.routes import Route
from dripgate.config.settings import Config, Timeouts
from dripgate.config.upstreams import Upstream
from dripgate.engine.readers import Readers
from dripgate.engine.request import Request
from dripgate.frontends.exchange import LAST_CHUNK, Exchange, as_chunk
from dripgate.frontends.limit_headers import retry_after
from dripgate.frontends.proxy.request_head import RequestHeads
from dripgate.frontends.proxy.rewrite import Rewrite, RewriteSettings
from dripgate.frontends.proxy.tunnel import tunnel
from dripgate.frontends.worker_state import WorkerState
from dripgate.http.connection import FOREVER_MS
from dripgate.http.errors import (
    HttpError,
    OutOfDescriptorsError,
    StaleConnectionError,
    UnreachableError,
    UpstreamError,
)
from dripgate.upstream.backend import SWITCHING_PROTOCOLS, BackendConnection
from dripgate.upstream.balancer import Target

IDEMPOTENT_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"})
CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"


@dataclass(frozen=True)
class ForwardSettings:
    """All that a `Forwarder` knows of its route. Routes whose settings are equal share one."""

    upstream_name: str
    upstream: Upstream
    timeouts: Timeouts
    max_body_bytes: int | None
    client_ip_header: str
    rewrite: RewriteSettings | None

    @classmethod
    def of(cls, config: Config, route: Route) -> "ForwardSettings":
        return cls(
            route.upstream or "",
            config.upstream_of(route),
            config.timeouts_of(route),
            config.max_body_bytes_of(route),
            config.client_ip_header,
            RewriteSettings.of(route),
        )


class Forwarder:
    def __init__(self, settings: ForwardSettings, readers: Readers, state: WorkerState) -> None:
        self._name = settings.upstream_name
        self._balancer = state.balancer_for(settings.upstream)
        self._rewrite = Rewrite(settings.rewrite, readers) if settings.rewrite else None
        self._state = state
        authority = settings.upstream.servers[0].url.authority
        self._heads = RequestHeads(settings.client_ip_header, authority)
        self._timeouts = settings.timeouts
        self._read_ms = self._timeouts.read_ms
        self._max_body_bytes = settings.max_body_bytes

    async def forward(self, exchange: Exchange, request: Request) -> None:
        """To one server after another, for as long as the request cannot have been acted on."""
        client, clock = exchange.client, self._state.clock
        data = self._heads.build(exchange, request)
        if self._rewrite:
            data = self._rewrite.apply(data, request)
        is_whole = not client.has_body
        if not is_whole and client.has_whole_request and not exchange.message.chunked:
            is_whole, data = True, data + client.take_body()
        may_resend = is_whole and request.method in IDEMPOTENT_METHODS

        may_reuse, failure = True, None
        failed: tuple[Target, ...] = ()
        while target := self._balancer.choose(clock.now_ms(), failed):
            reused = target.pool.reuse(may_resend) if may_reuse else None
            target.active += 1
            try:
                backend = reused or await self._connect(target)
                await self._relay(exchange, target, backend, data, is_whole)
                return
            except UpstreamError as error:
                failure, is_stale = error, isinstance(error, StaleConnectionError)
                # A server may close a connection that it had kept just as we write to it.
                if not (is_stale and reused and may_resend):
                    self._record_failure(target, error, has_answered=bool(exchange.status))
                    failed += (target,)
                if is_stale and may_resend:
                    may_resend = may_reuse = False
                elif not isinstance(error, UnreachableError):
                    raise
            finally:
                target.active -= 1
        raise failure or self._no_server()

    async def _connect(self, target: Target) -> BackendConnection:
        backend = await target.pool.connect(self._timeouts.connect_ms)
        self._balancer.on_connected(target)
        return backend

    def _record_failure(self, target: Target, error: UpstreamError, has_answered: bool) -> None:
        url = str(target.pool.url)
        self._state.errors.note(f"upstream {url} failed", str(error))
        self._state.counters.events["upstream_failures", url] += 1
        if not (has_answered or isinstance(error, OutOfDescriptorsError)):
            was_reached = not isinstance(error, UnreachableError)
            self._balancer.on_failure(target, was_reached, self._state.clock.now_ms())

    def _no_server(self) -> HttpError:
        self._state.errors.note(f"upstream {self._name} refused", "every server is down")
        wait_ms = self._balancer.retry_ms(self._state.clock.now_ms())
        return HttpError(503, lines=retry_after(wait_ms))

    async def _relay(
        self,
        exchange: Exchange,
        target: Target,
        backend: BackendConnection,
        data: bytes,
        is_whole: bool,
    ) -> None:
        # The backend owes no answer while an upload is still under way.
        read_ms = self._read_ms if is_whole else FOREVER_MS
        sent_s = perf_counter()
        backend.send_request(data, exchange.message.method, read_ms)
        upload = None if is_whole else asyncio.create_task(self._upload(exchange, backend))
        try:
            while not backend.status:
                await backend.wait()
            target.breaker.on_success()
            self._state.counters.latencies[self._name].observe(perf_counter() - sent_s)
            if backend.status == SWITCHING_PROTOCOLS:
                await tunnel(exchange, backend, self._timeouts)
                return
            at_hand = b"" if exchange.pacer else backend.take_body()
            exchange.begin(backend.status, backend.head, at_hand, backend.is_sized)
            while backend.chunks or not backend.is_complete:
                if backend.chunks:
                    await exchange.send(backend.take_body(), self._timeouts)
                else:
                    await backend.wait()
            exchange.end()
        finally:
            if upload and not (upload.done() and upload.result()):
                upload.cancel()
                backend.is_reusable = False
            if backend.chunks or backend.congested:
                backend.is_reusable = False
            target.pool.release(backend)

    async def _upload(self, exchange: Exchange, backend: BackendConnection) -> bool:
        """Whether all of the body went. A failure is raised by whoever waits on the backend."""
        try:
            await self._copy_body(exchange, backend)
        except UpstreamError as error:
            # A backend that has answered need not read any further.
            if not backend.status:
                backend.fail(error)
            return False
        except HttpError as error:
            backend.fail(error)
            return False
        finally:
            if backend.read_timeout_ms == FOREVER_MS:
                backend.read_timeout_ms = backend.readable.left_ms = self._read_ms
        return True

    async def _copy_body(self, exchange: Exchange, backend: BackendConnection) -> None:
        client, message = exchange.client, exchange.message
        expects_continue = message.headers.get("Expect", "").lower() == "100-continue"
        if expects_continue and message.version == HttpVersion11 and not exchange.status:
            client.write(CONTINUE)
        copied_bytes = 0
        while not client.body_is_spent:
            if not (data := client.take_body()):
                if client.body_is_spent:
                    break
                try:
                    await client.readable.wait(self._timeouts.body_ms)
                except TimeoutError:
                    raise HttpError(408) from None
                continue
            copied_bytes += len(data)
            if self._max_body_bytes and copied_bytes > self._max_body_bytes:
                raise HttpError(413)
            if not backend.is_open:
                raise UpstreamError(502, "it closed the connection during the upload")
            backend.write(as_chunk(data) if message.chunked else data)
            try:
                await backend.drain(self._timeouts.send_ms)
            except TimeoutError:
                raise UpstreamError(504, "timed out sending it the request") from None
        if message.chunked:
            backend.write(LAST_CHUNK)
