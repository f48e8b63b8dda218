"""Keeps the issuer's keys for the whole node: fetches them, saves them and tells the workers."""

import asyncio
import json
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from dripgate.clock import Clock
from dripgate.config.jwt import shown_url
from dripgate.frontends.key_wait import FETCH_INTERVAL_MS, KeyStatus
from dripgate.runtime.jwks_download import DownloadError, download
from dripgate.stores.local.table_file import flush
from dripgate.telemetry.totals import JwksHealth, Totals
from dripgate.tokens.key_formats import UnusableKeyError, keys_in_jwks
from dripgate.tokens.terms import TokenKey

log = logging.getLogger(__name__)

REFRESH_EVERY_MS = 5 * 60_000
SAVED_NAME = "jwks.saved"


class JwksKeeper:
    """Follows one URL. A reload that leaves the URL as it is keeps it, and causes no fetch."""

    def __init__(
        self,
        url: str,
        algorithms: frozenset[str],
        state_dir: Path | None,
        clock: Clock,
        totals: Totals,
        publish: Callable[[KeyStatus], None],
    ) -> None:
        self.url, self.algorithms = url, algorithms
        self._path = state_dir / SAVED_NAME if state_dir else None
        # Keys that were saved for another URL are another issuer's.
        self._url_hash = sha256(url.encode()).hexdigest()
        self._clock, self._totals, self._publish = clock, totals, publish
        self._status = KeyStatus(url)
        self._health = totals.jwks = JwksHealth()
        self._is_wanted = False
        self._wake = asyncio.Event()
        self._last_failure: str | None = None

    def request(self) -> None:
        """A token may need newer keys. A fetch that is under way tells every worker anyway."""
        if not self._status.is_fetching:
            self._is_wanted = True
            self._wake.set()

    async def run(self) -> None:
        if saved := await asyncio.to_thread(self._read_saved):
            self._status = replace(self._status, keys=saved[0])
            self._health.keys, self._health.fetched_ms = len(saved[0]), saved[1]
        while True:
            await self._fetch()
            await self._wait_until_due()

    async def _wait_until_due(self) -> None:
        status = self._status
        while True:
            is_urgent = self._is_wanted or status.has_failed
            due_ms = status.next_fetch_ms if is_urgent else status.asked_ms + REFRESH_EVERY_MS
            if (left_ms := due_ms - self._clock.now_ms()) <= 0:
                return
            self._wake.clear()
            timer = self._clock.call_later(left_ms, self._wake.set)
            try:
                await self._wake.wait()
            finally:
                timer.cancel()

    async def _fetch(self) -> None:
        # A worker's request of this very millisecond is what caused the fetch.
        began_ms = self._clock.now_ms() + 1
        was_wanted, self._is_wanted = self._is_wanted, False
        self._tell(replace(self._status, is_fetching=True))
        keys, accepted, failure = self._status.keys, None, None
        try:
            document = await download(self.url)
            keys, accepted = await asyncio.to_thread(_keys_in, document), document
            # They replace the last keys even so, which the issuer has withdrawn.
            if not self._can_verify(keys):
                failure = f"the answer has no key for {' or '.join(sorted(self.algorithms))}"
        except DownloadError as error:
            failure = str(error)
        except UnusableKeyError as error:
            failure = f"the answer {error}"
        except Exception as error:
            # Whatever an answer does to a library, the keys in use must stay.
            self._totals.errors.note_exception(error)
            failure = "internal error"
        self._record(keys, failure)
        # A routine refresh leaves the allowance to a rotation that may follow it.
        next_fetch_ms = self._status.next_fetch_ms
        if was_wanted or failure:
            next_fetch_ms = began_ms + FETCH_INTERVAL_MS
        self._tell(KeyStatus(self.url, keys, False, began_ms, bool(failure), next_fetch_ms))
        if accepted and self._path:
            await asyncio.to_thread(self._save, self._path, accepted, began_ms)

    def _tell(self, status: KeyStatus) -> None:
        self._status = status
        self._publish(status)

    def _can_verify(self, keys: tuple[TokenKey, ...]) -> bool:
        return any(key.algorithms & self.algorithms for key in keys)

    def _record(self, keys: tuple[TokenKey, ...], failure: str | None) -> None:
        url, health = shown_url(self.url), self._health
        self._totals.counters.events["jwks_failure" if failure else "jwks_success", ""] += 1
        if failure and failure != self._last_failure:
            has_keys = self._can_verify(keys)
            outcome = "The last keys stay in use" if has_keys else "No token has claims until then"
            log.error("jwt: cannot fetch %s, and will retry: %s. %s", url, failure, outcome)
        elif not failure and (self._last_failure or keys != self._status.keys):
            log.info("jwt: fetched %d key%s from %s", len(keys), "s" * (len(keys) != 1), url)
        self._last_failure, health.has_failed, health.keys = failure, bool(failure), len(keys)
        if not failure:
            health.fetched_ms = self._clock.now_ms()

    def _read_saved(self) -> tuple[tuple[TokenKey, ...], int] | None:
        """Returns the last run's keys, and when they were fetched."""
        if not self._path:
            return None
        try:
            first_line, _, document = self._path.read_bytes().partition(b"\n")
            header = json.loads(first_line)
            if header["url_sha256"] == self._url_hash:
                return _keys_in(document), int(header["fetched_ms"])
        except FileNotFoundError:
            pass
        except (OSError, ValueError, LookupError, TypeError):
            log.warning("jwt: %s holds no usable keys, and is ignored", self._path)
        return None

    def _save(self, path: Path, document: bytes, fetched_ms: int) -> None:
        header = json.dumps({"url_sha256": self._url_hash, "fetched_ms": fetched_ms})
        draft = path.with_suffix(".draft")
        try:
            draft.write_bytes(header.encode() + b"\n" + document)
            flush(draft)
            draft.replace(path)
        except OSError as error:
            log.warning("jwt: cannot save the keys in %s: %s", path, error.strerror)
            with suppress(OSError):
                draft.unlink()


def _keys_in(document: bytes) -> tuple[TokenKey, ...]:
    """An answer with no keys at all is taken for the issuer's fault, and not for a withdrawal."""
    if not (keys := keys_in_jwks(document, allows_secrets=False)):
        raise UnusableKeyError("has no public key for signatures")
    return keys
