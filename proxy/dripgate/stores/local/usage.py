"""What a zone's tables hold and what they have lost, for the admin port and the error log."""

import logging
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from dripgate.limits.rule import Ranking
from dripgate.stores.local.ledgers import KEPT_LEDGERS, holds_usage
from dripgate.stores.local.table_reader import TableReader

log = logging.getLogger(__name__)

# Keys fall evenly over a table, so its first slots are a fair sample.
SAMPLE_SLOTS = 4096
LOG_EVERY_MS = 60_000


class Losses(NamedTuple):
    """What a zone has forgotten before its time, or could not store, for want of room."""

    keys: int = 0
    # Counts of refusals towards a ban.
    ban_counts: int = 0
    bans: int = 0
    # Requests of keys whose usage could not have been kept.
    new_keys: int = 0


LOSS_WORDS = (
    "keys, and lost %d",
    "counts towards a ban, and lost %d",
    "bans, and lost %d",
    "keys' usage, and refused %d requests",
)


class TableUsage(NamedTuple):
    slots: int = 0
    # The share of slots whose keys still owe something.
    fill_ratio: float = 0.0
    losses: Losses = Losses()


def read_losses(paths: Mapping[str, Path]) -> Losses:
    def counts_of(role: str) -> tuple[int, int]:
        if role not in paths:
            return 0, 0
        with closing(TableReader(paths[role])) as table:
            return table.evictions, table.lost_bans

    new_keys = sum(counts_of(role)[0] for role in paths if holds_usage(role))
    return Losses(counts_of("keys")[0], *counts_of("bans"), new_keys)


def read_usage(paths: Mapping[str, Path], ranking: Ranking, now_ms: int) -> TableUsage:
    """Of a zone that reports usage, it is the fullest table of ledgers that counts."""
    fills = [_fill_of(paths[role], KEPT_LEDGERS, now_ms) for role in paths if holds_usage(role)]
    fill_ratio, slots = max(fills) if fills else _fill_of(paths["keys"], ranking, now_ms)
    return TableUsage(slots, fill_ratio, read_losses(paths))


def _fill_of(path: Path, ranking: Ranking, now_ms: int) -> tuple[float, int]:
    with closing(TableReader(path)) as keys:
        sample = keys.entries(SAMPLE_SLOTS)
        live = sum(bool(ranking.owed_under(mark, state, now_ms)) for _, state, mark in sample)
    return live / min(keys.slots, SAMPLE_SLOTS), keys.slots


class LossLog:
    """Logs what zones lose, in at most one line a minute for each zone and kind of loss."""

    def __init__(self) -> None:
        # By zone and kind: the total so far accounted for, and when the next line may come.
        self._logged: dict[tuple[str, str], tuple[int, int]] = {}

    def update(self, totals: Mapping[str, Losses], now_ms: int) -> None:
        """`totals` has every zone. One that is new starts from its total, which may be old."""
        before, self._logged = self._logged, {}
        for zone, losses in totals.items():
            for kind, total in zip(LOSS_WORDS, losses, strict=True):
                logged, quiet_until_ms = before.get((zone, kind), (total, 0))
                # A zone that has started afresh counts from zero again.
                logged = logged if total >= logged else 0
                if total > logged and now_ms >= quiet_until_ms:
                    message = "zone %s has no room for all its %s. Raise its size"
                    log.warning(message, zone, kind % (total - logged))
                    logged, quiet_until_ms = total, now_ms + LOG_EVERY_MS
                self._logged[zone, kind] = logged, quiet_until_ms
