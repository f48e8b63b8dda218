"""The ids of refused requests, as short hashes under the subjects of their refusals."""

from collections.abc import Callable, Container
from hashlib import blake2b

from dripgate.telemetry.fair_share import Subject

HASH_BYTES = 8
# A copy is quicker to make than a new one.
_new_hasher = blake2b(digest_size=HASH_BYTES).copy


def hash_of_id(request_id: str, fleet_fingerprint: Callable[[str], bytes] | None) -> bytes:
    """Keyed in a fleet, where the hash of whatever an operator types passes through Redis."""
    if fleet_fingerprint is not None:
        return fleet_fingerprint(request_id)[:HASH_BYTES]
    hasher = _new_hasher()
    hasher.update(request_id.encode("utf-8", "surrogatepass"))
    return hasher.digest()


class RefusedIds:
    """When it is full, the subjects that have the most lose their oldest."""

    __slots__ = ("_max_bytes", "_size_bytes", "hashes")

    def __init__(self, max_ids: int) -> None:
        # Each subject's are joined, oldest first.
        self.hashes: dict[Subject, bytearray] = {}
        self._size_bytes, self._max_bytes = 0, max_ids * HASH_BYTES

    def __len__(self) -> int:
        return self._size_bytes // HASH_BYTES

    def add(self, subject: Subject, hashes: bytes | bytearray) -> None:
        if (known := self.hashes.get(subject)) is None:
            self.hashes[subject] = bytearray(hashes)
        else:
            known += hashes
        self._size_bytes += len(hashes)
        if self._size_bytes > self._max_bytes:
            self._cut_to(self._max_bytes // 2)

    def subjects_with(self, id_hash: bytes) -> list[Subject]:
        return [subject for subject, hashes in self.hashes.items() if id_hash in hashes]

    def keep_only(self, subjects: Container[Subject]) -> None:
        self.hashes = {each: hashes for each, hashes in self.hashes.items() if each in subjects}
        self._size_bytes = sum(map(len, self.hashes.values()))

    def forget(self, subject: Subject) -> None:
        self._size_bytes -= len(self.hashes.pop(subject, b""))

    def _cut_to(self, size_bytes: int) -> None:
        """Each subject has an equal share, and what one does not need goes to the others."""
        self._size_bytes = 0
        for done, hashes in enumerate(sorted(self.hashes.values(), key=len)):
            share_bytes = (size_bytes - self._size_bytes) // (len(self.hashes) - done)
            del hashes[: max(0, len(hashes) - share_bytes + share_bytes % HASH_BYTES)]
            self._size_bytes += len(hashes)
