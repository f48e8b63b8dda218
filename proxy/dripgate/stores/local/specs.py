"""The tables that make up a zone: their names, their sizes and what they hold."""

from dataclasses import dataclass
from pathlib import Path

from dripgate.limits import ban as bans
from dripgate.limits.refund_tally import TALLY_RANKING
from dripgate.limits.rule import Lifetime, Ranking
from dripgate.stores.local import ledgers
from dripgate.stores.local.eviction import HELD_SLOTS, HeldSlots, NeverEvicted
from dripgate.stores.local.text_words import words_for
from dripgate.stores.store import MAX_LABEL_BYTES, ZoneSpec

LABEL_WORDS = words_for(MAX_LABEL_BYTES)


@dataclass(frozen=True)
class TableSpec:
    zone: str
    path: Path
    size_bytes: int
    state_length: int
    ranking: Ranking

    @property
    def is_in_flight(self) -> bool:
        """Slots of requests in flight are never evicted, and are void after a restart."""
        return isinstance(self.ranking, HeldSlots)

    @property
    def may_be_too_small(self) -> bool:
        return isinstance(self.ranking, NeverEvicted)


def table_specs(folder: Path, zone: ZoneSpec) -> dict[str, TableSpec]:
    """A zone's files, by role. A new key or algorithm gives them new names, and so a new start."""
    rule, size_bytes = zone.rule, zone.size_bytes
    shapes: dict[str, tuple[int, int, Ranking]]
    if rule.lifetime is Lifetime.HELD:
        shapes = {
            "keys": (size_bytes // 2, rule.state_length, HELD_SLOTS),
            "holders": (size_bytes // 2, 3, HELD_SLOTS),
        }
    else:
        shapes = {"keys": (size_bytes, rule.state_length, zone.ranking)}
    if zone.reserves and rule.tallies_refunds:
        shapes["tallies"] = size_bytes // 4, 3, TALLY_RANKING
    if zone.reports_usage:
        for entry in zone.entries:
            shapes[ledgers.role_of(entry)] = size_bytes, ledgers.STATE_LENGTH, ledgers.KEPT_LEDGERS
    if zone.ban:
        shapes["bans"] = size_bytes // 4, bans.STATE_LENGTH + LABEL_WORDS, zone.ban
    return {
        role: TableSpec(zone.name, folder / f"{zone.name}.{zone.identity}.{role}.table", *shape)
        for role, shape in shapes.items()
    }
