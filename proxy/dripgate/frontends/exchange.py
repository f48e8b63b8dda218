"""One request and the response to it, on a client's connection.

However it ends, `_finish` runs once: it stops whatever was answering, and tells the owner.
"""

from typing import Protocol

from dripgate.clock import Cancellable
from dripgate.engine.request import Request, Response
from dripgate.engine.ticket import Ticket
from dripgate.frontends.checks.dialects import Dialect
from dripgate.frontends.client import ClientConnection
from dripgate.frontends.limit_headers import merge_limit_lines
from dripgate.frontends.pacing import Pacer
from dripgate.frontends.request_ids import RequestIds
from dripgate.http.errors import HttpError
from dripgate.http.heads import RequestHead
from dripgate.http.native import field_value, field_values, render
from dripgate.http.pages import CLOSE_WITHOUT_REPLY, Page, status_page
from dripgate.payloads.llm_meter import UsageMeter
from dripgate.payloads.llm_usage import tokens_in

LAST_CHUNK = b"0\r\n\r\n"


def as_chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""


class ResponseHeaders:
    def __init__(self, fields: bytes) -> None:
        self._fields = fields

    def getall(self, name: str, default: tuple[()], /) -> list[str]:
        return field_values(self._fields, name)


class ExchangeOwner(Protocol):
    def settle_costs(self, exchange: "Exchange", response: Response) -> None: ...

    def waits_after_abort(self, exchange: "Exchange") -> bool: ...

    def finish(self, exchange: "Exchange") -> None: ...


class Responder(Protocol):
    """Whatever produces the response over time: a backend's request, or a tunnel."""

    def on_request_body(self) -> None: ...

    def on_client_writable(self) -> None:
        """The exchange is no longer blocked."""

    def cancel(self) -> None:
        """The exchange is over. It may be called after the responder has ended it."""


class Exchange:
    __slots__ = (
        "_ends_by_close",
        "_has_probed",
        "_is_chunked",
        "_is_ending",
        "_keeps_alive",
        "_meter",
        "_owner",
        "arrived_ms",
        "client",
        "dialect",
        "head",
        "is_repeat",
        "limit_lines",
        "outlives_client",
        "pacer",
        "repeat_mark",
        "request",
        "request_id",
        "request_ids",
        "responder",
        "response_fields",
        "sent_bytes",
        "status",
        "ticket",
        "timer",
        "uploaded_bytes",
    )

    def __init__(
        self, owner: ExchangeOwner, client: ClientConnection, head: RequestHead, arrived_ms: int
    ) -> None:
        # None once it has finished.
        self._owner: ExchangeOwner | None = owner
        self.client = client
        self.head = head
        self.arrived_ms = arrived_ms
        self.request: Request | None = None
        self.ticket: Ticket | None = None
        # Only with the setting `request_id`.
        self.request_ids: RequestIds | None = None
        self.request_id = ""
        # For a gateway's check: its dialect, and what tells whether it was asked before.
        self.dialect: Dialect | None = None
        self.repeat_mark, self.is_repeat = 0, False
        self.timer: Cancellable | None = None
        self.responder: Responder | None = None
        # While set, it goes on if the client leaves. The responder then calls `on_client_lost`.
        self.outlives_client = False
        # What the limits ask of the response: header lines, and a pace for its body.
        self.limit_lines = b""
        self.pacer: Pacer | None = None
        # While a cost waits for the tokens that a language model's answer has used.
        self._meter: UsageMeter | None = None
        # Of a body that streams to the backend.
        self.uploaded_bytes = 0
        # Zero until a response begins.
        self.status = self.sent_bytes = 0
        self.response_fields = b""
        self._keeps_alive = self._is_chunked = self._ends_by_close = self._is_ending = False
        self._has_probed = False
        self.client.listener = self

    def client_text(self) -> str:
        """The client's address or, if the request could not be read, the peer's."""
        return (self.client.address if self.request is None else self.request.address).text

    def is_blocked(self) -> bool:
        """Whether the responder should hold back the body until `on_client_writable`."""
        return self.client.congested or (self.pacer is not None and self.pacer.is_busy)

    def set_request(self, request: Request) -> None:
        self.request, request.id = request, self.request_id

    def with_id(self, fields: bytes) -> bytes:
        """A response's fields, as the client gets them."""
        ids = self.request_ids
        return fields if ids is None else ids.with_id(fields, self.request_id)

    def reply(self, page: Page, more_lines: bytes = b"") -> None:
        """Sends a whole response of our own, and finishes."""
        status = page.status
        if self.dialect is not None and status >= 400:
            page = self.dialect.refusal(page)
        if page.status == CLOSE_WITHOUT_REPLY:
            self.start_response(status, b"")
            self.client.close()
        else:
            date_line = self.client.state.date_line.at(self.arrived_ms)
            fields = render((page.fields, date_line, more_lines))
            body = b"" if self.head.method == "HEAD" else page.body
            self.begin(status, page.status_line, fields, body, True)
        self._finish()

    def start_response(self, status: int, fields: bytes) -> None:
        """Costs are settled before the client hears, so that its next request meets the result."""
        self.status, self.response_fields = status, fields
        if self.ticket is not None and self.ticket.awaits_response and self._owner is not None:
            self._owner.settle_costs(self, Response(status, ResponseHeaders(fields)))
            # A tunnel is not read, so its reservation stands.
            if self.ticket.awaits_response and status >= 200:
                self._meter = self._make_meter(fields)

    def _make_meter(self, fields: bytes) -> UsageMeter:
        request = self.request
        assert request is not None
        if (prompt_tokens := request.prompt_tokens) is None:
            prompt_tokens = tokens_in(request.declared_bytes or self.uploaded_bytes)
        length = field_value(fields, "content-length") or ""
        return UsageMeter(
            self.status,
            field_value(fields, "content-type") or "",
            field_value(fields, "content-encoding") or "",
            int(length) if length.isdecimal() else -1,
            prompt_tokens,
        )

    def _settle_usage(self, owner: ExchangeOwner | None, is_complete: bool) -> None:
        meter, request, self._meter = self._meter, self.request, None
        assert meter is not None
        assert owner is not None
        assert request is not None
        assert request.response is not None
        owner.settle_costs(self, request.response._replace(usage=meter.usage(is_complete)))

    def begin(
        self, status: int, status_line: bytes, fields: bytes, data: bytes, is_sized: bool
    ) -> None:
        """Sends a head, with as much of the body as is at hand. Unsized bodies get our framing."""
        head, client = self.head, self.client
        self.start_response(status, fields)
        if self._meter is not None and self._meter.feed(data):
            self._settle_usage(self._owner, True)
        self.sent_bytes = len(data)
        limit_lines, framing = self.limit_lines, b""
        if limit_lines.startswith(b"X-RateLimit"):
            fields, limit_lines = merge_limit_lines(fields, limit_lines), b""
        fields = self.with_id(fields)
        if not is_sized:
            if head.is_http_11:
                self._is_chunked = True
                framing, data = b"Transfer-Encoding: chunked\r\n", as_chunk(data)
            else:
                self._ends_by_close = True
                client.set_reset_on_close(True)
        # What follows an upgrade that was not granted may be meant for the other protocol.
        self._keeps_alive = (
            not (head.wants_close or head.upgrade or self._ends_by_close)
            and client.allows_keep_alive
            and client.has_whole_request()
        )
        if not self._keeps_alive:
            last_lines = b"Connection: close\r\n\r\n"
        else:
            last_lines = b"\r\n" if head.is_http_11 else b"Connection: keep-alive\r\n\r\n"
        if self._has_probed:
            status_line = status_line[1:]
        message = render((status_line, fields, limit_lines, framing, last_lines, data))
        if self._keeps_alive:
            client.state.writes.write(client, message)
        else:
            client.write(message)

    def send(self, data: bytes) -> None:
        if self._meter is not None and self._meter.feed(data):
            self._settle_usage(self._owner, True)
        if self.pacer is not None:
            self.pacer.add(data)
        else:
            self.write_body(data)

    def write_body(self, data: bytes) -> None:
        """Sends it now, whatever the pace."""
        self.sent_bytes += len(data)
        self.client.write(as_chunk(data) if self._is_chunked else data)

    def end(self) -> None:
        """The body is complete. The exchange finishes once the client has taken most of it."""
        if self._meter is not None:
            self._settle_usage(self._owner, True)
        if self.is_blocked():
            self._is_ending = True
            return
        if self._is_chunked:
            self.client.write(LAST_CHUNK)
        elif self._ends_by_close:
            self.client.set_reset_on_close(False)
        self._finish()

    def fail(self, error: HttpError) -> None:
        if not self.status:
            # A gateway may admit a request when we fail, so what a client can cause is a refusal.
            if error.status == 500:
                self.dialect = None
            self.reply(status_page(error.status), error.lines)
            return
        # Too late to say so. Leave the body visibly unfinished: a probe reads as its last chunk.
        self._keeps_alive = False
        if self._ends_by_close or self._has_probed:
            self.client.reset()
        self._finish()

    def on_request_body(self) -> None:
        if self.responder is not None:
            self.responder.on_request_body()

    def on_client_writable(self) -> None:
        if self.pacer is not None:
            self.pacer.send_due()
        if self._is_ending:
            self.end()
        elif self.responder is not None and not self.is_blocked():
            self.responder.on_client_writable()

    def on_client_eof(self) -> bool:
        if self.head.upgrade or self._owner is None or not self._owner.waits_after_abort(self):
            return False
        if not self.status:
            # Every status line begins so.
            self._has_probed = True
            self.client.probe(b"H")
        elif self._is_chunked:
            # The size of the next chunk may begin so.
            self._has_probed = True
            self.client.probe(b"0")
        return True

    def on_client_lost(self) -> None:
        if not self.outlives_client:
            self._finish()

    def _finish(self) -> None:
        owner, client = self._owner, self.client
        if owner is None:
            return
        self._owner = None
        try:
            self._stop_waiting()
            if self._meter is not None:
                self._settle_usage(owner, False)
            owner.finish(self)
        finally:
            client_is_done = self.head.wants_close and client.has_whole_request()
            client.end_request(self._keeps_alive, client_is_done)

    def _stop_waiting(self) -> None:
        timer, responder, pacer = self.timer, self.responder, self.pacer
        self.timer = self.responder = self.pacer = None
        if timer is not None:
            timer.cancel()
        if responder is not None:
            responder.cancel()
        if pacer is not None:
            pacer.cancel()
