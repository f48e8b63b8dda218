"""What a worker tells its supervisor, about once a second."""

from dataclasses import dataclass

from dripgate.telemetry.counters import Counters
from dripgate.telemetry.error_log import ErrorSummary
from dripgate.telemetry.refusal_batch import RecentRefusals
from dripgate.telemetry.server_states import ServerView


@dataclass(frozen=True)
class WorkerReport:
    """What has happened in a worker since its last report, and its state now."""

    errors: ErrorSummary
    counters: Counters
    refusals: RecentRefusals
    connections: int
    in_flight: int
    waiting: int
    # Each by its upstream's name and its URL.
    servers: dict[tuple[str, str], ServerView]
    # Both None without Redis.
    is_redis_up: bool | None
    nodes: int | None
