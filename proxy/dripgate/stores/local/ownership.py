"""Which process owns a folder of tables, and where a temporary one goes."""

import errno
import os
import shutil
import tempfile
from contextlib import suppress
from fcntl import LOCK_EX, LOCK_NB, flock
from pathlib import Path

from dripgate.errors import OperatorError

# No zone's name starts with a dot.
OWNER_FILE = ".owner"
TEMPORARY_PREFIX = "dripgate-zones-"
SHARED_MEMORY = Path("/dev/shm")
# A resize needs room for the old table and the new.
ROOM_TO_GROW = 3


class Owner:
    """Holds a folder against every other dripgate, and makes it if need be."""

    def __init__(self, folder: Path, is_temporary: bool) -> None:
        self._folder = folder
        self._is_temporary = is_temporary
        self._descriptor = self._claim()

    def close(self) -> None:
        os.close(self._descriptor)

    @property
    def is_intact(self) -> bool:
        """False if the file that others would look at has been deleted or emptied."""
        ours = os.fstat(self._descriptor)
        try:
            return ours.st_size > 0 and os.path.samestat(ours, (self._folder / OWNER_FILE).stat())
        except OSError:
            return False

    def renew(self) -> None:
        """Claims the folder again, if the claim has been damaged."""
        _sign(self._descriptor)
        if not self.is_intact:
            before, self._descriptor = self._descriptor, self._claim()
            os.close(before)

    def _claim(self) -> int:
        folder = self._folder
        name = f"the {'folder' if self._is_temporary else 'state_dir'} {folder}"
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Once it has been deleted, anybody may make a folder of this name.
            if self._is_temporary and folder.lstat().st_uid != os.getuid():
                raise OperatorError(f"{name} belongs to another user")
            return _lock_owner_file(folder)
        except BlockingIOError:
            raise OperatorError(f"another dripgate is using {name}") from None
        except OSError as error:
            raise OperatorError(
                f"cannot use {name}: {error.strerror}{advice_on(error, folder)}"
            ) from None


def make_temporary_folder(needed_bytes: int) -> Path:
    """In shared memory if the zones fit with room to grow. Containers get only 64 MiB."""
    parents = [SHARED_MEMORY] if os.access(SHARED_MEMORY, os.W_OK) else []
    # A container with a read-only root may have none.
    with suppress(FileNotFoundError):
        parents.append(Path(tempfile.gettempdir()))
    if not parents:
        raise OperatorError("there is no writable folder for the zones. Set state_dir or TMPDIR")
    for parent in parents:
        _remove_abandoned(parent)
    # The first that has all the room that is wanted, or else the one with the most.
    parent = max(parents, key=lambda each: min(free_bytes(each), ROOM_TO_GROW * needed_bytes + 1))
    try:
        return Path(tempfile.mkdtemp(prefix=TEMPORARY_PREFIX, dir=parent))
    except OSError as error:
        message = f"cannot make a folder in {parent}: {error.strerror}{advice_on(error, parent)}"
        raise OperatorError(message) from None


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(folder).free


def is_for_want_of_space(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def advice_on(error: OSError, folder: Path) -> str:
    """What to add to the message of an error in this folder."""
    if not is_for_want_of_space(error):
        return ""
    more = "Free some space there"
    if folder.is_relative_to(SHARED_MEMORY):
        more = f"Enlarge {SHARED_MEMORY} (in Docker, with --shm-size)"
    return f". {more}, lower the zones' size, or set state_dir to a folder with more room"


def _lock_owner_file(folder: Path) -> int:
    descriptor = os.open(folder / OWNER_FILE, os.O_CREAT | os.O_RDWR, 0o600)
    try:
        flock(descriptor, LOCK_EX | LOCK_NB)
        _sign(descriptor)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _sign(descriptor: int) -> None:
    os.pwrite(descriptor, b"%-10d\n" % os.getpid(), 0)


def _remove_abandoned(parent: Path) -> None:
    """A killed proxy leaves its temporary folder behind, which in shared memory holds RAM."""
    for owner in parent.glob(f"{TEMPORARY_PREFIX}*/{OWNER_FILE}"):
        with suppress(OSError):
            status = owner.stat()
            # While the file is empty, its proxy may be about to lock it.
            if status.st_uid == os.getuid() and status.st_size:
                os.close(_lock_owner_file(owner.parent))
                shutil.rmtree(owner.parent)
