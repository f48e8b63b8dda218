"""dripgate as of another commit, for `--against`. It runs on today's interpreter and libraries."""

import compileall
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from benchmarks import BenchmarkError
from benchmarks.peers import dripgate
from benchmarks.processes import output_of
from benchmarks.setups import Ports, Setup
from scripts import past_commit

BUILD_TIMEOUT_S = 900


class PastDripgate:
    PROGRAM = "env"

    def __init__(self, revision: str, folder: Path) -> None:
        self.NAME = f"dripgate at {past_commit.resolve(revision)}"
        env = past_commit.extract(revision, folder)
        variables = [f"{name}={value}" for name, value in env.items()]
        self.command = [self.PROGRAM, *variables, sys.executable, "-m", "dripgate"]
        if (folder / "setup.py").exists():
            click.echo(f"Building {self.NAME}", err=True)
            # An editable install compiles in place. With --target, it leaves our own install alone.
            options = ["--no-deps", "--target", f"{folder}/.installed", "--editable", str(folder)]
            output_of([sys.executable, "-m", "pip", "install", *options], BUILD_TIMEOUT_S)
        # Both sides get their bytecode now, so that neither pays for it in a timed run.
        for root in (folder, past_commit.ROOT):
            compileall.compile_dir(root / "proxy", quiet=1)

    def version(self) -> str:
        return "on the same libraries"

    def launch(self, setup: Setup, ports: Ports, directory: Path) -> list[str]:
        _, *arguments = dripgate.launch(setup, ports, directory)
        return [*self.command, *arguments]

    def launch_with(self, settings: dict[str, Any], ports: Ports, directory: Path) -> list[str]:
        _, *arguments = dripgate.launch_with(settings, ports, directory)
        return [*self.command, *arguments]


def _prepared(
    context: click.Context, option: click.Parameter, revision: str | None
) -> PastDripgate | None:
    if revision is None:
        return None
    folder = context.with_resource(tempfile.TemporaryDirectory(prefix="dripgate-bench-"))
    try:
        return PastDripgate(revision, Path(folder))
    except (past_commit.MissingCommitError, BenchmarkError) as error:
        raise click.BadParameter(str(error)) from None


against_option = click.option(
    "--against", metavar="COMMIT", callback=_prepared, help="Also measure dripgate as of COMMIT."
)
