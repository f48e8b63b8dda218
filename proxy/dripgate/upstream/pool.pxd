import cython

from dripgate.upstream.backend cimport BackendConnection

cdef long long MAX_IDLE_CONNECTIONS

cdef class Pool:
    cdef readonly object url, server_name
    cdef object _connector
    cdef list _idle
    cdef long long _next_lookup_ms

    @cython.locals(backend=BackendConnection)
    cpdef BackendConnection reuse(self, bint can_resend)

    @cython.locals(is_shareable=bint)
    cpdef release(self, BackendConnection backend)
