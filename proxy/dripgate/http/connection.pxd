cdef class Connection:
    cdef object __weakref__
    cdef set _connections
    cdef readonly object transport
    cdef readonly bint is_open, is_tls, congested, paused
    cdef public long long read_left_ms, send_timeout_ms
    cdef long long _write_left_ms, _unsent_bytes
    cdef bint _is_closing
    cdef readonly bytes batched

    cdef receive(self, bytes data)
    cpdef age(self, long long elapsed_ms)
    cdef _watch_progress(self, long long elapsed_ms)
    cpdef set_paused(self, bint paused)
    cpdef flush(self)
    cpdef write(self, bytes data)
    cpdef close(self)
    cdef _start_closing(self)
