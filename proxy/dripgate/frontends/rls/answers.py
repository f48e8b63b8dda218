"""Writes a decision as a `RateLimitResponse`."""

from collections.abc import Container
from typing import Any

from dripgate.engine.descriptor_call import DescriptorCall
from dripgate.engine.ticket import Ticket
from dripgate.frontends.rls.messages import OK, OVER_LIMIT, RateLimitResponse
from dripgate.http.pages import CLOSE_WITHOUT_REPLY, Page, status_page
from dripgate.limits.units import UNIT_MS
from dripgate.stores.store import UNCOUNTED, Charge, Receipt

MAX_UINT32 = (1 << 32) - 1
# Protobuf's bound on a Duration, which a deep debt exceeds.
MAX_DURATION_S = 315_576_000_000
# Envoy's units, by a quota's window. That of a calendar month is 0.
UNITS = {UNIT_MS["s"]: 1, UNIT_MS["m"]: 2, UNIT_MS["h"]: 3, UNIT_MS["d"]: 4, 0: 5}
UNITS[7 * UNIT_MS["d"]] = 7
UNKNOWN_UNIT = 0


def admission(lines: bytes) -> Any:
    """`lines` are headers for the backend's response."""
    response = RateLimitResponse(overall_code=OK)
    _add_headers(response, lines)
    return response


def refusal(page: Page, lines: bytes) -> Any:
    """Envoy chooses the status itself, so any other than 429 goes in a header."""
    if page.status == CLOSE_WITHOUT_REPLY:
        page = status_page(403)
    if page.status != 429:
        lines += b"X-Dripgate-Status: %d\r\n" % page.status
    response = RateLimitResponse(overall_code=OVER_LIMIT, raw_body=page.body)
    _add_headers(response, page.fields + lines)
    return response


def add_statuses(response: Any, call: DescriptorCall, closed_routes: Container[int]) -> None:
    """A descriptor is told of its zone that refuses longest or, if none does, has least left."""
    receipts, is_refused = call.receipts(), call.is_refused
    for descriptor in call.descriptors:
        status = response.statuses.add(code=OK)
        if descriptor is None:
            continue
        own = [receipts[each] for each in descriptor.charge_ids if each in receipts]
        own = [(charge, receipt) for charge, receipt in own if not charge.dry_run]
        if _is_turned_away(descriptor.ticket, closed_routes) or not all(
            receipt.verdict.admitted for _, receipt in own
        ):
            status.code = OVER_LIMIT
        if known := [each for each in own if _has_allowance(*each)]:
            _describe(status, *min(known, key=_room), is_refused)


def _is_turned_away(ticket: Ticket, closed_routes: Container[int]) -> bool:
    """Not by a zone, whose refusal may be of another descriptor that shares the ticket."""
    if ticket.refusal is None:
        return ticket.route is not None and ticket.route.index in closed_routes
    return ticket.outcome is None or ticket.ban is not None


def _has_allowance(charge: Charge, receipt: Receipt) -> bool:
    is_counted = receipt.reason != "unavailable" and receipt.verdict is not UNCOUNTED
    return is_counted and charge.rule.quota is not None


def _room(judged: tuple[Charge, Receipt]) -> int:
    charge, verdict = judged[0], judged[1].verdict
    return verdict.remaining // (charge.cost or 1) if verdict.admitted else -1 - verdict.wait_ms


def _describe(status: Any, charge: Charge, receipt: Receipt, is_call_refused: bool) -> None:
    quota, verdict = charge.rule.quota, receipt.verdict
    assert quota is not None
    limit = status.current_limit
    limit.name, limit.requests_per_unit = charge.zone.name, min(quota.size, MAX_UINT32)
    limit.unit = (
        UNKNOWN_UNIT if quota.window_ms is None else UNITS.get(quota.window_ms, UNKNOWN_UNIT)
    )
    not_taken = charge.cost if is_call_refused and verdict.admitted else 0
    status.limit_remaining = min(verdict.remaining + not_taken, quota.size, MAX_UINT32)
    seconds, ms = divmod(verdict.reset_ms if verdict.admitted else verdict.wait_ms, 1000)
    until_reset = status.duration_until_reset
    until_reset.seconds, until_reset.nanos = min(seconds, MAX_DURATION_S), ms * 10**6


def _add_headers(response: Any, lines: bytes) -> None:
    for line in lines.splitlines():
        name, _, value = line.partition(b": ")
        if (name := name.lower()) != b"content-length":
            response.response_headers_to_add.add(key=name, value=value)
