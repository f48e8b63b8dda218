"""The lower bounds in pyproject.toml are versions that the suite runs on."""

import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize("line", PROJECT["dependencies"] + PROJECT["optional-dependencies"]["grpc"])
def test_each_library_has_a_lower_bound_and_the_lowest_run_is_on_it(line, pytestconfig):
    requirement = Requirement(line)
    [bound] = [Version(each.version) for each in requirement.specifier if each.operator == ">="]
    installed = Version(version(requirement.name))
    assert installed == bound if pytestconfig.getoption("lowest") else installed >= bound
