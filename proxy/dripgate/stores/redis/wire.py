"""The bytes that go to the script and come back.

A call's arguments are its jobs, end to end, then the worker's id as a holder of leases and their
length. Each job takes its keys from KEYS in order.

    decide   JOB("D", charges, scope), then each CHARGE; for each, its key, its ban's and its plan's
    adjust   JOB("A", 1, 0), a CHARGE with a signed cost, and an ADJUSTED; its key

The CHARGE of a calendar window is followed by a CALENDAR. That of a zone which reports usage is
then followed by a USAGE and the key's name, and has the two keys of its book after its others.
That of a `SlotAttempt` has one more key there, its oldest waiter's.

The reply is NOW, then a RESULT for each charge of each decision. A reservation has a second, whose
first two integers are the tally of refunds that it met.
"""

import re
import struct
from collections.abc import Iterator
from functools import cache
from hashlib import sha1
from importlib.resources import files
from math import isqrt
from typing import Any, NamedTuple

from dripgate.limits.ban import Ban
from dripgate.limits.calendar import BOUNDARIES
from dripgate.limits.ledger import grant_of
from dripgate.limits.refund_tally import NO_TALLY
from dripgate.limits.rule import Rule, State
from dripgate.stores.store import Charge, Scope, shown_key
from dripgate.stores.usage import keys_held_by, stored_name

JOB = struct.Struct("<cHB")
# The algorithm's number, dry run, reservation, unlimited, with a USAGE, the plan's number, cost,
# the rule's four numbers and the ban's three.
CHARGE = struct.Struct("<B????h8q")
# The boundaries around the node's time. Redis picks among them by its own.
CALENDAR = struct.Struct(f"<{BOUNDARIES}q")
# The ledger's grant, how many keys a book holds, the fingerprint, and the length of the name.
USAGE = struct.Struct("<qq12sH")
# For a charge that has no plan's key.
NO_PLANS = -1
# For a refund: the state that the charge left, how much of it is kept, and the tally that it met.
ADJUSTED = struct.Struct("<6q")
NOW = struct.Struct("<q")
# A flag, when the key's ban ends, and the state before this request.
RESULT = struct.Struct("<c4q")
CHARGED, NOT_CHARGED, NEWLY_BANNED, UNREADABLE = b"C", b"-", b"B", b"U"
# Redis's time is too far from the node's for the CALENDAR.
OUT_OF_TIME = b"T"
# The key is new, and its book of usage is full.
FULL = b"F"

BAN_SUFFIX = b":ban"
PLAN_SUFFIX = b":plan"
WAITER_SUFFIX = b":waiter"
# A key's first byte is its hash tag. So zones with the same key share a Cluster slot, and a script.
TAGS = 256

Result = tuple[Any, ...]

_LUA = files("dripgate.stores.redis") / "lua"
# Each file there is one algorithm's twin. Its place in this list is its number in a CHARGE.
ALGORITHMS = sorted(
    found[1]
    for each in (_LUA / "algorithms").iterdir()
    if (found := re.fullmatch(r"(\w+)\.lua", each.name))
)


class Script(NamedTuple):
    source: str
    sha: str


def lua(name: str) -> str:
    return (_LUA / f"{name}.lua").read_text()


def script(*parts: str) -> Script:
    source = "\n".join([lua("clock"), *parts])
    return Script(source, sha1(source.encode(), usedforsecurity=False).hexdigest())


def batch_script() -> Script:
    algorithms = [
        f"algorithms[{number}] = (function()\n{lua(f'algorithms/{name}')}end)()"
        for number, name in enumerate(ALGORITHMS)
    ]
    rest = "ban", "ledger", "refund_tally", "plan", "oldest_waiter", "batch"
    return script(lua("values"), *algorithms, *map(lua, rest))


@cache
def pack_decision(charges: int, scope: Scope) -> bytes:
    return JOB.pack(b"D", charges, scope)


def pack_charge(
    rule: Rule,
    ban: Ban | None,
    dry_run: bool,
    cost: int,
    is_reservation: bool = False,
    plan_number: int = NO_PLANS,
    has_usage: bool = False,
) -> bytes:
    numbers = (*rule.lua_numbers, 0, 0, 0)[:4]
    ban_numbers = ban.lua_numbers if ban else (0, 0, 0)
    algorithm = ALGORITHMS.index(rule.algorithm)
    flags = dry_run, is_reservation, rule.quota is None, has_usage
    return CHARGE.pack(algorithm, *flags, plan_number, cost, *numbers, *ban_numbers)


def pack_calendar(rule: Rule, now_ms: int) -> bytes:
    """What must follow the rule's CHARGE, if anything."""
    return CALENDAR.pack(*rule.boundaries_around(now_ms)) if rule.has_calendar else b""


def pack_usage(charge: Charge, fingerprint: bytes) -> bytes:
    name = stored_name(shown_key(charge.zone, charge.key))
    # Keys do not fall evenly over the books, so each holds over six standard deviations more.
    share = keys_held_by(charge.zone.size_bytes) // TAGS
    room = share + 6 * isqrt(share) + 12
    return USAGE.pack(grant_of(charge.rule, charge.plan_mark), room, fingerprint, len(name)) + name


def pack_adjustment(
    packed_charge: bytes, charged: State = (), kept: int = 0, tally: State = NO_TALLY
) -> bytes:
    return (
        JOB.pack(b"A", 1, 0) + packed_charge + ADJUSTED.pack(*(*charged, 0, 0, 0)[:3], kept, *tally)
    )


def unpack_reply(reply: bytes) -> tuple[int, Iterator[Result]]:
    """Redis's time, and the results."""
    return NOW.unpack_from(reply)[0], RESULT.iter_unpack(reply[NOW.size :])


def first_word(value: bytes | None) -> int:
    """The first integer of a stored value, which follows the format's version."""
    return int.from_bytes(value[1:9], "little") if value else 0
