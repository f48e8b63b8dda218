"""What the admin port needs of the running proxy. The supervisor provides it."""

from collections import Counter
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol

from dripgate.clock import Clock
from dripgate.config.settings import Config
from dripgate.engine.limiter import Limiter
from dripgate.engine.policy import Policy
from dripgate.stores.local.store import LocalStore
from dripgate.stores.records.record import Record
from dripgate.stores.records.table import RecordTable
from dripgate.telemetry.queue_states import QueueState
from dripgate.telemetry.refusal_log import RecordedRefusal, RefusalQuery
from dripgate.telemetry.report import WorkerReport
from dripgate.telemetry.totals import Totals


class WorkerStatus(Protocol):
    @property
    def trouble(self) -> str | None:
        """Why requests hang, if they do."""

    @property
    def serving_count(self) -> int: ...

    @property
    def reports(self) -> list[WorkerReport]: ...

    @property
    def is_redis_up(self) -> bool: ...

    async def refresh_reports(self) -> None:
        """Returns once the workers have reported every request that they have answered."""


class SharedRecords(Protocol):
    table: RecordTable

    async def refresh(self) -> None:
        """Brings the table up to date with what the workers have written."""

    async def write(self, records: list[Record]) -> None:
        """When it returns, every worker's next request sees them."""

    async def exchange(self) -> str | None:
        """Waits briefly until this node and Redis have each other's changes, or says why not."""


class OtherNodes(Protocol):
    async def search(self, query: RefusalQuery) -> tuple[list[RecordedRefusal], int]:
        """Their refusals, and how many did not answer. Raises OperatorError if Redis fails."""


class UpstreamQueues(Protocol):
    def states(self) -> dict[str, QueueState]:
        """By upstream, for those that have a `max_in_flight`."""


class Runtime(Protocol):
    # The configuration's file. The demo has none.
    path: Path | None
    clock: Clock
    totals: Totals

    @property
    def config(self) -> Config:
        """Its `maps` are empty. The policy has them."""

    @property
    def policy(self) -> Policy: ...

    @property
    def workers(self) -> WorkerStatus: ...

    @property
    def records(self) -> SharedRecords: ...

    @property
    def queues(self) -> UpstreamQueues: ...

    @property
    def peers(self) -> OtherNodes: ...

    @property
    def local_store(self) -> LocalStore: ...

    @property
    def zone_resets(self) -> Counter[str]: ...

    @property
    def is_ready(self) -> bool: ...

    def open_limiter(self) -> AbstractAsyncContextManager[Limiter]:
        """Opens a limiter on the workers' zones, with its own connection to any Redis."""

    async def reload(self) -> None: ...
