"""Random timelines through the scheduler, beside a count of what its workers were told."""

from collections import Counter
from dataclasses import dataclass
from mmap import mmap

from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from dripgate.overload.columns import MEMORY_BYTES, Columns
from dripgate.overload.scheduler import Scheduler
from dripgate.stores.local.lock import Lock
from tests.overload.test_scheduler import Machine

WORKERS, SERVERS = (1, 2, 3), (1, 2)


@dataclass
class Claim:
    worker: int
    priority: int
    server: int = 0


class SchedulerTimeline(RuleBasedStateMachine):
    @initialize(limits=st.tuples(st.integers(1, 3), st.integers(0, 2)), size=st.integers(0, 6))
    def begin(self, limits, size):
        self.scheduler = Scheduler(Columns(mmap(-1, MEMORY_BYTES)), Lock())
        self.scheduler.size[0] = self.size = size
        self.limits = dict(zip(SERVERS, limits, strict=True))
        for server, limit in self.limits.items():
            self.scheduler.servers.set_limit(server, limit)
        for pid in WORKERS:
            self.scheduler.add_worker(pid, pid)
        self.now_us, self.claims = 1, {}

    @rule(
        worker=st.sampled_from(WORKERS),
        keys=st.lists(st.integers(1, 4), min_size=1, max_size=4),
        priority=st.integers(0, 2),
    )
    def arrive(self, worker, keys, priority):
        for key in keys:
            taken = self.scheduler.take(worker, key, priority, 1, self.now_us)
            row = taken or self.scheduler.enqueue(worker, key, priority, 0, self.now_us)
            assert row not in self.claims
            self.claims[row] = Claim(worker, priority, 1 if taken else 0)
            self._collect()

    @precondition(lambda self: self.claims)
    @rule(data=st.data(), is_lost=st.booleans(), after_us=st.integers(0, 2_000_000))
    def end(self, data, is_lost, after_us):
        row = data.draw(st.sampled_from(sorted(self.claims)))
        self.now_us += after_us
        if is_lost:
            self.scheduler.note_loss(row, self.now_us)
        self._finish(row)
        self._collect()

    @rule(worker=st.sampled_from(WORKERS))
    def replace_a_dead_worker(self, worker):
        self.scheduler.remove_process(worker, self.now_us)
        self.claims = {row: each for row, each in self.claims.items() if each.worker != worker}
        assert self.scheduler.add_worker(worker, worker) == worker
        self._collect()

    @invariant()
    def slots_are_neither_exceeded_nor_leaked_nor_left_idle(self):
        held = Counter(claim.server for claim in self.claims.values())
        assert self.scheduler.length[0] == held[0] <= self.size
        for server, limit in self.limits.items():
            assert self.scheduler.servers.in_flight[server] == held[server] <= limit
            assert held[server] == limit or not held[0]

    def _finish(self, row):
        del self.claims[row]
        self.scheduler.finish(row, self.now_us)

    def _collect(self):
        granted, shed = [], []
        for worker in WORKERS:
            while row := self.scheduler.collect(worker, self.now_us):
                claim = self.claims[row]
                assert (claim.worker, claim.server) == (worker, 0)
                claim.server = self.scheduler.server_of(row)
                (granted if claim.server else shed).append(claim.priority)
                if not claim.server:
                    self._finish(row)
        waiting = [claim.priority for claim in self.claims.values() if not claim.server]
        assert all(first <= later for first in granted for later in waiting)
        assert all(kept <= last for last in shed for kept in waiting)
        assert not shed or len(waiting) == self.size


TestSchedulerTimeline = SchedulerTimeline.TestCase
TestSchedulerTimeline.settings = settings(max_examples=60, stateful_step_count=40)


@settings(max_examples=40)
@given(st.dictionaries(st.sampled_from("abcde"), st.integers(1, 50), min_size=2))
def test_keys_that_keep_waiting_get_the_same_time_to_within_one_request(work_ms):
    machine = Machine(1, size=1000)
    for key in work_ms:
        machine.ask(" ".join(f"{key}{number}" for number in range(60)))
    used_ms = dict.fromkeys(work_ms, 0)
    for _ in range(60):
        name = machine.holding[0]
        machine.finish(name, after_ms=work_ms[name[0]])
        used_ms[name[0]] += work_ms[name[0]]
        assert max(used_ms.values()) - min(used_ms.values()) <= max(work_ms.values())


@settings(max_examples=40)
@given(st.lists(st.sampled_from("abc"), min_size=1, max_size=40))
def test_a_new_key_waits_for_one_request_of_each_other_key_at_most(keys):
    machine = Machine(1)
    machine.ask(" ".join(f"{key}{number}" for number, key in enumerate(keys)))
    machine.ask("z1")
    assert machine.serve_all().split().index("z1") <= len(set(keys))
