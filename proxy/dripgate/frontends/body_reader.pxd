import cython

from dripgate.frontends.exchange cimport Exchange
from dripgate.frontends.worker_state cimport WorkerState

@cython.final
cdef class BodyReader:
    cdef WorkerState _state
    cdef object _parse_queue
    cdef long long _max_bytes, _timeout_ms, _budget_bytes

    cpdef read(self, Exchange exchange, bint is_dry_run, on_read, on_no_room)

@cython.final
cdef class BodyReading:
    cdef Exchange _exchange
    cdef long long _max_bytes, _timeout_ms
    cdef object _held, _on_done, _on_full
