"""Keyed hashes of keys, which stand for them in a store."""

from hashlib import blake2b

# Hashing a key costs more than deciding on it, and a client's requests come in runs.
MAX_CACHED_KEYS = 2048
MAX_CACHED_KEY_LENGTH = 128


class Fingerprints:
    __slots__ = ("_cached", "_new_hasher")

    def __init__(self, secret: bytes, size_bytes: int) -> None:
        self._new_hasher = blake2b(key=secret, digest_size=size_bytes).copy
        self._cached: dict[str, bytes] = {}

    def of(self, key: str) -> bytes:
        fingerprint = self._cached.get(key)
        if fingerprint is None:
            hasher = self._new_hasher()
            hasher.update(key.encode("utf-8", "surrogatepass"))
            fingerprint = hasher.digest()
            if len(self._cached) >= MAX_CACHED_KEYS:
                self._cached.clear()
            if len(key) <= MAX_CACHED_KEY_LENGTH:
                self._cached[key] = fingerprint
        return fingerprint
