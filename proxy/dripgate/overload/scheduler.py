"""One upstream's slots and queue, in memory that all of a machine's workers share.

A request has a row from when it asks for a slot until it gives the slot back. Whichever worker
frees a slot grants it to the next request, in the mailbox of that request's worker.

The requests' rows are the truth, and a row's state is written last. Counts and lists are derived
from them, and are rebuilt if a worker has died while it held the lock.
"""

from dripgate.overload.columns import Columns
from dripgate.overload.flows import Flows
from dripgate.overload.lists import Lists
from dripgate.overload.samples import Samples
from dripgate.overload.servers import ServerSlots
from dripgate.stores.local.lock import Lock
from dripgate.stores.local.words import order_stores

MAX_QUEUE_SIZE = 10_000
# For the requests that wait and those in flight.
REQUEST_ROWS = 1 << 15
WORKER_ROWS = 1024
# A row's states. A request that is granted or shed is in a mailbox until its worker collects it.
FREE, WAITING, GRANTED, HOLDING, SHED, TOLD = 0, 1, 2, 3, 4, 5
# A worker that leaves its mail for this long is frozen, and would be granted every slot in the end.
STALLED_AFTER_US = 1_000_000
SUSPENDED_FOR_US = 250_000


class Scheduler:
    """Call every method between `lock` and `unlock`. Afterwards, wake the workers in `to_wake`."""

    __slots__ = (
        "_arrived_us",
        "_changing",
        "_flow",
        "_flows",
        "_free",
        "_granted_us",
        "_highest",
        "_lock",
        "_mail",
        "_mailed_us",
        "_pid",
        "_server",
        "_state",
        "_worker",
        "address",
        "length",
        "samples",
        "servers",
        "size",
        "to_wake",
    )

    def __init__(self, columns: Columns, lock: Lock) -> None:
        self._lock = lock
        self._changing = columns.take()
        # How many requests may wait, which only the supervisor sets, and how many do.
        self.size, self.length = columns.take(), columns.take()
        self.servers = ServerSlots(columns)
        self.samples = Samples(columns)
        # By request.
        self._state, self._worker = columns.take(REQUEST_ROWS), columns.take(REQUEST_ROWS)
        self._flow, self._server = columns.take(REQUEST_ROWS), columns.take(REQUEST_ROWS)
        self._arrived_us = arrived_us = columns.take(REQUEST_ROWS)
        self._granted_us = columns.take(REQUEST_ROWS)
        self._free, self._highest = Lists(columns, 1, REQUEST_ROWS), columns.take()
        self._flows = Flows(columns, arrived_us)
        # By worker: its process, where to wake it, its mail, and since when that has lain unread.
        self._pid, self.address = columns.take(WORKER_ROWS), columns.take(WORKER_ROWS)
        self._mail = Lists(columns, WORKER_ROWS, REQUEST_ROWS)
        self._mailed_us = columns.take(WORKER_ROWS)
        self.to_wake: list[int] = []

    def lock(self, now_us: int) -> None:
        self._lock.acquire()
        self._begin_changes(now_us)

    def try_lock(self, now_us: int) -> bool:
        if not self._lock.try_acquire():
            return False
        self._begin_changes(now_us)
        return True

    def unlock(self) -> None:
        order_stores()
        self._changing[0] = False
        self._lock.release()

    # Workers.

    def add_worker(self, pid: int, address: int) -> int:
        """Returns its row, or 0 if there is none left."""
        for worker in range(1, WORKER_ROWS):
            if not self._pid[worker]:
                self.address[worker], self._pid[worker] = address, pid
                return worker
        return 0

    def remove_process(self, pid: int, now_us: int) -> None:
        """Frees all that a worker had, once it has ended."""
        for request in range(1, self._highest[0] + 1):
            if self._pid[self._worker[request]] == pid:
                self._state[request] = FREE
        for worker in range(1, WORKER_ROWS):
            if self._pid[worker] == pid:
                self._pid[worker] = 0
        self._rebuild(now_us)

    def collect(self, worker: int, now_us: int) -> int:
        """The next of its requests that has been granted a slot or shed, or 0."""
        request = self._mail.first[worker]
        if request:
            self._mail.remove(worker, request)
            self._mailed_us[worker] = now_us
            self._state[request] = HOLDING if self._state[request] == GRANTED else TOLD
        return request

    def maintain(self, now_us: int) -> None:
        """Uses slots that came by no request's end, such as by a higher limit. Call it often."""
        for worker in range(1, WORKER_ROWS):
            if self._mail.first[worker] and now_us - self._mailed_us[worker] >= STALLED_AFTER_US:
                self._shed_all_of(worker, now_us)
        self._dispatch(now_us)

    # Requests.

    def take(self, worker: int, key: int, priority: int, server: int, now_us: int) -> int:
        """A slot at once, if the server has one and nobody waits. Returns the request, or 0."""
        if self.length[0] or not self.servers.has_room(server):
            return 0
        request = self._new_request(worker, self._flows.find(key, priority, 0, now_us), now_us)
        if request:
            self._occupy(request, server, now_us)
            self._set_state(request, HOLDING)
        return request

    def enqueue(self, worker: int, key: int, priority: int, only_server: int, now_us: int) -> int:
        """Returns the request, whose fate comes by mail, or 0 if every row is taken.

        With an `only_server`, it waits for that server's slots alone.
        """
        flow = self._flows.find(key, priority, only_server, now_us)
        request = self._new_request(worker, flow, now_us)
        if request:
            self._wait(request, now_us)
        return request

    def server_of(self, request: int) -> int:
        """Where the request has its slot, or 0 if it was shed."""
        return self._server[request] if self._state[request] == HOLDING else 0

    def put_back(self, request: int, now_us: int) -> None:
        """The request cannot use its server, which is probably down. It waits for another."""
        self.servers.suspend(self._server[request], now_us + SUSPENDED_FOR_US)
        self._vacate(request, now_us)
        self._wait(request, now_us)

    def note_loss(self, request: int, now_us: int) -> None:
        """Its client has given up, or its time in the queue is over."""
        if self._state[request] == WAITING or self._granted_us[request] > self._arrived_us[request]:
            self._flows.note_loss(now_us - self._arrived_us[request], now_us)

    def observe(self, request: int, route: int, outcome: int, latency_us: int, now_us: int) -> None:
        """Tells an adaptive limit how a request ended at its server. Call it before `finish`."""
        if self._state[request] == HOLDING:
            self.samples.add(self._server[request], route, outcome, latency_us)

    def finish(self, request: int, now_us: int) -> None:
        """Frees its slot or its place in the queue, whichever it has."""
        state = self._state[request]
        if state in (GRANTED, SHED):
            self._mail.remove(self._worker[request], request)
        if state in (GRANTED, HOLDING):
            self._vacate(request, now_us)
        elif state == WAITING:
            self._stop_waiting(request)
        self._set_state(request, FREE)
        self._free.prepend(0, request)
        self._dispatch(now_us)

    def _new_request(self, worker: int, flow: int, now_us: int) -> int:
        request = self._free.first[0]
        if request:
            self._free.remove(0, request)
        elif self._highest[0] + 1 < REQUEST_ROWS:
            request = self._highest[0] = self._highest[0] + 1
        else:
            return 0
        self._worker[request], self._flow[request] = worker, flow
        self._arrived_us[request], self._granted_us[request] = now_us, 0
        return request

    def _wait(self, request: int, now_us: int) -> None:
        self._start_waiting(request)
        self._set_state(request, WAITING)
        self._dispatch(now_us)
        while self.length[0] > self.size[0]:
            displaced = self._flows.to_displace()
            self.note_loss(displaced, now_us)
            self._stop_waiting(displaced)
            self._send(displaced, SHED, now_us)

    def _dispatch(self, now_us: int) -> None:
        """Grants the free slots, one server after another."""
        has_granted = True
        while has_granted and self.length[0]:
            has_granted = False
            for server in range(1, self.servers.highest() + 1):
                if not self.servers.may_grant(server, now_us):
                    continue
                if request := self._flows.next_for(server, now_us):
                    self._stop_waiting(request)
                    self._occupy(request, server, now_us)
                    self._send(request, GRANTED, now_us)
                    has_granted = True

    def _send(self, request: int, state: int, now_us: int) -> None:
        worker = self._worker[request]
        if not self._mail.first[worker]:
            self._mailed_us[worker] = now_us
            self.to_wake.append(worker)
        self._mail.append(worker, request)
        self._set_state(request, state)

    def _start_waiting(self, request: int) -> None:
        self._flows.add_waiting(self._flow[request], request)
        self.length[0] += 1

    def _stop_waiting(self, request: int) -> None:
        self._flows.remove_waiting(self._flow[request], request)
        self.length[0] -= 1

    def _occupy(self, request: int, server: int, now_us: int) -> None:
        self._server[request], self._granted_us[request] = server, now_us
        self.servers.occupy(server)
        self._flows.begin_hold(self._flow[request], now_us)

    def _vacate(self, request: int, now_us: int) -> None:
        self.servers.vacate(self._server[request])
        held_us = max(0, now_us - self._granted_us[request])
        self._flows.end_hold(self._flow[request], held_us, now_us)

    def _set_state(self, request: int, state: int) -> None:
        order_stores()
        self._state[request] = state

    # After a fault.

    def _begin_changes(self, now_us: int) -> None:
        if self._changing[0]:
            self._rebuild(now_us)
        self._changing[0] = True
        order_stores()

    def _shed_all_of(self, worker: int, now_us: int) -> None:
        has_any = False
        for request in range(1, self._highest[0] + 1):
            if self._worker[request] == worker and self._state[request] in (WAITING, GRANTED):
                self._state[request], has_any = SHED, True
        self._mailed_us[worker] = now_us
        if has_any:
            self._rebuild(now_us)

    def _rebuild(self, now_us: int) -> None:
        self.length[0] = 0
        self.servers.vacate_all()
        self._flows.clear()
        self._free.clear()
        self._mail.clear()
        arrivals = [(self._arrived_us[each], each) for each in range(1, self._highest[0] + 1)]
        for _, request in sorted(arrivals):
            state = self._state[request]
            if state == FREE:
                self._free.append(0, request)
            elif state == WAITING:
                self._start_waiting(request)
            if state in (GRANTED, HOLDING):
                self.servers.occupy(self._server[request])
                self._flows.begin_hold(self._flow[request], now_us)
            if state in (GRANTED, SHED):
                self._send(request, state, now_us)
        self._dispatch(now_us)
