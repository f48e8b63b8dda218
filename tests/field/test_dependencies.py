"""An install that pyproject.toml allows must start. `make test-lowest` runs on the bounds."""

import tomllib

from packaging.requirements import Requirement

from tests.support.examples import root_under_test

# The last releases on which `dripgate run` and `dripgate schema` crash.
TOO_OLD = {"prometheus-client": "0.22.1", "pydantic": "2.11.10"}


def test_the_bounds_rule_out_libraries_on_which_a_command_crashes():
    project = tomllib.loads((root_under_test() / "pyproject.toml").read_text())["project"]
    allowed = {each.name: each.specifier for each in map(Requirement, project["dependencies"])}
    assert [name for name, version in TOO_OLD.items() if version in allowed[name]] == []
