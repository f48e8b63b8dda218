"""The headers that tell a client about its limits. Their syntax is here and nowhere else.

`ietf` follows draft-ietf-httpapi-ratelimit-headers. Its fields are lists, so the backend's own
members stand beside ours. A refusal reports only the zones that refused, each with its own wait.

A quota is read from the ticket's charge, not from the receipt's: while Redis is down, that one
holds only this node's share.
"""

import re

from dripgate.engine.ticket import Ticket
from dripgate.limits.rule import Quota, Verdict
from dripgate.stores.store import Charge, Receipt

X_RATELIMIT_LINE = re.compile(rb"(?im)^x-ratelimit-(?:limit|remaining|reset):.*\n")
X_RATELIMIT_REMAINING = re.compile(rb"(?im)^x-ratelimit-remaining: *(\d{1,18})\s")


class LimitHeaders:
    """The base class is the style `none`."""

    __slots__ = ()

    names: tuple[str, ...] = ()

    def lines(self, ticket: Ticket) -> bytes:
        return b""


class IetfHeaders(LimitHeaders):
    __slots__ = ("_members",)

    names = ("RateLimit", "RateLimit-Policy")

    def __init__(self) -> None:
        # By zone and quota, its member of each list. The second is yet to be filled in.
        self._members: dict[tuple[str, Quota], tuple[bytes, bytes]] = {}

    def lines(self, ticket: Ticket) -> bytes:
        policies, allowances = [], []
        for charge, receipt in zip(ticket.charges, ticket.receipts, strict=True):
            if quota := _advertised(charge, receipt):
                name, verdict = charge.zone.name, receipt.verdict
                members = self._members.get((name, quota)) or self._add(name, quota)
                policies.append(members[0])
                if not (ticket.refusal and verdict.admitted):
                    allowance = members[1] % (verdict.remaining, _reset_s(verdict))
                    allowances.append(allowance.removesuffix(b";t=0"))
        if not allowances:
            return b""
        lists = b", ".join(policies), b", ".join(allowances)
        return b"RateLimit-Policy: %b\r\nRateLimit: %b\r\n" % lists

    def _add(self, zone: str, quota: Quota) -> tuple[bytes, bytes]:
        members = f'"{zone}";{_policy(quota)}'.encode(), f'"{zone}";r=%d;t=%d'.encode()
        self._members[zone, quota] = members
        return members


class XRateLimitHeaders(LimitHeaders):
    __slots__ = ()

    names = ("X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset")

    def lines(self, ticket: Ticket) -> bytes:
        """They have room for one zone: that with the fewest requests left."""
        nearest, values = None, None
        for charge, receipt in zip(ticket.charges, ticket.receipts, strict=True):
            verdict = receipt.verdict
            if (quota := _advertised(charge, receipt)) and not (
                ticket.refusal and verdict.admitted
            ):
                rank = verdict.remaining // charge.cost, -_reset_s(verdict)
                if nearest is None or rank < nearest:
                    nearest, values = rank, (quota.size, verdict.remaining, _reset_s(verdict))
        if values is None:
            return b""
        return (
            b"X-RateLimit-Limit: %d\r\nX-RateLimit-Remaining: %d\r\nX-RateLimit-Reset: %d\r\n"
        ) % values


HEADER_STYLES: dict[str, type[LimitHeaders]] = {
    "ietf": IetfHeaders,
    "x-ratelimit": XRateLimitHeaders,
    "none": LimitHeaders,
}


def with_limit_lines(head: bytes, lines: bytes) -> bytes:
    """`X-RateLimit` has room for one limit: ours or the backend's, whichever has less left."""
    if lines[:1] != b"X":
        return head + lines
    theirs, ours = X_RATELIMIT_REMAINING.search(head), X_RATELIMIT_REMAINING.search(lines)
    if theirs and ours and int(theirs[1]) <= int(ours[1]):
        return head
    return X_RATELIMIT_LINE.sub(b"", head) + lines


def retry_after(wait_ms: int) -> bytes:
    return b"Retry-After: %d\r\n" % _seconds(wait_ms)


def _advertised(charge: Charge, receipt: Receipt) -> Quota | None:
    return None if charge.dry_run or receipt.reason == "unavailable" else charge.rule.quota


def _seconds(duration_ms: int) -> int:
    return (duration_ms + 999) // 1000


def _reset_s(verdict: Verdict) -> int:
    return _seconds(verdict.reset_ms if verdict.admitted else verdict.wait_ms)


def _policy(quota: Quota) -> str:
    if not quota.window_ms:
        return f'q={quota.size};qu="concurrent-requests"'
    # The window is told in whole seconds, so the quota grows with it: 1 in 10 ms is 100 in 1 s.
    window_s = _seconds(quota.window_ms)
    return f"q={quota.size * window_s * 1000 // quota.window_ms};w={window_s}"
