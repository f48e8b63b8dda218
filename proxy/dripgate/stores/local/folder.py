"""The folder that holds the local zones' files, which it creates, resizes, replaces and removes.

One process owns a folder and does all of this. Workers only open what it has prepared.
`prepare` and `remove_others` may take long, so call them from a thread, and one at a time.
"""

import logging
import re
import shutil
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from dripgate.errors import OperatorError
from dripgate.stores.local import ownership, table_file
from dripgate.stores.local.inventory import Inventory
from dripgate.stores.local.locking import lock_path, open_lock
from dripgate.stores.local.resize import Resize, Resizer
from dripgate.stores.local.specs import TableSpec, table_specs
from dripgate.stores.local.table import MONOTONIC
from dripgate.stores.local.table_file import DRAFT, draft_path
from dripgate.stores.store import ZoneSpec

log = logging.getLogger(__name__)

TABLE_NAME = re.compile(
    r"(?P<zone>.+)\.[0-9a-f]{8}\.(?P<role>keys|holders|bans|tallies|usage\d*)\.table"
)
MIB = 1 << 20


class ZoneFolder:
    def __init__(self, path: Path, is_temporary: bool = False) -> None:
        self.path = path
        # By zone, how often it has lost its state to a damaged file.
        self.resets: Counter[str] = Counter()
        self._is_temporary = is_temporary
        self._owner = ownership.Owner(path, is_temporary)
        # The files that workers may be using. Any other was left by an earlier run.
        self._live = Inventory()
        # The tables that were made for a configuration which has yet to come into force.
        self._pending: set[Path] = set()
        self._resizer = Resizer()

    @classmethod
    def temporary(cls, zones: Collection[ZoneSpec]) -> "ZoneFolder":
        needed_bytes = sum(spec.size_bytes for spec in _specs_of(Path(), zones))
        return cls(ownership.make_temporary_folder(needed_bytes), is_temporary=True)

    def close(self) -> None:
        if self._is_temporary:
            shutil.rmtree(self.path, ignore_errors=True)
        else:
            self.sync()
        self._owner.close()

    def sync(self) -> None:
        """Flushes the tables to disk, in case of a power cut. A kill loses nothing either way."""
        for path in [] if self._is_temporary else [*self._live.paths(), self.path]:
            with suppress(OSError):
                table_file.flush(path)

    @property
    def is_damaged(self) -> bool:
        """Whether a file in use has been deleted, truncated or replaced. `prepare` mends that."""
        return bool(self._live.damage()) or not self._owner.is_intact

    def stop_resizing(self) -> None:
        """Makes a `prepare` that is resizing fail at once, which loses nothing."""
        self._resizer.stop()

    def prepare(self, zones: Collection[ZoneSpec], now_ms: int) -> None:
        """Makes each zone's tables exist at their size, with whatever state they had.

        All the disk space is taken before any table is touched, so that a failure loses nothing.
        """
        clock_offset_ms = now_ms - MONOTONIC.now_ms()
        self._owner.renew()
        self._refuse_newer_formats()
        self._delete_damaged_zones()
        self._delete_drafts()
        specs = _specs_of(self.path, zones)
        usable = {path for zone in zones for path in self._usable(zone)}
        resumed = {
            spec.path
            for spec in specs
            if spec.path in usable and (spec.path in self._live or not spec.is_in_flight)
        }
        drafted = [spec for spec in specs if spec.path not in resumed or not _has_size(spec)]
        try:
            self._make_files(zones, drafted, usable)
            # Those that can turn out too small go first.
            for spec in sorted(drafted, key=lambda spec: not spec.may_be_too_small):
                if spec.path in resumed:
                    self._resize(spec, clock_offset_ms)
                else:
                    draft_path(spec.path).replace(spec.path)
                    self._pending.add(spec.path)
        finally:
            self._resizer.finish()
            self._delete_drafts()
        for spec in specs:
            if spec.path not in self._live:
                self._live.add(spec.zone, spec.path)
        if drafted:
            self.sync()
        for zone, damage in self._live.damage().items():
            raise OperatorError(f"zone {zone}: {damage}")

    def remove_others(self, zones: Collection[ZoneSpec]) -> None:
        """Once every worker has moved on to `zones`, deletes the tables of any others."""
        names = {zone.name for zone in zones}
        kept = {spec.path for spec in _specs_of(self.path, zones)}
        for path in {*self._live.paths()} - kept - {lock_path(self.path, name) for name in names}:
            self._live.discard(path)
        for path in self._tables() - kept:
            path.unlink(missing_ok=True)
            parts = TABLE_NAME.fullmatch(path.name)
            if parts and parts["role"] == "keys" and path not in self._pending:
                change = "has a new key or algorithm" if parts["zone"] in names else "is gone"
                log.warning("zone %s %s, so its state is reset", parts["zone"], change)
            elif parts and parts["role"] == "usage" and path not in self._pending:
                log.warning("the usage that zone %s had kept is deleted", parts["zone"])
        self._pending.clear()

    def _tables(self) -> set[Path]:
        return {path for path in self.path.glob("*.table") if TABLE_NAME.fullmatch(path.name)}

    def _refuse_newer_formats(self) -> None:
        for path in self._tables() - {*self._live.paths()}:
            if (table_file.version_of(path) or 0) > table_file.FORMAT_VERSION:
                raise OperatorError(
                    f"{path} was written by a newer dripgate, and is left untouched. "
                    "Upgrade, or choose another state_dir."
                )

    def _delete_damaged_zones(self) -> None:
        """All of a zone's files go together, so that no table is ever used under two locks."""
        for zone, damage in self._live.damage().items():
            log.warning("zone %s starts afresh, because %s", zone, damage)
            self.resets[zone] += 1
            # The lock was entered first, and goes last.
            for path in reversed(self._live.paths(zone)):
                path.unlink(missing_ok=True)
                self._live.discard(path)

    def _delete_drafts(self) -> None:
        for draft in self.path.glob(f"*{DRAFT}"):
            if TABLE_NAME.fullmatch(f"{draft.stem}.table"):
                draft.unlink(missing_ok=True)

    def _usable(self, zone: ZoneSpec) -> set[Path]:
        """The zone's tables that are in use, or that an earlier run left in good order."""
        found = {
            role: spec.path
            for role, spec in table_specs(self.path, zone).items()
            # Holders are processes, and those of an earlier run are gone.
            if spec.path in self._live or (role != "holders" and self._take_over(spec))
        }
        # A ban knows its key only by a fingerprint, made with the secret of the keys' table.
        return set(found.values()) if "keys" in found else set()

    def _take_over(self, spec: TableSpec) -> bool:
        """Whether an earlier run left a table that can be read. A damaged one is set aside."""
        if not spec.path.exists():
            return False
        if damage := table_file.damage_in(spec.path, spec.state_length):
            aside = spec.path.replace(spec.path.with_suffix(".damaged"))
            log.warning("%s is damaged: %s. It is set aside as %s", spec.path, damage, aside.name)
            self.resets[spec.zone] += 1
            return False
        table_file.forget_resize(spec.path)
        return True

    def _make_files(
        self, zones: Collection[ZoneSpec], drafted: list[TableSpec], usable: set[Path]
    ) -> None:
        """Makes each zone's lock, and an empty table beside each of `drafted`."""
        free_bytes = ownership.free_bytes(self.path)
        for zone in zones:
            try:
                if (path := lock_path(self.path, zone.name)) not in self._live:
                    open_lock(self.path, zone.name)
                    self._live.add(zone.name, path)
                for spec in drafted:
                    if spec.zone == zone.name:
                        _draft(spec, keeps_secret=spec.path in usable)
            except OSError as error:
                reason = error.strerror
                if ownership.is_for_want_of_space(error):
                    needed_bytes = sum(spec.size_bytes for spec in drafted)
                    reason = (
                        f"{reason}. The new tables need {needed_bytes / MIB:.1f} MiB, and "
                        f"{free_bytes / MIB:.1f} MiB is free{ownership.advice_on(error, self.path)}"
                    )
                message = f"zone {zone.name}: cannot make its table in {self.path}: {reason}"
                raise OperatorError(message) from None

    def _resize(self, spec: TableSpec, clock_offset_ms: int) -> None:
        with self._live.replacing(spec.path, draft_path(spec.path)):
            lost = self._resizer.run(
                Resize(spec, clock_offset_ms, is_in_use=spec.path in self._live)
            )
        if lost:
            message = "zone %s: %d live entries of %s did not fit its new size"
            log.warning(message, spec.zone, lost, spec.path.name)


def _specs_of(folder: Path, zones: Collection[ZoneSpec]) -> list[TableSpec]:
    return [spec for zone in zones for spec in table_specs(folder, zone).values()]


def _has_size(spec: TableSpec) -> bool:
    sets = table_file.sets_in(spec.size_bytes, spec.state_length)
    return spec.path.stat().st_size == table_file.file_bytes(sets, spec.state_length)


def _draft(spec: TableSpec, keeps_secret: bool) -> None:
    secret = table_file.secret_of(spec.path) if keeps_secret else None
    table_file.create(draft_path(spec.path), spec.size_bytes, spec.state_length, secret)
