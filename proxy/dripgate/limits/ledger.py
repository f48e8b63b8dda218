"""What a key has used in its two latest periods. `stores/redis/lua/ledger.lua` is its twin.

A ledger stands beside the rule's state and decides nothing. They differ where billing and limiting
do: a ledger outlasts a reset, and books a settlement to the period that admitted the request.

It is `(kept_until_ms, *latest, *earlier)`, where each of the two is an `Account`.
"""

from typing import NamedTuple

from dripgate.limits.plan_marks import OVERRIDDEN
from dripgate.limits.rule import MAX_EXACT, Period, Rule, State

LEDGER_LENGTH = 9
EMPTY_LEDGER = (0,) * LEDGER_LENGTH
# Where each account begins, and where its words are from there.
LATEST, EARLIER = 1, 5
START, END, USED, GRANT = range(4)
PLAN_MARKS = 2 * OVERRIDDEN


class Account(NamedTuple):
    """One period of one key."""

    start_ms: int
    end_ms: int
    used: int
    # Of the last request that was admitted in it.
    grant: int

    @property
    def limit(self) -> int | None:
        return self.grant // PLAN_MARKS or None

    @property
    def plan_mark(self) -> int:
        return self.grant % PLAN_MARKS


def grant_of(rule: Rule, plan_mark: int) -> int:
    """A request's limit and its plan's mark, in one word."""
    return (rule.quota.size if rule.quota else 0) * PLAN_MARKS + plan_mark


def is_kept(ledger: State, now_ms: int) -> bool:
    """Whether it has a current or a previous period."""
    return now_ms < ledger[0]


def with_admission(ledger: State, period: Period, now_ms: int, cost: int, grant: int) -> State:
    words = list(ledger)
    if not (at := _ending_at(ledger, period[1]) or _running_at(ledger, now_ms)):
        words, at = _opened(ledger, period, now_ms), LATEST
    words[at + USED] = min(words[at + USED] + cost, MAX_EXACT)
    words[at + GRANT] = grant
    return tuple(words)


def with_settlement(ledger: State, end_ms: int, now_ms: int, amount: int) -> State | None:
    """For a request that was admitted in the period up to `end_ms`. None if it has no account."""
    at = _ending_at(ledger, end_ms) or _running_at(ledger, now_ms)
    if not at or end_ms <= ledger[at + START] or not is_kept(ledger, now_ms):
        return None
    words = list(ledger)
    words[at + USED] = max(0, min(words[at + USED] + amount, MAX_EXACT))
    return tuple(words)


def current_account(ledger: State, now_ms: int) -> Account | None:
    at = _running_at(ledger, now_ms)
    return _account(ledger, at) if at else None


def previous_account(ledger: State, now_ms: int) -> Account | None:
    """None if the key used nothing in the period just before the current one."""
    latest, earlier = _account(ledger, LATEST), _account(ledger, EARLIER)
    if latest.end_ms <= now_ms:
        return latest if is_kept(ledger, now_ms) else None
    return earlier if earlier.end_ms == latest.start_ms <= now_ms else None


def has_turned(ledger: State, then_ms: int, now_ms: int) -> bool:
    """Whether a period has begun since, which may have pushed out what was then the previous."""
    return then_ms < ledger[LATEST + START] <= now_ms


def _account(ledger: State, at: int) -> Account:
    return Account(*ledger[at : at + len(Account._fields)])


def _ending_at(ledger: State, end_ms: int) -> int:
    if ledger[LATEST + END] == end_ms:
        return LATEST
    return EARLIER if ledger[EARLIER + END] == end_ms else 0


def _running_at(ledger: State, now_ms: int) -> int:
    for at in (LATEST, EARLIER):
        if ledger[at + START] <= now_ms < ledger[at + END]:
            return at
    return 0


def _opened(ledger: State, period: Period, now_ms: int) -> list[int]:
    """With an account for the period. What a clock that was set back has left ahead moves there."""
    start_ms, end_ms, next_end_ms = period
    accounts = [_account(ledger, LATEST), _account(ledger, EARLIER)]
    moved = sum([each.used for each in accounts if each.start_ms > now_ms])
    past = [each for each in accounts if each.start_ms <= now_ms]
    before = past[0] if past else Account(0, 0, 0, 0)
    # It begins where the last one ended, also when the calendar has changed in between.
    follows = len(past) == len(accounts) and is_kept(ledger, now_ms)
    start_ms = before.end_ms if follows else max(start_ms, before.end_ms)
    return [next_end_ms, start_ms, end_ms, moved, 0, *before]
