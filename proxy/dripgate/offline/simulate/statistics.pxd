import cython

from dripgate.engine.ticket cimport Ticket
from dripgate.offline.simulate.measures cimport Peaks
from dripgate.offline.simulate.replay cimport Result
from dripgate.offline.simulate.traffic cimport Traffic
from dripgate.offline.simulate.zone_statistics cimport ZoneStatistics
from dripgate.stores.store cimport Receipt

cdef class Statistics:
    cdef readonly dict deny, zones
    cdef readonly Peaks load
    cdef readonly long long first_ms, last_ms, total, whole_seconds
    cdef long long _until_flush
    cdef Traffic _traffic
    cdef dict _outcomes
    cdef object _store

    @cython.locals(
        ticket=Ticket,
        receipt=Receipt,
        zone=ZoneStatistics,
        now_s=cython.longlong,
        sent_s=cython.longlong,
        is_served=cython.bint,
    )
    cpdef add(self, Result result)

    @cython.locals(zone=ZoneStatistics)
    cdef _add_unjudged(self, Result result, Ticket ticket, long long now_s)
