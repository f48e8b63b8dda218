"""Compiles the request path with Cython. Everything else about the package is in pyproject.toml.

Without a C compiler the package installs uncompiled. DRIPGATE_BUILD=compiled makes that an error,
and DRIPGATE_BUILD=uncompiled does not try.
"""

import os
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# pip does not put the project's folder on the path.
sys.path.insert(0, str(Path(__file__).parent))
from scripts.compiled_modules import SHARED_MODULE, SourceTree, should_compile

TREE = SourceTree(Path())
INCLUDE_PATH = ["proxy"]
C_FLAGS = ["-O2", "-g0", "-include", "scripts/cold_errors.h"]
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


def extension_for(name, source):
    return Extension(
        name,
        [str(source)] if source else [],
        include_dirs=[str(source.parent)] if source else [],
        extra_compile_args=C_FLAGS + (["-fno-plt"] if sys.platform == "linux" else []),
    )


def inputs_of(extension):
    """Its source, each `.pxd` that it reaches, and the headers beside any that declares C."""
    from Cython.Build.Dependencies import create_dependency_tree
    from Cython.Compiler.Main import CompilationOptions, Context, default_options

    options = CompilationOptions(default_options, include_path=INCLUDE_PATH)
    dependencies = create_dependency_tree(Context.from_options(options))
    for source in extension.sources:
        for path in map(Path, map(os.path.relpath, dependencies.all_dependencies(source))):
            if path.is_relative_to("proxy"):
                yield str(path)
                if b"cdef extern from" in path.read_bytes():
                    yield from map(str, path.parent.glob("*.h"))


class BuildExtensions(build_ext):
    """Compiles every module for a wheel, and only the outdated ones in place."""

    def run(self):
        if not self.inplace:
            # An earlier build's module would get into the wheel, and hide the `.py` of its name.
            for left in Path(self.build_lib).rglob("*.so"):
                left.unlink()
            self.compile(self.extensions)
            return
        TREE.remove(TREE.orphans())
        names = TREE.outdated()
        outdated = [each for each in self.extensions if each.name in names]
        # Taken first, so that a file saved during the build counts as changed.
        inputs = {each.name: TREE.digests(inputs_of(each)) for each in outdated}
        self.compile(outdated)
        TREE.record(inputs)

    def compile(self, extensions):
        from Cython.Build import cythonize

        self.force = True
        self.parallel = os.cpu_count()
        generated = cythonize(
            extensions,
            build_dir="build/cython",
            include_path=INCLUDE_PATH,
            compiler_directives=DIRECTIVES,
            shared_utility_qualified_name=SHARED_MODULE,
            force=True,
            nthreads=self.parallel,
        )
        c_sources = {each.name: each.sources for each in generated}
        for extension in extensions:
            extension.sources = c_sources[extension.name]
        every_extension, self.extensions = self.extensions, extensions
        super().run()
        self.extensions = every_extension


if __name__ == "__main__":
    sources = TREE.sources() if should_compile() else {}
    setup(
        ext_modules=[extension_for(name, source) for name, source in sources.items()],
        cmdclass={"build_ext": BuildExtensions},
    )
