"""What a running `dripgate` reports of itself, in its metrics and its access log."""

import asyncio
import json

from prometheus_client.parser import text_string_to_metric_families

from tests.support.wire import PATIENCE_S, Caller, until

OBSERVED = 'admin: {listen: "127.0.0.1:0"}\naccess_log: stdout\n'


async def metric_reaches(proxy, value, name, **labels):
    """Waits for the sum of the samples that have these labels."""
    admin = Caller(int((await proxy.logs(r"admin port is \S+:(\d+)"))[1]))
    for _ in range(PATIENCE_S * 20):
        text = (await admin.get("/metrics", headers={"Host": "localhost"})).body.decode()
        found = sum(
            sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )
        if found >= value:
            break
        await asyncio.sleep(0.05)
    assert found == value


async def logged_statuses(proxy, count):
    await until(lambda: proxy.stdout.count(b"\n") >= count)
    return [json.loads(line)["status"] for line in proxy.stdout.splitlines()]
