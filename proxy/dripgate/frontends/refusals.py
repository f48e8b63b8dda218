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
        if ticket.refusal not in PROBLEM_TYPES:
            self._send_final(exchange, ticket)
            return
        lines = self._limit_headers.retry_lines(ticket.wait_ms)
        zones: tuple[str, ...] = ()
        if ticket.outcome:
            lines += self._limit_headers.lines(ticket)
            for receipt in ticket.receipts:
                if not (receipt.verdict.admitted or receipt.charge.dry_run):
                    zones += (receipt.charge.zone.name,)
        if self._cors_lines:
            lines += self._cors_lines_for(exchange)
        wait_s = (ticket.wait_ms + 999) // 1000 if self._is_for_sdks else 0
        key = (ticket.status, ticket.refusal, zones, wait_s)
        if (page := self._pages.get(key)) is None:
            if len(self._pages) >= MAX_CACHED_PAGES:
                self._pages.clear()
            page = self._pages[key] = self._make_page(ticket.status, ticket.refusal, zones, wait_s)
        exchange.reply(page, lines)

    def _send_final(self, exchange: Exchange, ticket: Ticket) -> None:
        """For a refusal that is no zone's. The configured body would tell the client to wait."""
        status, reason, detail = ticket.status, ticket.refusal, ticket.detail
        assert reason is not None
        if self._is_for_sdks:
            page = final_error_page(status, reason, detail)
        else:
            page = explained_page(status, detail) if detail else status_page(status)
        if reason == "unreadable_body" and status == 503:
            lines = self._limit_headers.retry_lines(NO_ROOM_RETRY_MS)
        else:
            lines = self._limit_headers.no_retry_lines()
        if reason in UNCACHEABLE:
            lines += b"Cache-Control: no-store\r\n"
        if self._cors_lines:
            lines += self._cors_lines_for(exchange)
        exchange.reply(page, lines)

    def _cors_lines_for(self, exchange: Exchange) -> bytes:
        cors, origin = self._cors_lines, field_value(exchange.head.fields, "origin") or ""
        return cors.get(origin) or cors.get(ANY_ORIGIN) or b"Vary: Origin\r\n"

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
