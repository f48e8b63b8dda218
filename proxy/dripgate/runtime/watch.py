"""Detects changes to the configuration's files.

It polls, and follows symlinks each time. That sees an edit in place, a rename, a Kubernetes
ConfigMap's swap of a link further up, and a change on a mount that sends no events.
"""

from pathlib import Path

from dripgate.config import load_config
from dripgate.config.settings import Config

Stamp = tuple[int, int, int, int] | None


class Watch:
    def __init__(self) -> None:
        self._loaded: dict[Path, Stamp] = {}
        self._last_seen: dict[Path, Stamp] = {}

    def load(self, path: Path) -> Config:
        """Reads the configuration, and from now on watches it and the files that it names."""
        # Before the reading, so that an edit made during it is not missed.
        before = self._loaded = {each: _stamp(each) for each in {path, *self._loaded}}

        def watch(named: Path) -> None:
            # If the load fails for this file, mending the file is then a change too.
            before.setdefault(named, _stamp(named))

        config = load_config(path, watch)
        self._loaded = {each: before.get(each) or _stamp(each) for each in {path, *config.files}}
        return config

    def has_stable_change(self) -> bool:
        """Returns whether a file has changed, and has then stayed the same for two polls.

        A half-written file may well be a valid configuration.
        """
        before, self._last_seen = self._last_seen, {path: _stamp(path) for path in self._loaded}
        return before == self._last_seen != self._loaded


def _stamp(path: Path) -> Stamp:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
