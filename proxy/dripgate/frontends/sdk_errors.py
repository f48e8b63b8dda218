"""Refusals in the shape of an error that the SDKs of both OpenAI and Anthropic show."""

import json
from http.client import responses

from dripgate.engine.ticket import RefusalReason
from dripgate.http.pages import Page, make_page

ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}
# OpenAI's code where it has one. Otherwise the code is the reason's own name.
CODES: dict[RefusalReason, str] = {"limit": "rate_limit_exceeded"}
CAUSES: dict[RefusalReason, str] = {
    "limit": "Rate limit reached",
    "ban": "Banned for too many refused requests",
}


def retry_error_page(
    status: int, reason: RefusalReason, zones: tuple[str, ...], wait_s: int
) -> Page:
    cause = CAUSES.get(reason, "Temporarily unavailable")
    names = f" ({', '.join(zones)})" if zones else ""
    message = f"{cause}{names}. Try again in {wait_s} s."
    return _error_page(status, reason, message, {"Cache-Control": "no-store"})


def final_error_page(status: int, reason: RefusalReason, detail: str) -> Page:
    text = detail[0].upper() + detail[1:] if detail else responses.get(status, "Refused")
    return _error_page(status, reason, f"{text}.", {})


def _error_page(status: int, reason: RefusalReason, message: str, headers: dict[str, str]) -> Page:
    error = {
        "message": message,
        "type": ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error"),
        "param": None,
        "code": CODES.get(reason, reason),
    }
    body = json.dumps({"type": "error", "error": error}) + "\n"
    return make_page(status, body, {"Content-Type": "application/json", **headers})
