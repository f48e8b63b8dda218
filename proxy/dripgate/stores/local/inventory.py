"""The files that zones are using, and how to notice that something else has changed one."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dripgate.stores.local import table_file

# A file's inode and length. Neither changes while it is in use.
FileId = tuple[int, int]


def file_id(path: Path) -> FileId | None:
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ino, status.st_size


class Inventory:
    """One thread may change it while others ask for `damage`."""

    def __init__(self) -> None:
        # Each path's zone, and the files that may be there: two during a resize.
        self._files: dict[Path, tuple[str, list[FileId | None]]] = {}

    def __contains__(self, path: Path) -> bool:
        return path in self._files

    def add(self, zone: str, path: Path) -> None:
        self._files[path] = zone, [file_id(path)]

    @contextmanager
    def replacing(self, path: Path, successor: Path) -> Iterator[None]:
        """Within the block, `successor` may take the place of the file at `path`."""
        zone, known = self._files.get(path, (None, []))
        if zone is None:
            yield
            return
        new = file_id(successor)
        self._files[path] = zone, [*known, new]
        try:
            yield
        finally:
            self._files[path] = zone, [new] if file_id(path) == new else known

    def discard(self, path: Path) -> None:
        self._files.pop(path, None)

    def paths(self, zone: str | None = None) -> list[Path]:
        """Those of one zone, or of all."""
        return [path for path, (name, _) in self._files.copy().items() if zone in (None, name)]

    def damage(self) -> dict[str, str]:
        """For each zone with a file that is not as it was left, what has happened to it."""
        return {
            zone: f"{path} was {change}"
            for path, (zone, known) in self._files.copy().items()
            if (change := _change_in(path, known))
        }


def _change_in(path: Path, known: list[FileId | None]) -> str | None:
    # An error, such as a want of descriptors, says nothing against the file.
    with suppress(OSError):
        if (found := file_id(path)) is None:
            return "deleted"
        inode, length = found
        lengths = dict(filter(None, known))
        if inode not in lengths:
            return "replaced"
        if length < lengths[inode]:
            return "truncated"
        if found not in known or (path.suffix == ".table" and not table_file.version_of(path)):
            return "overwritten"
    return None
