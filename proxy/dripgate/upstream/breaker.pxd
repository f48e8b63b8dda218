cdef class CircuitBreaker:
    cdef object _settings
    cdef long long _failures, _quick_ms, _slow_ms
    cdef bint _was_refused
    cdef readonly long long open_until_ms, last_resort_at_ms
    cdef public long long seen_ms, tried_ms
    cdef public str failure

    cpdef on_success(self)
    cpdef close(self)
