"""Measure a scenario: its contenders all start, and then take turns under load."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from benchmarks import BenchmarkError, access_log, backend, checks, store, tls
from benchmarks.load import Load, Requests, flood
from benchmarks.peers import dripgate, is_dripgate, running
from benchmarks.plan import Plan
from benchmarks.processes import Cores, Server
from benchmarks.scenarios import LINGERING, Contender, Scenario
from benchmarks.setups import CONNECTIONS

WARM_UP_S = 1
HANDSHAKES_S = 2  # ample for all connections


@dataclass(frozen=True)
class Round:
    load: Load
    cpu_s: float
    redis: store.Work

    @property
    def cpu_us_per_request(self) -> float:
        return self.cpu_s / self.load.responses * 1e6


Results = dict[Contender, list[Round]]


def measure(scenario: Scenario, plan: Plan) -> Results:
    with ExitStack() as stack:
        origin = stack.enter_context(backend.running(plan.cores.load))
        rigs = []
        for contender in scenario.contenders:
            if contender.peer in plan.peers or is_dripgate(contender.peer):
                with _blaming(contender):
                    rigs.append(_Rig(contender, origin, plan.cores, stack))
        results: Results = {rig.contender: [] for rig in rigs}
        for number in range(plan.rounds):
            # The order turns round, so that a drift in the machine's speed favours nobody.
            for rig in reversed(rigs) if number % 2 else rigs:
                with _blaming(rig.contender):
                    results[rig.contender].append(rig.run_round(plan.seconds))
        for rig in rigs:
            if is_dripgate(rig.contender.peer):
                with _blaming(rig.contender):
                    checks.own_account(rig.contender, rig.ports, rig.responses)
    return results


class _Rig:
    """A contender that is running and warm, until the stack closes."""

    def __init__(self, contender: Contender, origin: Server, cores: Cores, stack: ExitStack):
        self.contender, self._origin, self._core = contender, origin, cores.load
        self.responses = 0
        setup = contender.setup
        self._redis = stack.enter_context(store.running(cores.load)) if setup.in_redis else None
        self._started_s = time.monotonic()
        redis_port = self._redis.port if self._redis else None
        self._proxy, self.ports = stack.enter_context(
            running(contender.peer, setup, cores.proxy, origin.port, redis_port)
        )
        if setup.tls:
            tls.check_handshake(self._proxy.port)
        if setup.zone == LINGERING:
            self._visit_every_key(replace(contender.requests, path=dripgate.FILL_PATH))
        elif contender.refuses and setup.keyed_by_header:
            self._visit_every_key(contender.requests)
        if setup.large_bodies:  # to tally them, wrk would gather each body, very slowly
            self._flood(contender.requests, WARM_UP_S)
        else:
            seconds = WARM_UP_S + (HANDSHAKES_S if setup.tls else 0)
            checks.warm_up(contender, self._flood(contender.requests, seconds, tally=True))

    def run_round(self, seconds: int) -> Round:
        contender = self.contender
        if contender.setup.tls:
            return self._run_round_after_handshakes(seconds)
        traffic_before, work_before = backend.traffic(self._origin), store.work(self._redis)
        cpu_before_s = self._proxy.cpu_s()
        load = self._flood(contender.requests, seconds)
        cpu_s = self._proxy.cpu_s() - cpu_before_s
        work = store.work(self._redis).since(work_before)
        forwarded = backend.traffic(self._origin).since(traffic_before)

        if contender.refuses:
            # Traefik admits a request that is half a second early, and holds it.
            is_due = time.monotonic() - self._started_s > contender.setup.zone.period_s - 1
            checks.refusing(load, forwarded, due=contender.keys if is_due else 0)
        elif contender.setup.decide_for:
            checks.admitting(load, forwarded)
        else:
            checks.forwarding(contender, load, forwarded)
        if self._redis:
            checks.use_of_redis(contender, load, work)
        return Round(load, cpu_s, work)

    def _run_round_after_handshakes(self, seconds: int) -> Round:
        """wrk connects anew for each round, and the handshakes would be much of a short one.

        So the count starts later, and takes its requests from the backend.
        """
        traffic_before = backend.traffic(self._origin)
        with ThreadPoolExecutor(1) as thread:
            flooding = thread.submit(self._flood, self.contender.requests, HANDSHAKES_S + seconds)
            time.sleep(HANDSHAKES_S)
            cpu_before_s, traffic_at_start = self._proxy.cpu_s(), backend.traffic(self._origin)
            start_s = time.monotonic()
            load = flooding.result()
        duration_s, cpu_s = time.monotonic() - start_s, self._proxy.cpu_s() - cpu_before_s
        traffic = backend.traffic(self._origin)

        early, counted = traffic_at_start.since(traffic_before), traffic.since(traffic_at_start)
        whole = backend.Traffic(
            early.connections + counted.connections, early.requests + counted.requests
        )
        checks.forwarding(self.contender, load, whole)
        return Round(
            replace(load, duration_s=duration_s, responses=counted.requests), cpu_s, store.Work()
        )

    def _visit_every_key(self, requests: Requests) -> None:
        # The margin is for the requests that wrk makes up and never sends.
        while self.responses < self.contender.keys + 2 * CONNECTIONS:
            self._flood(requests, WARM_UP_S)

    def _flood(self, requests: Requests, seconds: int, *, tally: bool = False) -> Load:
        proxy, setup = self._proxy, self.contender.setup
        load = flood(
            proxy.port,
            requests,
            self._core,
            seconds,
            first=self.responses,
            tally=tally,
            tls=setup.tls,
        )
        if setup.logged:
            access_log.check_and_empty(proxy.directory, load.responses)
        self.responses += load.responses
        return load


@contextmanager
def _blaming(contender: Contender) -> Iterator[None]:
    try:
        yield
    except BenchmarkError as error:
        raise BenchmarkError(f"{contender.name}: {error}") from error
