"""What the forwarded requests of some routes have in common."""

from dripgate.engine.readers import Readers
from dripgate.frontends.proxy.request_head import HeadWriter
from dripgate.frontends.proxy.rewrite import Rewrite
from dripgate.frontends.proxy.settings import ForwardSettings
from dripgate.frontends.proxy.slot import QueueRules
from dripgate.frontends.refusals import Refusals
from dripgate.frontends.worker_state import WorkerState


class Forwarder:
    def __init__(
        self,
        settings: ForwardSettings,
        readers: Readers,
        refusals: Refusals,
        budget_bytes: int,
        state: WorkerState,
    ) -> None:
        """`budget_bytes` is for all the responses that the worker buffers."""
        name, upstream = settings.upstream_name, settings.upstream
        self.state = state
        self.upstream_name = name
        self.balancer = state.balancer_for(upstream)
        self.keeps_alive = upstream.keepalive
        self.upgrades = settings.upgrades
        self.timeouts = settings.timeouts
        self.read_ms, self.send_ms = self.timeouts.read_ms, self.timeouts.send_ms
        # Zero is no limit.
        self.max_body_bytes = settings.max_body_bytes or 0
        self.head_writer = HeadWriter(settings)
        self.rewrite = Rewrite.of(settings, readers)
        self.buffer_bytes, self.budget_bytes = upstream.buffer_bytes, budget_bytes
        self.waits_after_abort = upstream.waits_after_abort
        self.is_adaptive = upstream.max_in_flight == "adaptive"
        self.queue_rules: QueueRules | None = None
        if upstream.max_in_flight:
            self.queue_rules = QueueRules(name, upstream.queue, readers, refusals, state)
