"""The phases of a request under one configuration: read, decide, wait, answer, record."""

import asyncio
from functools import cache

from dripgate.config.routes import Route
from dripgate.config.settings import Config
from dripgate.engine.address import TrustedProxies
from dripgate.engine.limiter import Limiter
from dripgate.engine.request import BadRequestError, Request
from dripgate.engine.ticket import Ticket
from dripgate.frontends.exchange import Exchange
from dripgate.frontends.intake import read_request
from dripgate.frontends.limit_headers import HEADER_STYLES
from dripgate.frontends.pacing import Pacer
from dripgate.frontends.proxy.forward import Forwarder, ForwardSettings
from dripgate.frontends.refusals import Refusals
from dripgate.frontends.worker_state import WorkerState
from dripgate.http.errors import HttpError
from dripgate.http.pages import Page, bad_request_page, make_page
from dripgate.telemetry.access_log import AccessLog

SERVER_OPTIONS = make_page(200, "", {})
# nginx's status for a client that left before any response.
CLIENT_LEFT = 499


class Gateway:
    def __init__(
        self, config: Config, limiter: Limiter, access_log: AccessLog | None, state: WorkerState
    ) -> None:
        self.config = config
        self.limiter = limiter
        self.proxies = TrustedProxies(config.trusted_proxies, config.client_ip_header)
        self.upstreams = config.upstreams_in_use
        self.in_flight = 0
        self._access_log = access_log
        self._state = state
        self._limit_headers = HEADER_STYLES[config.headers]()
        self._refusals = Refusals(config, self._limit_headers)

        # Routes with equal settings share one, so that a thousand routes fit the processor's cache.
        @cache
        def forwarder_for(settings: ForwardSettings) -> Forwarder:
            return Forwarder(settings, limiter.readers, state)

        def answer_for(route: Route) -> Forwarder | Page:
            if route.respond:
                return make_page(route.respond.status, route.respond.body, route.respond.headers)
            return forwarder_for(ForwardSettings.of(config, route))

        self._answers = [answer_for(route) for route in config.routes]

    async def handle(self, exchange: Exchange) -> None:
        self.in_flight += 1
        try:
            request = exchange.request = read_request(exchange, self.proxies)
            if request.target == "*":
                exchange.reply(SERVER_OPTIONS)
                return
            ticket = exchange.ticket = self.limiter.check(request, exchange.arrived_ms)
            if ticket.is_pending:
                await _decision_of(ticket)
            if ticket.refusal == "delay_queue_full":
                self._state.errors.note("max_delayed refused", request.address.text)
            if ticket.refusal:
                self._refusals.send(exchange, ticket)
            else:
                await self._admit(exchange, request, ticket)
        except BadRequestError as error:
            exchange.reply(bad_request_page(str(error)))
        except HttpError as error:
            exchange.fail(error)
        finally:
            self.in_flight -= 1
            self._finish(exchange)

    async def _admit(self, exchange: Exchange, request: Request, ticket: Ticket) -> None:
        assert ticket.route
        exchange.limit_lines = self._limit_headers.lines(ticket)
        if ticket.wait_ms:
            await self._state.clock.sleep(ticket.wait_ms)
            ticket.end_wait()
            if exchange.client.has_hung_up():
                raise ConnectionResetError
        if ticket.route.is_metered and ticket.metered_charges():
            exchange.pacer = Pacer(ticket, self._state.clock)
        answer = self._answers[ticket.route.index]
        if isinstance(answer, Forwarder):
            await answer.forward(exchange, request)
            return
        if exchange.pacer and request.method != "HEAD":
            await exchange.pacer.wait_for(answer.body)
        exchange.reply(answer)

    def _finish(self, exchange: Exchange) -> None:
        request, ticket, status = exchange.request, exchange.ticket, exchange.status or CLIENT_LEFT
        client = (request or exchange.caller).address.text
        if ticket:
            ticket.settle(self._state.clock.now_ms())
            # An idle connection must not keep an old configuration's tables open.
            exchange.ticket = exchange.pacer = None
        self._state.counters.count_request(ticket, status, client)
        if self._access_log:
            self._access_log.write(
                exchange.arrived_ms,
                self._state.clock.now_ms(),
                client,
                exchange.message.method,
                request.host if request else "",
                request.target if request else exchange.message.path,
                status,
                exchange.sent_bytes,
                ticket,
            )


def _decision_of(ticket: Ticket) -> asyncio.Future[None]:
    decided: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def wake() -> None:
        if not decided.cancelled():
            decided.set_result(None)

    ticket.on_decided = wake
    return decided
