"""When a zone that reports usage went on without Redis, so that an export can say that it is short.

A worker notes that in memory, and tells Redis once it is back.
"""

from contextlib import suppress
from typing import Any

from dripgate.limits.units import UNIT_MS
from dripgate.stores.redis import wire
from dripgate.stores.redis.connection import BACKGROUND_TIMEOUT_MS, RedisConnection
from dripgate.stores.redis.deadline import within
from dripgate.stores.redis.key_names import KeyNames
from dripgate.stores.store import ZoneSpec

# Two of the longest calendar periods.
LEAST_KEPT_MS = 124 * UNIT_MS["d"]
# Those of different workers that are this close are reported as one.
MERGED_WITHIN_MS = 5000

# Its first and its last request, by the node's clock.
Outage = tuple[int, int]


class OutageLog:
    def __init__(self, connection: RedisConnection, names: KeyNames) -> None:
        self._connection = connection
        self._names = names
        # By the name of a zone's list: the outage, and how long the list must be kept.
        self._unsent: dict[bytes, tuple[int, int, int]] = {}

    def note(self, zone: ZoneSpec, now_ms: int) -> None:
        if zone.reports_usage:
            name, quota = self._names.outages(zone), zone.rule.quota
            first_ms = self._unsent[name][0] if name in self._unsent else now_ms
            kept_ms = max(LEAST_KEPT_MS, 2 * ((quota and quota.window_ms) or 0))
            self._unsent[name] = first_ms, now_ms, kept_ms

    async def send(self) -> None:
        """What fails is sent the next time."""
        for name, noted in list(self._unsent.items()):
            first_ms, last_ms, kept_ms = noted
            call = [name], (b"%d %d" % (first_ms, last_ms), last_ms, kept_ms)
            with suppress(Exception):
                script = wire.script(wire.lua("list_outage"))
                await within(BACKGROUND_TIMEOUT_MS, self._connection.run(script, call))
                if self._unsent[name] == noted:
                    del self._unsent[name]

    async def read(self, zone: ZoneSpec) -> list[Outage]:
        """Those of the whole fleet, oldest first."""
        listed: list[Any] = await self._connection.client.zrange(self._names.outages(zone), 0, -1)
        merged: list[Outage] = []
        for first_ms, last_ms in sorted(tuple(map(int, each.split())) for each in listed):
            if merged and first_ms <= merged[-1][1] + MERGED_WITHIN_MS:
                merged[-1] = merged[-1][0], max(merged[-1][1], last_ms)
            else:
                merged.append((first_ms, last_ms))
        return merged
