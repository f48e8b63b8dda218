"""What is known of a backend server, from what each worker has last seen of it."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Literal, NamedTuple

# A request that is older says nothing of how the server is now.
FRESH_FOR_MS = 30_000


class ServerView(NamedTuple):
    """One worker's."""

    is_in_use: bool
    # When the last request that it answered or failed was made, or 0, and why that failed.
    seen_ms: int
    failure: str
    # None until a health check has ended. Then why it fails, or empty.
    check_fault: str | None


class ServerState(NamedTuple):
    state: Literal["up", "failing", "down", "not_checked"]
    reason: str | None
    # Since the last request that showed anything.
    seen_ago_ms: int | None


def state_of(views: Sequence[ServerView], now_ms: int) -> ServerState:
    """The latest request counts. A worker that has sent none since may be out of date."""
    latest = max(views, key=attrgetter("seen_ms"), default=ServerView(True, 0, "", None))
    ago_ms = max(0, now_ms - latest.seen_ms) if latest.seen_ms else None
    is_fresh = ago_ms is not None and ago_ms < FRESH_FOR_MS
    if failed := next((each for each in views if each.check_fault), None):
        state: Literal["down", "failing"] = "failing" if failed.is_in_use else "down"
        return ServerState(state, f"its health check fails: {failed.check_fault}", ago_ms)
    if is_fresh and latest.failure:
        return ServerState("failing" if latest.is_in_use else "down", latest.failure, ago_ms)
    if is_fresh or any(each.check_fault is not None for each in views):
        return ServerState("up", None, ago_ms)
    return ServerState("not_checked", latest.failure or None, ago_ms)
