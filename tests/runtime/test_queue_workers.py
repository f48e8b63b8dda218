"""`max_in_flight` over real workers."""

import os
import signal

import pytest

from tests.support.holding import queued
from tests.support.proxies import complete, frozen
from tests.support.wire import request, until


@pytest.fixture
def two_workers(launch, holding):
    async def start(settings="", limit=1):
        return await launch(queued(holding.url, settings, limit, "workers: 2"))

    return start


async def send_to(command, worker, target, **options):
    """Returns the request's connection once that worker has read it."""
    wire = await command.connect_to(worker)
    wire.send(request(target, **options))
    await command.connect_to(worker)
    return wire


async def test_the_limit_is_exact_and_a_freed_slot_wakes_the_other_worker(two_workers, holding):
    command = await two_workers(limit=3)
    wires = [await command.connect_to(command.workers[number % 2]) for number in range(20)]
    for number, wire in enumerate(wires):
        wire.send(request(f"/{number}"))
    await until(lambda: len(holding.held) == 3)
    await holding.answer_in_turn(20)
    assert [(await wire.read_message()).status for wire in wires] == [200] * 20
    assert holding.most_held == 3


async def test_priority_and_fairness_hold_across_workers(two_workers, holding):
    command = await two_workers("queue: {priority: $http_p, max_wait: 1m}")
    first, second = command.workers
    for number in range(3):
        await send_to(command, first, f"/greedy{number}", client="10.0.0.1")
    await send_to(command, second, "/greedy3", client="10.0.0.1")
    await send_to(command, second, "/polite", client="10.0.0.2")
    await send_to(command, second, "/urgent", client="10.0.0.1", headers={"P": 0})
    order = await holding.answer_in_turn(6)
    assert order == ["/greedy0", "/urgent", "/polite", "/greedy1", "/greedy2", "/greedy3"]


async def test_a_full_queue_displaces_a_request_of_the_other_worker(two_workers):
    command = await two_workers("queue: {size: 2}")
    first, second = command.workers
    greedy = [await send_to(command, first, f"/{n}", client="10.0.0.1") for n in range(3)]
    await send_to(command, second, "/polite", client="10.0.0.2")
    assert (await greedy[1].read_message()).status == 503


async def test_a_killed_worker_gives_back_its_slots_and_its_places(two_workers, holding):
    command = await two_workers()
    victim, survivor = command.workers
    for target in ("/in-flight", "/lost"):
        await send_to(command, victim, target)
    await send_to(command, survivor, "/waiting")
    os.kill(victim, signal.SIGKILL)
    await holding.has("/in-flight", "/waiting")


async def test_a_frozen_worker_does_not_soak_up_the_slots(two_workers, holding):
    command = await two_workers()
    victim, other = command.workers
    await send_to(command, other, "/first")
    stranded = [await send_to(command, victim, f"/stranded{number}") for number in range(3)]
    await send_to(command, other, "/waiting")
    with frozen([victim]):
        assert await holding.answer_in_turn(2) == ["/first", "/waiting"]
    assert [(await wire.read_message()).status for wire in stranded] == [503] * 3


async def test_a_reload_counts_what_is_in_flight_and_a_failed_one_changes_nothing(
    two_workers, holding, tmp_path
):
    command = await two_workers()
    for number in range(4):
        await send_to(command, command.workers[number % 2], f"/{number}")
    path = tmp_path / "dripgate.yaml"
    path.write_text(complete(queued(holding.url, "", 4, f"workers: 2\nadmin: {holding.port}"), ""))
    assert not await command.reloaded()
    path.write_text(complete(queued(holding.url, "", 2, "workers: 2"), ""))
    assert await command.reloaded()
    await holding.has("/0", "/1")
    await holding.answer_in_turn(4)
    assert holding.most_held == 2


async def test_those_who_wait_are_served_before_a_stop(two_workers, holding):
    command = await two_workers()
    wires = [await send_to(command, worker, f"/{worker}") for worker in command.workers]
    command.process.terminate()
    await command.logs("draining")
    await holding.answer_in_turn(2)
    assert [(await wire.read_message()).status for wire in wires] == [200, 200]
    assert await command.exit_status() == 0
