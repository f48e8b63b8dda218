"""How long a key may wait after it moves from a fast bucket to a slow one."""

from dripgate.limits.rule import Rule
from dripgate.limits.units import describe_duration

MINUTE_MS = 60_000
LONG_LOCKOUT_MS = 60 * MINUTE_MS


def warning_on_move(before: Rule, own: Rule) -> str | None:
    """The rest of a sentence, if a key that has used all of `before` waits long under `own`."""
    if not (size := before.most_at_once):
        return None
    used = before.decide((0,) * before.state_length, 0, size)
    wait_ms = own.decide(used.state, 0, 1).wait_ms
    # Only a slower rate gives the same state a later reset. A window's is the same on every plan.
    if wait_ms < LONG_LOCKOUT_MS or own.decide(used.state, 0, 0).reset_ms <= used.reset_ms:
        return None
    wait = describe_duration(round(wait_ms / MINUTE_MS) * MINUTE_MS)
    return (
        f"a key that has used its whole burst waits about {wait}, because that then drains at "
        "the zone's own rate. Reset the key to end the wait."
    )
