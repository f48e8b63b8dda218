"""Brings the compiled modules beside the source up to date. `make compile` runs it."""

import os
import subprocess
import sys
from pathlib import Path

from scripts.compiled_modules import SourceTree, should_compile

# GCC 14, which builds the image, stops on these. An older compiler would only warn.
ERRORS = ("incompatible-pointer-types", "implicit-function-declaration", "int-conversion")


def main() -> int:
    tree = SourceTree(Path())
    tree.remove(tree.orphans())
    outdated = tree.outdated()
    if not outdated:
        return 0
    if not should_compile():
        tree.remove(tree.built())
        print(
            "dripgate will run uncompiled, which is slower. To compile it, install a C compiler"
            " and Python's headers (in Debian: gcc, libc6-dev and python3-dev).",
            file=sys.stderr,
        )
        return 0
    message = f"Compiling {len(outdated)} of {len(tree.sources())} modules"
    build = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
    # Unlike CFLAGS, these are added to Python's own flags.
    flags = " ".join([os.environ.get("CPPFLAGS", ""), *(f"-Werror={name}" for name in ERRORS)])
    return subprocess.call(["scripts/step", message, *build], env=os.environ | {"CPPFLAGS": flags})


if __name__ == "__main__":
    sys.exit(main())
