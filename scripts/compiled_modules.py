"""Which modules are compiled, and whether those beside the source are up to date.

A `.py` module is compiled if it has a `.pxd` beside it, and a `.pyx` takes the place of the `.py`
of its name. They call each other through C, so all of them are compiled or none.

A build in place records a digest of every file that went into each module. Timestamps would miss
a file that was removed, or replaced by an older one.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
import sysconfig
from collections.abc import Iterable
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

# Cython's support code, which would otherwise be compiled into every module. It has no source.
SHARED_MODULE = "dripgate._cython"
LINUX_ONLY = {"mutex.pyx"}
SUFFIX = EXTENSION_SUFFIXES[0]

# By the path from the project's root. None stands for a file that does not exist.
Digests = dict[str, str | None]


def can_compile() -> bool:
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc")
    with TemporaryDirectory() as folder:
        Path(folder, "probe.c").write_text("#include <Python.h>\n")
        command = [*compiler, "-c", "probe.c", "-I", sysconfig.get_path("include")]
        try:
            return subprocess.run(command, cwd=folder, capture_output=True).returncode == 0
        except OSError:
            return False


def should_compile() -> bool:
    """Whether there is a compiler, unless DRIPGATE_BUILD decides. Exits if that cannot be met."""
    wanted = os.environ.get("DRIPGATE_BUILD", "")
    if wanted not in {"", "compiled", "uncompiled"}:
        sys.exit(f"DRIPGATE_BUILD must be compiled or uncompiled, not {wanted!r}")
    if wanted != "uncompiled" and can_compile():
        return True
    if wanted == "compiled":
        sys.exit("DRIPGATE_BUILD=compiled needs a C compiler and Python's headers")
    return False


class SourceTree:
    """The project's folder, and the modules that were compiled in place there."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._packages = root / "proxy"
        self._record_path = root / "build" / f"inputs{SUFFIX}.json"

    def sources(self) -> dict[str, Path | None]:
        """The source of each module to compile, by the module's name."""
        typed = [path.with_suffix(".py") for path in sorted(self._packages.rglob("*.pxd"))]
        native = sorted(self._packages.rglob("*.pyx"))
        found = {
            self._name_of(path): path
            for path in [*typed, *native]
            if path.exists() and (sys.platform == "linux" or path.name not in LINUX_ONLY)
        }
        return {SHARED_MODULE: None, **found}

    def built(self) -> dict[str, Path]:
        """The compiled modules that Python would import, by name."""
        return {self._name_of(path): path for path in self._packages.rglob(f"*{SUFFIX}")}

    def outdated(self) -> list[str]:
        """The modules that are not compiled from today's files."""
        record, built = self._read_record(), self.built()
        return [
            name
            for name, source in self.sources().items()
            if name not in built
            or name not in record
            or record[name] != self.digests([*record[name], *self._own_files(name, source)])
        ]

    def orphans(self) -> list[str]:
        """The compiled modules whose source or `.pxd` is gone."""
        return sorted(self.built().keys() - self.sources().keys())

    def stale(self) -> list[str]:
        """The modules that make this tree unfit to run. An uncompiled tree has none."""
        return [*self.outdated(), *self.orphans()] if self.built() else []

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            (self._root / self._built_path(name)).unlink()

    def digests(self, paths: Iterable[str]) -> Digests:
        return {path: _digest(self._root / path) for path in paths}

    def record(self, inputs: dict[str, Digests]) -> None:
        """Notes that these modules were just compiled, from files with these digests."""
        record, sources = self._read_record(), self.sources()
        for name, digests in inputs.items():
            record[name] = self.digests(self._own_files(name, sources[name])) | digests
        self._record_path.parent.mkdir(exist_ok=True)
        draft = self._record_path.with_suffix(".new")
        draft.write_text(json.dumps({version("Cython"): record}, indent=1))
        draft.replace(self._record_path)

    def _read_record(self) -> dict[str, Digests]:
        if not self._record_path.exists():
            return {}
        return json.loads(self._record_path.read_text()).get(version("Cython"), {})

    def _own_files(self, name: str, source: Path | None) -> list[str]:
        own = [source, source.with_suffix(".pxd")] if source else []
        relative = [str(path.relative_to(self._root)) for path in own]
        return ["setup.py", self._built_path(name), *relative]

    def _built_path(self, name: str) -> str:
        return f"proxy/{name.replace('.', '/')}{SUFFIX}"

    def _name_of(self, path: Path) -> str:
        return ".".join([*path.parent.relative_to(self._packages).parts, path.name.split(".")[0]])


def _digest(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else None
