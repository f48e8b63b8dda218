"""The configurations that each release shipped or documented, and whether they still load."""

import shutil
from pathlib import Path

import trustme

from tests.released.batch import run_all

# A folder for each release, named after its commit. scripts/record_release.py writes them.
FIXTURES = Path(__file__).with_name("fixtures")
RELEASES = sorted(FIXTURES.glob("*/"))

# Variables that a configuration names without a default.
REQUIRED_ENV = {"UPSTREAM": "http://127.0.0.1:9000"}


def config_files(release):
    found = (release / "configs").rglob("*.yaml")
    return sorted(path for path in found if not path.name.endswith(".values.yaml"))


def check_configs(release, env, folder):
    """What `dripgate check` says of each configuration that it refuses."""
    shutil.copytree(release / "configs", folder / "configs")
    paths = config_files(folder)
    assert paths
    for parent in {path.parent for path in paths}:
        _write_certificates(parent)
    names = [str(path.relative_to(folder)) for path in paths]
    results = run_all([["check", "-c", name] for name in names], env | REQUIRED_ENV, folder)
    return [result.stderr for result in results if result.status]


def _write_certificates(folder):
    ca = trustme.CA()
    issued = ca.issue_cert("example.com")
    ca.cert_pem.write_to_path(folder / "ca.pem")
    issued.cert_chain_pems[0].write_to_path(folder / "fullchain.pem")
    issued.private_key_pem.write_to_path(folder / "privkey.pem")
