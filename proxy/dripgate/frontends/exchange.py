"""One request and the response to it, as the client sees them."""

from aiohttp import HttpVersion11

from dripgate.config.settings import Timeouts
from dripgate.engine.address import Address, TrustedProxies
from dripgate.engine.request import Request
from dripgate.engine.ticket import Ticket
from dripgate.frontends.client import ClientConnection, Message
from dripgate.frontends.limit_headers import with_limit_lines
from dripgate.frontends.pacing import Pacer
from dripgate.http.errors import HttpError
from dripgate.http.pages import CLOSE_WITHOUT_REPLY, Page, date_line, status_page

LAST_CHUNK = b"0\r\n\r\n"


def as_chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""


class Caller:
    """Who is on the other end of a client connection, worked out once for all its requests."""

    __slots__ = ("address", "allows_keep_alive", "is_known", "is_trusted", "scheme")

    def __init__(self, address: Address, scheme: str) -> None:
        self.address = address
        self.scheme = scheme
        # False if a balancer would not say whose connection it is.
        self.is_known = True
        self.is_trusted = False
        # False once the server is draining.
        self.allows_keep_alive = True

    def update_trust(self, proxies: TrustedProxies) -> None:
        self.is_trusted = self.is_known and self.address in proxies


class Exchange:
    __slots__ = (
        "_ends_by_close",
        "_is_chunked",
        "arrived_ms",
        "authority",
        "caller",
        "client",
        "keep_alive",
        "limit_lines",
        "message",
        "pacer",
        "request",
        "sent_bytes",
        "status",
        "ticket",
    )

    # The host as the client spelt it, port and all. Known once `request` is.
    authority: str

    def __init__(
        self, client: ClientConnection, caller: Caller, message: Message, arrived_ms: int
    ) -> None:
        self.client = client
        self.caller = caller
        self.message = message
        self.arrived_ms = arrived_ms
        self.request: Request | None = None
        self.ticket: Ticket | None = None
        # What the limits ask of the response: header lines, and a pace for its body.
        self.limit_lines = b""
        self.pacer: Pacer | None = None
        # Zero until a response begins.
        self.status = 0
        self.sent_bytes = 0
        self.keep_alive = self._is_chunked = self._ends_by_close = False

    def reply(self, page: Page, more_lines: bytes = b"") -> None:
        """Send a whole response of our own."""
        if page.status == CLOSE_WITHOUT_REPLY:
            self.status = page.status
            self.client.transport.close()
            return
        head = page.head + date_line(self.arrived_ms // 1000) + more_lines
        self.begin(page.status, head, b"" if self.message.method == "HEAD" else page.body)

    def begin(self, status: int, head: bytes, data: bytes, is_sized: bool = True) -> None:
        """Send a head, with as much of the body as is at hand. Unsized bodies get our framing."""
        message = self.message
        speaks_1_1 = message.version == HttpVersion11
        self.status = status
        self.sent_bytes = len(data)
        if self.limit_lines:
            head = with_limit_lines(head, self.limit_lines)
        if not is_sized:
            if speaks_1_1:
                self._is_chunked = True
                head += b"Transfer-Encoding: chunked\r\n"
                data = as_chunk(data)
            else:
                self._ends_by_close = True
                self.client.set_reset_on_close(True)
        # After a chunked request the parser would take its last trailer for the next request's
        # first header, and after an upgrade it drops what follows. So both end the connection.
        self.keep_alive = (
            not (message.should_close or message.chunked or message.upgrade or self._ends_by_close)
            and self.caller.allows_keep_alive
            and self.client.has_whole_request
        )
        if not self.keep_alive:
            head += b"Connection: close\r\n"
        elif not speaks_1_1:
            head += b"Connection: keep-alive\r\n"
        self.client.write(head + b"\r\n" + data)

    async def send(self, data: bytes, timeouts: Timeouts) -> None:
        if self.pacer:
            for piece in self.pacer.split(data):
                await self.pacer.wait_for(piece)
                await self._send_now(piece, timeouts)
        else:
            await self._send_now(data, timeouts)

    async def _send_now(self, data: bytes, timeouts: Timeouts) -> None:
        self.sent_bytes += len(data)
        self.client.write(as_chunk(data) if self._is_chunked else data)
        await self.client.drain(timeouts.send_ms)

    def end(self) -> None:
        if self._is_chunked:
            self.client.write(LAST_CHUNK)
        elif self._ends_by_close:
            self.client.set_reset_on_close(False)

    def fail(self, error: HttpError) -> None:
        if not self.status:
            self.reply(status_page(error.status), error.lines)
            return
        # Too late to say so. Leave the body visibly unfinished.
        self.keep_alive = False
        if self._ends_by_close:
            self.client.reset()
