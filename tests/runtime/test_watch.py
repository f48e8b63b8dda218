"""Which changes `--watch` notices. Each call of `has_stable_change` is one poll."""

import pytest

from dripgate.config.problems import ConfigError
from dripgate.runtime.watch import Watch

MAIN = "maps: {tier: {from: $uri, values_file: tiers.yaml}}\n"


def polls(watch):
    return [watch.has_stable_change() for _ in range(2)]


@pytest.fixture
def main(tmp_path):
    """Laid out as Kubernetes mounts a ConfigMap."""
    for version in ("..1", "..2"):
        (tmp_path / version).mkdir()
        (tmp_path / version / "main.yaml").write_text(MAIN)
        (tmp_path / version / "tiers.yaml").write_text(f"/a: v{version}")
    (tmp_path / "..data").symlink_to("..1")
    for name in ("main.yaml", "tiers.yaml"):
        (tmp_path / name).symlink_to(f"..data/{name}")
    return tmp_path / "main.yaml"


def edit(folder):
    (folder / "main.yaml").write_text(MAIN + "status: 503")


def rename(folder):
    (folder / "..2/main.yaml").replace(folder / "main.yaml")


def swap_link(folder):
    (folder / "..data_tmp").symlink_to("..2")
    (folder / "..data_tmp").replace(folder / "..data")


def edit_values_file(folder):
    (folder / "tiers.yaml").write_text("/a: enterprise")


@pytest.mark.parametrize("change", [edit, rename, swap_link, edit_values_file])
def test_a_change_is_noticed_once_two_polls_agree(main, change):
    watch = Watch()
    watch.load(main)
    assert polls(watch) == [False, False]
    change(main.parent)
    assert polls(watch) == [False, True]
    watch.load(main)
    assert polls(watch) == [False, False]


def test_a_file_that_is_still_growing_is_left_alone(main):
    watch = Watch()
    watch.load(main)
    for length in range(5):
        main.write_text(MAIN + "#" * (length + 1))
        assert not watch.has_stable_change()


@pytest.mark.parametrize("name", ["main.yaml", "tiers.yaml"])
def test_a_bad_file_is_tried_again_only_when_it_changes(main, name):
    watch, path = Watch(), main.with_name(name)
    watch.load(main)
    good = path.read_text()
    path.write_text("[")
    with pytest.raises(ConfigError):
        watch.load(main)
    assert polls(watch) == [False, False]
    path.write_text(good)
    assert polls(watch) == [False, True]
