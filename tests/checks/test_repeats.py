"""nginx asks again after an internal redirect, and that is not charged."""

import pytest

from tests.checks.asking import check, deciding, verdict
from tests.support.proxies import complete, proxy_command

ONCE = "zones: {once: {key: all, rate: 1r/m}}\nroutes: [{limits: once}]\n"
ID = {"X-Request-Id": "5f2b"}


@pytest.mark.parametrize(
    ("second", "status"),
    [
        ({"headers": ID}, 200),
        ({"headers": ID, "method": "POST"}, 200),
        ({"headers": {"X-Request-Id": "5f2c"}}, 429),
        ({"headers": ID, "target": "/b"}, 429),
        ({"headers": ID, "host": "other.example"}, 429),
        ({"headers": ID, "client": "192.0.2.2"}, 429),
    ],
)
async def test_a_repeat_has_the_same_id_address_and_url(serve, second, status):
    proxy = await serve(deciding("nginx", ONCE))
    assert await verdict(proxy, "nginx", headers=ID) == 200
    assert await verdict(proxy, "nginx", **second) == status


@pytest.mark.parametrize(
    ("gateway", "headers", "admitted"), [("nginx", ID, 11), ("nginx", {}, 1), ("caddy", ID, 1)]
)
async def test_repeats_are_bounded_and_only_nginxs(serve, gateway, headers, admitted):
    proxy = await serve(deciding(gateway, ONCE))
    statuses = [await verdict(proxy, gateway, headers=headers) for _ in range(14)]
    assert statuses == [200] * admitted + [429] * (14 - admitted)


async def test_a_refused_check_is_refused_again(serve):
    proxy = await serve(deciding("nginx", ONCE))
    await verdict(proxy, "nginx")
    assert [await verdict(proxy, "nginx", headers=ID) for _ in range(2)] == [429, 429]


async def test_another_worker_knows_the_repeat(tmp_path):
    path = tmp_path / "dripgate.yaml"
    path.write_text(complete(deciding("nginx", f"workers: 2\n{ONCE}"), ""))
    async with proxy_command("run", "-c", str(path)) as node:
        wires = [await node.connect_to(worker) for worker in node.workers]
        statuses = []
        for wire, headers in zip([*wires, wires[1]], [ID, ID, {}], strict=True):
            wire.send(check("nginx", headers=headers))
            statuses.append((await wire.read_message()).status)
    assert statuses == [200, 200, 403]


async def test_a_repeat_is_not_counted_as_another_request(serve):
    proxy = await serve(deciding("nginx", "routes: [{path: /}]"))
    for _ in range(2):
        assert await verdict(proxy, "nginx", headers={"X-Request-Id": "a"}) == 200
    assert proxy.worker.state.counters.requests.as_dict() == {("/", 200): 1}
