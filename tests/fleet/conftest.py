from textwrap import dedent

import pytest

from dripgate.stores.redis import batcher, client
from dripgate.stores.redis.connection import RedisConnection
from tests.support.redis import Cluster


@pytest.fixture(autouse=True)
def frequent_heartbeats_and_probes(monkeypatch):
    monkeypatch.setattr(client, "HEARTBEAT_EVERY_S", 0.1)
    monkeypatch.setattr(batcher, "PROBE_EVERY_S", 0.02)


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with Cluster(lambda: tmp_path_factory.mktemp("shard")).running() as cluster:
        yield cluster


@pytest.fixture(params=["single", "cluster"])
def where(request):
    """The setting that leads to each kind of shared Redis."""
    if request.param == "cluster":
        return request.getfixturevalue("cluster").setting
    return f"url: '{request.getfixturevalue('redis').url}'"


@pytest.fixture
def fleet_yaml(prefix):
    """Unless a test says otherwise, a failure of Redis shows as 503, and slowness is none."""

    def write(where, zones, yaml=None, **settings):
        where = where if isinstance(where, str) else f"url: '{where.url}'"
        settings = {"prefix": prefix, "timeout": "10s", "on_failure": "closed", **settings}
        lines = [
            f"redis: {{{where}, {', '.join(f'{k}: {v}' for k, v in settings.items())}}}",
            "trusted_proxies: [127.0.0.1]",
            "zones:",
        ]
        for name, zone in ({"z": zones} if isinstance(zones, str) else zones).items():
            key = "" if "key:" in zone else "key: $remote_addr, "
            lines.append(f"  {name}: {{{key}size: 32k, {zone}}}")
        names = "z" if isinstance(zones, str) else ", ".join(zones)
        lines.append(dedent(yaml or f"limits: [{names}]\nroutes: [{{respond: {{status: 200}}}}]"))
        return "\n".join(lines)

    return write


@pytest.fixture
def node(serve, fleet_yaml, clock):
    """Starts a proxy in this process, with its own tables and its own connections to Redis."""
    return lambda *parts, clock=clock, **settings: serve(fleet_yaml(*parts, **settings), clock)


@pytest.fixture
def trips(monkeypatch):
    """For each round trip that batchers have begun, the keys of each of its script calls."""
    made, run_each = [], RedisConnection.run_each

    def noted(self, script, calls):
        made.append([keys for keys, _ in calls])
        return run_each(self, script, calls)

    monkeypatch.setattr(RedisConnection, "run_each", noted)
    return made
