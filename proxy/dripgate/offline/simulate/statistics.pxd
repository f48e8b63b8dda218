import cython

from dripgate.offline.simulate.replay cimport Result
from dripgate.stores.store cimport Receipt

cdef class ZoneStatistics:
    cdef readonly long long passed, delayed, refused, refused_elsewhere, bans, refused_outside
    cdef readonly object load
    cdef object _delays_ms
    cdef dict _requests, _hits

    cdef add(self, Receipt receipt, bint is_served)
    cdef _hits_on(self, Receipt receipt)

cdef class Statistics:
    cdef readonly dict deny, zones
    cdef readonly object load
    cdef readonly long long first_ms, last_ms, total, whole_seconds
    cdef object _outcomes

    @cython.locals(receipt=Receipt, zone=ZoneStatistics, now_s=object)
    cpdef add(self, Result result)
