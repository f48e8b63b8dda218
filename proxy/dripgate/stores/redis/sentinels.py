"""Follows the master that sentinels name.

redis-py asks them only as it connects. After a planned failover the old master stays up and takes
writes for ten more seconds, so nothing would make it ask. Here each sentinel is polled by a task of
its own, and one that is slow or down holds up neither the others nor any request.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from redis.asyncio import Redis
from redis.asyncio.sentinel import MasterNotFoundError, SentinelConnectionPool
from redis.exceptions import NoPermissionError

from dripgate.sockets import SocketAddress

log = logging.getLogger(__name__)

POLL_EVERY_S = 0.25
RETRY_AFTER_S = 1

Address = tuple[str, int]


class SentinelAnswer(NamedTuple):
    """What one sentinel says of the master."""

    address: Address
    # It grows with each failover, so a sentinel that has missed one has a lower epoch.
    epoch: int
    # Neither down nor being replaced.
    is_steady: bool


class MasterPool(SentinelConnectionPool):
    """Its connections move to a new `master_address` between two calls, so that none fails."""

    async def ensure_connection(self, connection: Any) -> None:
        if not self.owns_connection(connection):
            await connection.disconnect(nowait=True)
        await super().ensure_connection(connection)


class Sentinels:
    def __init__(
        self,
        clients: dict[str, Redis],
        master_name: str,
        master_options: dict[str, Any],
        describe: Callable[[BaseException], str],
    ) -> None:
        """`clients` are the sentinels, by the name that the log gives each."""
        self._clients = clients
        self._master_name = master_name
        self._describe = describe
        self._pool = MasterPool(master_name, self, **master_options)  # type: ignore[no-untyped-call]
        self.master = Redis.from_pool(self._pool)
        # Not for a look-up, which has its own connection and would repeat each line.
        self.logs_changes = False
        # It holds while no sentinel answers.
        self._address: Address | None = None
        self._answers: dict[str, SentinelAnswer] = {}
        # Each sentinel's latest epoch, even if it has since fallen silent.
        self._epochs: dict[str, int] = {}
        self._problems: dict[str, str] = {}
        # Set once a sentinel has named the master, or all have failed.
        self._has_heard = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []
        self._is_closed = False

    async def discover_master(self, _name: str) -> Address:
        """The pool calls this for each new connection. The first call starts the polling."""
        if not self._tasks:
            self._tasks = [asyncio.create_task(self._poll(name)) for name in self._clients]
        await self._has_heard.wait()
        if self._address is None:
            causes = "; ".join(sorted(set(self._problems.values())))
            raise MasterNotFoundError(f"no sentinel names the master: {causes}")
        return self._address

    def doubt_master(self) -> None:
        """Lets a lower epoch be followed, since sentinels that are set up anew start from zero."""
        self._epochs.clear()

    async def close(self) -> None:
        self._is_closed = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for client in self._clients.values():
            with suppress(Exception):
                await client.aclose()

    async def _poll(self, name: str) -> None:
        # Not `while True`: redis-py uses `wait_for`, which can swallow a cancellation on 3.11.
        while not self._is_closed:
            try:
                self._answers[name], problem = await self._ask(self._clients[name])
                self._epochs[name] = self._answers[name].epoch
            except Exception as error:
                # Any exception: were this loop to end, a failover would go unseen.
                self._answers.pop(name, None)
                problem = error
            self._note(name, problem)
            self._follow()
            await asyncio.sleep(POLL_EVERY_S if name in self._answers else RETRY_AFTER_S)

    async def _ask(self, client: Redis) -> tuple[SentinelAnswer, Exception | None]:
        ask: Any = client.execute_command
        state = (await ask("SENTINEL MASTERS")).get(self._master_name)
        if state is None:
            raise MasterNotFoundError(f"it monitors no master named {self._master_name}")
        host, port, problem = state["ip"], state["port"], None
        try:
            # The sentinel that leads a failover lists the old address until every replica has
            # moved. This command gives the new one as soon as it is a master.
            host, port = await ask("SENTINEL GET-MASTER-ADDR-BY-NAME", self._master_name)
        except NoPermissionError as error:
            problem = error
        address = host.decode() if isinstance(host, bytes) else host, port
        is_steady = state["flags"] == "master"
        return SentinelAnswer(address, state["config-epoch"], is_steady), problem

    def _note(self, name: str, problem: Exception | None) -> None:
        if problem is None:
            if self._problems.pop(name, None):
                self._log(logging.INFO, "sentinel %s answers again", name)
        elif (cause := self._describe(problem)) != self._problems.get(name):
            self._problems[name] = cause
            self._log(logging.WARNING, "sentinel %s failed: %s", name, cause)

    def _follow(self) -> None:
        if self._answers or len(self._problems) == len(self._clients):
            self._has_heard.set()
        best = max(self._answers.values(), key=self._rank, default=None)
        if best and best.epoch >= max(self._epochs.values(), default=0):
            if self._address not in (None, best.address):
                self._log(
                    logging.WARNING, "redis has a new master, %s", SocketAddress(*best.address)
                )
            self._address = self._pool.master_address = best.address

    def _log(self, level: int, message: str, *arguments: object) -> None:
        if self.logs_changes:
            log.log(level, message, *arguments)

    def _rank(self, answer: SentinelAnswer) -> tuple[int, bool, bool]:
        return answer.epoch, answer.is_steady, answer.address == self._address
