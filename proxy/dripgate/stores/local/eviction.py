"""Which entry a full table forgets. The whole rule is here, and tables only apply it."""

from dripgate.limits.ban import BAN_DEBT
from dripgate.limits.rule import Ranking, State

# What an entry owes, the tick of its last use, and its slot.
Candidate = tuple[int, int, int]


class NeverEvicted(Ranking):
    """For a table that forgets no entry while it owes anything, not even to be resized."""


class HeldSlots(NeverEvicted):
    """For the tables of a zone of held slots, whose states start with that count."""

    def __reduce__(self) -> str:
        return "HELD_SLOTS"

    def owed(self, state: State, now_ms: int) -> int:
        return state[0]


HELD_SLOTS = HeldSlots()


def victim_for_new_key(candidates: list[Candidate]) -> Candidate | None:
    """The one that owes least in the staler half, bans apart. `candidates` come stalest first.

    Plain LRU would forgive an offender who waits out a flood of new keys. Evicting whoever owes
    least would never let a newcomer stay long enough to be limited. Not even a new ban evicts a
    ban, or a client could lift everybody's by having keys of its own invention banned.
    """
    evictable = [each for each in candidates if not is_ban(each)]
    return min(evictable[: (len(evictable) + 1) // 2]) if evictable else None


def victim_in_resize(candidates: list[Candidate], arrival: Candidate) -> Candidate:
    """By the same rule, where the arrival may lose too. Among bans, the one that ends first."""
    rivals = candidates.copy()
    place = 0
    while place < len(rivals) and rivals[place][1] < arrival[1]:
        place += 1
    rivals.insert(place, arrival)
    return victim_for_new_key(rivals) or min(rivals)


def is_ban(candidate: Candidate) -> bool:
    return candidate[0] >= BAN_DEBT
