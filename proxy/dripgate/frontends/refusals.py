"""The response to a refused request: why, when to retry, and the headers that CORS needs."""

import json
from http.client import responses

from dripgate.config.refusals import ANY_ORIGIN
from dripgate.config.settings import Config
from dripgate.engine.ticket import RefusalReason, Ticket
from dripgate.frontends.exchange import Exchange
from dripgate.frontends.limit_headers import LimitHeaders
from dripgate.frontends.sdk_errors import final_error_page, retry_error_page
from dripgate.http.native import field_value
from dripgate.http.pages import Page, explained_page, make_page, status_page

# The problem types of the RateLimit draft, for the refusals that a client may retry.
PROBLEM_TYPES: dict[RefusalReason, str] = {
    "limit": "https://iana.org/assignments/http-problem-types#quota-exceeded",
    "ban": "https://iana.org/assignments/http-problem-types#abnormal-usage-detected",
    "unavailable": "https://iana.org/assignments/http-problem-types#temporary-reduced-capacity",
}
PROBLEM_TYPES["delay_queue_full"] = PROBLEM_TYPES["overload"] = PROBLEM_TYPES["unavailable"]
# Refusals that depend on who asks, or on the body, so that no cache may give them to others.
UNCACHEABLE: tuple[RefusalReason, ...] = ("denied", "unreadable_body", "cost_too_high")
# A body that found no room may find some in a moment.
NO_ROOM_RETRY_MS = 1000
MAX_CACHED_PAGES = 1024


class Refusals:
    def __init__(self, config: Config, limit_headers: LimitHeaders) -> None:
        self._own = config.refusal
        self._limit_headers = limit_headers
        self._is_for_sdks = config.headers == "openai"
        # By status, reason, the zones that refused and, if the page tells it, the wait.
        self._pages: dict[tuple[object, ...], Page] = {}
        exposed = ", ".join(filter(None, ["Retry-After", limit_headers.names, config.request_id]))
        self._cors_lines = {
            origin: _cors_lines(origin, exposed)
            for origin in (config.cors.origins if config.cors else ())
        }

    def send(self, exchange: Exchange, ticket: Ticket) -> None:
        origin = field_value(exchange.head.fields, "origin") if self._cors_lines else None
        exchange.reply(self.page_for(ticket), self.lines_for(ticket, origin))

    def page_for(self, ticket: Ticket) -> Page:
        if ticket.refusal not in PROBLEM_TYPES:
            return self._final_page(ticket)
        zones: tuple[str, ...] = ()
        if ticket.outcome:
            for receipt in ticket.receipts:
                if not (receipt.verdict.admitted or receipt.charge.dry_run):
                    zones += (receipt.charge.zone.name,)
        wait_s = (ticket.wait_ms + 999) // 1000 if self._is_for_sdks else 0
        key = (ticket.status, ticket.refusal, zones, wait_s)
        if (page := self._pages.get(key)) is None:
            if len(self._pages) >= MAX_CACHED_PAGES:
                self._pages.clear()
            page = self._pages[key] = self._make_page(ticket.status, ticket.refusal, zones, wait_s)
        return page

    def lines_for(self, ticket: Ticket, origin: str | None) -> bytes:
        """The headers that go with the page. `origin` is the request's."""
        if ticket.refusal not in PROBLEM_TYPES:
            lines = self._final_lines(ticket)
        else:
            lines = self._limit_headers.retry_lines(ticket.wait_ms)
            if ticket.outcome:
                lines += self._limit_headers.lines(ticket)
        if cors := self._cors_lines:
            lines += cors.get(origin or "") or cors.get(ANY_ORIGIN) or b"Vary: Origin\r\n"
        return lines

    def _final_page(self, ticket: Ticket) -> Page:
        """For a refusal that is no zone's. The configured body would tell the client to wait."""
        status, reason, detail = ticket.status, ticket.refusal, ticket.detail
        assert reason is not None
        if self._is_for_sdks:
            return final_error_page(status, reason, detail)
        return explained_page(status, detail) if detail else status_page(status)

    def _final_lines(self, ticket: Ticket) -> bytes:
        if ticket.refusal == "unreadable_body" and ticket.status == 503:
            lines = self._limit_headers.retry_lines(NO_ROOM_RETRY_MS)
        else:
            lines = self._limit_headers.no_retry_lines()
        return lines + b"Cache-Control: no-store\r\n" if ticket.refusal in UNCACHEABLE else lines

    def _make_page(
        self, status: int, reason: RefusalReason, zones: tuple[str, ...], wait_s: int
    ) -> Page:
        if self._own:
            body, content_type = self._own.body, self._own.content_type
        elif self._is_for_sdks:
            return retry_error_page(status, reason, zones, wait_s)
        else:
            problem = {
                "type": PROBLEM_TYPES[reason],
                "title": responses.get(status, "Refused"),
                "status": status,
                "violated-policies": zones,
            }
            body, content_type = json.dumps(problem) + "\n", "application/problem+json"
        return make_page(status, body, {"Content-Type": content_type, "Cache-Control": "no-store"})


def _cors_lines(origin: str, exposed: str) -> bytes:
    lines = f"Access-Control-Allow-Origin: {origin}\r\nAccess-Control-Expose-Headers: {exposed}\r\n"
    if origin != ANY_ORIGIN:
        lines += "Access-Control-Allow-Credentials: true\r\n"
    return f"{lines}Vary: Origin\r\n".encode()
