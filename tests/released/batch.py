"""Runs `python -m dripgate` many times in one child process, which saves a start-up for each."""

import io
import json
import runpy
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple


class Finished(NamedTuple):
    status: int
    stdout: str
    stderr: str


def run_all(command_lines, env, folder):
    """A `Finished` for each list of arguments."""
    output = subprocess.check_output(
        [sys.executable, "-P", __file__, json.dumps(command_lines)], env=env, cwd=folder
    )
    return [Finished(*each) for each in json.loads(output)]


def _run(arguments):
    sys.argv[1:], status = arguments, 0
    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        try:
            runpy.run_module("dripgate", run_name="__main__")
        except SystemExit as stop:
            status = stop.code or 0
    return Finished(status, stdout.getvalue(), stderr.getvalue())


if __name__ == "__main__":
    json.dump([_run(arguments) for arguments in json.loads(sys.argv[1])], sys.stdout)
