"""Today's dripgate without its compiled modules, as it runs where there is no C compiler."""

import shutil
import sys
from pathlib import Path

from benchmarks import require
from benchmarks.peers import dripgate
from benchmarks.processes import output_of
from benchmarks.setups import Ports, Setup
from scripts.past_commit import ROOT

NAME = "dripgate, uncompiled"
PROGRAM = "env"


def version() -> str:
    return dripgate.version().split()[0]


def launch(setup: Setup, ports: Ports, directory: Path) -> list[str]:
    source = directory / "proxy"
    shutil.copytree(ROOT / "proxy", source, ignore=shutil.ignore_patterns("*.so"))
    command = [PROGRAM, f"PYTHONPATH={source}", sys.executable, "-m", "dripgate"]
    build = output_of([*command, "--version"]).strip()
    require(build.endswith("(uncompiled)"), f"the copy calls itself {build}")
    _, *arguments = dripgate.launch(setup, ports, directory)
    return [*command, *arguments]
