"""The phases of a call under one configuration: read, decide, wait, answer, finish.

Envoy admits a request whose call fails or is late. So whatever is wrong with a client's request is
a refusal, never an error of gRPC, and a call waits for no token's keys and for only a short delay.
"""

import asyncio
from collections.abc import Callable
from functools import partial

from dripgate.engine.address import Address
from dripgate.engine.descriptor import Descriptor, HitKind
from dripgate.engine.descriptor_call import DescriptorCall
from dripgate.engine.request import BadRequestError, Request, Response, make_request_id
from dripgate.frontends.checks.listeners import askers_of
from dripgate.frontends.exchange import ResponseHeaders
from dripgate.frontends.gateway import CLIENT_LEFT, Gateway
from dripgate.frontends.request_ids import WELL_FORMED_ID
from dripgate.frontends.rls import answers
from dripgate.frontends.rls.messages import OVER_LIMIT
from dripgate.frontends.rls.reading import client_of, read_descriptors, request_of
from dripgate.frontends.worker_state import WorkerState
from dripgate.http.pages import Page, explained_page


class RateLimitService:
    def __init__(self, gateway: Gateway, state: WorkerState) -> None:
        self.askers = askers_of(gateway.config)
        self._gateway = gateway
        self._state = state
        self._id_header = gateway.config.request_id

    async def answer(self, data: bytes, peer: Address, timeout_ms: Callable[[], int]) -> bytes:
        """Raises BadCheckError. `timeout_ms` tells how long the caller waits for the answer."""
        clock, descriptors = self._state.clock, read_descriptors(data)
        arrived_ms, request_id = clock.now_ms(), self._id_in(descriptors)
        try:
            requests = [request_of(each, peer) for each in descriptors]
        except BadRequestError as error:
            return self._refuse_unread(descriptors, peer, error, request_id)
        for request in requests:
            request.id = request_id
        call = DescriptorCall(self._gateway.limiter, self._verify_token)
        call.decide(requests, arrived_ms)
        self._gateway.in_flight += 1
        status, sent_bytes = CLIENT_LEFT, 0
        try:
            if call.is_pending:
                call.on_decided = _finisher(decided := asyncio.Future[None]())
                await decided
            if (leading := call.leading) and leading.ticket.wait_ms and not call.is_refused:
                await self._delay(call, min(leading.ticket.wait_ms, timeout_ms() // 2))
            page, lines = self._outcome(call)
            if page is None:
                response = answers.admission(lines)
            else:
                response = answers.refusal(page, lines + self._id_line(request_id))
            answers.add_statuses(response, call, self._gateway.own_errors)
            status, sent_bytes = (200, 0) if page is None else (page.status, len(page.body))
            return bytes(response.SerializeToString())
        finally:
            finish = partial(self._finish, call, arrived_ms, status, sent_bytes)
            if call.is_pending:
                # Envoy has given up and admitted the request, so the charge is still to be made.
                call.on_decided = finish
            else:
                finish()

    def _outcome(self, call: DescriptorCall) -> tuple[Page | None, bytes]:
        """The page of a refusal, if it is one, and more headers."""
        if (leading := call.leading) is None:
            return None, b""
        gateway, ticket = self._gateway, leading.ticket
        if ticket.refusal is None:
            routes = [each.ticket.route for each in call.descriptors if each is not None]
            own_errors = [gateway.own_errors.get(route.index) for route in routes if route]
            return next(filter(None, own_errors), None), gateway.limit_headers.lines(ticket)
        if ticket.refusal == "delay_queue_full":
            self._state.errors.note("max_delayed refused", leading.request.address.text)
        origins = leading.request.headers.getall("origin", ())
        lines = gateway.refusals.lines_for(ticket, origins[0] if origins else None)
        return gateway.refusals.page_for(ticket), lines

    def _id_in(self, descriptors: list[Descriptor]) -> str:
        """The one that Envoy has sent, or else a new one. Empty without the setting."""
        if not self._id_header:
            return ""
        sent = [text for each in descriptors for text in each.getall(self._id_header.lower(), ())]
        return sent[0] if sent and WELL_FORMED_ID.fullmatch(sent[0]) else make_request_id()

    def _id_line(self, request_id: str) -> bytes:
        """For a refusal only, as Envoy would add it beside a backend's own."""
        return f"{self._id_header}: {request_id}\r\n".encode() if request_id else b""

    def _verify_token(self, request: Request) -> None:
        assert self._gateway.token_gate is not None
        self._gateway.token_gate.verify_now(request)

    async def _delay(self, call: DescriptorCall, delay_ms: int) -> None:
        """Ends early if the call loses its place in the delay queue."""
        call.on_decided = end = _finisher(over := asyncio.Future[None]())
        timer = self._state.clock.call_later(delay_ms, end)
        try:
            await over
        finally:
            timer.cancel()

    def _finish(self, call: DescriptorCall, arrived_ms: int, status: int, sent_bytes: int) -> None:
        """A call counts as one request, unless it only refunds or reports a cost."""
        state, leading, now_ms = self._state, call.leading, self._state.clock.now_ms()
        self._gateway.in_flight -= 1
        call.settle(now_ms)
        for charge in call.spent:
            state.counters.events["settled_cost", charge.zone.name] += charge.cost
        if leading is None:
            return
        request, client = leading.request, leading.request.address.text
        request_id = request.id if self._id_header else ""
        for each in call.deciding:
            state.refusals.note(each.ticket, each.request.address.text, request_id)
            if each is not leading and each.ticket.outcome is not None:
                state.counters.count_decisions(each.ticket, each.request.address.text)
        state.counters.count_request(leading.ticket, status, client)
        if (access_log := self._gateway.access_log) is not None:
            request.response = Response(status, ResponseHeaders(b""))
            asked = client, request.method, request.host, request.target
            answered = status, sent_bytes, leading.ticket
            access_log.write(arrived_ms, now_ms, *asked, *answered, request, request_id)

    def _refuse_unread(
        self, descriptors: list[Descriptor], peer: Address, error: BadRequestError, request_id: str
    ) -> bytes:
        page, now_ms = explained_page(400, str(error)), self._state.clock.now_ms()
        response = answers.refusal(page, self._id_line(request_id))
        for _ in descriptors:
            response.statuses.add(code=OVER_LIMIT)
        if any(each.kind is HitKind.ASKED for each in descriptors):
            try:
                client = client_of(descriptors[0], peer).text
            except BadRequestError:
                client = peer.text
            self._state.counters.count_request(None, page.status, client)
            if (access_log := self._gateway.access_log) is not None:
                answered = page.status, len(page.body), None
                access_log.write(now_ms, now_ms, client, "", "", "", *answered, None, request_id)
        return bytes(response.SerializeToString())


def _finisher(future: asyncio.Future[None]) -> Callable[[], None]:
    """The future is cancelled if the caller gives up first."""
    return lambda: None if future.done() else future.set_result(None)
