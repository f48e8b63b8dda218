"""The examples of the guide are what the command prints."""

from tests.support.importing import GUIDE
from tests.support.proxies import finished_command
from tests.test_docs import blocks


async def test_the_example_that_keeps_nginx(tmp_path):
    (tmp_path / "shop.conf").write_text(blocks(GUIDE, "nginx")[0])
    command, _, shown = blocks(GUIDE, "console")[0].partition("\n")
    arguments = command.removeprefix("$ dripgate ").partition(" > ")[0].split()
    status, printed = await finished_command(*arguments, cwd=tmp_path)
    assert (status, printed[printed.index("warning: ") :]) == (0, shown)


async def test_the_example_that_replaces_nginx(tmp_path):
    (tmp_path / "site.conf").write_text(blocks(GUIDE, "nginx")[1])
    status, printed = await finished_command("import-nginx", "site.conf", cwd=tmp_path)
    yaml, _, warnings = printed.partition("warning: ")
    assert (status, yaml) == (0, blocks(GUIDE, "yaml")[0])
    assert warnings.startswith("site.conf:17: allow:")
    assert warnings.endswith("3 found, 3 carried over.\n")
