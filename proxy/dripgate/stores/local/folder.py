"""The folder that holds the local zones' files, which it creates, resizes and removes.

One process owns a folder and does all of this. Workers only open what it has prepared.
"""

import logging
import os
import re
import shutil
import tempfile
from collections.abc import Collection
from contextlib import ExitStack, closing, suppress
from fcntl import LOCK_EX, LOCK_NB, flock
from pathlib import Path

from dripgate.errors import OperatorError
from dripgate.stores.local import table_file
from dripgate.stores.local.locking import open_lock
from dripgate.stores.local.table import HashTable
from dripgate.stores.local.zone import TableSpec, table_specs
from dripgate.stores.store import ZoneSpec

log = logging.getLogger(__name__)

# No zone's name starts with a dot.
OWNER_FILE = ".owner"
TABLE_NAME = re.compile(r"(?P<zone>.+)\.[0-9a-f]{8}\.(?P<role>keys|holders|bans)\.table")
DRAFT = ".draft"
TEMPORARY_PREFIX = "dripgate-zones-"
SHARED_MEMORY = Path("/dev/shm")


class ZoneFolder:
    def __init__(self, path: Path, is_temporary: bool = False) -> None:
        self.path = path
        self._is_temporary = is_temporary
        # The tables that workers may be using. Any other file was left by an earlier run.
        self._live: set[Path] = set()
        # Those of them that were made for a configuration which has yet to come into force.
        self._pending: set[Path] = set()
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._owner = _take_ownership(path)
        except BlockingIOError:
            raise OperatorError(f"another dripgate is using the state_dir {path}") from None
        except OSError as error:
            raise OperatorError(f"cannot use the state_dir {path}: {error.strerror}") from None

    @classmethod
    def temporary(cls, zones: Collection[ZoneSpec]) -> "ZoneFolder":
        """In shared memory if the zones fit with room to grow. Containers get only 64 MiB."""
        needed_bytes = 3 * sum(zone.size_bytes for zone in zones)
        fits = os.access(SHARED_MEMORY, os.W_OK) and (
            shutil.disk_usage(SHARED_MEMORY).free > needed_bytes
        )
        parent = SHARED_MEMORY if fits else Path(tempfile.gettempdir())
        _remove_abandoned(parent)
        return cls(Path(tempfile.mkdtemp(prefix=TEMPORARY_PREFIX, dir=parent)), is_temporary=True)

    def close(self) -> None:
        if self._is_temporary:
            shutil.rmtree(self.path, ignore_errors=True)
        else:
            self.sync()
        os.close(self._owner)

    def sync(self) -> None:
        """Flushes the tables to disk, in case of a power cut. A kill loses nothing either way."""
        for path in [] if self._is_temporary else [*self._live, self.path]:
            with suppress(OSError):
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def prepare(self, zones: Collection[ZoneSpec], now_ms: int) -> None:
        """Makes each zone's tables exist at their size, with whatever state they had.

        All the disk space is taken before any table is touched, so that a failure loses nothing.
        """
        for path in self._tables() - self._live:
            if (table_file.version_of(path) or 0) > table_file.FORMAT_VERSION:
                raise OperatorError(
                    f"{path} was written by a newer dripgate, and is left untouched. "
                    "Upgrade, or choose another state_dir."
                )
        specs = _specs_of(self.path, zones)
        try:
            usable = {path for zone in zones for path in self._usable(zone)}
            void = {spec.path for _, spec in specs if spec.is_in_flight} - self._live
            resumed = usable - void
            drafts = [(name, spec) for name, spec in specs if _draft(name, spec, usable, resumed)]
            # Only tables of requests in flight can turn out too small, so they go first.
            for name, spec in sorted(drafts, key=lambda draft: not draft[1].is_in_flight):
                if spec.path in resumed:
                    self._resize(name, spec, now_ms)
                else:
                    spec.path.with_suffix(DRAFT).replace(spec.path)
                    self._pending.add(spec.path)
        finally:
            for draft in self.path.glob(f"*{DRAFT}"):
                if TABLE_NAME.fullmatch(f"{draft.stem}.table"):
                    draft.unlink()
        self._live |= {spec.path for _, spec in specs}
        if drafts:
            self.sync()

    def remove_others(self, zones: Collection[ZoneSpec]) -> None:
        """Once every worker has moved on to `zones`, deletes the tables of any others."""
        self._live = {spec.path for _, spec in _specs_of(self.path, zones)}
        names = {zone.name for zone in zones}
        for path in self._tables() - self._live:
            path.unlink()
            parts = TABLE_NAME.fullmatch(path.name)
            if parts and parts["role"] == "keys" and path not in self._pending:
                change = "has a new key or algorithm" if parts["zone"] in names else "is gone"
                log.warning("zone %s %s, so its state is reset", parts["zone"], change)
        self._pending.clear()

    def _usable(self, zone: ZoneSpec) -> set[Path]:
        """The zone's tables that are in use, or that an earlier run left in good order."""
        found = {
            role: spec.path
            for role, spec in table_specs(self.path, zone).items()
            # Holders are processes, and those of an earlier run are gone.
            if spec.path in self._live or (role != "holders" and _is_intact(spec))
        }
        # A ban knows its key only by a fingerprint, made with the secret of the keys' table.
        return set(found.values()) if "keys" in found else set()

    def _tables(self) -> set[Path]:
        return {path for path in self.path.iterdir() if TABLE_NAME.fullmatch(path.name)}

    def _resize(self, name: str, spec: TableSpec, now_ms: int) -> None:
        with ExitStack() as stack:
            old = stack.enter_context(closing(HashTable(spec.path)))
            new = stack.enter_context(closing(HashTable(spec.path.with_suffix(DRAFT))))
            with open_lock(self.path, name):
                _copy_live_keys(name, spec, old, new, now_ms)
                old.replace_with(new)


def _specs_of(folder: Path, zones: Collection[ZoneSpec]) -> list[tuple[str, TableSpec]]:
    return [(zone.name, spec) for zone in zones for spec in table_specs(folder, zone).values()]


def _draft(name: str, spec: TableSpec, usable: set[Path], resumed: set[Path]) -> bool:
    """Writes an empty table beside the spec's path, unless the one there has the right size."""
    secret = None
    if spec.path in resumed:
        sets = table_file.sets_in(spec.size_bytes, spec.state_length)
        if spec.path.stat().st_size == table_file.file_bytes(sets, spec.state_length):
            return False
    if spec.path in usable:
        with closing(HashTable(spec.path)) as old:
            secret = old.secret
    try:
        table_file.create(spec.path.with_suffix(DRAFT), spec.size_bytes, spec.state_length, secret)
    except OSError as error:
        message = f"zone {name}: cannot make its table in {spec.path.parent}: {error.strerror}"
        raise OperatorError(message) from None
    return True


def _is_intact(spec: TableSpec) -> bool:
    """Whether an earlier run left a table that can be read. A damaged one is set aside."""
    if not spec.path.exists():
        return False
    if damage := table_file.damage_in(spec.path, spec.state_length):
        aside = spec.path.replace(spec.path.with_suffix(".damaged"))
        log.warning("%s is damaged: %s. It is set aside as %s", spec.path, damage, aside.name)
    return not damage


def _copy_live_keys(
    name: str, spec: TableSpec, old: HashTable, new: HashTable, now_ms: int
) -> None:
    for _, fingerprint, state in old.entries():
        if spec.ranking.owed(state, now_ms):
            find = new.find_room if spec.is_in_flight else new.make_room
            slot = find(fingerprint, spec.ranking, now_ms)
            if slot < 0:
                raise OperatorError(f"zone {name}: its requests in flight need a larger size")
            new.write(slot, fingerprint, state)


def _take_ownership(folder: Path) -> int:
    descriptor = os.open(folder / OWNER_FILE, os.O_CREAT | os.O_RDWR, 0o600)
    try:
        flock(descriptor, LOCK_EX | LOCK_NB)
        os.pwrite(descriptor, b"%-10d\n" % os.getpid(), 0)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _remove_abandoned(parent: Path) -> None:
    """A killed proxy leaves its temporary folder behind, which in shared memory holds RAM."""
    for owner in parent.glob(f"{TEMPORARY_PREFIX}*/{OWNER_FILE}"):
        with suppress(OSError):
            status = owner.stat()
            # While the file is empty, its proxy may be about to lock it.
            if status.st_uid == os.getuid() and status.st_size:
                os.close(_take_ownership(owner.parent))
                shutil.rmtree(owner.parent)
