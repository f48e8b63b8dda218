import cython

from dripgate.engine.ticket cimport Ticket
from dripgate.http.native cimport render
from dripgate.stores.store cimport Charge, Receipt

cdef class LimitHeaders:
    cpdef bytes lines(self, Ticket ticket)
    cpdef bytes retry_lines(self, long long wait_ms)

cdef class IetfHeaders(LimitHeaders):
    cdef dict _members

    @cython.locals(at=Py_ssize_t, charge=Charge, receipt=Receipt)
    cpdef bytes lines(self, Ticket ticket)

    @cython.locals(known=tuple)
    cdef tuple _members_for(self, str zone, quota)

cdef class OpenAiHeaders(IetfHeaders):
    cpdef bytes retry_lines(self, long long wait_ms)

cdef class XRateLimitHeaders(LimitHeaders):
    @cython.locals(charge=Charge, receipt=Receipt)
    cpdef bytes lines(self, Ticket ticket)

cpdef bytes retry_after(long long wait_ms)
cdef _advertised(Charge charge, Receipt receipt)
cdef long long _seconds(long long duration_ms) except? -1
cdef long long _reset_s(Receipt receipt) except? -1
cdef bytes _with_allowance(bytes members, bytes start, Receipt receipt)
