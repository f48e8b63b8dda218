"""Compiles the request path with Cython. Everything else about the package is in pyproject.toml.

A `.py` module is compiled if it has a `.pxd` beside it, and a `.pyx` takes the place of the `.py`
of its name. They call each other through C, so all of them are compiled or none.

Without a C compiler the package installs uncompiled. DRIPGATE_BUILD=compiled makes that an error,
and DRIPGATE_BUILD=uncompiled does not try.
"""

import os
import shlex
import subprocess
import sys
import sysconfig
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from tempfile import TemporaryDirectory

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path("proxy")
LINUX_ONLY = {"mutex.pyx"}
DIRECTIVES = {
    "language_level": 3,
    # Types come from the `.pxd` alone. To Cython, `str` in an annotation would refuse a subclass.
    "annotation_typing": False,
    "infer_types": True,
    # An overflow raises an error, and never wraps around.
    "overflowcheck": True,
    "auto_pickle": False,
    "binding": False,
}


def can_compile():
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc")
    with TemporaryDirectory() as folder:
        Path(folder, "probe.c").write_text("#include <Python.h>\n")
        command = [*compiler, "-c", "probe.c", "-I", sysconfig.get_path("include")]
        try:
            return subprocess.run(command, cwd=folder, capture_output=True).returncode == 0
        except OSError:
            return False


def sources():
    native = {path for path in ROOT.rglob("*.pyx")}
    typed = {path.with_suffix(".py") for path in ROOT.rglob("*.pxd")}
    found = native | {path for path in typed if path.with_suffix(".pyx") not in native}
    return sorted(path for path in found if sys.platform == "linux" or path.name not in LINUX_ONLY)


def extension_for(source):
    return Extension(
        ".".join(source.relative_to(ROOT).with_suffix("").parts),
        [str(source)],
        include_dirs=[str(source.parent)],
        depends=[str(header) for header in source.parent.glob(f"{source.stem}.h")],
        extra_compile_args=["-O2", "-g0"],
    )


class BuildExtensions(build_ext):
    """Runs Cython only when something is built, and not to answer pip's questions first."""

    def run(self):
        from Cython.Build import cythonize

        self.parallel = os.cpu_count()
        generated = cythonize(
            [extension_for(source) for source in sources()],
            build_dir="build/cython",
            include_path=[str(ROOT)],
            compiler_directives=DIRECTIVES,
            nthreads=self.parallel,
        )
        c_sources = {each.name: each.sources for each in generated}
        for extension in self.extensions:
            extension.sources = c_sources[extension.name]
        super().run()


def wanted_sources():
    wanted = os.environ.get("DRIPGATE_BUILD")
    if wanted != "uncompiled" and can_compile():
        return sources()
    if wanted == "compiled":
        sys.exit("DRIPGATE_BUILD=compiled needs a C compiler and Python's headers")
    return []


def remove_stale_modules(kept):
    """One that an earlier build left would be imported in place of its `.py`."""
    for built in [*ROOT.rglob(f"*{EXTENSION_SUFFIXES[0]}"), *Path("build").glob("lib*/**/*.so")]:
        module = Path(*built.parts[built.parts.index("dripgate") : -1], built.name.split(".")[0])
        if ROOT / module not in {source.with_suffix("") for source in kept}:
            built.unlink()


if __name__ == "__main__":
    compiled = wanted_sources()
    remove_stale_modules(compiled)
    setup(
        ext_modules=[extension_for(source) for source in compiled],
        cmdclass={"build_ext": BuildExtensions},
    )
