"""A concurrency zone's `max_wait` over real workers, in each store."""

import os
import signal

import pytest

from tests.runtime.test_queue_workers import send_to
from tests.support.observing import OBSERVED, metric_reaches
from tests.support.proxies import complete
from tests.support.wire import request, until


@pytest.fixture(params=["local", "redis"])
def yaml(request, holding, prefix):
    settings = ""
    if request.param == "redis":
        url = request.getfixturevalue("redis").url
        strict = "timeout: 10s, on_failure: closed, lease: 3s"
        settings = f"redis: {{url: '{url}', prefix: {prefix}, {strict}}}"

    def write(limit=1, max_wait="1m"):
        zone = f"key: $remote_addr, algorithm: concurrency, limit: {limit}, max_wait: {max_wait}"
        routes = f"routes: [{{upstream: '{holding.url}', limits: z}}]"
        return f"{OBSERVED}workers: 2\n{settings}\nzones: {{z: {{{zone}}}}}\n{routes}"

    return write


async def test_the_limit_is_exact_and_each_request_is_counted_once(launch, yaml, holding):
    command = await launch(yaml(limit=3))
    wires = [await command.connect_to(command.workers[number % 2]) for number in range(20)]
    for number, wire in enumerate(wires):
        wire.send(request(f"/{number}"))
    await metric_reaches(command, 17, "dripgate_waiting_requests")
    await until(lambda: len(holding.held) == 3)
    await holding.answer_in_turn(20)
    assert [(await wire.read_message()).status for wire in wires] == [200] * 20
    assert holding.most_held == 3
    await metric_reaches(command, 20, "dripgate_decisions_total", zone="z")
    await metric_reaches(command, 17, "dripgate_delay_seconds_count", zone="z")


async def test_a_killed_workers_slot_goes_to_the_other(launch, yaml, holding):
    command = await launch(yaml())
    victim, survivor = command.workers
    for target in ("/held", "/lost"):
        await send_to(command, victim, target)
        await until(lambda: holding.held)
    await send_to(command, survivor, "/waiting")
    os.kill(victim, signal.SIGKILL)
    await holding.has("/held", "/waiting")


async def test_waiters_outlast_a_reload_and_a_stop(launch, yaml, holding, tmp_path):
    command = await launch(yaml())
    wires = [await send_to(command, command.workers[n % 2], f"/{n}") for n in range(4)]
    await metric_reaches(command, 3, "dripgate_waiting_requests")
    (tmp_path / "dripgate.yaml").write_text(complete(yaml(max_wait=0), ""))
    assert await command.reloaded()
    assert (await command.get()).status == 429
    command.process.terminate()
    await command.logs("draining")
    await holding.answer_in_turn(4)
    assert [(await wire.read_message()).status for wire in wires] == [200] * 4
    assert (holding.most_held, await command.exit_status()) == (1, 0)
