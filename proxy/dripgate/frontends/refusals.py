"""The response to a refused request: why, when to retry, and the headers that CORS needs."""

import json
from http.client import responses

from dripgate.config.refusals import ANY_ORIGIN
from dripgate.config.settings import Config
from dripgate.engine.ticket import RefusalReason, Ticket
from dripgate.frontends.exchange import Exchange
from dripgate.frontends.limit_headers import LimitHeaders, retry_after
from dripgate.http.native import field_value
from dripgate.http.pages import Page, explained_page, make_page, status_page

# The problem types of the RateLimit draft, for the refusals that a client may retry.
PROBLEM_TYPES: dict[RefusalReason, str] = {
    "limit": "https://iana.org/assignments/http-problem-types#quota-exceeded",
    "ban": "https://iana.org/assignments/http-problem-types#abnormal-usage-detected",
    "unavailable": "https://iana.org/assignments/http-problem-types#temporary-reduced-capacity",
}
PROBLEM_TYPES["delay_queue_full"] = PROBLEM_TYPES["unavailable"]
MAX_CACHED_PAGES = 1024


class Refusals:
    def __init__(self, config: Config, limit_headers: LimitHeaders) -> None:
        self._own = config.refusal
        self._limit_headers = limit_headers
        # By status, reason and the zones that refused.
        self._pages: dict[tuple[object, ...], Page] = {}
        exposed = ", ".join(filter(None, ["Retry-After", limit_headers.names]))
        self._cors_lines = {
            origin: _cors_lines(origin, exposed)
            for origin in (config.cors.origins if config.cors else ())
        }

    def send(self, exchange: Exchange, ticket: Ticket) -> None:
        if ticket.refusal not in PROBLEM_TYPES:
            status, detail = ticket.status, ticket.detail
            exchange.reply(explained_page(status, detail) if detail else status_page(status))
            return
        lines = retry_after(ticket.wait_ms)
        zones: tuple[str, ...] = ()
        if ticket.outcome:
            lines += self._limit_headers.lines(ticket)
            for receipt in ticket.receipts:
                if not (receipt.verdict.admitted or receipt.charge.dry_run):
                    zones += (receipt.charge.zone.name,)
        if cors := self._cors_lines:
            origin = field_value(exchange.head.fields, "origin") or ""
            lines += cors.get(origin) or cors.get(ANY_ORIGIN) or b"Vary: Origin\r\n"
        key = (ticket.status, ticket.refusal, zones)
        if (page := self._pages.get(key)) is None:
            if len(self._pages) >= MAX_CACHED_PAGES:
                self._pages.clear()
            page = self._pages[key] = self._make_page(ticket.status, ticket.refusal, zones)
        exchange.reply(page, lines)

    def _make_page(self, status: int, reason: RefusalReason, zones: tuple[str, ...]) -> Page:
        if self._own:
            body, content_type = self._own.body, self._own.content_type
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
