"""The scheduler's timelines. A request's name begins with its key: "a1" and "a2" share one."""

from mmap import mmap

from dripgate.overload.columns import MEMORY_BYTES, Columns
from dripgate.overload.scheduler import STALLED_AFTER_US, SUSPENDED_FOR_US, Scheduler
from dripgate.stores.local.lock import Lock


class Machine:
    """Two workers, whose process ids are their rows."""

    def __init__(self, *limits, size=100):
        self.scheduler = Scheduler(Columns(mmap(-1, MEMORY_BYTES)), Lock())
        self.scheduler.size[0] = size
        for server, limit in enumerate(limits, 1):
            self.scheduler.servers.set_limit(server, limit)
        for pid in (1, 2):
            self.scheduler.add_worker(pid, pid)
        self.now_us = 1
        self.rows, self.shed, self.holding, self.frozen = {}, [], [], set()

    def ask(self, names, *, worker=1, priority=5, only_server=0, key=None):
        for name in names.split():
            self.now_us += 1
            hashed = key or ord(name[0])
            row = self.scheduler.enqueue(worker, hashed, priority, only_server, self.now_us)
            self.rows[name] = row
            self.collect()

    def collect(self):
        names = {row: name for name, row in self.rows.items()}
        for worker in {1, 2} - self.frozen:
            while row := self.scheduler.collect(worker, self.now_us):
                (self.holding if self.scheduler.server_of(row) else self.shed).append(names[row])

    def finish(self, name, *, after_ms=0, is_lost=False):
        self.now_us += after_ms * 1000
        row = self.rows.pop(name)
        if name in self.holding:
            self.holding.remove(name)
        if is_lost:
            self.scheduler.note_loss(row, self.now_us)
        self.scheduler.finish(row, self.now_us)
        self.collect()

    def maintain(self, *, after_us=0):
        self.now_us += after_us
        self.scheduler.maintain(self.now_us)
        self.collect()

    def serve_all(self, **work_ms):
        """The order in which one slot is given out. A key's work is 10 ms unless it is named."""
        order = []
        while self.holding:
            order.append(self.holding[0])
            self.finish(order[-1], after_ms=work_ms.get(order[-1][0], 10))
        return " ".join(order)


def test_a_lone_key_may_use_every_slot_in_the_order_of_arrival():
    machine = Machine(2)
    machine.ask("a1 a2 a3 a4")
    assert machine.holding == ["a1", "a2"]
    machine.finish("a2")
    assert machine.holding == ["a1", "a3"]


def test_a_newcomer_cannot_take_a_slot_past_the_queue():
    machine = Machine(1)
    assert machine.scheduler.take(1, 1, 5, 1, 1)
    assert not machine.scheduler.take(1, 1, 5, 1, 1)
    machine.ask("a1")
    machine.scheduler.servers.set_limit(1, 2)
    assert not machine.scheduler.take(1, 1, 5, 1, 3)
    machine.maintain()
    assert machine.holding == ["a1"]


def test_keys_take_turns_across_workers():
    machine = Machine(1)
    machine.ask("a1 a2 a3", worker=1)
    machine.ask("b1 b2", worker=2)
    assert machine.serve_all(a=9) == "a1 b1 a2 b2 a3"


def test_a_freed_slot_wakes_the_worker_of_the_next_request():
    machine = Machine(1)
    machine.ask("a1", worker=1)
    machine.ask("b1", worker=2)
    machine.scheduler.to_wake.clear()
    machine.finish("a1")
    assert machine.scheduler.to_wake == [2]


def test_it_is_time_that_is_shared():
    machine = Machine(1)
    machine.ask("a1 a2 b1 b2 b3 b4 b5")
    assert machine.serve_all(a=35) == "a1 b1 b2 b3 b4 a2 b5"


def test_priority_comes_before_fairness():
    machine = Machine(1)
    machine.ask("a1 a2 a3", priority=0)
    machine.ask("b1", priority=9)
    machine.ask("c1", priority=1)
    assert machine.serve_all() == "a1 a2 a3 c1 b1"


def test_a_key_that_was_idle_has_saved_up_only_a_little():
    machine = Machine(1)
    for _ in range(200):
        machine.ask("a0")
        machine.serve_all()
    machine.ask("a1 a2 " + " ".join(f"b{number}" for number in range(50)))
    assert 10 < machine.serve_all().split().index("a2") <= 20


def test_a_light_key_that_returns_ranks_with_new_keys():
    machine = Machine(1)
    machine.ask("a1")
    machine.serve_all()
    for key in range(1000, 1100):
        machine.ask("x", key=key)
        machine.serve_all()
    machine.ask("b1 c1 a2 d1")
    assert machine.serve_all() == "b1 c1 a2 d1"


def test_keys_whose_hashes_meet_in_one_row_stay_apart():
    machine = Machine(1)
    machine.ask("a1 a2", key=7)
    machine.ask("b1", key=7 + (1 << 40))
    assert machine.serve_all() == "a1 b1 a2"


def test_a_full_queue_sheds_the_oldest_of_the_key_with_the_most_waiting():
    machine = Machine(1, size=3)
    machine.ask("a1 b1 a2 a3 c1")
    assert machine.shed == ["a2"]


def test_a_full_queue_sheds_the_last_priority_first():
    machine = Machine(1, size=3)
    machine.ask("a1 a2 a3")
    machine.ask("b1", priority=6)
    machine.ask("a4")
    assert machine.shed == ["b1"]


def test_a_request_that_leaves_the_queue_takes_no_slot():
    machine = Machine(1)
    machine.ask("a1 a2 a3")
    machine.finish("a2")
    assert machine.serve_all() == "a1 a3"


def test_after_a_loss_the_newest_go_first_for_half_of_its_wait():
    machine = Machine(1)
    machine.ask("a1 a2 a3 a4 a5 a6")
    machine.finish("a2", after_ms=1000, is_lost=True)
    assert machine.serve_all(a=200) == "a1 a6 a5 a3 a4"


def test_a_request_for_one_server_does_not_hold_up_the_others():
    machine = Machine(1, 1)
    machine.ask("a1 a2", only_server=1)
    machine.ask("b1")
    assert machine.holding == ["a1", "b1"]
    assert machine.scheduler.server_of(machine.rows["b1"]) == 2


def test_a_server_that_was_given_back_gets_nobody_for_a_while():
    machine = Machine(1)
    machine.ask("a1")
    machine.scheduler.put_back(machine.rows[machine.holding.pop()], machine.now_us)
    machine.maintain(after_us=SUSPENDED_FOR_US - 1)
    assert machine.holding == []
    machine.maintain(after_us=1)
    assert machine.holding == ["a1"]


def test_a_lower_limit_waits_for_requests_to_end():
    machine = Machine(2)
    machine.ask("a1 a2 a3")
    machine.scheduler.servers.set_limit(1, 1)
    machine.finish("a1")
    assert machine.holding == ["a2"]


def test_a_dead_workers_slots_go_to_the_living():
    machine = Machine(2)
    machine.ask("a1 a2 a3", worker=1)
    machine.ask("b1 b2 b3", worker=2)
    machine.scheduler.remove_process(1, machine.now_us)
    machine.holding.clear()
    machine.collect()
    assert machine.holding == ["b1", "b2"]
    assert machine.scheduler.length[0] == 1


def test_a_frozen_worker_loses_its_grants_and_its_places():
    machine = Machine(1)
    machine.frozen = {1}
    machine.ask("a1 a2", worker=1)
    machine.ask("b1", worker=2)
    machine.maintain(after_us=STALLED_AFTER_US // 2)
    assert machine.holding == []
    machine.maintain(after_us=STALLED_AFTER_US // 2)
    machine.frozen = set()
    machine.collect()
    assert (machine.holding, machine.shed) == (["b1"], ["a1", "a2"])


def test_counts_are_rebuilt_after_a_death_under_the_lock():
    machine = Machine(1)
    machine.ask("a1 a2")
    machine.scheduler.lock(machine.now_us)
    machine.scheduler.servers.in_flight[1] = machine.scheduler.length[0] = 9
    machine.scheduler.lock(machine.now_us)
    assert (machine.scheduler.servers.in_flight[1], machine.scheduler.length[0]) == (1, 1)
    assert machine.serve_all() == "a1 a2"
