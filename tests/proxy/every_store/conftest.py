"""Runs each test of this folder wherever a zone's state can be kept."""

from itertools import cycle
from textwrap import dedent

import pytest

# The stores that a test's zones take in turn.
STORES = {
    "local": ["local"],
    "redis": ["redis"],
    "local+redis": ["local", "redis"],
    "redis+local": ["redis", "local"],
}


@pytest.fixture(params=STORES.values(), ids=STORES)
def limited(serve, request, prefix):
    """Starts a proxy with zones on the client's address. Without `yaml`, all apply, in order."""
    settings = ["trusted_proxies: [127.0.0.1]"]
    if "redis" in request.param:
        request.getfixturevalue("lua_clock")
        url = request.getfixturevalue("redis").url
        strict = "timeout: 10s, on_failure: closed, lease: 1d"
        settings.append(f"redis: {{url: '{url}', prefix: {prefix}, {strict}}}")

    def start(zones, yaml=None):
        lines = [*settings, "zones:"]
        lines += [
            f"  {name}: {{key: $remote_addr, size: 32k, store: {store}, {zone}}}"
            for (name, zone), store in zip(zones.items(), cycle(request.param))
        ]
        lines.append(dedent(yaml) if yaml else f"limits: [{', '.join(zones)}]")
        return serve("\n".join(lines))

    return start
