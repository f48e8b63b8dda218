"""What was written against a release keeps working. Additions pass; removals and changes fail.

If one of these fails, change the code: a fixture is never rewritten.
"""

import os

import pytest

from tests.released.configs import RELEASES, check_configs
from tests.released.interfaces import INTERFACES


def test_the_first_release_is_recorded():
    assert "a3267d1" in [release.name for release in RELEASES]


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_released_configurations_load(release, tmp_path):
    errors = check_configs(release, dict(os.environ), tmp_path)
    assert not errors, "".join(errors)


@pytest.mark.parametrize("interface", INTERFACES)
async def test_released_facts_still_hold(interface, tmp_path):
    released = {
        fact
        for release in RELEASES
        for fixture in release.glob(f"{interface}.txt")
        for fact in fixture.read_text().splitlines()
    }
    assert released
    lost = released - await INTERFACES[interface](dict(os.environ), tmp_path)
    assert not lost, "\n".join(["These no longer hold:", *sorted(lost)])
