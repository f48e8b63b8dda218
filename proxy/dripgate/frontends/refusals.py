"""The response to a refused request: why, when to retry, and the headers that CORS needs."""

import json
from functools import lru_cache
from http.client import responses

from dripgate.config.refusals import ANY_ORIGIN
from dripgate.config.settings import Config
from dripgate.engine.ticket import RefusalReason, Ticket
from dripgate.frontends.exchange import Exchange
from dripgate.frontends.limit_headers import LimitHeaders, retry_after
from dripgate.http.pages import Page, bad_request_page, make_page, status_page

# The problem types of the RateLimit draft, for the refusals that a client may retry.
PROBLEM_TYPES: dict[RefusalReason, str] = {
    "limit": "https://iana.org/assignments/http-problem-types#quota-exceeded",
    "ban": "https://iana.org/assignments/http-problem-types#abnormal-usage-detected",
    "unavailable": "https://iana.org/assignments/http-problem-types#temporary-reduced-capacity",
}
PROBLEM_TYPES["delay_queue_full"] = PROBLEM_TYPES["unavailable"]


class Refusals:
    def __init__(self, config: Config, limit_headers: LimitHeaders) -> None:
        self._own = config.refusal
        self._limit_headers = limit_headers
        self._page = lru_cache(maxsize=1024)(self._make_page)
        exposed = ", ".join(["Retry-After", *limit_headers.names])
        self._cors_lines = {
            origin: _cors_lines(origin, exposed)
            for origin in (config.cors.origins if config.cors else ())
        }

    def send(self, exchange: Exchange, ticket: Ticket) -> None:
        if ticket.refusal not in PROBLEM_TYPES:
            detail = ticket.detail
            exchange.reply(bad_request_page(detail) if detail else status_page(ticket.status))
            return
        lines, zones = retry_after(ticket.wait_ms), []
        if ticket.outcome:
            lines += self._limit_headers.lines(ticket)
            for receipt in ticket.receipts:
                if not (receipt.verdict.admitted or receipt.charge.dry_run):
                    zones.append(receipt.charge.zone.name)
        if cors := self._cors_lines:
            origin = exchange.message.headers.get("Origin", "")
            lines += cors.get(origin) or cors.get(ANY_ORIGIN) or b"Vary: Origin\r\n"
        exchange.reply(self._page(ticket.status, ticket.refusal, *zones), lines)

    def _make_page(self, status: int, reason: RefusalReason, *zones: str) -> Page:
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
