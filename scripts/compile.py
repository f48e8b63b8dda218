"""Brings the compiled modules beside the source up to date. `make compile` runs it."""

import subprocess
import sys
from pathlib import Path

from scripts.compiled_modules import SourceTree, should_compile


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
    return subprocess.call(["scripts/step", message, *build])


if __name__ == "__main__":
    sys.exit(main())
