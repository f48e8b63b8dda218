"""The headers that tell a client about its limits. Their syntax is here and nowhere else.

`ietf` follows draft-ietf-httpapi-ratelimit-headers. Its fields are lists, so the backend's own
members stand beside ours. A refusal reports only the zones that refused, each with its own wait.

A quota is read from the ticket's charge, not from the receipt's: while Redis is down, that one
holds only this node's share.
"""

import re

from dripgate.engine.ticket import Ticket
from dripgate.http.native import render
from dripgate.limits.rule import Quota
from dripgate.stores.store import Charge, Receipt

# Some SDKs sleep for as long as they are told, without a word to their user.
MAX_SDK_WAIT_MS = 60_000
DO_NOT_RETRY = b"x-should-retry: false\r\n"

X_RATELIMIT_LINE = re.compile(rb"(?im)^x-ratelimit-(?:limit|remaining|reset):.*\n")
X_RATELIMIT_REMAINING = re.compile(rb"(?im)^x-ratelimit-remaining: *(\d{1,18})\s")


class LimitHeaders:
    """The base class is the style `none`."""

    __slots__ = ()

    names = ""

    def lines(self, ticket: Ticket) -> bytes:
        return b""

    def retry_lines(self, wait_ms: int) -> bytes:
        """For a refusal that will pass after this wait."""
        return retry_after(wait_ms)

    def no_retry_lines(self) -> bytes:
        """For a refusal that waiting does not help."""
        return b""


class IetfHeaders(LimitHeaders):
    __slots__ = ("_members",)

    names = "RateLimit, RateLimit-Policy"

    def __init__(self) -> None:
        # By zone: its last quota, its member of `RateLimit-Policy`, and the start of the other's.
        self._members: dict[str, tuple[Quota, bytes, bytes]] = {}

    def lines(self, ticket: Ticket) -> bytes:
        policies = allowances = b""
        for at, receipt in enumerate(ticket.receipts):
            charge, verdict = ticket.charges[at], receipt.verdict
            if (quota := _advertised(charge, receipt)) is None:
                continue
            _, policy, start = self._members_for(charge.zone.name, quota)
            policies = render((policies, b", ", policy)) if policies else policy
            if ticket.refusal is None or not verdict.admitted:
                allowances = _with_allowance(allowances, start, receipt)
        if not allowances:
            return b""
        return render((b"RateLimit-Policy: ", policies, b"\r\nRateLimit: ", allowances, b"\r\n"))

    def _members_for(self, zone: str, quota: Quota) -> tuple[Quota, bytes, bytes]:
        known = self._members.get(zone)
        if known is None or known[0] is not quota:
            known = self._members[zone] = quota, _policy(zone, quota), render((b'"', zone, b'";r='))
        return known


class OpenAiHeaders(IetfHeaders):
    """Adds the headers by which the SDKs of OpenAI and Anthropic decide when to retry."""

    __slots__ = ()

    names = "RateLimit, RateLimit-Policy, retry-after-ms, x-should-retry"

    def retry_lines(self, wait_ms: int) -> bytes:
        advice = DO_NOT_RETRY if wait_ms > MAX_SDK_WAIT_MS else b""
        return render((retry_after(wait_ms), b"retry-after-ms: ", wait_ms, b"\r\n", advice))

    def no_retry_lines(self) -> bytes:
        return DO_NOT_RETRY


class XRateLimitHeaders(LimitHeaders):
    __slots__ = ()

    names = "X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset"

    def lines(self, ticket: Ticket) -> bytes:
        """They have room for one zone: that with the fewest requests left."""
        nearest, values = None, None
        for charge, receipt in zip(ticket.charges, ticket.receipts, strict=True):
            verdict = receipt.verdict
            if (quota := _advertised(charge, receipt)) and not (
                ticket.refusal and verdict.admitted
            ):
                rank = verdict.remaining // (charge.cost or 1), -_reset_s(receipt)
                if nearest is None or rank < nearest:
                    nearest, values = rank, (quota.size, verdict.remaining, _reset_s(receipt))
        if values is None:
            return b""
        return (
            b"X-RateLimit-Limit: %d\r\nX-RateLimit-Remaining: %d\r\nX-RateLimit-Reset: %d\r\n"
        ) % values


HEADER_STYLES: dict[str, type[LimitHeaders]] = {
    "ietf": IetfHeaders,
    "openai": OpenAiHeaders,
    "x-ratelimit": XRateLimitHeaders,
    "none": LimitHeaders,
}


def merge_limit_lines(head: bytes, lines: bytes) -> bytes:
    """`X-RateLimit` has room for one limit: ours or the backend's, whichever has less left."""
    theirs, ours = X_RATELIMIT_REMAINING.search(head), X_RATELIMIT_REMAINING.search(lines)
    if theirs and ours and int(theirs[1]) <= int(ours[1]):
        return head
    return X_RATELIMIT_LINE.sub(b"", head) + lines


def retry_after(wait_ms: int) -> bytes:
    return render((b"Retry-After: ", _seconds(wait_ms), b"\r\n"))


def _advertised(charge: Charge, receipt: Receipt) -> Quota | None:
    return None if charge.dry_run or receipt.reason == "unavailable" else charge.rule.quota


def _seconds(duration_ms: int) -> int:
    return (duration_ms + 999) // 1000


def _reset_s(receipt: Receipt) -> int:
    """Until the whole quota is back or, with no room left, until the next request would pass."""
    charge, verdict = receipt.charge, receipt.verdict
    if not verdict.admitted:
        return _seconds(verdict.wait_ms)
    # A request that reserves nothing still needs one unit to be left.
    needed = charge.cost or 1
    if verdict.remaining < needed and verdict.reset_ms:
        return _seconds(max(1, charge.rule.next_wait_ms(verdict, needed)))
    return _seconds(verdict.reset_ms)


def _with_allowance(members: bytes, start: bytes, receipt: Receipt) -> bytes:
    comma, remaining = b", " if members else b"", receipt.verdict.remaining
    if reset_s := _reset_s(receipt):
        return render((members, comma, start, remaining, b";t=", reset_s))
    return render((members, comma, start, remaining))


def _policy(zone: str, quota: Quota) -> bytes:
    size, window_ms = quota
    if window_ms == 0:
        # Months differ in length, and `w` is optional.
        return render((b'"', zone, b'";q=', size))
    if window_ms is None:
        return render((b'"', zone, b'";q=', size, b';qu="concurrent-requests"'))
    # The window is told in whole seconds, so the quota grows with it: 1 in 10 ms is 100 in 1 s.
    window_s = _seconds(window_ms)
    return render((b'"', zone, b'";q=', size * window_s * 1000 // window_ms, b";w=", window_s))
