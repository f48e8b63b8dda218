import cython

from dripgate.engine.request cimport Request
from dripgate.frontends.exchange cimport Exchange
from dripgate.frontends.refusals cimport Refusals
from dripgate.frontends.worker_state cimport WorkerState
from dripgate.upstream.balancer cimport Target
from dripgate.upstream.queue cimport UpstreamQueue

cdef long long DEFAULT_PRIORITY

@cython.final
cdef class QueueRules:
    cdef object upstream_name, _read_key, _read_priority
    cdef UpstreamQueue queue
    cdef long long max_wait_ms
    cdef Refusals refusals
    cdef WorkerState state

    cdef long long key_of(self, Request request) except *
    cdef Py_ssize_t priority_of(self, Request request) except -1

@cython.final
cdef class Slot:
    cdef QueueRules _rules
    cdef Exchange _exchange
    cdef long long _key, _priority, _request, _waiting_since_ms
    cdef object _on_granted, _timer

    cdef Target acquire(self, list candidates, long long now_ms)
    cdef bint is_granted(self) noexcept
    cdef wait(self, Target only, on_granted)
    cdef observe(self, long long outcome, double latency_s)
    cpdef release(self, bint is_lost)
    cdef _end_wait(self)
