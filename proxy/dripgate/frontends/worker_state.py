"""What all of a worker's requests have in common, whichever configuration they began under."""

from dataclasses import dataclass, field

from dripgate.clock import Clock
from dripgate.config.upstreams import Upstream
from dripgate.engine.delay_queue import DelayQueue
from dripgate.http.connection import Connection
from dripgate.telemetry.counters import Counters
from dripgate.telemetry.error_log import ErrorSummary
from dripgate.upstream.balancer import Balancer


@dataclass(slots=True)
class WorkerState:
    clock: Clock
    errors: ErrorSummary = field(default_factory=ErrorSummary)
    counters: Counters = field(default_factory=Counters)
    # Every open connection, for the sweep of timeouts.
    connections: set[Connection] = field(default_factory=set)
    balancers: dict[Upstream, Balancer] = field(default_factory=dict)
    delay_queue: DelayQueue = field(default_factory=DelayQueue)

    def balancer_for(self, upstream: Upstream) -> Balancer:
        """A reload keeps the connections and the health of an upstream that it leaves unchanged."""
        if upstream not in self.balancers:
            self.balancers[upstream] = Balancer(upstream, self.connections)
        return self.balancers[upstream]
