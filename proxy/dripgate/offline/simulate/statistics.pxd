import cython

from dripgate.engine.ticket cimport Ticket
from dripgate.offline.simulate.measures cimport Peaks
from dripgate.offline.simulate.replay cimport Result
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

    @cython.locals(activity=Activity, hits=Hits)
    cdef add(self, Receipt receipt, bint is_served, long long now_s)

    @cython.locals(hits=Hits)
    cdef Hits _hits_on(self, Receipt receipt, long long now_s)

cdef class Statistics:
    cdef readonly dict deny, zones
    cdef readonly Peaks load
    cdef readonly long long first_ms, last_ms, total, whole_seconds
    cdef long long _until_flush
    cdef Traffic _traffic
    cdef dict _outcomes

    @cython.locals(
        ticket=Ticket,
        receipt=Receipt,
        zone=ZoneStatistics,
        now_s=cython.longlong,
        sent_s=cython.longlong,
        is_served=cython.bint,
    )
    cpdef add(self, Result result)
