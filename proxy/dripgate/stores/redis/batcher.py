"""Sends jobs to one Redis server in batches. While it is down, a circuit breaker fails them.

One call is in flight at a time. Whatever arrives meanwhile shares the next, so an idle batcher adds
no wait and a busy one needs no more connections. The batcher's own task makes the call, so a client
that disconnects cannot interrupt it.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from redis.exceptions import ClusterCrossSlotError

from dripgate.stores.redis.connection import (
    BACKGROUND_TIMEOUT_MS,
    Call,
    RedisConnection,
    is_migrating,
)
from dripgate.stores.redis.deadline import within
from dripgate.stores.redis.key_names import KeyNames
from dripgate.stores.redis.wire import Result, Script, unpack_reply

# Redis serves nobody else while a script runs. This many jobs take it about a millisecond.
MAX_BATCH = 256
# A Redis that answers each call just in time can still fall behind without end.
MAX_WAITING = 65_536
FAILURES_TO_OPEN = 3
PROBE_EVERY_S = 0.25


class Job(Protocol):
    # The hash tag of its keys. Only over shards must they all have the same.
    tag: int
    keys: list[bytes]

    def pack(self) -> bytes:
        """Called as the job is sent, when no other call of this batcher is in flight."""

    def finish(self, now_ms: int, results: Iterator[Result]) -> None:
        """Takes this job's results from the iterator, and no more."""

    def fail(self) -> None: ...


class Batcher:
    def __init__(
        self,
        connection: RedisConnection,
        script: Script,
        arguments: tuple[int, ...],
        names: KeyNames,
        timeout_ms: int,
        report: Callable[[BaseException, int], None],
        divert: Callable[[int], "Batcher"] | None,
    ) -> None:
        """`divert` gives a tag a batcher of its own, which is to wait for its slot to migrate.

        That one has no `divert`.
        """
        self._connection = connection
        self._script = script
        self._arguments = arguments
        self._names = names
        self._timeout_ms = timeout_ms
        self._report = report
        self._divert = divert
        self._queue: deque[Job] = deque()
        self._in_flight: list[Job] = []
        self._is_closed = False
        self._failures = 0
        self._last_error: BaseException = TimeoutError()
        self.task: asyncio.Task[None] | None = None

    @property
    def is_up(self) -> bool:
        return self._failures < FAILURES_TO_OPEN

    def close(self) -> None:
        """Fails every job that is still waiting, and any that comes later."""
        self._is_closed = True
        unanswered, self._in_flight = [*self._in_flight, *self._queue], []
        self._queue.clear()
        _fail_all(unanswered)

    def submit(self, job: Job, is_urgent: bool = False) -> None:
        if self._is_closed:
            job.fail()
            return
        if self._failures >= FAILURES_TO_OPEN or len(self._queue) >= MAX_WAITING:
            self._report(OSError("too far behind") if self.is_up else self._last_error, 1)
            job.fail()
            return
        if is_urgent:
            self._queue.appendleft(job)
        else:
            self._queue.append(job)
        if not self.task:
            self.task = asyncio.create_task(self._run())

    async def _run(self) -> None:
        try:
            while self._queue:
                batch = [self._queue.popleft() for _ in range(min(len(self._queue), MAX_BATCH))]
                await self._send(batch)
                if not self.is_up:
                    await self._probe_until_up(batch[0].tag)
                # Let the requests that just got their answer run, so that they share the next call.
                await asyncio.sleep(0)
        finally:
            self.task = None

    async def _send(self, batch: list[Job]) -> None:
        self._in_flight = batch
        groups = _by_tag(batch) if self._connection.is_sharded else [batch]
        replies = await self._replies_to(groups)
        if isinstance(replies[0], ClusterCrossSlotError) and not self._is_closed:
            # Nothing ran. The server has been sharded since we connected.
            self._connection.is_sharded = True
            replies = await self._replies_to(groups := _by_tag(batch))

        if self._is_closed:
            return
        self._in_flight = []
        failed: list[Job] = []
        for group, reply in zip(groups, replies, strict=True):
            if isinstance(reply, bytes):
                now_ms, results = unpack_reply(reply)
                for job in group:
                    try:
                        job.finish(now_ms, results)
                    except Exception as error:
                        _report_bug(error)
            elif self._divert and is_migrating(reply):
                self._hand_over(group, self._divert(group[0].tag))
            else:
                self._last_error = reply
                failed += group
        self._failures = self._failures + 1 if len(failed) == len(batch) else 0
        if self._failures:
            # Those behind have waited as well, and would only wait again.
            failed += self._queue
            self._queue.clear()
        if failed:
            self._report(self._last_error, len(failed))
            _fail_all(failed)

    async def _replies_to(self, groups: list[list[Job]]) -> list[Any]:
        calls, connection = [self._call_for(group) for group in groups], self._connection
        try:
            if self._divert:
                return await within(self._timeout_ms, connection.run_each(self._script, calls))
            return [await within(self._timeout_ms, connection.run(self._script, calls[0]))]
        except Exception as error:
            # Any exception: requests are waiting for these jobs, and `on_failure` must get them.
            return [error] * len(groups)

    def _hand_over(self, group: list[Job], successor: "Batcher") -> None:
        """The tag's queued jobs go along, so that its jobs stay in order."""
        tag = group[0].tag
        jobs = group + [job for job in self._queue if job.tag == tag]
        self._queue = deque(job for job in self._queue if job.tag != tag)
        for job in jobs:
            successor.submit(job)

    def _call_for(self, jobs: list[Job]) -> Call:
        keys = [key for job in jobs for key in job.keys]
        return keys, [b"".join([job.pack() for job in jobs]), *self._arguments]

    async def _probe_until_up(self, tag: int) -> None:
        """The probe is a write, since a replica or a full Redis still answers a ping."""
        key = self._names.probe(tag)
        while not self.is_up:
            await asyncio.sleep(PROBE_EVERY_S)
            try:
                # The first may have to find the server and connect. The second must be as quick as
                # requests need it to be.
                for timeout_ms in (BACKGROUND_TIMEOUT_MS + self._timeout_ms, self._timeout_ms):
                    await within(timeout_ms, self._connection.client.set(key, b"", px=1000))
            except Exception as error:
                # Any exception: were this loop to end, the breaker would stay open for good.
                self._last_error = error
                await self._connection.disconnect()
            else:
                self._failures = 0


def _fail_all(jobs: list[Job]) -> None:
    for job in jobs:
        try:
            job.fail()
        except Exception as error:
            _report_bug(error)


def _report_bug(error: Exception) -> None:
    """A job runs its request's callbacks. A bug in one must not strand the jobs behind it."""
    context = {"message": "a Redis job failed", "exception": error}
    asyncio.get_running_loop().call_exception_handler(context)


def _by_tag(batch: list[Job]) -> list[list[Job]]:
    groups: dict[int, list[Job]] = {}
    for job in batch:
        groups.setdefault(job.tag, []).append(job)
    return list(groups.values())
