"""The keys of a zone that an operator's text and the record of refusals lead to."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from dripgate.admin.readings import Reading, fingerprint_in
from dripgate.admin.runtime import Runtime
from dripgate.engine.policy import ZonePolicy
from dripgate.stores.redis.key_names import KeyNames
from dripgate.stores.store import KeyOrFingerprint, Store, label_of, stored_key
from dripgate.telemetry.refusal_log import RecordedRefusal
from dripgate.telemetry.refused_ids import hash_of_id


@dataclass
class FoundKey:
    # A fingerprint where nothing gives the key's text.
    key: KeyOrFingerprint
    # All that it is known by. The first is its id.
    fingerprints: list[bytes]
    label: str
    refusals: list[RecordedRefusal] = field(default_factory=list)

    @property
    def in_stores(self) -> list[KeyOrFingerprint]:
        """What names it both in Redis and in this node's table."""
        return [self.key] if isinstance(self.key, str) else [*self.fingerprints]


class KeyFinder:
    def __init__(self, runtime: Runtime, store: Store) -> None:
        self._log = runtime.totals.refusals
        self._policy = runtime.policy
        self._store = store
        fleet = runtime.config.fleet
        self._fleet_names = KeyNames(fleet.prefix, fleet.secret) if fleet else None

    def hash_of_request_id(self, text: str) -> bytes:
        return hash_of_id(text, self._fleet_names.fingerprint if self._fleet_names else None)

    def of_text(self, zone: ZonePolicy, key: str) -> FoundKey:
        fingerprints = self._store.fingerprints(zone.spec, key)
        if self._fleet_names and not zone.spec.is_fleet_wide:
            fingerprints = [*fingerprints, self._fleet_names.fingerprint(key)]
        return FoundKey(key, fingerprints, label_of(zone.spec, key))

    def of_refusal(self, zone: ZonePolicy, refusal: RecordedRefusal) -> FoundKey:
        """A label is the key itself, unless it is masked or cut. The fingerprint tells."""
        known_by = list(filter(None, [refusal.fingerprint, refusal.alias]))
        for entry in range(len(zone.key)):
            found = self.of_text(zone, stored_key(entry, refusal.label))
            if set(found.fingerprints) & set(known_by):
                return found
        return FoundKey(refusal.fingerprint, known_by, refusal.label)

    def of_id(self, zone: ZonePolicy, fingerprint: bytes) -> FoundKey:
        if refusals := self._log.of_key(zone.spec.name, [fingerprint]):
            return self.of_refusal(zone, max(refusals, key=lambda each: each.alias))
        return FoundKey(fingerprint, [fingerprint], "")

    def of_readings(self, zone: ZonePolicy, readings: Iterable[Reading]) -> list[FoundKey]:
        found = []
        for reading in readings:
            found += [self.of_text(zone, key) for key in reading.keys_in(zone)]
            if reading.fingerprint:
                found.append(self.of_id(zone, reading.fingerprint))
        return merged(found)

    def behind_id(self, zone: ZonePolicy, key_id: str, text: str) -> FoundKey | None:
        """The key of an id that looking up `text` has given. None if it is no id."""
        if not (fingerprint := fingerprint_in(key_id)):
            return None
        keys = Reading(text, self._policy).keys_in(zone) if text else []
        matches = (self.of_text(zone, key) for key in keys)
        found = next((each for each in matches if fingerprint in each.fingerprints), None)
        return found or self.of_id(zone, fingerprint)


def merged(keys: Iterable[FoundKey]) -> list[FoundKey]:
    """One for each key, with the refusals of all that stand for it, and its text if any has it."""
    distinct: list[FoundKey] = []
    by_fingerprint: dict[bytes, FoundKey] = {}
    for key in sorted(keys, key=lambda each: (isinstance(each.key, bytes), not each.label)):
        if known := next(filter(None, map(by_fingerprint.get, key.fingerprints)), None):
            known.refusals += key.refusals
        else:
            distinct.append(key)
        by_fingerprint |= dict.fromkeys(key.fingerprints, known or key)
    return distinct
