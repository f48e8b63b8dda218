"""Programs that some tests need. A missing one skips them, except in CI, where it fails them."""

import asyncio
import os
import shutil
from contextlib import asynccontextmanager, suppress

import pytest

DEBIAN_PACKAGES = {
    "cc": "gcc",
    "chromedriver": "chromium-driver",
    "ip": "iproute2",
    "promtool": "prometheus",
}


def need(program):
    """The program's path."""
    # Debian puts servers in /usr/sbin, which is not on an ordinary user's PATH.
    if path := shutil.which(program) or shutil.which(program, path="/usr/sbin"):
        return path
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
