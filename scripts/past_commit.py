"""The source of an earlier commit, to run beside today's with the same interpreter."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]


class MissingCommitError(Exception):
    """git is not installed, or the commit is not here, as in a shallow clone or an sdist."""


def resolve(revision: str) -> str:
    """The commit's hash, in seven digits or as many as make it unique."""
    command = ["git", "rev-parse", "--short=7", "--verify", "--end-of-options"]
    try:
        found = subprocess.run(
            [*command, f"{revision}^{{commit}}"], cwd=ROOT, capture_output=True, text=True
        )
    except FileNotFoundError:
        raise MissingCommitError("git is not installed") from None
    if found.returncode:
        raise MissingCommitError(f"git finds no commit {revision} here")
    return found.stdout.strip()


def extract(revision: str, folder: Path) -> dict[str, str]:
    """Writes the commit's files into an existing folder.

    Returns the environment variables with which `python -m dripgate`, and its workers, run them.
    """
    archive = subprocess.check_output(["git", "archive", resolve(revision)], cwd=ROOT)
    subprocess.run(["tar", "-xf", "-", "-C", folder], input=archive, check=True)
    return {"PYTHONPATH": str(folder / "proxy")}
