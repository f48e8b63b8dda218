"""A proxy in virtual time, around the real scheduler and the real tuner. Times are in seconds."""

from mmap import mmap
from random import Random
from statistics import fmean

from dripgate.overload.columns import MEMORY_BYTES, Columns
from dripgate.overload.samples import ERROR, TIMED_OUT
from dripgate.overload.scheduler import Scheduler
from dripgate.overload.tuner import LimitTuner
from dripgate.stores.local.lock import Lock
from tests.overload.backends import Pool, Timeline
from tests.overload.clients import DISTRIBUTIONS, Attempt

SERVER, PRIORITY = 1, 5
QUEUE_SIZE, MAX_WAIT_S = 1000, 10.0
BOUNDS = 2, 500
MAINTAIN_S, TUNE_S = 0.05, 0.1
# A round trip takes this much longer than the backend does. Waking a worker takes half as long.
JITTER_S = 0.0002, 0.002
# Half the time the machine is busy, which multiplies the jitter, in spells of this mean length.
BUSY_FACTOR, SPELL_S = 4, 1.0
# The whole proxy stops for this long, on average this often.
PAUSE_S, PAUSE_EVERY_S = (0.02, 0.1), 5.0
READ_TIMEOUT_S = 60.0


class Simulation:
    def __init__(self, seed, slots, backend=Pool):
        self.random = Random(seed)
        self.timeline = Timeline()
        self.backend = backend(self.timeline, slots)
        # Added to each answer's latency, whatever the load.
        self.delay_s = 0.0
        # ERROR makes the backend fail at once, and TIMED_OUT makes it hang.
        self.fault = None

    def proxy(self, limit="adaptive", workers=2):
        return Proxy(self, limit, workers)

    def run_until(self, time):
        self.timeline.run_until(time)


class Worker:
    def __init__(self, memory, pid):
        self.pid = pid
        self.scheduler = Scheduler(Columns(memory), Lock())
        self.row = self.scheduler.add_worker(pid, pid)
        self.waiting = {}
        self.is_alive, self.is_maintaining = True, False


class Proxy:
    def __init__(self, simulation, limit, workers):
        self._simulation, self._random = simulation, simulation.random
        self._timeline = simulation.timeline
        self._memory = mmap(-1, MEMORY_BYTES)
        self.scheduler = Scheduler(Columns(self._memory), Lock())
        self.scheduler.size[0] = QUEUE_SIZE
        self.workers = [Worker(self._memory, pid) for pid in range(1, workers + 1)]
        self._paused_until = 0.0
        # The limit after each step of the tuner.
        self.limits = []
        self._tuner = None
        if limit == "adaptive":
            self._tuner = LimitTuner(self.scheduler, SERVER, *BOUNDS)
            self._soon(0, self._tune)
        else:
            self.scheduler.servers.set_limit(SERVER, limit)
        self._pause_later()
        self._begin_spell(self._random.random() < 0.5)

    def serve(self, clients):
        self._timeline.at(max(clients.starts, self._timeline.now), self._generate, clients)
        return clients

    def limits_in(self, since, until):
        return [limit for time, limit in self.limits if since <= time < until]

    def mean_limit(self, since, until):
        return fmean(self.limits_in(since, until))

    def kill(self, worker):
        worker.is_alive = False
        self.workers.remove(worker)
        self.scheduler.remove_process(worker.pid, self._now_us())
        self._wake(self.scheduler)

    # Clients.

    def _generate(self, clients):
        now = self._timeline.now
        if now >= clients.ends:
            return
        self._timeline.at(now + self._random.expovariate(clients.rate), self._generate, clients)
        if clients.shape is None or self._random.random() < clients.shape(now):
            key = clients.keys[int(self._random.random() * len(clients.keys))]
            # The proxy's keys are hashes.
            self._send(clients, key * 0x9E3779B97F4A7C15 % (1 << 62), clients.retries)

    def _send(self, clients, key, retries):
        attempt = Attempt(clients, key, retries, self._timeline.now)
        self._soon(0, self._arrive, attempt)

    def _conclude(self, attempt, is_served):
        if attempt.is_over:
            return
        attempt.is_over = True
        clients, now = attempt.clients, self._timeline.now
        is_served = is_served and now - attempt.sent <= clients.upload_s + clients.patience_s
        clients.attempts.append((attempt.sent, now, is_served))
        if not is_served and attempt.retries:
            self._send(clients, attempt.key, attempt.retries - 1)

    # A request's way through a worker.

    def _arrive(self, attempt):
        worker = attempt.worker = self.workers[int(self._random.random() * len(self.workers))]
        scheduler, now_us, clients = worker.scheduler, self._now_us(), attempt.clients
        patience_s = clients.upload_s + clients.patience_s
        self._soon(attempt.sent + patience_s - self._timeline.now, self._leave, attempt)
        attempt.row = scheduler.take(worker.row, attempt.key, PRIORITY, SERVER, now_us)
        if attempt.row:
            self._upload(attempt)
            return
        attempt.row = scheduler.enqueue(worker.row, attempt.key, PRIORITY, 0, now_us)
        worker.waiting[attempt.row] = attempt
        if patience_s > MAX_WAIT_S:
            self._soon(MAX_WAIT_S, self._expire, attempt)
        if not worker.is_maintaining:
            worker.is_maintaining = True
            self._soon(MAINTAIN_S, self._maintain, worker)
        self._wake(scheduler, worker)

    def _expire(self, attempt):
        if attempt.worker.waiting.get(attempt.row) is attempt:
            self._leave(attempt)

    def _leave(self, attempt):
        worker = attempt.worker
        if attempt.row and worker.is_alive and not attempt.is_over:
            worker.scheduler.note_loss(attempt.row, self._now_us())
            if worker.waiting.pop(attempt.row, None):
                self._finish(attempt)
        self._conclude(attempt, False)

    def _collect(self, worker):
        while worker.is_alive and (row := worker.scheduler.collect(worker.row, self._now_us())):
            attempt = worker.waiting.pop(row)
            if worker.scheduler.server_of(row):
                self._upload(attempt)
            else:
                self._finish(attempt)
                self._conclude(attempt, False)

    def _upload(self, attempt):
        if attempt.clients.upload_s:
            self._soon(attempt.clients.upload_s, self._forward, attempt)
        else:
            self._forward(attempt)

    def _forward(self, attempt):
        attempt.forwarded = self._timeline.now
        clients, fault = attempt.clients, self._simulation.fault
        if fault is None:
            work_s = clients.work_s * DISTRIBUTIONS[clients.distribution](self._random)
            self._simulation.backend.submit(work_s, self._return, attempt)
        else:
            self._soon(JITTER_S[1] if fault == ERROR else READ_TIMEOUT_S, self._end, attempt, fault)

    def _return(self, attempt):
        delay_s = self._jitter_s() + self._simulation.delay_s
        self._soon(delay_s, self._end, attempt, attempt.clients.outcome)

    def _end(self, attempt, outcome):
        if not attempt.worker.is_alive:
            return
        if self._tuner:
            latency_us = int((self._timeline.now - attempt.forwarded) * 1e6)
            route = attempt.clients.route
            attempt.worker.scheduler.observe(
                attempt.row, route, outcome, latency_us, self._now_us()
            )
        if self._tuner or not attempt.clients.body_s:
            self._finish(attempt)
        else:
            self._soon(attempt.clients.body_s, self._finish, attempt)
        self._conclude(attempt, outcome not in (ERROR, TIMED_OUT))

    def _finish(self, attempt):
        row, attempt.row = attempt.row, 0
        attempt.worker.scheduler.finish(row, self._now_us())
        self._wake(attempt.worker.scheduler, attempt.worker)

    def _wake(self, scheduler, caller=None):
        while scheduler.to_wake:
            row = scheduler.to_wake.pop()
            for worker in self.workers:
                if worker.row == row:
                    self._soon(
                        0 if worker is caller else self._jitter_s() / 2, self._collect, worker
                    )

    # Timers.

    def _maintain(self, worker):
        worker.is_maintaining = worker.is_alive and bool(worker.waiting)
        if worker.is_maintaining:
            worker.scheduler.maintain(self._now_us())
            self._wake(worker.scheduler, worker)
            self._soon(MAINTAIN_S, self._maintain, worker)

    def _tune(self):
        self._tuner.step(self._now_us())
        self.limits.append((self._timeline.now, self.scheduler.servers.limit[SERVER]))
        self._soon(TUNE_S, self._tune)

    # Noise.

    def _jitter_s(self):
        # Most are near the shortest.
        jitter_s = JITTER_S[0] * (JITTER_S[1] / JITTER_S[0]) ** self._random.random()
        return jitter_s * BUSY_FACTOR if self._is_busy else jitter_s

    def _begin_spell(self, is_busy):
        self._is_busy = is_busy
        end = self._timeline.now + self._random.expovariate(1 / SPELL_S)
        self._timeline.at(end, self._begin_spell, not is_busy)

    def _pause_later(self):
        start = self._timeline.now + self._random.expovariate(1 / PAUSE_EVERY_S)
        self._timeline.at(start, self._pause)

    def _pause(self):
        self._paused_until = self._timeline.now + self._random.uniform(*PAUSE_S)
        self._pause_later()

    def _soon(self, delay_s, action, *arguments):
        """Something that the proxy does, and so cannot do during a pause."""
        self._timeline.at(self._timeline.now + max(0, delay_s), self._do, action, arguments)

    def _do(self, action, arguments):
        if self._timeline.now < self._paused_until:
            self._timeline.at(self._paused_until, self._do, action, arguments)
        else:
            action(*arguments)

    def _now_us(self):
        return int(self._timeline.now * 1e6) + 1
