"""The base class of every algorithm. Code outside `limits` knows a rule only through it."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, Final, NamedTuple

from dripgate.limits.units import describe_duration

# What is stored for one key: a few integers, all zero for a key never seen.
State = tuple[int, ...]
# When a window starts, when it ends, and when the one after it ends.
Period = tuple[int, int, int]
# The settings of a rule that a plan may replace, by name.
Amounts = Mapping[str, Any]

# Few clients wait longer than this for a response.
LONG_WAIT_MS = 60_000
# A higher cost counts as this one, which is above every quota.
MAX_COST = 10**12
# Debt stops growing where a rule's numbers would pass this, the last that Lua holds exactly.
MAX_EXACT = (1 << 53) - 1
# The bound on a rule's `largest_number`. Half of that leaves room to add a time.
MAX_RULE_NUMBER = 1 << 52


class Lifetime(Enum):
    """When a rule charges a request, and what gives the charge back."""

    # At admission. Time gives it back.
    CHARGED_ONCE = auto()
    # At admission. The end of the request gives it back.
    HELD = auto()
    # For each piece of the response's body, as it is sent.
    METERED = auto()


class Verdict:
    """What one rule says of one request. Nothing is charged until a store keeps `state`."""

    __slots__ = ("admitted", "remaining", "reset_ms", "state", "wait_ms")

    def __init__(
        self, admitted: bool, wait_ms: int, state: State, remaining: int, reset_ms: int
    ) -> None:
        self.admitted: Final = admitted
        # If admitted, how long to hold the request. If refused, how long until a retry would pass.
        self.wait_ms: Final = wait_ms
        # The key's state with the cost added, whether or not the request is admitted.
        self.state: Final = state
        # How much more would be admitted right now, and how long until the whole quota is back.
        self.remaining: Final = remaining
        self.reset_ms: Final = reset_ms


class Quota(NamedTuple):
    """The limit as clients are told it: `size` in `window_ms`. `size` is also the highest cost."""

    size: int
    # None for requests in flight, which time does not give back. 0 where the length varies.
    window_ms: int | None


class Ranking:
    """Says which keys a full table should forget first."""

    __slots__ = ()

    def owed(self, state: State, now_ms: int) -> int:
        """How much the key still owes. Zero means that it would decide like one never seen."""
        raise NotImplementedError

    def owed_under(self, plan_mark: int, state: State, now_ms: int) -> int:
        """The same, for a key with this mark. See `plan_marks`."""
        return self.owed(state, now_ms)


class Rule(Ranking):
    """An algorithm with its amounts. Rules are immutable, and equal if their arguments are."""

    __slots__ = ("_arguments", "_hash", "lifetime", "quota")

    # The name of its Lua file.
    algorithm = ""
    state_length = 0
    # Whether `refund_part` has a use for `others`.
    tallies_refunds = False
    # Whether its Lua twin needs `boundaries_around`.
    has_calendar = False
    # Whether a request that it does not admit will try again. That counts towards no ban.
    may_wait = False

    def __init__(
        self,
        arguments: tuple[object, ...],
        quota: Quota | None,
        lifetime: Lifetime = Lifetime.CHARGED_ONCE,
    ) -> None:
        """`arguments` are the subclass's own. `quota` is None for a rule that refuses nothing."""
        self._arguments: Final = arguments
        self._hash: Final = hash(arguments)
        self.quota: Final = quota
        self.lifetime: Final = lifetime

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rule) and self.__reduce__() == other.__reduce__()

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self._arguments}"

    def decide(self, state: State, now_ms: int, cost: int) -> Verdict:
        """Judges a request.

        A clock that is a little behind the state counts as having stood still. If the state
        `is_ahead`, nobody knows how much time has passed. The rule then assumes just enough for
        this request, so that it is admitted and the state that it leaves goes on from now.
        """
        raise NotImplementedError

    def reserve(self, state: State, now_ms: int, cost: int) -> Verdict:
        """Judges a request whose cost will be settled later.

        A cost of 0 is admitted, delayed or refused as 1 would be. A store does not keep its state.
        """
        verdict = self.decide(state, now_ms, cost or 1)
        if cost or not verdict.admitted:
            return verdict
        as_is = self.decide(state, now_ms, 0)
        return Verdict(True, verdict.wait_ms, verdict.state, as_is.remaining, as_is.reset_ms)

    def surcharge(self, state: State, now_ms: int, cost: int) -> State:
        """Charges `cost` now, even if it does not fit. What is over the quota is the key's debt."""
        return self.decide(state, now_ms, cost).state

    def drained(self, state: State, now_ms: int) -> State:
        """The state for a rule with another rate to go on from. Only a bucket's differs."""
        return state

    def next_wait_ms(self, admission: Verdict, cost: int) -> int:
        """After an admission that left less than `cost`, how long until the next would pass."""
        return admission.reset_ms

    def refund(self, state: State, charged: State, cost: int) -> State:
        """Takes `cost` back, less what time has given back since the charge that left `charged`."""
        raise NotImplementedError

    def refund_part(self, state: State, charged: State, cost: int, kept: int, others: int) -> State:
        """Like `refund`, for a charge of `cost + kept`.

        `others` is at least what other charges have been refunded since: see `refund_tally`.
        """
        return self.refund(state, charged, cost)

    def share(self, nodes: int, cost: int) -> "Rule":
        """One node's part of the limit while Redis is down, with room for this cost."""
        return self

    def with_amounts(self, amounts: Amounts) -> "Rule":
        """The same algorithm and window, for a plan. `amounts` has all that a plan may replace."""
        return self.resized(amounts["limit"])

    def resized(self, size: int) -> "Rule":
        """This rule with a quota of `size`, all of which passes at once. `simulate` tries these."""
        raise NotImplementedError

    def starting_on(self, day: int) -> "Rule":
        """For a calendar month, this rule with a request's own billing day."""
        raise NotImplementedError

    def boundaries_around(self, now_ms: int) -> tuple[int, ...]:
        """For a calendar window, when the periods near this time begin."""
        raise NotImplementedError

    def period_of(self, state: State, now_ms: int) -> Period:
        """For a fixed window, that which a charge counts in. `state` is as the charge left it."""
        raise NotImplementedError

    @property
    def most_at_once(self) -> int:
        """The cost that takes a new key to its limit. Zero if it has none."""
        return self.quota.size if self.quota else 0

    @property
    def owed_per_cost(self) -> int:
        """What `owed` counts for a cost of 1."""
        return 1

    @property
    def largest_number(self) -> int:
        """A bound on what its arithmetic must hold exactly."""
        raise NotImplementedError

    @property
    def lua_numbers(self) -> tuple[int, ...]:
        """Up to four arguments for its Lua twin. Empty for a rule that Redis cannot keep."""
        return ()

    @property
    def longest_wait_ms(self) -> int:
        """How long it may hold a request before it is forwarded."""
        return 0

    @property
    def piece_bytes(self) -> int:
        """For a metered rule, how much of a body to send at a time."""
        raise NotImplementedError

    def excess_milli(self, verdict: Verdict) -> int | None:
        """The figure that nginx logs as `excess`, if nginx has this algorithm."""
        return None

    def describe(self) -> list[str]:
        """Sentences on what it admits, for `check` and `explain`."""
        raise NotImplementedError

    def warnings(self) -> list[str]:
        """Where it does not do what its settings seem to say."""
        return []


def warnings_on_max_wait(max_wait_ms: int) -> list[str]:
    if max_wait_ms <= LONG_WAIT_MS:
        return []
    return [f"max_wait is {describe_duration(max_wait_ms)}, longer than most clients will wait."]
