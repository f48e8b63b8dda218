"""A pytest plugin that stops a run on a stale build, or on another than DRIPGATE_BUILD names.

It runs ahead of conftest.py, whose imports a stale build could break.
"""

import os
from importlib.util import find_spec
from pathlib import Path

import pytest

from dripgate.build import describe_build
from scripts.compiled_modules import SourceTree


def pytest_load_initial_conftests(early_config):
    root = early_config.rootpath
    runs_in_place = Path(find_spec("dripgate").origin).parent.samefile(root / "proxy/dripgate")
    if runs_in_place and (stale := SourceTree(root).stale()):
        names = ", ".join(stale[:3]) + (f" and {len(stale) - 3} more" if stale[3:] else "")
        raise pytest.UsageError(f"the build is stale ({names}). Run `make compile`.")
    wanted = os.environ.get("DRIPGATE_BUILD")
    if wanted and wanted != describe_build():
        raise pytest.UsageError(f"DRIPGATE_BUILD is {wanted}, but dripgate is {describe_build()}")


def pytest_report_header():
    return f"dripgate: {describe_build()}"
