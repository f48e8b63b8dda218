"""The phases of a request under one configuration: read, decide, wait, answer, finish.

Each phase calls the next. One that has to wait, for Redis, a slot or a delay, leaves a callback
that does so. A request with a local decision runs from `handle` to the backend's socket at once.
Where limits need the body, it is read after the first wait, and the request is decided again.
Where they need the claims of a token that is not cached, it is verified before the decision.
Another gateway's check has the same phases, and differs in how it is read and answered.
"""

from functools import partial

from dripgate.config.settings import Config
from dripgate.engine.address import TrustedProxies
from dripgate.engine.body_variables import are_dry_runs
from dripgate.engine.limiter import Limiter
from dripgate.engine.request import BadRequestError, Response
from dripgate.engine.ticket import Ticket
from dripgate.frontends.body_reader import NO_ROOM, BodyReader, budget_bytes_of, holder_of
from dripgate.frontends.checks.dialects import DIALECTS, BadCheckError
from dripgate.frontends.client import ClientConnection
from dripgate.frontends.exchange import Exchange, ResponseHeaders
from dripgate.frontends.intake import read_request
from dripgate.frontends.limit_headers import HEADER_STYLES, retry_after
from dripgate.frontends.pacing import Pacer
from dripgate.frontends.parse_queue import ParseQueue
from dripgate.frontends.proxy.forward import Forwarding, forward
from dripgate.frontends.proxy.forwarder import Forwarder
from dripgate.frontends.proxy.settings import ForwardSettings
from dripgate.frontends.refusals import Refusals
from dripgate.frontends.request_ids import RequestIds
from dripgate.frontends.token_gate import TokenGate
from dripgate.frontends.worker_state import WorkerState
from dripgate.http.errors import HttpError, UnsupportedRequestError
from dripgate.http.heads import RequestHead
from dripgate.http.pages import Page, explained_page, make_page, status_page
from dripgate.http.underscores import NamesWithUnderscores
from dripgate.payloads.body import UnreadableBodyError
from dripgate.telemetry.access_log import AccessLog

EMPTY_OK = make_page(200, "", {})
MAY_NOT_ASK = explained_page(403, "only a loopback peer, or one in trusted_proxies, may ask")
# nginx's status for a client that left before any response.
CLIENT_LEFT = 499
NO_ROOM_RETRY_MS = 1000


class Gateway:
    def __init__(
        self, config: Config, limiter: Limiter, access_log: AccessLog | None, state: WorkerState
    ) -> None:
        self.config = config
        self.limiter = limiter
        self.proxies = TrustedProxies(config.trusted_proxies, config.client_ip_header)
        self.upstreams = config.upstreams_in_use
        self.queues = list(state.queues.values())
        self.in_flight = 0
        self.access_log = access_log
        self._state = state
        self._request_ids = RequestIds(config.request_id) if config.request_id else None
        self._odd_names = None
        if config.allow_underscores:
            self._odd_names = NamesWithUnderscores(config.client_ip_header, config.request_id)
        hops = TrustedProxies(config.trusted_proxies, "X-Forwarded-For")
        self._dialects = {name: kind(hops) for name, kind in DIALECTS.items()}
        self.limit_headers = HEADER_STYLES[config.headers]()
        self.refusals = Refusals(config, self.limit_headers)
        self._body_budget_bytes = budget_bytes_of(config)
        self._answers = self._answers_of_routes()
        self.own_errors = {
            index: page
            for index, page in enumerate(self._answers)
            if isinstance(page, Page) and page.status >= 400 and config.routes[index].respond
        }
        self._parse_queue = ParseQueue(state.clock)
        # By a route's index, from the first request that needs one.
        self._body_readers: dict[int, BodyReader] = {}
        self.token_gate: TokenGate | None = None
        if config.jwt and limiter.tokens is not None:
            self.token_gate = TokenGate(limiter.tokens, config.jwt.key_source.url, state)

    def handle(self, client: ClientConnection, head: RequestHead) -> None:
        """Reads the request, and asks the limiter."""
        exchange = self._begin(client, head)
        if client.decide_for:
            self._handle_check(exchange)
            return
        try:
            request = read_request(client, head, self.proxies, self._odd_names)
        except BadRequestError as error:
            exchange.reply(explained_page(400, str(error)))
            return
        except HttpError as error:
            exchange.fail(error)
            return
        exchange.set_request(request)
        if request.target == "*":
            exchange.reply(EMPTY_OK)
            return
        self._decide(exchange, exchange.arrived_ms)

    def _begin(self, client: ClientConnection, head: RequestHead) -> Exchange:
        exchange = Exchange(self, client, head, self._state.clock.now_ms())
        self.in_flight += 1
        if self._request_ids is not None:
            exchange.request_ids = self._request_ids
            exchange.request_id = self._request_ids.id_for(head.fields, client.is_trusted)
        return exchange

    def _handle_check(self, exchange: Exchange) -> None:
        client, head, repeats = exchange.client, exchange.head, self._state.repeats
        if not client.is_trusted:
            self._state.errors.note("decide_for refused a peer's", client.address.text)
            exchange.reply(MAY_NOT_ASK)
            return
        dialect = exchange.dialect = self._dialects[client.decide_for]
        try:
            request = dialect.read(head)
        except BadCheckError as error:
            self._state.errors.note(f"decide_for: {client.decide_for} could not read", str(error))
            exchange.dialect = None
            exchange.reply(explained_page(400, str(error)))
            return
        except BadRequestError as error:
            exchange.reply(explained_page(400, str(error)))
            return
        exchange.set_request(request)
        if dialect.names_repeats and repeats is not None:
            mark = exchange.repeat_mark = repeats.mark_of(head.fields, request)
            exchange.is_repeat = mark != 0 and repeats.take_repeat(mark)
        if exchange.is_repeat:
            exchange.reply(EMPTY_OK)
        else:
            self._decide(exchange, exchange.arrived_ms)

    def _decide(self, exchange: Exchange, now_ms: int) -> None:
        assert exchange.request is not None
        ticket = exchange.ticket = self.limiter.check(exchange.request, now_ms)
        if ticket.needs_claims:
            assert self.token_gate is not None
            may_wait = ticket.route is not None and ticket.route.enforces_claims
            on_claims = partial(self._decide_with_claims, exchange)
            self.token_gate.verify(exchange, may_wait, on_claims, partial(_refuse_for_keys, ticket))
        elif ticket.is_pending:
            ticket.on_decided = partial(exchange.client.run, partial(self._act, exchange, ticket))
        else:
            self._act(exchange, ticket)

    def _decide_with_claims(self, exchange: Exchange) -> None:
        self._decide(exchange, self._state.clock.now_ms())

    def refuse_unread(self, client: ClientConnection, error: HttpError, lingers: bool) -> None:
        """Answers, counts and logs where no request could be read, and closes the connection."""
        method = target = ""
        if isinstance(error, UnsupportedRequestError):
            method, target = error.method, error.target
        head = RequestHead(method, target, True, b"")
        head.wants_close, client.allows_keep_alive = not lingers, False
        self._begin(client, head).fail(error)

    def _act(self, exchange: Exchange, ticket: Ticket) -> None:
        """Refuses the request, or lets it go on once its delay is over."""
        exchange.client.was_refused = ticket.refusal is not None
        if ticket.refusal is not None:
            if ticket.refusal == "delay_queue_full":
                self._state.errors.note("max_delayed refused", exchange.client_text())
            self.refusals.send(exchange, ticket)
            return
        exchange.limit_lines = self.limit_headers.lines(ticket)
        if ticket.wait_ms:
            step = partial(exchange.client.run, partial(self._end_wait, exchange, ticket))
            exchange.timer = self._state.clock.call_later(ticket.wait_ms, step)
            ticket.on_decided = step
        elif ticket.slot_wait_ms:
            self._end_wait(exchange, ticket)
        else:
            self._answer(exchange, ticket)

    def _end_wait(self, exchange: Exchange, ticket: Ticket) -> None:
        """The delay is over, or the request has lost its place in the delay queue."""
        if ticket.refusal is not None:
            exchange.limit_lines = b""
            self._act(exchange, ticket)
            return
        exchange.timer = ticket.on_decided = None
        ticket.end_wait()
        if exchange.client.has_hung_up():
            exchange.client.reset()
        else:
            self._answer(exchange, ticket)

    def _body_reader_for(self, ticket: Ticket) -> BodyReader:
        assert ticket.route is not None
        index = ticket.route.index
        if (reader := self._body_readers.get(index)) is None:
            route, budget_bytes = self.config.routes[index], self._body_budget_bytes
            reader = BodyReader(self.config, route, budget_bytes, self._parse_queue, self._state)
            self._body_readers[index] = reader
        return reader

    def _read_body(self, exchange: Exchange, ticket: Ticket) -> None:
        self._body_reader_for(ticket).read(
            exchange,
            are_dry_runs(ticket.unjudged),
            partial(self._check_body, exchange, ticket),
            partial(self._refuse_for_room, exchange, ticket),
        )

    def _check_body(
        self, exchange: Exchange, ticket: Ticket, body: bytes | UnreadableBodyError
    ) -> None:
        request, now_ms = exchange.request, self._state.clock.now_ms()
        assert request is not None
        exchange.limit_lines = b""
        self.limiter.check_body(request, ticket, body, now_ms)
        self._parse_queue.charge(holder_of(request), self._state.clock.now_ms() - now_ms)
        if ticket.is_pending:
            ticket.on_decided = partial(exchange.client.run, partial(self._act, exchange, ticket))
        else:
            self._act(exchange, ticket)

    def _refuse_for_room(self, exchange: Exchange, ticket: Ticket) -> None:
        """The worker cannot keep the request's body. It is free unless forwarding has begun."""
        responder = exchange.responder
        if not (exchange.status or (isinstance(responder, Forwarding) and responder.has_begun)):
            exchange.limit_lines = b""
            ticket.withdraw(self._state.clock.now_ms())
            ticket.refuse("unreadable_body", 503, NO_ROOM)
        exchange.fail(HttpError(503, lines=retry_after(NO_ROOM_RETRY_MS)))

    def _answer(self, exchange: Exchange, ticket: Ticket) -> None:
        """Forwards the request, or sends the route's own response."""
        if exchange.dialect is not None:
            self._answer_check(exchange, ticket)
            return
        if ticket.needs_body():
            self._read_body(exchange, ticket)
            return
        route = ticket.route
        assert route is not None
        if route.is_metered and ticket.metered_charges():
            exchange.pacer = Pacer(ticket, self._state.clock, exchange)
        answer = self._answers[route.index]
        if isinstance(answer, Forwarder):
            forwarder = answer  # typed, for a direct call when compiled
            if forwarder.buffer_bytes and not exchange.client.has_whole_request():
                self._buffer_body(exchange, ticket, forwarder)
            else:
                forward(forwarder, exchange)
        elif exchange.pacer is not None and exchange.head.method != "HEAD":
            exchange.pacer.when_due(len(answer.body), partial(_reply, exchange, answer))
        else:
            exchange.reply(answer)

    def _answer_check(self, exchange: Exchange, ticket: Ticket) -> None:
        """A route that answers with an error of its own is closed behind a gateway too."""
        refusal = None if ticket.route is None else self.own_errors.get(ticket.route.index)
        if refusal is not None:
            exchange.reply(refusal)
            return
        if exchange.repeat_mark and self._state.repeats is not None:
            self._state.repeats.remember(exchange.repeat_mark)
        exchange.reply(EMPTY_OK)

    def _buffer_body(self, exchange: Exchange, ticket: Ticket, forwarder: Forwarder) -> None:
        # What is above `max_body_size` need not be waited for, as it will be refused.
        max_bytes = min(forwarder.buffer_bytes, forwarder.max_body_bytes or forwarder.buffer_bytes)
        on_no_room = partial(self._refuse_for_room, exchange, ticket)
        on_done = partial(forward, forwarder, exchange)
        self._body_reader_for(ticket).buffer(exchange, max_bytes, on_done, on_no_room)

    def waits_after_abort(self, exchange: Exchange) -> bool:
        if exchange.dialect is not None or exchange.ticket is None or exchange.ticket.route is None:
            return False
        answer = self._answers[exchange.ticket.route.index]
        return isinstance(answer, Forwarder) and answer.waits_after_abort

    def settle_costs(self, exchange: Exchange, response: Response) -> None:
        request, ticket = exchange.request, exchange.ticket
        assert request is not None
        assert ticket is not None
        request.response = response
        ticket.settle_costs(request, self._state.clock.now_ms())

    def finish(self, exchange: Exchange) -> None:
        """Settles, counts and logs. The exchange calls this once, however it has ended."""
        self.in_flight -= 1
        if exchange.is_repeat:
            return
        request, ticket, status = exchange.request, exchange.ticket, exchange.status or CLIENT_LEFT
        client, now_ms = exchange.client_text(), self._state.clock.now_ms()
        if ticket is not None:
            ticket.settle(now_ms)
            self._state.refusals.note(ticket, client, exchange.request_id)
        self._state.counters.count_request(ticket, status, client)
        if self.access_log is not None:
            if self.access_log.reads_response and request is not None and request.response is None:
                request.response = Response(status, ResponseHeaders(exchange.response_fields))
            self.access_log.write(
                exchange.arrived_ms,
                now_ms,
                client,
                exchange.head.method if request is None else request.method,
                "" if request is None else request.host,
                exchange.head.target if request is None else request.target,
                status,
                exchange.sent_bytes,
                ticket,
                request,
                exchange.request_id,
            )

    def _answers_of_routes(self) -> list[Forwarder | Page]:
        """What answers each route, in the order of the routes."""
        # Routes with equal settings share one, so that a thousand routes fit the processor's cache.
        forwarders: dict[ForwardSettings, Forwarder] = {}
        answers: list[Forwarder | Page] = []
        shared = self.limiter.readers, self.refusals, self._body_budget_bytes, self._state
        for route in self.config.routes:
            if respond := route.respond:
                answers.append(make_page(respond.status, respond.body, respond.headers))
                continue
            if route.upstream is None:
                # No listener proxies, though a reload may have left a connection to one that did.
                answers.append(status_page(404))
                continue
            settings = ForwardSettings.of(self.config, route)
            if settings not in forwarders:
                forwarders[settings] = Forwarder(settings, *shared)
            answers.append(forwarders[settings])
        return answers


def _refuse_for_keys(ticket: Ticket) -> None:
    ticket.refuse("unavailable", 503)


def _reply(exchange: Exchange, page: Page) -> None:
    """For `partial`, which cannot take a compiled method with optional arguments."""
    exchange.reply(page)
