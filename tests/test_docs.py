"""The examples in the documentation are true."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import trustme

from dripgate.config import parse_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def example_folder(tmp_path_factory):
    """The shipped configurations, and the certificates that examples name."""
    folder, ca = tmp_path_factory.mktemp("examples"), trustme.CA()
    shutil.copytree(ROOT / "config", folder, dirs_exist_ok=True)
    issued = ca.issue_cert("example.com")
    ca.cert_pem.write_to_path(folder / "ca.pem")
    issued.cert_chain_pems[0].write_to_path(folder / "fullchain.pem")
    issued.private_key_pem.write_to_path(folder / "privkey.pem")
    return folder


@pytest.mark.parametrize(
    "example",
    [
        pytest.param(block, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, block in enumerate(blocks(page, "yaml"))
    ],
)
def test_every_yaml_example_loads(example, example_folder):
    parse_config(example, origin=example_folder / "example.yaml")


async def test_the_readmes_example_gives_the_refusal_it_shows(serve):
    readme = PAGES[0]
    proxy = await serve(blocks(readme, "yaml")[0].replace("http://127.0.0.1:9000", "BACKEND"))
    assert await proxy.statuses(5) == [200] * 5
    refusal = await proxy.get()
    shown = blocks(readme, "http")[0].strip().encode().splitlines()
    assert set(shown) <= {*refusal.head.splitlines(), *refusal.body.splitlines()}


@pytest.mark.parametrize("page", ["README.md", "docs/choosing-limits.md"])
def test_the_sample_log_replays_as_shown(page):
    command, _, shown = blocks(ROOT / page, "console")[0].partition("\n")
    words = [sys.executable, "-m", *command.removeprefix("$ ").split()]
    output = subprocess.run(words, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert re.fullmatch(".*".join(map(re.escape, shown.split("…\n"))), output, re.DOTALL)


def test_the_leaky_bucket_table_is_what_its_zones_do(limiter):
    page = ROOT / "docs" / "limits.md"
    zones = next(block for block in blocks(page, "yaml") if "strict:" in block)
    rows = re.findall(r"^\| `(\w+)` \| (\d+) \| (\d+) \| (\d+) \|$", page.read_text(), re.MULTILINE)
    assert len(rows) == 4
    for zone, at_once, held, refused in rows:
        expected = ["PASSED"] * int(at_once) + ["DELAYED"] * int(held) + ["REJECTED"] * int(refused)
        assert limiter(f"{zones}limits: {zone}").outcomes(10) == expected
