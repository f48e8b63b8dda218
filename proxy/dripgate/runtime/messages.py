"""The messages between a supervisor and its workers."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from dripgate.clock import Clock
from dripgate.config.settings import Config
from dripgate.engine.policy import Policy
from dripgate.runtime.packing import Packed
from dripgate.upstream.queue_memory import QueueSetup


@dataclass(frozen=True)
class WorkerSetup:
    """All that a worker needs, except the sockets and the queues' memory."""

    config: Config
    policy: Policy
    folder: Path
    clock: Clock
    # Keys the access log's hashes.
    log_secret: bytes
    node_id: str
    # How many nodes were last seen in the fleet, for a worker that starts during an outage.
    nodes: int
    queues: Mapping[str, QueueSetup]


@dataclass(frozen=True)
class PackedSetup:
    """A setup as the supervisor keeps it. `nodes` is newer than the one inside."""

    packed: Packed
    nodes: int
    queue_descriptors: tuple[int, ...]


@dataclass(frozen=True)
class NewSetup:
    """It comes with descriptors: the packed setup, the queues, and the sockets of `listen`."""

    descriptors: int
    queues: int
    nodes: int


@dataclass(frozen=True)
class Applied:
    """A worker's answer to a setup."""

    error: str | None


@dataclass(frozen=True)
class Leaving:
    """The worker accepts no more connections, and is finishing its requests."""


@dataclass(frozen=True)
class KeysWanted:
    """A worker has a token that newer keys may verify. The answer is a `KeyStatus`."""


@dataclass(frozen=True)
class ReportRequest:
    pass
