import cython

from dripgate.frontends.proxy.request_head cimport HeadWriter
from dripgate.frontends.proxy.slot cimport QueueRules
from dripgate.frontends.worker_state cimport WorkerState
from dripgate.upstream.balancer cimport Balancer

@cython.final
cdef class Forwarder:
    cdef WorkerState state
    cdef Balancer balancer
    cdef object upstream_name, upgrades, timeouts, rewrite
    cdef long long read_ms, send_ms, max_body_bytes, buffer_bytes, budget_bytes
    cdef bint keeps_alive, is_adaptive
    cdef readonly bint waits_after_abort
    cdef HeadWriter head_writer
    cdef QueueRules queue_rules
