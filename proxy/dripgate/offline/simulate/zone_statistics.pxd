import cython

from dripgate.offline.simulate.measures cimport Peaks
from dripgate.offline.simulate.traffic cimport Traffic
from dripgate.stores.store cimport Receipt

@cython.final
cdef class Activity:
    cdef readonly long long requests, first_s, last_s, peak, peak_s
    cdef long long _in_last_second

    cdef add(self, long long now_s)

@cython.final
cdef class Hits:
    cdef readonly str label
    cdef readonly long long delayed, refused, first_s, last_s

@cython.final
cdef class ZoneStatistics:
    cdef readonly long long passed, delayed, refused, refused_elsewhere, bans, refused_outside
    cdef readonly Peaks load
    cdef Traffic _traffic
    cdef object _delays_ms, _spec
    cdef dict _activity, _hits

    @cython.locals(hits=Hits)
    cdef add(self, Receipt receipt, bint is_served, long long now_s)

    cdef add_unjudged(self, str key, bytes fingerprint, long long now_s)

    @cython.locals(activity=Activity)
    cdef _add_activity(self, bytes fingerprint, long long now_s)

    cdef _add_refused_elsewhere(self, str key, long long now_s)

    @cython.locals(hits=Hits)
    cdef Hits _hits_on(self, Receipt receipt, long long now_s)
