"""Chooses the kind of lock. All processes of one installation choose the same."""

from importlib.util import find_spec
from pathlib import Path

from dripgate.stores.local.lock import FileLock, Lock


def open_lock(folder: Path, zone: str) -> Lock:
    if find_spec("dripgate.stores.local.mutex"):
        from dripgate.stores.local import mutex

        if mutex.is_supported():
            return mutex.Mutex(folder / f"{zone}.mutex")
    return FileLock(folder / f"{zone}.lock")
