"""How a rule notices that the clock has been set back: Redis's, or the system's between runs."""

# A step back of up to this much is waited out.
MAX_AHEAD_MS = 1000


def is_ahead(stored_ms: int, now_ms: int) -> bool:
    """Whether the clock has been set back, by too much to wait, since this time was stored."""
    return stored_ms - now_ms > MAX_AHEAD_MS
