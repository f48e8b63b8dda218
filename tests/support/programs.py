"""Programs that some tests need. A missing one skips them, except in CI, where it fails them."""

import asyncio
import os
import shutil
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest

DEBIAN_PACKAGES = {
    "cc": "gcc",
    "chromedriver": "chromium-driver",
    "ip": "iproute2",
    "promtool": "prometheus",
}
NOT_IN_DEBIAN = {"envoy", "traefik"}
# Where Debian and `make test` put programs, which is not on an ordinary user's PATH.
OTHER_FOLDERS = [
    "/usr/sbin",
    str(Path(sys.executable).parent),
    str(Path(__file__).parents[2] / "build/traefik/bin"),
]


def need(program):
    """The program's path."""
    if path := shutil.which(program) or shutil.which(program, path=os.pathsep.join(OTHER_FOLDERS)):
        return path
    if program in NOT_IN_DEBIAN:
        return go_without(f"{program} is missing; run `make gateways`, or put it on the PATH")
    package = DEBIAN_PACKAGES.get(program, program)
    return go_without(f"{program} is missing; on Debian: sudo apt-get install {package}")


def go_without(advice):
    if os.environ.get("CI") == "true":
        pytest.fail(advice, pytrace=False)
    pytest.skip(advice)


@asynccontextmanager
async def running(*command, **options):
    """A process that is killed when the block ends."""
    process = await asyncio.create_subprocess_exec(*map(str, command), **options)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()
