"""The names of keys in Redis. They are part of the stored format, and hold no client's text."""

from hashlib import blake2b

from dripgate.stores.fingerprints import Fingerprints
from dripgate.stores.store import ZoneSpec

FINGERPRINT_BYTES = 12


class KeyNames:
    __slots__ = ("_fingerprints", "_prefix", "bans", "nodes")

    def __init__(self, prefix: str, secret: bytes) -> None:
        self._fingerprints = Fingerprints(blake2b(secret).digest(), FINGERPRINT_BYTES)
        self._prefix = prefix
        self.nodes = f"{prefix}:nodes".encode()
        # Each entry is a banned key's name, a space and its label.
        self.bans = f"{prefix}:bans".encode()

    def fingerprint(self, key: str) -> bytes:
        return self._fingerprints.of(key)

    def key(self, zone: ZoneSpec, fingerprint: bytes) -> bytes:
        digits = fingerprint.hex()
        return f"{self._prefix}:{{{digits[:2]}}}:{zone.name}:{zone.identity}:{digits}".encode()

    def book(self, zone: ZoneSpec, entry: int, tag: int) -> list[bytes]:
        """The hash of one entry's ledgers with this tag, and the sorted set of their ends."""
        start = f"{self._prefix}:{{{tag:02x}}}:{zone.name}:{zone.identity}"
        name = f"{start}:usage{entry or ''}".encode()
        return [name, name + b":ends"]

    def outages(self, zone: ZoneSpec) -> bytes:
        return f"{self._prefix}:outages:{zone.name}:{zone.identity}".encode()

    def probe(self, tag: int) -> bytes:
        return f"{self._prefix}:{{{tag:02x}}}:probe".encode()

    def shard_probe(self, tag: int) -> bytes:
        return f"{self._prefix}:{{{tag:02x}}}:shard".encode()
