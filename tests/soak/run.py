"""One soak, from its start to the evidence."""

import asyncio
from random import Random
from time import monotonic

from tests.soak.checks import Evidence, has_leaked, most_at_once
from tests.soak.clients import Crowd, Order
from tests.soak.faults import Saboteur
from tests.soak.processes import descriptors_of, private_memory_kib
from tests.soak.setting import SLOT_ZONES, SLOTS
from tests.soak.stage import POLL_EVERY_S, Stage
from tests.support.wire import PATIENCE_S


def soak(folder, duration_s, seed):
    # Not on uvloop, which can report a reset as a clean end of the stream.
    # `asyncio.run` would replace the thread's current loop, and leave that one unclosed.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(_soak(Stage(folder), duration_s, seed))


async def _soak(stage, duration_s, seed):
    async with stage.running():
        crowd = Crowd(stage.proxy.port, Random(seed))
        saboteur = Saboteur(stage, crowd.records, Random(seed))
        before = {name: descriptors_of(pid) for name, pid in stage.long_lived.items()}
        memory_kib, stop = {name: [] for name in stage.long_lived}, asyncio.Event()
        async with asyncio.TaskGroup() as group:
            group.create_task(crowd.run_until(stop))
            group.create_task(_sample_memory(stage, memory_kib, stop))
            try:
                await saboteur.run_for(duration_s)
            finally:
                stop.set()

        free_slots = {zone: await _free_slots(stage, zone) for zone in SLOT_ZONES}
        gauges = await _settled(lambda: _gauges(stage), lambda found: not any(found.values()))
        # This empties the pools, whose idle connections are no leak.
        for backend in stage.backends.values():
            backend.kill()
        descriptors = await _settled(
            lambda: _descriptors(stage, before),
            lambda found: not any(has_leaked(*each) for each in found.values()),
        )
    return Evidence(
        crowd.records,
        saboteur.faults,
        saboteur.setbacks,
        stage.complaints.read_text(),
        stage.proxy.stderr.decode(),
        gauges,
        free_slots,
        descriptors,
        memory_kib,
    )


async def _settled(measure, is_right):
    """The first measurement that is right, or the last. Leases and tidying take a while."""
    deadline_s = monotonic() + PATIENCE_S
    while not is_right(found := await measure()) and monotonic() < deadline_s:
        await asyncio.sleep(POLL_EVERY_S)
    return found


async def _sample_memory(stage, memory_kib, stop):
    while not stop.is_set():
        for name, pid in stage.long_lived.items():
            memory_kib[name].append(private_memory_kib(pid))
        await asyncio.sleep(POLL_EVERY_S)


async def _free_slots(stage, zone):
    async def held_at_once():
        crowd = Crowd(stage.proxy.port, Random(0))
        orders = [Order(zone, hold_s=0.3) for _ in range(SLOTS + 1)]
        await asyncio.gather(*(crowd.visit("probe", [[order]]) for order in orders))
        return most_at_once([record for record in crowd.records if record.held_s])

    return await _settled(held_at_once, lambda count: count >= SLOTS)


async def _gauges(stage):
    status = await stage.status()
    return {name: status[name] for name in ("connections", "in_flight", "waiting")}


async def _descriptors(stage, before):
    return {name: (before[name], descriptors_of(pid)) for name, pid in stage.long_lived.items()}
