import cython

from dripgate.frontends.exchange cimport Exchange, as_chunk
from dripgate.upstream.backend cimport BackendConnection

@cython.final
cdef class Upload:
    cdef Exchange _exchange
    cdef BackendConnection _backend
    cdef long long _max_bytes, _timeout_ms

    cpdef bint send_more(self) except -1
