import cython

from dripgate.frontends.exchange cimport Exchange
from dripgate.frontends.worker_state cimport WorkerState

@cython.final
cdef class BodyReader:
    cdef WorkerState state
    cdef object parse_queue
    cdef long long max_bytes, timeout_ms, _budget_bytes

    cpdef read(self, Exchange exchange, bint is_dry_run, on_read, on_no_room)

@cython.final
cdef class BodyReading:
    cdef BodyReader _reader
    cdef Exchange _exchange
    cdef object _held, _holder, _on_full, _on_read
