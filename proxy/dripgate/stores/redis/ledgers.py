"""Reads a zone's usage from Redis. `lua/ledger.lua` says how it is kept."""

import struct
from collections.abc import Awaitable, Callable
from typing import Any

from dripgate.errors import OperatorError
from dripgate.limits.ledger import LEDGER_LENGTH
from dripgate.stores.redis import wire
from dripgate.stores.redis.client import RedisClient
from dripgate.stores.store import ZoneSpec
from dripgate.stores.usage import PAGE_KEYS, UsageEntry, UsagePage

VALUE = struct.Struct(f"<B{LEDGER_LENGTH}q")
FORMAT_VERSION = 1

# Awaits a call within an operator's patience, and raises OperatorError if it fails.
Ask = Callable[[Awaitable[Any]], Awaitable[Any]]


async def read_page(client: RedisClient, ask: Ask, zone: ZoneSpec, position: str) -> UsagePage:
    """In the order of the fingerprints, the first byte of which is a book's tag.

    A position is the last fingerprint of the page before.
    """
    script, after = wire.script(wire.lua("read_ledgers")), bytes.fromhex(position)
    entries: list[UsageEntry] = []
    for tag in range(after[0] if after else 0, wire.TAGS):
        # A scan may repeat a field, and never misses one.
        values: dict[bytes, bytes] = {}
        for entry in zone.entries:
            book, cursor = client.names.book(zone, entry, tag)[0], b"0"
            while True:
                now_ms, cursor, found = await ask(client.connection.run(script, ([book], [cursor])))
                values.update(zip(found[::2], found[1::2], strict=True))
                if cursor == b"0":
                    break
        wanted = sorted(each for each in values if each > after)[: PAGE_KEYS - len(entries)]
        entries += [_entry(zone, each, values[each]) for each in wanted]
        if len(entries) == PAGE_KEYS:
            return UsagePage(entries, entries[-1].fingerprint.hex(), now_ms)
    return UsagePage(entries, None, now_ms)


def _entry(zone: ZoneSpec, fingerprint: bytes, value: bytes) -> UsageEntry:
    if value[0] != FORMAT_VERSION:
        raise OperatorError(f"zone {zone.name} has usage that a newer dripgate has written")
    return UsageEntry(fingerprint, VALUE.unpack_from(value)[1:], value[VALUE.size :])
