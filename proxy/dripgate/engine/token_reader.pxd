import cython

from dripgate.engine.request cimport Request
from dripgate.tokens.claims cimport Claims

@cython.final
cdef class TokenReader:
    cdef readonly object verifier
    cdef public bint defers
    cdef object _holdings, _names, _read
    cdef dict _cache
    cdef long long _cached_bytes, _max_bytes
    cdef bint _is_from_bearer

    cpdef str token_of(self, Request request)
    cdef bint attach_claims(self, Request request, long long now_ms) except -1

    @cython.locals(claims=Claims, credentials=str)
    cpdef bint recall(self, Request request, long long now_ms) except -1
