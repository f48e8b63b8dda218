"""Overrides: other amounts or another plan for one key of a zone, for a while.

Each is a record. Its name is a hash of the key or, if the operator had only the key's id, that
fingerprint in hex. Its value is JSON. Groups, names and values are part of the stored format.
"""

import json
from collections.abc import Mapping
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple

from dripgate.limits.rate import Rate
from dripgate.limits.rule import Amounts
from dripgate.stores.records.record import Record
from dripgate.stores.records.table import RecordTable
from dripgate.stores.store import KeyOrFingerprint, Store, ZoneSpec

# Longer than any fingerprint, so the two kinds of name never meet.
HASH_BYTES = 16


class Override(NamedTuple):
    # Empty if the key keeps the plan that its requests name.
    plan: str
    amounts: Amounts
    # The rest is for operators: the plan and amounts as they were written, the key's label, and
    # its fingerprints at the time, in hex.
    written: Mapping[str, Any]
    note: str
    label: str
    fingerprints: list[str]


class ZoneOverrides:
    """Finds a key's override."""

    __slots__ = ("_store", "_zone", "group", "records")

    def __init__(self, zone: ZoneSpec, table: RecordTable, store: Store) -> None:
        self._zone = zone
        self._store = store
        self.group = group_of(zone)
        self.records = table.in_force(self.group)

    def find(self, key: KeyOrFingerprint, now_ms: int) -> Record | None:
        """Of several for one key, the last made."""
        found = None
        for record in self.all_of(key):
            if record.until_ms > now_ms and (found is None or record.version > found.version):
                found = record
        return found

    def all_of(self, key: KeyOrFingerprint) -> list[Record]:
        """By a fingerprint, it has to look at every record."""
        if isinstance(key, bytes):
            digits = key.hex()
            likely = [each for each in self.records.values() if digits in each.value]
            return [each for each in likely if digits in decode(each.value).fingerprints]
        names = [name_of(key), *map(name_of, self._store.fingerprints(self._zone, key))]
        return [self.records[name] for name in names if name in self.records]


def group_of(zone: ZoneSpec) -> str:
    """A zone with a new key or algorithm leaves its overrides behind, as it does its counts."""
    return f"override/{zone.name}/{zone.identity}"


def name_of(key: KeyOrFingerprint) -> str:
    if isinstance(key, bytes):
        return key.hex()
    return blake2b(key.encode("utf-8", "surrogatepass"), digest_size=HASH_BYTES).hexdigest()


def encode(override: Override) -> str:
    return json.dumps(
        override._asdict(), separators=(",", ":"), default=lambda rate: [rate.count, rate.period_ms]
    )


@lru_cache(maxsize=4096)
def decode(value: str) -> Override:
    """A value that is damaged changes nothing."""
    try:
        fields = json.loads(value)
        if "rate" in (amounts := fields["amounts"]):
            amounts["rate"] = Rate(*amounts["rate"])
        return Override(*[fields[name] for name in Override._fields])
    except (ValueError, TypeError, KeyError):
        return Override("", {}, {}, "", "", [])
