"""The examples in the pages on support and on deployment."""

import asyncio
import json
import os
from pathlib import Path

import yaml

from dripgate.config import parse_config
from dripgate.config.warnings import warnings_for
from dripgate.runtime.worker_pool import EXIT_GRACE_S
from tests.support.programs import need, running
from tests.test_docs import blocks

DOCS = Path(__file__).parents[2] / "docs"


async def test_the_walk_through_finds_a_banned_customer_and_lets_them_in(node, monkeypatch):
    need("curl")
    monkeypatch.setenv("ADMIN_TOKEN", "sesame")
    page = DOCS / "support.md"
    config, script, shown = (blocks(page, kind)[0] for kind in ("yaml", "sh", "json"))
    config = config.replace("http://127.0.0.1:9000", "BACKEND").replace(":9090", ":0")
    proxy = await node(config, "trusted_proxies: [127.0.0.1]")
    assert await proxy.statuses(10, client="192.0.2.7") == [200] * 5 + [429] * 5

    script = script.replace(":9090", f":{proxy.admin.port}")
    options = {"stdout": asyncio.subprocess.PIPE, "env": os.environ | {"no_proxy": "*"}}
    async with running("sh", "-ec", script, **options) as shell:
        listing, before, after = map(json.loads, (await shell.stdout.read()).splitlines())
    assert listing["zones"][0]["keys"][0]["uses"][0]["state"] == "refused"
    assert before.keys() == json.loads(shown).keys()
    assert (before["limit"], before["remaining"], after["remaining"]) == (5, 0, 5)
    assert before["retry_after_ms"] == before["banned_for_ms"] > 0
    assert await proxy.statuses(1, client="192.0.2.7") == [200]


def test_the_kubernetes_manifest_fits_the_file_in_it(monkeypatch):
    monkeypatch.setenv("ADMIN_TOKEN", "sesame")
    config_map, deployment, _ = yaml.safe_load_all(blocks(DOCS / "deployment.md", "yml")[0])
    config = parse_config(config_map["data"]["dripgate.yaml"])
    assert warnings_for(config) == []

    pod = deployment["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert ports == {"http": config.listen[0].address.port, "admin": config.admin.listen.port}
    pause_s = int(container["lifecycle"]["preStop"]["exec"]["command"][1])
    stop_s = pause_s + config.timeouts.drain_ms / 1000 + EXIT_GRACE_S
    assert pod["terminationGracePeriodSeconds"] > stop_s
