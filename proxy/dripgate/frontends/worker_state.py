"""What all of a worker's requests have in common, whichever configuration they began under."""

from dripgate.clock import Clock
from dripgate.config.upstreams import Upstream
from dripgate.engine.delay_queue import DelayQueue
from dripgate.engine.slot_lines import SlotLines
from dripgate.frontends.checks.repeats import Repeats
from dripgate.frontends.key_wait import KeyWait
from dripgate.frontends.turns import TurnQueue
from dripgate.holdings import Holdings
from dripgate.http.connection import Connection
from dripgate.http.pages import DateLine
from dripgate.http.write_batch import WriteBatch
from dripgate.telemetry.counters import Counters
from dripgate.telemetry.error_log import ErrorSummary
from dripgate.telemetry.refusal_batch import RefusalBatch
from dripgate.upstream.balancer import Balancer
from dripgate.upstream.queue import UpstreamQueue


class WorkerState:
    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.errors = ErrorSummary()
        self.counters = Counters()
        self.refusals = RefusalBatch()
        # Every open connection, for the sweep of timeouts.
        self.connections: set[Connection] = set()
        self.balancers: dict[Upstream, Balancer] = {}
        # Those of the current configuration, by upstream.
        self.queues: dict[str, UpstreamQueue] = {}
        self.delay_queue = DelayQueue(SlotLines(clock))
        self.turns = TurnQueue()
        self.writes = WriteBatch()
        self.date_line = DateLine()
        self.key_wait = KeyWait(clock)
        # The memory of the bodies that are read before forwarding, and of buffered responses.
        self.body_blocks, self.dry_run_body_blocks = Holdings(), Holdings()
        self.response_blocks = Holdings()
        # From the first configuration that decides for nginx.
        self.repeats: Repeats | None = None

    def balancer_for(self, upstream: Upstream) -> Balancer:
        """A reload keeps the connections and the health of an upstream that it leaves unchanged."""
        if upstream not in self.balancers:
            self.balancers[upstream] = Balancer(upstream, self.connections)
        return self.balancers[upstream]
