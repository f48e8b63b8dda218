"""The node's record of recent refusals, which is bounded and holds no secret."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from heapq import nlargest
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from dripgate.engine.address import Network, parse_address
from dripgate.telemetry.fair_share import Subject, fairest_first
from dripgate.telemetry.refusal_batch import RecentRefusals
from dripgate.telemetry.refused_ids import RefusedIds

MAX_REFUSALS = 16_384
MAX_IDS = 262_144
# A full log cuts back only its largest shard, so that the supervisor does not pause for long.
SHARDS, KEPT_PER_SHARD = 8, 1024
KEPT_FOR_MS = 24 * 3_600_000
MAX_FOUND = 100
MAX_FOLLOWED_ADDRESSES = 5


@dataclass(slots=True)
class RecordedRefusal:
    """All the times that one address was refused on one route, for one key and reason."""

    address: str
    route: str
    # The zone or the deny rule. Empty for any other reason.
    refuser: str
    reason: str
    dry_run: bool
    # What the client got. Zero for a zone's dry run.
    status: int
    label: str
    # Empty unless a zone refused.
    fingerprint: bytes
    # In a fleet, the key's other fingerprint: Redis's for a local zone, and the reverse.
    alias: bytes
    count: int
    first_ms: int
    last_ms: int
    # The end of the last one's wait.
    until_ms: int
    # Empty for this node's own.
    node: str = ""
    # Whether the request whose id was searched for is one of them.
    has_request: bool = False


class RefusalQuery(NamedTuple):
    network: Network | None
    fingerprints: Collection[bytes]
    # The hash that the text has as a request's id. Empty from an older node.
    id_hash: bytes = b""


class RefusalLog:
    def __init__(self) -> None:
        self._shards: list[dict[Subject, RecordedRefusal]] = [{} for _ in range(SHARDS)]
        self._ids = RefusedIds(MAX_IDS)

    def __len__(self) -> int:
        return sum(map(len, self._shards))

    def __iter__(self) -> Iterator[RecordedRefusal]:
        return chain.from_iterable(shard.values() for shard in self._shards)

    def add(self, batch: RecentRefusals) -> None:
        for in_batch, entry in batch.entries.items():
            address, route, refuser, _, reason, dry_run = in_batch
            count, last_ms, wait_ms, first_ms, status, label, fingerprint, alias = entry
            first_ms, last_ms = batch.start_ms + first_ms, batch.start_ms + last_ms
            subject = address, route, refuser, fingerprint, reason, dry_run
            shard = self._shard_of(subject)
            if (known := shard.get(subject)) is None:
                about = address, route, refuser, reason, dry_run, status, label, fingerprint, alias
                known = shard[subject] = RecordedRefusal(*about, 0, first_ms, 0, 0)
            known.count += count
            known.alias = alias or known.alias
            if last_ms >= known.last_ms:
                known.last_ms, known.until_ms, known.status = last_ms, last_ms + wait_ms, status
            if hashes := batch.id_hashes.get(in_batch):
                self._ids.add(subject, hashes)
        while len(self) > MAX_REFUSALS:
            self._cut_back(max(self._shards, key=len))

    def search(self, query: RefusalQuery, now_ms: int) -> list[RecordedRefusal]:
        """The latest that match, newest first.

        A key leads on to its latest addresses, where a limit by address or a rule may have refused
        the same client. Other keys behind those addresses are left out, unless one in another zone
        has the same label, and so may be the same text.
        """
        recent = [each for each in self if now_ms - each.last_ms < KEPT_FOR_MS]
        wanted = set(query.fingerprints)
        found = _newest(each for each in recent if _has_any(each, wanted))
        if network := query.network:
            addresses = {each.address for each in recent}
            inside = {each for each in addresses if _is_within(each, network)}
            more = [each for each in recent if each.address in inside]
        else:
            followed = [*dict.fromkeys(each.address for each in found)][:MAX_FOLLOWED_ADDRESSES]
            labels, zones = {each.label for each in found}, {each.refuser for each in found}
            more = [
                each
                for each in recent
                if each.address in followed
                and (not is_of_a_key(each) or (each.label in labels and each.refuser not in zones))
            ]
        found += _newest(each for each in more if not _has_any(each, wanted))
        # Behind a trusted peer a client may choose its id, so the id takes only what room is left.
        of_request = self._of_request(query.id_hash, now_ms) if query.id_hash else []
        found += [replace(each, has_request=True) for each in of_request if each not in found]
        return _newest(found[:MAX_FOUND])

    def of_key(self, zone: str, fingerprints: Collection[bytes]) -> list[RecordedRefusal]:
        return [each for each in self if each.refuser == zone and _has_any(each, fingerprints)]

    def _of_request(self, id_hash: bytes, now_ms: int) -> list[RecordedRefusal]:
        found = (self._shard_of(each)[each] for each in self._ids.subjects_with(id_hash))
        return _newest(each for each in found if now_ms - each.last_ms < KEPT_FOR_MS)

    def _shard_of(self, subject: Subject) -> dict[Subject, RecordedRefusal]:
        return self._shards[hash(subject) % SHARDS]

    def _cut_back(self, shard: dict[Subject, RecordedRefusal]) -> None:
        newest = sorted(shard, key=lambda each: -shard[each].last_ms)
        for subject in fairest_first(newest)[KEPT_PER_SHARD:]:
            del shard[subject]
            self._ids.forget(subject)


def _newest(refusals: Iterable[RecordedRefusal]) -> list[RecordedRefusal]:
    return nlargest(MAX_FOUND, refusals, key=attrgetter("last_ms"))


def _has_any(refusal: RecordedRefusal, fingerprints: Collection[bytes]) -> bool:
    return refusal.fingerprint in fingerprints or refusal.alias in fingerprints


def is_of_a_key(refusal: RecordedRefusal) -> bool:
    """Whether it has a key, other than its address or a prefix of that."""
    address, (_, _, prefix) = parse_address(refusal.address), refusal.label.partition("/")
    if address and prefix.isascii() and prefix.isdigit() and int(prefix) <= address.bits:
        return refusal.label != address.grouped(int(prefix), int(prefix))
    return refusal.label not in ("", refusal.address)


def _is_within(text: str, network: Network) -> bool:
    address, host_bits = parse_address(text), network.max_prefixlen - network.prefixlen
    if not address or address.bits != network.max_prefixlen:
        return False
    return address.number >> host_bits == int(network.network_address) >> host_bits
