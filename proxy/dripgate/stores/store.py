"""The interface of every store: a request's charges go in, and a receipt for each comes out."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, Final, Literal, NamedTuple, Protocol

from dripgate.limits.ban import Ban
from dripgate.limits.plan_marks import PlanRanking
from dripgate.limits.refund_tally import NO_TALLY
from dripgate.limits.rule import Rule, State, Verdict
from dripgate.stores.usage import UsagePage, cut_to

# What gave a receipt its verdict: the zone's rule, a ban, or a store that could not count.
Reason = Literal["limit", "ban", "unavailable"]

UNAVAILABLE = Verdict(admitted=False, wait_ms=1000, state=(), remaining=0, reset_ms=1000)
# For a new key, in a zone that reports usage and is full.
NO_ROOM = Verdict(admitted=False, wait_ms=60_000, state=(), remaining=0, reset_ms=60_000)
UNCOUNTED = Verdict(admitted=True, wait_ms=0, state=(), remaining=0, reset_ms=0)
MAX_LABEL_BYTES = 49
MASK = "***"

# Which of a request's charges may be made.
Scope = int
NOTHING, ALL_BUT_DRY_RUNS, ALL = range(3)


class ZoneSpec:
    """What a store must know of a zone. Immutable."""

    __slots__ = (
        "ban",
        "identity",
        "is_fleet_wide",
        "name",
        "plan_rules",
        "ranking",
        "reports_usage",
        "reserves",
        "rule",
        "secret_entries",
        "size_bytes",
    )

    def __init__(
        self,
        name: str,
        identity: str,
        size_bytes: int,
        rule: Rule,
        ban: Ban | None,
        is_fleet_wide: bool,
        secret_entries: tuple[bool, ...],
        reserves: bool = False,
        plan_rules: Mapping[int, Rule] | None = None,
        reports_usage: bool = False,
    ) -> None:
        self.name: Final = name
        # A hash of its key and algorithm. State that was stored under another is not this zone's.
        self.identity: Final = identity
        self.size_bytes: Final = size_bytes
        # As the zone itself is written. A charge may bring other amounts.
        self.rule: Final = rule
        self.ban: Final = ban
        self.is_fleet_wide: Final = is_fleet_wide
        # For each entry of the zone's list of keys, whether it may be a credential.
        self.secret_entries: Final = secret_entries
        # Whether any of its uses makes reservations.
        self.reserves: Final = reserves
        # By plan number. An unlimited plan has the zone's own rule.
        self.plan_rules: Final = dict(plan_rules or {})
        self.ranking: Final = PlanRanking(rule, self.plan_rules)
        self.reports_usage: Final = reports_usage

    @property
    def entries(self) -> range:
        """The places in its list of keys."""
        return range(len(self.secret_entries))

    def __reduce__(self) -> tuple[Any, ...]:
        return ZoneSpec, self._arguments(self.rule, self.plan_rules)

    def share(self, nodes: int) -> "ZoneSpec":
        """One node's part of it, while Redis is down."""
        plan_rules = {number: rule.share(nodes, 1) for number, rule in self.plan_rules.items()}
        return ZoneSpec(*self._arguments(self.rule.share(nodes, 1), plan_rules))

    def _arguments(self, rule: Rule, plan_rules: Mapping[int, Rule]) -> tuple[Any, ...]:
        stored = self.name, self.identity, self.size_bytes, rule, self.ban, self.is_fleet_wide
        return *stored, self.secret_entries, self.reserves, plan_rules, self.reports_usage


class Charge:
    """What one request asks of one zone. Immutable."""

    __slots__ = ("cost", "dry_run", "is_reservation", "key", "plan_mark", "rule", "zone")

    def __init__(
        self,
        zone: ZoneSpec,
        key: str,
        rule: Rule,
        cost: int,
        dry_run: bool,
        is_reservation: bool = False,
        plan_mark: int = 0,
    ) -> None:
        self.zone: Final = zone
        # As `stored_key` makes it.
        self.key: Final = key
        self.rule: Final = rule
        self.cost: Final = cost
        self.dry_run: Final = dry_run
        # Its receipt may be settled to another cost. One of 0 needs a unit left, and takes none.
        self.is_reservation: Final = is_reservation
        self.plan_mark: Final = plan_mark

    def replace(self, rule: Rule, cost: int) -> "Charge":
        return self.moved_to(self.zone, rule, cost)

    def moved_to(self, zone: ZoneSpec, rule: Rule, cost: int) -> "Charge":
        return Charge(zone, self.key, rule, cost, self.dry_run, self.is_reservation, self.plan_mark)

    def is_within(self, scope: Scope) -> bool:
        return scope == ALL or (scope == ALL_BUT_DRY_RUNS and not self.dry_run)

    @property
    def label(self) -> str:
        return label_of(self.zone, self.key)


class Receipt:
    """A store's answer to one charge. Immutable."""

    __slots__ = ("begins_ban", "charge", "charged_in", "fingerprint", "reason", "tally", "verdict")

    def __init__(
        self,
        charge: Charge,
        fingerprint: bytes,
        verdict: Verdict,
        reason: Reason = "limit",
        begins_ban: bool = False,
        charged_in: "Store | None" = None,
        tally: State = NO_TALLY,
    ) -> None:
        self.charge: Final = charge
        # The keyed hash that stands for the key in the store.
        self.fingerprint: Final = fingerprint
        self.verdict: Final = verdict
        self.reason: Final = reason
        self.begins_ban: Final = begins_ban
        # The store that holds the charge. None if it was not made.
        self.charged_in: Final = charged_in
        # The key's tally of refunds, as a bucket's reservation met it.
        self.tally: Final = tally

    def settle(self, cost: int, now_ms: int) -> None:
        """Makes a reservation come to its real cost, which may put the key in debt."""
        if self.charged_in is not None and cost != self.charge.cost:
            self.charged_in.adjust(self, cost - self.charge.cost, now_ms)

    def refunded(self, now_ms: int) -> "Receipt":
        """Takes the charge back, and returns a receipt that shows it as not made."""
        if self.charged_in is None:
            return self
        self.settle(0, now_ms)
        return Receipt(self.charge, self.fingerprint, self.verdict, self.reason, self.begins_ban)


class KeyState(NamedTuple):
    """What a store holds for one key, and the store's own time."""

    fingerprint: bytes
    state: State
    banned_until_ms: int
    now_ms: int
    # Of its last request's plan, or 0.
    plan_number: int


class BannedKey(NamedTuple):
    zone: str
    fingerprint: bytes
    label: str
    until_ms: int


OnDecided = Callable[[list[Receipt]], None]
# A key as `stored_key` makes it, or its fingerprint.
KeyOrFingerprint = str | bytes


class PendingDecision(Protocol):
    def cancel(self, now_ms: int) -> None:
        """Refunds what has been charged, or will be. `on_decided` is not called."""


class Store:
    """Requests use `decide` and `adjust`, which never block. Operators use the rest."""

    __slots__ = ()

    def decide(
        self, charges: list[Charge], now_ms: int, scope: Scope, on_decided: OnDecided
    ) -> list[Receipt] | PendingDecision:
        """Judges the charges together, and makes those that `narrowed` leaves within `scope`.

        Returns their receipts, in order. A store that has to ask a server calls `on_decided` with
        them instead, once: later or, if the server is known to be down, before it returns.
        """
        raise NotImplementedError

    def adjust(self, receipt: Receipt, amount: int, now_ms: int) -> None:
        """Changes a charge that this store has made, once.

        Below zero it refunds, as a held one must. Above zero it charges now, whether or not that
        fits, and whether or not the key still has a state.
        """
        raise NotImplementedError

    def amend(self, charge: Charge, is_refund: bool, now_ms: int) -> None:
        """Makes a charge without judging it, or refunds one without its receipt. Never blocks.

        A refund is of the current window, and leaves the key no more than its whole quota.
        """
        raise NotImplementedError

    def fingerprints(self, zone: ZoneSpec, key: str) -> list[bytes]:
        """Those that this store may give the key. The first is the usual one."""
        return []

    async def inspect(self, zone: ZoneSpec, key: KeyOrFingerprint, now_ms: int) -> KeyState:
        """Reads a key's state, and charges nothing."""
        raise NotImplementedError

    async def reset(self, zone: ZoneSpec, keys: Collection[KeyOrFingerprint]) -> list[bytes]:
        """Forgets what the keys have used, and their bans. Returns their fingerprints.

        Requests in flight keep their concurrency slots, and reported usage stays.
        """
        raise NotImplementedError

    async def list_bans(self, zones: Collection[ZoneSpec], now_ms: int) -> list[BannedKey]:
        raise NotImplementedError

    async def read_usage(self, zone: ZoneSpec, position: str, now_ms: int) -> UsagePage:
        """The ledgers from an earlier page's position on, or from the start if that is empty.

        Whatever is charged meanwhile, the pages have no key twice, and all that were there before.
        """
        raise NotImplementedError

    async def list_outages(self, zone: ZoneSpec) -> list[tuple[int, int]]:
        """From when to when requests were admitted or settled that its ledgers may lack."""
        return []


def stored_key(entry: int, text: str) -> str:
    """Marks a key with its place in the zone's list, so that two entries never share a bucket."""
    return f"{entry:x}{text}"


def split_key(key: str) -> tuple[int, str]:
    """The reverse of `stored_key`."""
    return int(key[0], 16), key[1:]


def shown_key(zone: ZoneSpec, key: str) -> str:
    """The stored key itself or, of a secret one, too little to use."""
    entry, text = split_key(key)
    return stored_key(entry, _masked(text)) if zone.secret_entries[entry] else key


def _masked(text: str) -> str:
    return MASK + text[len(text) - min(4, len(text) // 4) :]


def label_of(zone: ZoneSpec, key: str) -> str:
    """Enough of a stored key to recognise it by, and too little of a secret one to use."""
    entry, text = split_key(key)
    if zone.secret_entries[entry]:
        text = _masked(text)
    if text.isascii() and len(text) <= MAX_LABEL_BYTES:
        # The same as below, and much quicker.
        return text
    return cut_to(text.encode(errors="replace"), MAX_LABEL_BYTES).decode()


def narrowed(scope: Scope, charge: Charge, verdict: Verdict) -> Scope:
    """A refused request costs nothing, and dry runs pay only when no zone at all would refuse."""
    if verdict.admitted:
        return scope
    return min(scope, ALL_BUT_DRY_RUNS) if charge.dry_run else NOTHING


def as_just_made(charge: Charge, fingerprint: bytes, now_ms: int) -> Receipt:
    """The receipt that a new key would have for this charge, by which `amend` can refund it."""
    state = charge.rule.surcharge((0,) * charge.zone.rule.state_length, now_ms, charge.cost)
    return Receipt(charge, fingerprint, Verdict(True, 0, state, 0, 0))


def lacks_slot(receipt: Receipt) -> bool:
    """Whether it answers a try at a concurrency slot that will be made again."""
    is_over_limit = receipt.reason == "limit" and not receipt.verdict.admitted
    return is_over_limit and receipt.charge.rule.may_wait


def never_called(receipts: list[Receipt]) -> None:
    """The `on_decided` for charges that a store is known to decide at once."""
    raise AssertionError("a store deferred a local decision")
