"""Offer loads to backends through gates. Trials that run side by side share only the cores."""

import asyncio
import gc
import socket
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

import uvloop

from benchmarks import require
from benchmarks.overload.arrivals import BROKEN, GAVE_UP, Client, Outcome, Pace, offer, served
from benchmarks.overload.gates import Gate
from benchmarks.overload.slots import Size, SlotBackend
from benchmarks.plan import Plan
from benchmarks.processes import HOST, allow_open_files

PATIENCE_S = 1
CROWD = [f"127.0.1.{number}" for number in range(1, 5)]
POLITE = "127.0.0.2"
POLITE_LOAD = 0.125  # of the capacity; its fair share is a fifth
OPEN_FILES = 16_000
BACKLOG = 4096


@dataclass(frozen=True)
class Trial:
    gate: Gate
    size: Size
    load: float  # offered, as a multiple of the capacity


@dataclass(frozen=True)
class Result:
    trial: Trial
    polite: Client
    outcomes: list[Outcome]  # every client's
    most_held: int
    pace: Pace

    def goodput(self, start_s: float, end_s: float) -> float:
        """The answers that came in time in this span, as a share of the capacity."""
        ends_s = (each.due_s + each.latency_s for each in served(self.outcomes))
        count = sum(start_s <= each < end_s for each in ends_s)
        return count / (end_s - start_s) / self.trial.size.capacity_per_s


def run(trials: Sequence[Trial], duration_s: float, plan: Plan) -> list[Result]:
    allow_open_files(OPEN_FILES)
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server((HOST, 0))) for _ in trials]
        ports = [
            stack.enter_context(trial.gate.before(listener.getsockname()[1], plan.cores.proxy))
            for trial, listener in zip(trials, listeners, strict=True)
        ]
        # A collection would stop the generator for tens of milliseconds.
        gc.disable()
        stack.callback(gc.enable)
        results = uvloop.run(_run(trials, listeners, ports, duration_s))
    for result in results:
        odd = {each.status for each in result.outcomes} - {GAVE_UP, 200, 503}
        found = ", ".join("a broken connection" if each == BROKEN else str(each) for each in odd)
        require(not odd, f"{result.trial.gate.name}: a client got {found}")
    return results


async def _run(
    trials: Sequence[Trial], listeners: list[socket.socket], ports: list[int], duration_s: float
) -> list[Result]:
    loop = asyncio.get_running_loop()
    backends = [SlotBackend(trial.size) for trial in trials]
    groups = [_clients(trial, port) for trial, port in zip(trials, ports, strict=True)]
    with ExitStack() as stack:
        for backend, listener in zip(backends, listeners, strict=True):
            server = await loop.create_server(backend.new_protocol, sock=listener, backlog=BACKLOG)
            stack.callback(backend.hang_up)
            stack.enter_context(closing(server))
        pace = await offer([each for group in groups for each in group], duration_s, PATIENCE_S)
    return [
        Result(trial, group[0], [o for c in group for o in c.outcomes], backend.most_held, pace)
        for trial, group, backend in zip(trials, groups, backends, strict=True)
    ]


def _clients(trial: Trial, port: int) -> list[Client]:
    """The polite one is first."""
    capacity_per_s = trial.size.capacity_per_s
    each_per_s = (trial.load - POLITE_LOAD) * capacity_per_s / len(CROWD)
    crowd = [Client(address, port, each_per_s) for address in CROWD]
    return [Client(POLITE, port, POLITE_LOAD * capacity_per_s), *crowd]
